//! OpenAI's APIs, with llama.cpp's additions.

pub mod chat;
pub mod completions;
pub mod embeddings;
pub mod models;
pub mod responses;

use std::borrow::Cow;

use guanaco_runtime::ModelInfo;
use serde_json::{Map, Value, json};

use super::extras::timings;
use super::{SseBuffer, merged, new_id, unix_time};
use crate::error::Result;
use crate::field::Field;
use crate::generation::{Choice, Request, Usage};

/// What chats and completions put around their choices.
struct Envelope {
    common_fields: Value,
    streams_usage: bool,
}

impl Envelope {
    fn new(body: &Field<'_>, model: &ModelInfo, id_prefix: &str, object: &str) -> Result<Self> {
        let common_fields = json!({
            "id": new_id(id_prefix),
            "object": object,
            "created": unix_time(),
            "model": model.name(),
            "system_fingerprint": crate::BUILD,
        });
        let streams_usage = body
            .get("stream_options")
            .object()?
            .get("include_usage")
            .or(false)?;
        Ok(Self {
            common_fields,
            streams_usage,
        })
    }

    fn chunk(&self, choice: Value) -> Value {
        merged(self.common_fields.clone(), json!({"choices": [choice]}))
    }

    fn response(&self, encoded: Value, choices: &[Choice]) -> Value {
        let total = Usage::of(choices);
        let usage = json!({
            "prompt_tokens": total.prompt,
            "completion_tokens": total.generated,
            "total_tokens": total.prompt + total.generated,
            "prompt_tokens_details": {"cached_tokens": total.cached},
            "completion_tokens_details": {"reasoning_tokens": total.reasoning},
        });
        let mut response = self.common_fields.clone();
        response["choices"] = encoded;
        merged(
            response,
            json!({"usage": usage, "timings": timings(&total)}),
        )
    }

    fn finish(&self, choices: &[Choice], events: &mut SseBuffer) {
        if self.streams_usage {
            events.data(&self.response(json!([]), choices));
        }
        events.done();
    }
}

/// llama.cpp takes its own fields under `extra_params` in the APIs that have no place for them.
pub fn with_extra_params<'a>(body: &Field<'a>) -> Result<Cow<'a, Value>> {
    Ok(match body.get("extra_params").optional::<&Map<_, _>>()? {
        Some(extra) => Cow::Owned(merged(body.value.clone(), extra.clone().into())),
        None => Cow::Borrowed(body.value),
    })
}

fn input_tokens(request: &Request, model: &ModelInfo) -> Result<Value> {
    Ok(
        json!({"object": "response.input_tokens", "input_tokens": request.render(model)?.tokens.len()}),
    )
}

fn finish_reason(choice: &Choice) -> Option<&'static str> {
    choice.stop.as_ref().map(|_| match choice.calls().next() {
        _ if choice.is_cut_short() => "length",
        Some(_) => "tool_calls",
        None => "stop",
    })
}
