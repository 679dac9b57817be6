//! KV cache types, and the fallbacks for those of llama.cpp's that have no kernels.

use clap::ArgMatches;
use guanaco_graph::CacheType;

/// Each gets the smallest type that loses nothing against it. bf16 is chosen for its range, which
/// f16 lacks.
const SUBSTITUTES: [(&str, CacheType); 5] = [
    ("bf16", CacheType::F32),
    ("q4_1", CacheType::Q8_0),
    ("iq4_nl", CacheType::Q8_0),
    ("q5_0", CacheType::Q8_0),
    ("q5_1", CacheType::Q8_0),
];

#[derive(Clone, Copy)]
pub struct CacheChoice {
    pub ty: CacheType,
    /// What was asked for, if `ty` is a fallback.
    missing: Option<&'static str>,
}

impl CacheChoice {
    pub fn parse(text: &str) -> Result<Self, String> {
        let own = CacheType::ALL.map(|ty| Self { ty, missing: None });
        let all = own.into_iter().chain(SUBSTITUTES.map(|(name, ty)| Self {
            ty,
            missing: Some(name),
        }));
        let found = all
            .clone()
            .find(|choice| choice.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| {
            format!(
                "the cache types are {}",
                Vec::from_iter(all.map(Self::name)).join(", ")
            )
        })
    }

    /// What to report, if `flag` does not get what it asked for.
    pub fn fallback(self, flag: &str) -> Option<String> {
        let (missing, used) = (self.missing?, cache_type_name(self.ty));
        Some(format!(
            "{flag} {missing} has no kernels, and {used} stands in, which is as precise but larger"
        ))
    }

    fn name(self) -> String {
        self.missing
            .map_or_else(|| cache_type_name(self.ty), Into::into)
    }
}

/// The fallbacks of any command that has `-ctk` and `-ctv`.
pub fn fallbacks(matches: &ArgMatches) -> Vec<String> {
    let of = |(id, flag): (&str, &'static str)| {
        let choices = matches.try_get_many::<CacheChoice>(id).ok().flatten();
        choices
            .into_iter()
            .flatten()
            .filter_map(move |choice| choice.fallback(flag))
    };
    [("cache_type_k", "-ctk"), ("cache_type_v", "-ctv")]
        .into_iter()
        .flat_map(of)
        .collect()
}

pub fn cache_type_name(ty: CacheType) -> String {
    ty.weight_type().name().to_ascii_lowercase()
}
