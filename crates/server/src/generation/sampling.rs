//! The fields that say how tokens are chosen. Their ranges are the engine's to check.

use guanaco_engine::{SamplerKind, Sampling, SamplingOverrides};
use guanaco_runtime::ModelInfo;
use guanaco_tokenizer::EncodeOptions;
use serde_json::Value;

use super::tokens::{Tokens, read_token};
use crate::error::Result;
use crate::field::Field;
use crate::limits;

/// llama.cpp's clients ask for a random seed with this, or with -1.
const RANDOM_SEED: i64 = u32::MAX as i64;

pub fn read(body: &Field<'_>, model: &ModelInfo) -> Result<Sampling> {
    Ok(overrides(body, model)?.apply(&model.defaults.sampling))
}

fn overrides(body: &Field<'_>, model: &ModelInfo) -> Result<SamplingOverrides> {
    let number = |name| body.get(name).optional::<f32>();
    // `unlimited` is what -1 means for this field.
    let count = |name, unlimited: usize| -> Result<_> {
        let field = body.get(name);
        Ok(field
            .limit(None)?
            .or(field.is_present().then_some(unlimited)))
    };
    let seed = |seed: i64| (seed != -1 && seed != RANDOM_SEED).then_some(seed as u64);
    let breakers = body.get("dry_sequence_breakers");
    Ok(SamplingOverrides {
        temperature: number("temperature")?,
        dynatemp_range: number("dynatemp_range")?,
        dynatemp_exponent: number("dynatemp_exponent")?,
        top_p: number("top_p")?,
        min_p: number("min_p")?,
        typical_p: number("typical_p")?,
        top_n_sigma: number("top_n_sigma")?,
        repeat_penalty: number("repeat_penalty")?,
        presence_penalty: number("presence_penalty")?,
        frequency_penalty: number("frequency_penalty")?,
        dry_multiplier: number("dry_multiplier")?,
        dry_base: number("dry_base")?,
        xtc_probability: number("xtc_probability")?,
        xtc_threshold: number("xtc_threshold")?,
        mirostat_tau: number("mirostat_tau")?,
        mirostat_eta: number("mirostat_eta")?,
        adaptive_target: number("adaptive_target")?,
        adaptive_decay: number("adaptive_decay")?,
        top_k: count("top_k", 0)?,
        min_keep: count("min_keep", 0)?,
        repeat_last_n: count("repeat_last_n", usize::MAX)?,
        dry_penalty_last_n: count("dry_penalty_last_n", usize::MAX)?,
        dry_allowed_length: count("dry_allowed_length", 0)?,
        mirostat: body
            .get("mirostat")
            .within(0..=2)?
            .map(|version| version as u8),
        dry_sequence_breakers: breakers
            .is_present()
            .then_some(breakers.short_texts()?.into()),
        samplers: samplers(&body.get("samplers"))?,
        seed: body.get("seed").optional()?.map(seed),
        logit_bias: logit_bias(&body.get("logit_bias"), model)?,
    })
}

fn samplers(field: &Field<'_>) -> Result<Option<Vec<SamplerKind>>> {
    let names = field.short_texts()?;
    Ok(Some(match field.value {
        Value::Null => return Ok(None),
        Value::String(names) => {
            SamplerKind::list(names).or_else(|_| SamplerKind::from_letters(names))?
        }
        _ => names
            .iter()
            .map(|name| name.parse())
            .collect::<Result<_, _>>()?,
    }))
}

/// OpenAI's map from ids, or llama.cpp's list of pairs. A text stands for each of its tokens, and a
/// bias of `false` rules a token out.
fn logit_bias(field: &Field<'_>, model: &ModelInfo) -> Result<Vec<(u32, f32)>> {
    let (mut tokens, mut biases) = (Tokens::at_most(limits::LOGIT_BIASES, model), Vec::new());
    let mut add = |target: Field<'_>, bias: Field<'_>| {
        let bias = if bias.value == false {
            f32::NEG_INFINITY
        } else {
            bias.required()?
        };
        match target.value {
            Value::String(text) => tokens.encode(text, EncodeOptions::default(), field)?,
            _ => tokens.ids.push(read_token(&target, model)?),
        }
        biases.resize(tokens.ids.len(), bias);
        if biases.len() > limits::LOGIT_BIASES {
            return Err(field.error(format_args!(
                "has more than {} tokens",
                limits::LOGIT_BIASES
            )));
        }
        Ok(())
    };
    if let Value::Object(entries) = field.value {
        for key in entries.keys() {
            let target = key
                .parse::<i64>()
                .map_or_else(|_| Value::from(key.as_str()), Value::from);
            add(
                Field {
                    value: &target,
                    ..field.get(key)
                },
                field.get(key),
            )?;
        }
    } else {
        for pair in field.items()? {
            let parts = <[_; 2]>::try_from(pair.one_or_many(2)?);
            let [target, bias] =
                parts.map_err(|_| pair.error("must be a list of a token and its bias"))?;
            add(target, bias)?;
        }
    }
    Ok(tokens.ids.into_iter().zip(biases).collect())
}
