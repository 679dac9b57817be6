//! The sampling settings that a model's file recommends.

use guanaco_engine::Sampling;
use guanaco_gguf::Metadata;

use crate::progress::Observer;

/// Takes a key's value into the settings. `None` if there is no sampler for it.
type Apply = Option<fn(&mut Sampling, f64)>;

const KEYS: [(&str, Apply); 8] = [
    ("temp", Some(|sampling, value| sampling.temperature = value as f32)),
    ("top_k", Some(|sampling, value| sampling.top_k = value as usize)),
    ("top_p", Some(|sampling, value| sampling.top_p = value as f32)),
    ("min_p", Some(|sampling, value| sampling.min_p = value as f32)),
    ("penalty_repeat", Some(|sampling, value| sampling.repeat_penalty = value as f32)),
    (
        "penalty_last_n",
        Some(|sampling, value| {
            sampling.repeat_last_n = if value < 0.0 { usize::MAX } else { value as usize };
        }),
    ),
    ("mirostat", None),
    ("xtc_probability", None),
];

/// A recommendation that cannot be followed is only a warning, since the model runs without it.
pub fn sampling(metadata: &Metadata, observer: &mut dyn Observer) -> Sampling {
    let mut sampling = Sampling::default();
    for (name, apply) in KEYS {
        let key = format!("general.sampling.{name}");
        let problem = match (metadata.optional::<f64>(&key), apply) {
            (Ok(Some(value)), Some(apply)) => {
                let mut changed = sampling.clone();
                apply(&mut changed, value);
                changed.check(0).map(|()| sampling = changed).err().map(|error| error.to_string())
            }
            (Ok(Some(value)), None) if value != 0.0 => Some("there is no such sampler".into()),
            (Ok(_), _) => None,
            (Err(error), _) => Some(error.to_string()),
        };
        if let Some(problem) = problem {
            observer.notice(&format!("{key} is ignored: {problem}"));
        }
    }
    sampling
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn good_values_are_taken_and_bad_ones_named() {
        let mut metadata = Metadata::new();
        metadata.set("general.sampling.temp", 0.5f32);
        metadata.set("general.sampling.top_k", 20i32);
        metadata.set("general.sampling.top_p", 7.0f32);
        let mut warnings: Vec<String> = vec![];
        let expected = Sampling { temperature: 0.5, top_k: 20, ..Sampling::default() };
        assert_eq!(sampling(&metadata, &mut warnings), expected);
        assert_eq!(warnings, ["general.sampling.top_p is ignored: top_p must be between 0 and 1, not 7"]);
    }
}
