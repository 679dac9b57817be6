//! A reply as a message of content blocks, and as the events that build one.

use guanaco_runtime::ModelInfo;
use serde_json::{Value, json};

use crate::api::extras::{Extras, timings};
use crate::api::tools::Tools;
use crate::api::{Encoder, SseBuffer, merged, new_id};
use crate::error::ApiError;
use crate::generation::{Choice, ChoiceUpdate, Part, Stop, Usage};

pub struct MessageEncoder {
    common_fields: Value,
    tools: Tools,
    extras: Extras,
    has_started: bool,
}

impl MessageEncoder {
    pub fn new(model: &ModelInfo, tools: Tools, extras: Extras) -> Self {
        let common_fields = json!({"id": new_id("msg_"), "type": "message", "role": "assistant", "model": model.name()});
        Self {
            common_fields,
            tools,
            extras,
            has_started: false,
        }
    }

    fn block(&self, part: &Part) -> Value {
        match part {
            Part::Reasoning(text) => json!({"type": "thinking", "thinking": text, "signature": ""}),
            Part::Text(text) => json!({"type": "text", "text": text}),
            Part::Call(call) => {
                let input = serde_json::from_str(&call.arguments)
                    .unwrap_or_else(|_| json!({"arguments": call.arguments}));
                let mut block =
                    json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input});
                if let Some(tool) = self
                    .tools
                    .find(&call.name)
                    .filter(|tool| tool.namespace.is_some())
                {
                    block = merged(
                        block,
                        json!({"name": tool.name, "toolset_name": tool.namespace}),
                    );
                }
                block
            }
        }
    }
}

impl Encoder for MessageEncoder {
    fn response(&self, choices: &[Choice]) -> Value {
        let choice = &choices[0];
        let content: Value = choice.parts.iter().map(|part| self.block(part)).collect();
        let rest = json!({"content": content, "usage": usage(&choice.usage), "timings": timings(&choice.usage)});
        merged(
            merged(self.common_fields.clone(), stop_fields(choice)),
            rest,
        )
    }

    fn update(&mut self, update: &ChoiceUpdate<'_>, events: &mut SseBuffer) {
        let (choice, mut pending) = (update.choice, Vec::new());
        if !std::mem::replace(&mut self.has_started, true) {
            let usage = usage(&Usage {
                generated: 0,
                ..choice.usage
            });
            let empty =
                json!({"content": [], "stop_reason": null, "stop_sequence": null, "usage": usage});
            pending
                .push(json!({"type": "message_start", "message": merged(self.common_fields.clone(), empty)}));
        } else if self.extras.has_progress(update) {
            // No other event may come before the first block.
            pending.push(json!({"type": "ping"}));
        }
        for delta in &update.deltas {
            let (index, part) = (delta.index, &choice.parts[delta.index]);
            let (key, empty, addition) = match part {
                Part::Reasoning(_) => (
                    "thinking",
                    json!(""),
                    json!({"type": "thinking_delta", "thinking": delta.text}),
                ),
                Part::Text(_) => (
                    "text",
                    json!(""),
                    json!({"type": "text_delta", "text": delta.text}),
                ),
                Part::Call(_) => (
                    "input",
                    json!({}),
                    json!({"type": "input_json_delta", "partial_json": delta.text}),
                ),
            };
            if delta.opens {
                pending.extend(block_end_events(&choice.parts[..index]));
                let block = merged(self.block(part), json!({key: empty}));
                pending.push(
                    json!({"type": "content_block_start", "index": index, "content_block": block}),
                );
            }
            if !delta.text.is_empty() {
                pending.push(
                    json!({"type": "content_block_delta", "index": index, "delta": addition}),
                );
            }
        }
        let last = pending.pop().map(|last| self.extras.add_to(last, update));
        pending
            .iter()
            .chain(&last)
            .for_each(|event| events.named(event));
    }

    fn finish(&mut self, choices: &[Choice], events: &mut SseBuffer) {
        let choice = &choices[0];
        block_end_events(&choice.parts)
            .iter()
            .for_each(|event| events.named(event));
        let (usage, timings) = (usage(&choice.usage), timings(&choice.usage));
        events.named(
            &json!({"type": "message_delta", "delta": stop_fields(choice), "usage": usage, "timings": timings}),
        );
        events.named(&json!({"type": "message_stop"}));
    }

    fn fail(&mut self, error: &ApiError, events: &mut SseBuffer) {
        events.named(&error.to_anthropic());
    }

    fn ping(&mut self, events: &mut SseBuffer) {
        events.named(&json!({"type": "ping"}));
    }
}

/// The events that end the last of `parts`.
fn block_end_events(parts: &[Part]) -> Vec<Value> {
    let Some(index) = parts.len().checked_sub(1) else {
        return Vec::new();
    };
    let signature = matches!(parts[index], Part::Reasoning(_)).then(|| {
        json!({"type": "content_block_delta", "index": index, "delta": {"type": "signature_delta", "signature": ""}})
    });
    signature
        .into_iter()
        .chain([json!({"type": "content_block_stop", "index": index})])
        .collect()
}

fn stop_fields(choice: &Choice) -> Value {
    let (reason, sequence) = match &choice.stop {
        _ if choice.is_cut_short() => ("max_tokens", None),
        _ if choice.calls().next().is_some() => ("tool_use", None),
        Some(Stop::Word(word)) => ("stop_sequence", Some(word)),
        _ => ("end_turn", None),
    };
    json!({"stop_reason": reason, "stop_sequence": sequence})
}

/// Here, unlike in OpenAI's APIs, the input leaves out what was cached.
fn usage(usage: &Usage) -> Value {
    json!({
        "input_tokens": usage.prompt - usage.cached,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.generated,
    })
}
