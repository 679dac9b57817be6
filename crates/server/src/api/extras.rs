//! llama.cpp's additions to a reply, which several APIs carry: timings, prefill progress and token
//! probabilities.

use std::time::Duration;

use guanaco_tokenizer::Tokenizer;
use serde_json::{Value, json};

use super::raw_json::list;
use crate::generation::{ChoiceUpdate, Options, Token, Usage};

/// OpenAI's stand-in for the logarithm of zero, which JSON cannot hold.
const MIN_LOGPROB: f32 = -9999.0;

pub fn timings(usage: &Usage) -> Value {
    let mut timings = json!({"cache_n": usage.cached});
    // Prefill yields the first token, so `predicted_ms` covers one fewer than there are.
    let prefilled = usage.prompt - usage.cached;
    let phases = [
        ("prompt", prefilled, prefilled, usage.prompt_time),
        (
            "predicted",
            usage.generated,
            usage.generated.saturating_sub(1),
            usage.generation_time,
        ),
    ];
    for (name, count, timed, time) in phases {
        let (ms, timed) = (milliseconds(time), timed as f64);
        timings[format!("{name}_n")] = count.into();
        timings[format!("{name}_ms")] = ms.into();
        timings[format!("{name}_per_token_ms")] = ratio(ms, timed).into();
        timings[format!("{name}_per_second")] = ratio(1e3 * timed, ms).into();
    }
    if usage.drafted > 0 {
        timings["draft_n"] = usage.drafted.into();
        timings["draft_n_accepted"] = usage.drafts_accepted.into();
    }
    timings
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

pub fn ratio(amount: f64, per: f64) -> f64 {
    if per > 0.0 { amount / per } else { 0.0 }
}

/// Which extra fields a request wants in each chunk of its stream.
#[derive(Clone, Copy)]
pub struct Extras {
    progress: bool,
    timings: bool,
}

impl Extras {
    pub fn of(options: &Options) -> Self {
        Self {
            progress: options.progress,
            timings: options.timings_per_token,
        }
    }

    /// Whether `update` needs a chunk even if it has no text.
    pub fn has_progress(self, update: &ChoiceUpdate<'_>) -> bool {
        self.progress && update.progress.is_some()
    }

    pub fn add_to(self, mut chunk: Value, update: &ChoiceUpdate<'_>) -> Value {
        let usage = &update.choice.usage;
        if let Some(prefilled) = update.progress.filter(|_| self.progress) {
            let ms = usage.prompt_time.as_millis() as u64;
            chunk["prompt_progress"] = json!({"total": usage.prompt, "cache": usage.cached, "processed": prefilled, "time_ms": ms});
        }
        if self.timings || update.choice.stop.is_some() {
            chunk["timings"] = timings(usage);
        }
        chunk
    }
}

/// 0.8 as 0.8, and not as the 0.800000011920929 that it widens to.
pub fn decimal(number: f32) -> f64 {
    number.to_string().parse().unwrap_or_default()
}

pub fn finite(logprob: f32) -> f32 {
    logprob.max(MIN_LOGPROB)
}

/// The list of `completion_probabilities`, and of a chat's `logprobs.content`.
pub fn probabilities(tokens: &[Token], tokenizer: &Tokenizer) -> Value {
    tokens
        .iter()
        .map(|token| describe(token, tokenizer))
        .collect()
}

/// The same as text, for a whole reply.
pub fn probabilities_text(tokens: &[Token], tokenizer: &Tokenizer) -> String {
    list(tokens.iter().map(|token| describe(token, tokenizer)))
}

fn describe(token: &Token, tokenizer: &Tokenizer) -> Value {
    let (key, list_key) = if token.is_post_sampling {
        ("prob", "top_probs")
    } else {
        ("logprob", "top_logprobs")
    };
    let number = |logprob: f32| {
        if token.is_post_sampling {
            logprob.exp()
        } else {
            finite(logprob)
        }
    };
    let entry = |id, logprob: Option<f32>| {
        // An end token has no text, so that the entries add up to the reply.
        let bytes = if tokenizer.is_end_of_generation(id) {
            &[]
        } else {
            tokenizer.piece(id)
        };
        json!({"id": id, "token": String::from_utf8_lossy(bytes), "bytes": bytes, key: logprob.map(number)})
    };
    let possible = token
        .alternatives
        .iter()
        .filter(|(_, logprob)| !token.is_post_sampling || logprob.exp() > 0.0);
    let mut described = entry(token.id, token.logprob);
    described[list_key] = possible
        .map(|&(id, logprob)| entry(id, Some(logprob)))
        .collect();
    described
}
