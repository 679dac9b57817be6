//! The sampling settings that a model's file recommends.

use guanaco_engine::{SamplerKind, Sampling, SamplingOverrides};
use guanaco_gguf::{Metadata, Value};

use crate::report::warning;

/// Stores a key's value in its field.
type Setter = fn(&mut SamplingOverrides, f64);

const KEYS: [(&str, Setter); 11] = [
    ("temp", |overrides, value| {
        overrides.temperature = Some(value as f32)
    }),
    ("top_k", |overrides, value| {
        overrides.top_k = Some(value as usize)
    }),
    ("top_p", |overrides, value| {
        overrides.top_p = Some(value as f32)
    }),
    ("min_p", |overrides, value| {
        overrides.min_p = Some(value as f32)
    }),
    ("penalty_repeat", |overrides, value| {
        overrides.repeat_penalty = Some(value as f32)
    }),
    ("penalty_last_n", |overrides, value| {
        overrides.repeat_last_n = Some(if value < 0.0 {
            usize::MAX
        } else {
            value as usize
        });
    }),
    ("mirostat", |overrides, value| {
        overrides.mirostat = Some(value as u8)
    }),
    ("mirostat_tau", |overrides, value| {
        overrides.mirostat_tau = Some(value as f32)
    }),
    ("mirostat_eta", |overrides, value| {
        overrides.mirostat_eta = Some(value as f32)
    }),
    ("xtc_probability", |overrides, value| {
        overrides.xtc_probability = Some(value as f32)
    }),
    ("xtc_threshold", |overrides, value| {
        overrides.xtc_threshold = Some(value as f32)
    }),
];

/// Tokens that the model must never write. Gemma 4 lists the placeholders of its images and sounds.
const SUPPRESSED: &str = "tokenizer.ggml.suppress_tokens";

type Problem = Box<dyn std::error::Error>;

/// A recommendation that cannot be followed is only a warning, since the model runs without it.
pub fn sampling(metadata: &Metadata) -> Sampling {
    let (defaults, mut accepted) = (Sampling::default(), SamplingOverrides::default());
    let mut read =
        |name: &str, set: &dyn Fn(&str, &mut SamplingOverrides) -> Result<(), Problem>| {
            let (key, mut overrides) = (
                format!("general.sampling.{name}"),
                SamplingOverrides::default(),
            );
            match set(&key, &mut overrides)
                .and_then(|()| Ok(overrides.apply(&defaults).check(0)?))
            {
                Ok(()) => accepted = std::mem::take(&mut accepted).merge(overrides),
                Err(problem) => warning(format!("{key} is ignored: {problem}")),
            }
        };
    for (name, set) in KEYS {
        read(name, &|key, overrides| {
            metadata
                .optional(key)?
                .into_iter()
                .for_each(|value| set(overrides, value));
            Ok(())
        });
    }
    read("sequence", &|key, overrides| {
        overrides.samplers = metadata.optional(key)?.map(SamplerKind::list).transpose()?;
        Ok(())
    });
    match suppressed(metadata) {
        Ok(tokens) => accepted
            .logit_bias
            .extend(tokens.into_iter().map(|token| (token, f32::NEG_INFINITY))),
        Err(problem) => warning(format!("{SUPPRESSED} is ignored: {problem}")),
    }
    accepted.apply(&defaults)
}

/// An id outside the vocabulary cannot be written anyway.
fn suppressed(metadata: &Metadata) -> Result<Vec<u32>, Problem> {
    let Some(Value::Array(tokens)) = metadata.get("tokenizer.ggml.tokens") else {
        return Ok(vec![]);
    };
    let listed = metadata
        .optional::<Vec<i64>>(SUPPRESSED)?
        .unwrap_or_default();
    Ok(listed
        .into_iter()
        .flat_map(u32::try_from)
        .filter(|&id| (id as usize) < tokens.len())
        .collect())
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
        let expected = Sampling {
            temperature: 0.5,
            top_k: 20,
            ..Sampling::default()
        };
        let (taken, warnings) = crate::report::collect_warnings(|| sampling(&metadata));
        assert_eq!(taken, expected);
        assert_eq!(
            warnings,
            ["general.sampling.top_p is ignored: top_p must be between 0 and 1, not 7"]
        );
    }
}
