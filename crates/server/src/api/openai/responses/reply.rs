//! A reply as a response of output items, and as the events that build one.

use std::sync::Arc;

use guanaco_tokenizer::Tokenizer;
use serde_json::{Value, json};

use super::calls;
use crate::api::extras::{Extras, probabilities, timings};
use crate::api::tools::{Kind, Tools};
use crate::api::{Encoder, SseBuffer, merged, new_id, unix_time};
use crate::error::ApiError;
use crate::generation::{Choice, ChoiceUpdate, Part, Token};

pub struct ResponseEncoder {
    common_fields: Value,
    tools: Tools,
    extras: Extras,
    /// Present if log-probabilities are wanted.
    tokenizer: Option<Arc<Tokenizer>>,
    item_id_base: String,
    sequence_number: usize,
    /// Events that are not written yet, since the last of a step takes the extras.
    pending: Vec<Value>,
}

impl ResponseEncoder {
    pub fn new(
        common_fields: Value,
        tools: Tools,
        extras: Extras,
        tokenizer: Option<Arc<Tokenizer>>,
    ) -> Self {
        Self {
            common_fields,
            tools,
            extras,
            tokenizer,
            item_id_base: new_id(""),
            sequence_number: 0,
            pending: Vec::new(),
        }
    }

    fn item_id(&self, part: &Part, index: usize) -> String {
        let prefix = match part {
            Part::Reasoning(_) => "rs",
            Part::Text(_) => "msg",
            Part::Call(call) if self.tools.kind_of(call) == Kind::Custom => "ctc",
            Part::Call(_) => "fc",
        };
        format!("{prefix}_{}{index}", self.item_id_base)
    }

    fn logprobs<'a>(&self, tokens: impl IntoIterator<Item = &'a Token>, index: usize) -> Value {
        let Some(tokenizer) = &self.tokenizer else {
            return json!([]);
        };
        let own: Vec<_> = tokens
            .into_iter()
            .filter(|token| token.part == Some(index))
            .cloned()
            .collect();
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
                let content = json!({"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs});
                json!({"type": "message", "role": "assistant", "content": [content]})
            }
            Part::Call(call) => calls::item(call, &self.tools),
        };
        let is_cut = choice.is_cut_short()
            && index + 1 == choice.parts.len()
            && !matches!(part, Part::Call(_));
        let status = if is_cut { "incomplete" } else { "completed" };
        merged(
            json!({"id": self.item_id(part, index), "status": status}),
            fields,
        )
    }

    fn send(&mut self, name: &str, fields: Value) {
        let common_fields =
            json!({"type": format!("response.{name}"), "sequence_number": self.sequence_number});
        self.sequence_number += 1;
        self.pending.push(merged(common_fields, fields));
    }

    fn flush(&mut self, events: &mut SseBuffer) {
        self.pending
            .drain(..)
            .for_each(|event| events.named(&event));
    }

    fn send_for_item(&mut self, choice: &Choice, index: usize, name: &str, fields: Value) {
        let part = &choice.parts[index];
        let mut location = json!({"item_id": self.item_id(part, index), "output_index": index});
        if !matches!(part, Part::Call(_)) {
            location["content_index"] = 0.into();
        }
        self.send(name, merged(location, fields));
    }

    fn begin(&mut self) {
        if self.sequence_number == 0 {
            self.send_unfinished("created");
            self.send_unfinished("in_progress");
        }
    }

    fn send_unfinished(&mut self, name: &str) {
        let response = merged(
            self.common_fields.clone(),
            json!({"status": "in_progress", "output": [], "usage": null}),
        );
        self.send(name, json!({"response": response}));
    }

    fn open_item(&mut self, choice: &Choice, index: usize) {
        let mut item = self.item(choice, index);
        let mut content = item["content"].get_mut(0).map(Value::take);
        item["status"] = "in_progress".into();
        match &choice.parts[index] {
            Part::Call(call) => {
                item.as_object_mut()
                    .map(|item| item.shift_remove("content"));
                match self.tools.kind_of(call) {
                    Kind::Function => item["arguments"] = "".into(),
                    Kind::Custom => item["input"] = "".into(),
                    _ => {}
                }
            }
            _ => item["content"] = json!([]),
        }
        self.send(
            "output_item.added",
            json!({"output_index": index, "item": item}),
        );
        if let Some(part) = &mut content {
            part["text"] = "".into();
            part.get_mut("logprobs")
                .map(|logprobs| std::mem::replace(logprobs, json!([])));
            self.send_for_item(choice, index, "content_part.added", json!({"part": part}));
        }
    }

    fn close_item(&mut self, choice: &Choice, index: usize) {
        let item = self.item(choice, index);
        let part_done = ("content_part.done", json!({"part": item["content"][0]}));
        let endings = match &choice.parts[index] {
            Part::Reasoning(text) => {
                vec![("reasoning_text.done", json!({"text": text})), part_done]
            }
            Part::Text(text) => {
                let fields = json!({"text": text, "logprobs": item["content"][0]["logprobs"]});
                vec![("output_text.done", fields), part_done]
            }
            Part::Call(call) if self.tools.kind_of(call) == Kind::Custom => vec![
                (
                    "custom_tool_call_input.delta",
                    json!({"delta": item["input"]}),
                ),
                (
                    "custom_tool_call_input.done",
                    json!({"input": item["input"]}),
                ),
            ],
            Part::Call(call) if self.tools.kind_of(call) != Kind::Function => Vec::new(),
            Part::Call(call) => {
                vec![(
                    "function_call_arguments.done",
                    json!({"name": item["name"], "arguments": call.arguments}),
                )]
            }
        };
        endings
            .into_iter()
            .for_each(|(name, fields)| self.send_for_item(choice, index, name, fields));
        self.send(
            "output_item.done",
            json!({"output_index": index, "item": item}),
        );
    }
}

impl Encoder for ResponseEncoder {
    fn response(&self, choices: &[Choice]) -> Value {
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
        merged(merged(self.common_fields.clone(), outcome), results)
    }

    fn update(&mut self, update: &ChoiceUpdate<'_>, events: &mut SseBuffer) {
        let choice = update.choice;
        self.begin();
        if self.pending.is_empty() && self.extras.has_progress(update) {
            self.send_unfinished("in_progress");
        }
        for delta in &update.deltas {
            let index = delta.index;
            if delta.opens {
                if let Some(previous) = index.checked_sub(1) {
                    self.close_item(choice, previous);
                }
                self.open_item(choice, index);
            }
            let mut fields = json!({"delta": delta.text});
            let name = match &choice.parts[index] {
                Part::Call(call)
                    if delta.text.is_empty() || self.tools.kind_of(call) != Kind::Function =>
                {
                    continue;
                }
                Part::Call(_) => "function_call_arguments.delta",
                Part::Reasoning(_) => "reasoning_text.delta",
                Part::Text(_) => {
                    fields["logprobs"] = self.logprobs(update.tokens, index);
                    "output_text.delta"
                }
            };
            self.send_for_item(choice, index, name, fields);
        }
        let last = self
            .pending
            .pop()
            .map(|last| self.extras.add_to(last, update));
        self.pending.extend(last);
        self.flush(events);
    }

    fn finish(&mut self, choices: &[Choice], events: &mut SseBuffer) {
        let choice = &choices[0];
        if let Some(last) = choice.parts.len().checked_sub(1) {
            self.close_item(choice, last);
        }
        let name = if choice.is_cut_short() {
            "incomplete"
        } else {
            "completed"
        };
        let fields = json!({"response": self.response(choices), "timings": timings(&choice.usage)});
        self.send(name, fields);
        self.flush(events);
    }

    /// Clients that give up on an idle stream count events, and never see a comment.
    fn ping(&mut self, events: &mut SseBuffer) {
        if self.sequence_number == 0 {
            self.begin();
        } else {
            self.send_unfinished("in_progress");
        }
        self.flush(events);
    }

    fn fail(&mut self, error: &ApiError, events: &mut SseBuffer) {
        self.begin();
        let error = json!({"code": "server_error", "message": error.to_string()});
        let response = merged(
            self.common_fields.clone(),
            json!({"status": "failed", "output": [], "error": error}),
        );
        self.send("failed", json!({"response": response}));
        self.flush(events);
    }
}
