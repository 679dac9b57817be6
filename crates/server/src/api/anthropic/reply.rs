//! A reply as a message of content blocks, and as the events that build one.

use serde_json::{Value, json};

use crate::api::reports::timings;
use crate::api::{Encoder, Events, merged, new_id};
use crate::error::ApiError;
use crate::generation::{Choice, Part, Step, Stop, Usage};
use crate::model::Model;

pub struct MessageEncoder {
    head: Value,
    has_begun: bool,
}

impl MessageEncoder {
    pub fn new(model: &Model) -> Self {
        let head =
            json!({"id": new_id("msg_"), "type": "message", "role": "assistant", "model": model.name()});
        Self { head, has_begun: false }
    }
}

impl Encoder for MessageEncoder {
    fn whole(&self, choices: &[Choice]) -> Value {
        let choice = &choices[0];
        let content: Value = choice.parts.iter().map(block).collect();
        let rest =
            json!({"content": content, "usage": usage(&choice.usage), "timings": timings(&choice.usage)});
        merged(merged(self.head.clone(), ending(choice)), rest)
    }

    fn step(&mut self, step: &Step<'_>, events: &mut Events) {
        let choice = step.choice;
        if !std::mem::replace(&mut self.has_begun, true) {
            let usage = usage(&Usage { generated: 0, ..choice.usage });
            let empty = json!({"content": [], "stop_reason": null, "stop_sequence": null, "usage": usage});
            events.named(&json!({"type": "message_start", "message": merged(self.head.clone(), empty)}));
        }
        for delta in &step.deltas {
            let index = delta.index;
            let (empty, addition) = match &choice.parts[index] {
                Part::Reasoning(_) => (
                    block(&Part::Reasoning(String::new())),
                    json!({"type": "thinking_delta", "thinking": delta.text}),
                ),
                Part::Text(_) => {
                    (block(&Part::Text(String::new())), json!({"type": "text_delta", "text": delta.text}))
                }
                Part::Call(call) => (
                    json!({"type": "tool_use", "id": call.id, "name": call.name, "input": {}}),
                    json!({"type": "input_json_delta", "partial_json": delta.text}),
                ),
            };
            if delta.opens {
                close_last(&choice.parts[..index], events);
                events.named(&json!({"type": "content_block_start", "index": index, "content_block": empty}));
            }
            if !delta.text.is_empty() {
                events.named(&json!({"type": "content_block_delta", "index": index, "delta": addition}));
            }
        }
    }

    fn close(&mut self, choices: &[Choice], events: &mut Events) {
        let choice = &choices[0];
        close_last(&choice.parts, events);
        let (usage, timings) = (usage(&choice.usage), timings(&choice.usage));
        events.named(
            &json!({"type": "message_delta", "delta": ending(choice), "usage": usage, "timings": timings}),
        );
        events.named(&json!({"type": "message_stop"}));
    }

    fn fail(&mut self, error: &ApiError, events: &mut Events) {
        events.named(&error.to_anthropic());
    }

    fn ping(&mut self, events: &mut Events) {
        events.named(&json!({"type": "ping"}));
    }
}

fn block(part: &Part) -> Value {
    match part {
        Part::Reasoning(text) => json!({"type": "thinking", "thinking": text, "signature": ""}),
        Part::Text(text) => json!({"type": "text", "text": text}),
        Part::Call(call) => {
            let input = serde_json::from_str(&call.arguments)
                .unwrap_or_else(|_| json!({"arguments": call.arguments}));
            json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input})
        }
    }
}

fn close_last(parts: &[Part], events: &mut Events) {
    let Some(index) = parts.len().checked_sub(1) else { return };
    if let Part::Reasoning(_) = parts[index] {
        let delta = json!({"type": "signature_delta", "signature": ""});
        events.named(&json!({"type": "content_block_delta", "index": index, "delta": delta}));
    }
    events.named(&json!({"type": "content_block_stop", "index": index}));
}

fn ending(choice: &Choice) -> Value {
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
