//! A reply as a response of output items, and as the events that build one.

use std::sync::Arc;

use guanaco_chat::ToolCall;
use guanaco_tokenizer::Tokenizer;
use serde_json::{Value, json};

use super::tools::{CUSTOM_INPUT, Tools};
use crate::api::reports::{probabilities, timings};
use crate::api::{Encoder, Events, merged, new_id, unix_time};
use crate::error::ApiError;
use crate::generation::{Choice, Part, Step, Token};

pub struct ResponseEncoder {
    head: Value,
    tools: Tools,
    /// Present if log-probabilities are wanted.
    tokenizer: Option<Arc<Tokenizer>>,
    item_stem: String,
    sequence_number: usize,
}

impl ResponseEncoder {
    pub fn new(head: Value, tools: Tools, tokenizer: Option<Arc<Tokenizer>>) -> Self {
        Self { head, tools, tokenizer, item_stem: new_id(""), sequence_number: 0 }
    }

    fn is_custom(&self, call: &ToolCall) -> bool {
        self.tools.find(&call.name).is_some_and(|tool| tool.is_custom)
    }

    fn item_id(&self, part: &Part, index: usize) -> String {
        let prefix = match part {
            Part::Reasoning(_) => "rs",
            Part::Text(_) => "msg",
            Part::Call(call) if self.is_custom(call) => "ctc",
            Part::Call(_) => "fc",
        };
        format!("{prefix}_{}{index}", self.item_stem)
    }

    fn logprobs<'a>(&self, tokens: impl IntoIterator<Item = &'a Token>, index: usize) -> Value {
        let Some(tokenizer) = &self.tokenizer else { return json!([]) };
        let own: Vec<_> = tokens.into_iter().filter(|token| token.part == Some(index)).cloned().collect();
        probabilities(&own, tokenizer)
    }

    /// The finished item for the part at `index`.
    fn item(&self, choice: &Choice, index: usize) -> Value {
        let part = &choice.parts[index];
        let fields = match part {
            Part::Reasoning(text) => {
                json!({"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": text}]})
            }
            Part::Text(text) => {
                let logprobs = self.logprobs(&choice.tokens, index);
                let content =
                    json!({"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs});
                json!({"type": "message", "role": "assistant", "content": [content]})
            }
            Part::Call(call) => {
                let tool = self.tools.find(&call.name);
                let mut fields =
                    json!({"call_id": call.id, "name": tool.map_or(&call.name, |tool| &tool.name)});
                if let Some(namespace) = tool.and_then(|tool| tool.namespace.as_deref()) {
                    fields["namespace"] = namespace.into();
                }
                let payload = if self.is_custom(call) {
                    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
                    json!({"type": "custom_tool_call", "input": arguments[CUSTOM_INPUT].as_str().unwrap_or_default()})
                } else {
                    json!({"type": "function_call", "arguments": call.arguments})
                };
                merged(payload, fields)
            }
        };
        let is_cut =
            choice.is_cut_short() && index + 1 == choice.parts.len() && !matches!(part, Part::Call(_));
        let status = if is_cut { "incomplete" } else { "completed" };
        merged(json!({"id": self.item_id(part, index), "status": status}), fields)
    }

    fn send(&mut self, name: &str, fields: Value, events: &mut Events) {
        let head = json!({"type": format!("response.{name}"), "sequence_number": self.sequence_number});
        self.sequence_number += 1;
        events.named(&merged(head, fields));
    }

    fn send_about(&mut self, choice: &Choice, index: usize, name: &str, fields: Value, events: &mut Events) {
        let part = &choice.parts[index];
        let mut place = json!({"item_id": self.item_id(part, index), "output_index": index});
        if !matches!(part, Part::Call(_)) {
            place["content_index"] = 0.into();
        }
        self.send(name, merged(place, fields), events);
    }

    fn begin(&mut self, events: &mut Events) {
        if self.sequence_number == 0 {
            self.send_unfinished("created", events);
            self.send_unfinished("in_progress", events);
        }
    }

    fn send_unfinished(&mut self, name: &str, events: &mut Events) {
        let response =
            merged(self.head.clone(), json!({"status": "in_progress", "output": [], "usage": null}));
        self.send(name, json!({"response": response}), events);
    }

    fn open_item(&mut self, choice: &Choice, index: usize, events: &mut Events) {
        let mut item = self.item(choice, index);
        let mut content = item["content"].get_mut(0).map(Value::take);
        item["status"] = "in_progress".into();
        match &choice.parts[index] {
            Part::Call(call) => {
                item.as_object_mut().map(|item| item.shift_remove("content"));
                item[if self.is_custom(call) { "input" } else { "arguments" }] = "".into();
            }
            _ => item["content"] = json!([]),
        }
        self.send("output_item.added", json!({"output_index": index, "item": item}), events);
        if let Some(part) = &mut content {
            part["text"] = "".into();
            part.get_mut("logprobs").map(|logprobs| std::mem::replace(logprobs, json!([])));
            self.send_about(choice, index, "content_part.added", json!({"part": part}), events);
        }
    }

    fn close_item(&mut self, choice: &Choice, index: usize, events: &mut Events) {
        let item = self.item(choice, index);
        let part_done = ("content_part.done", json!({"part": item["content"][0]}));
        let endings = match &choice.parts[index] {
            Part::Reasoning(text) => vec![("reasoning_text.done", json!({"text": text})), part_done],
            Part::Text(text) => {
                let fields = json!({"text": text, "logprobs": item["content"][0]["logprobs"]});
                vec![("output_text.done", fields), part_done]
            }
            Part::Call(call) if self.is_custom(call) => vec![
                ("custom_tool_call_input.delta", json!({"delta": item["input"]})),
                ("custom_tool_call_input.done", json!({"input": item["input"]})),
            ],
            Part::Call(call) => {
                vec![(
                    "function_call_arguments.done",
                    json!({"name": item["name"], "arguments": call.arguments}),
                )]
            }
        };
        endings.into_iter().for_each(|(name, fields)| self.send_about(choice, index, name, fields, events));
        self.send("output_item.done", json!({"output_index": index, "item": item}), events);
    }
}

impl Encoder for ResponseEncoder {
    fn whole(&self, choices: &[Choice]) -> Value {
        let choice @ Choice { usage, .. } = &choices[0];
        let outcome = if choice.is_cut_short() {
            json!({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}})
        } else {
            json!({"status": "completed", "completed_at": unix_time()})
        };
        let results = json!({
            "output": (0..choice.parts.len()).map(|index| self.item(choice, index)).collect::<Value>(),
            "usage": {
                "input_tokens": usage.prompt,
                "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
                "output_tokens": usage.generated,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning},
                "total_tokens": usage.prompt + usage.generated,
            },
            "timings": timings(usage),
        });
        merged(merged(self.head.clone(), outcome), results)
    }

    fn step(&mut self, step: &Step<'_>, events: &mut Events) {
        let choice = step.choice;
        self.begin(events);
        for delta in &step.deltas {
            let index = delta.index;
            if delta.opens {
                if let Some(previous) = index.checked_sub(1) {
                    self.close_item(choice, previous, events);
                }
                self.open_item(choice, index, events);
            }
            let mut fields = json!({"delta": delta.text});
            let name = match &choice.parts[index] {
                Part::Call(call) if delta.text.is_empty() || self.is_custom(call) => continue,
                Part::Call(_) => "function_call_arguments.delta",
                Part::Reasoning(_) => "reasoning_text.delta",
                Part::Text(_) => {
                    fields["logprobs"] = self.logprobs(step.tokens, index);
                    "output_text.delta"
                }
            };
            self.send_about(choice, index, name, fields, events);
        }
    }

    fn close(&mut self, choices: &[Choice], events: &mut Events) {
        let choice = &choices[0];
        if let Some(last) = choice.parts.len().checked_sub(1) {
            self.close_item(choice, last, events);
        }
        let name = if choice.is_cut_short() { "incomplete" } else { "completed" };
        let fields = json!({"response": self.whole(choices), "timings": timings(&choice.usage)});
        self.send(name, fields, events);
    }

    /// Clients that give up on an idle stream count events, and never see a comment.
    fn ping(&mut self, events: &mut Events) {
        if self.sequence_number == 0 {
            self.begin(events)
        } else {
            self.send_unfinished("in_progress", events)
        }
    }

    fn fail(&mut self, error: &ApiError, events: &mut Events) {
        self.begin(events);
        let error = json!({"code": "server_error", "message": error.to_string()});
        let response = merged(self.head.clone(), json!({"status": "failed", "output": [], "error": error}));
        self.send("failed", json!({"response": response}), events);
    }
}
