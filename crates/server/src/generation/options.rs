//! The fields that all APIs share. As in llama.cpp, each API also takes the others' names for them.

use std::time::Duration;

use guanaco_engine::LineLimits;
use guanaco_runtime::{GenerationOptions, ModelInfo};
use guanaco_tokenizer::{EncodeOptions, Limit};

use super::sampling;
use crate::error::Result;
use crate::field::Field;
use crate::limits;

pub struct Options {
    pub generation: GenerationOptions,
    /// Tokenizing stops only if the client disconnects.
    pub(super) token_limit: Limit,
    /// What an error about the number of choices calls it.
    pub choices_field: &'static str,
    pub progress: bool,
    pub timings_per_token: bool,
    /// In place of the server's own.
    pub ping_interval: Option<Option<Duration>>,
}

impl Options {
    pub fn read(body: &Field<'_>, model: &ModelInfo) -> Result<Self> {
        body.get("lora").refuse("LoRA adapters cannot be applied")?;
        body.get("reasoning_budget_start_tag")
            .refuse("a budget is for chats, whose template gives the tags")?;
        let defaults = &model.defaults;
        let mut stop = body.get_or("stop", &["stop_sequences"]).short_texts()?;
        stop.extend(defaults.stop.iter().cloned());
        stop.retain(|text| !text.is_empty());
        let slot = body.get("id_slot");
        let time = body
            .get("t_max_predict_ms")
            .limit(None)?
            .filter(|&ms| ms > 0);
        let ping = body.get("sse_ping_interval");
        let ping_seconds = ping
            .limit(None)?
            .filter(|&seconds| seconds > 0)
            .map(|seconds| seconds.min(u32::MAX as usize));
        let generation = GenerationOptions {
            stream: body.get("stream").or(false)?,
            choices: choices_field(body)
                .within(1..=limits::CHOICES_PER_PROMPT)?
                .unwrap_or(1),
            max_tokens: max_tokens(body, model)?,
            sampling: sampling::read(body, model)?,
            stop,
            line_limits: LineLimits {
                min_indent: body.get("n_indent").or(0)?,
                time: time.map(|ms| Duration::from_millis(ms as u64)),
            },
            preserved_tokens: preserved_tokens(&body.get("preserved_tokens"), model)?,
            ignore_eos: body.get("ignore_eos").or(defaults.ignore_eos)?,
            cache_prompt: body.get("cache_prompt").or(defaults.cache_prompt)?,
            slot: if slot.value == -1 {
                None
            } else {
                slot.within(0..=model.slots - 1)?
            },
            logprobs: body
                .get("n_probs")
                .within(0..=limits::TOP_LOGPROBS)?
                .filter(|&count| count > 0),
            post_sampling: body.get("post_sampling_probs").or(false)?,
            echo: false,
            needs_room: true,
        };
        Ok(Self {
            generation,
            token_limit: super::tokens::token_limit(body, usize::MAX),
            choices_field: "n",
            progress: body.get("return_progress").or(false)?,
            timings_per_token: body.get("timings_per_token").or(false)?,
            ping_interval: ping
                .is_present()
                .then(|| ping_seconds.map(|seconds| Duration::from_secs(seconds as u64))),
        })
    }

    /// For an API whose replies have no room for several choices.
    pub fn single(self, body: &Field<'_>) -> Result<Self> {
        if self.generation.choices == 1 {
            Ok(self)
        } else {
            Err(choices_field(body).error("must be 1 in this API"))
        }
    }
}

/// A text of several tokens is plain text, and shows in any case.
fn preserved_tokens(field: &Field<'_>, model: &ModelInfo) -> Result<Vec<u32>> {
    let options = EncodeOptions {
        add_special: false,
        parse_special: true,
    };
    let single = |text: &String| <[u32; 1]>::try_from(model.tokenizer.encode(text, options)).ok();
    Ok(field
        .short_texts()?
        .iter()
        .filter_map(single)
        .flatten()
        .collect())
}

fn choices_field<'a>(body: &Field<'a>) -> Field<'a> {
    body.get_or("n", &["n_cmpl"])
}

pub(super) fn max_tokens(body: &Field<'_>, model: &ModelInfo) -> Result<Option<usize>> {
    let field = body.get_or(
        "n_predict",
        &["max_completion_tokens", "max_output_tokens", "max_tokens"],
    );
    field.limit(model.defaults.max_tokens)
}
