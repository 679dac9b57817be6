//! `/v1/chat/completions`.

use std::sync::Arc;

use guanaco_chat::{ChatRequest, ToolCall, ToolChoice};
use guanaco_tokenizer::Tokenizer;
use serde_json::{Value, json};

use super::{Envelope, finish_reason, input_tokens};
use crate::api::reports::{Extras, probabilities};
use crate::api::{Encoder, Events, merged};
use crate::error::Result;
use crate::field::Field;
use crate::generation::{Choice, Input, Options, Part, Request, Step, Token, chat_settings, output_format};
use crate::limits;
use crate::model::Model;

pub fn read(body: &Field<'_>, model: &Model) -> Result<(Request, Box<dyn Encoder>)> {
    let request = read_request(body, model)?;
    let options = &request.options;
    let object = if options.stream { "chat.completion.chunk" } else { "chat.completion" };
    let encoder = ChatEncoder {
        envelope: Envelope::new(body, model, "chatcmpl-", object)?,
        extras: Extras::of(options),
        tokenizer: options.logprobs.map(|_| model.tokenizer.clone()),
        has_begun: vec![false; options.choices],
    };
    Ok((request, Box::new(encoder)))
}

pub fn read_request(body: &Field<'_>, model: &Model) -> Result<Request> {
    body.get("functions").refuse("use `tools`")?;
    body.get("audio").refuse("replies are text")?;
    body.get("chat_template").refuse("the template is set with --chat-template")?;

    let mut options = Options::read(body, model)?;
    let top = body.get("top_logprobs");
    let top_count = top.within(0..=limits::TOP_LOGPROBS)?;
    if body.get("logprobs").or(false)? {
        options.logprobs = Some(top_count.unwrap_or(0));
    } else if top_count.is_some_and(|count| count > 0) {
        return Err(top.error("needs `logprobs` to be true"));
    }

    let (response_format, format_path) = output_format(body, &[])?;
    let chat = ChatRequest {
        messages: body.get("messages").required::<&[Value]>()?.into(),
        tools: body.get("tools").or::<&[Value]>(&[])?.into(),
        tool_choice: tool_choice(&body.get("tool_choice"))?,
        parallel_tool_calls: body.get("parallel_tool_calls").or(true)?,
        add_generation_prompt: body.get("add_generation_prompt").or(true)?,
        response_format,
        ..chat_settings(body, &body.get("reasoning_effort"), model)?
    };
    let paths = vec![("response_format".into(), format_path)];
    Ok(Request { input: Input::Chat(Box::new(chat)), options, paths })
}

pub fn count_tokens(body: &Field<'_>, model: &Model) -> Result<Value> {
    input_tokens(&read_request(body, model)?, model)
}

fn tool_choice(field: &Field<'_>) -> Result<ToolChoice> {
    match (field.value.as_str(), field.value["type"].as_str()) {
        _ if !field.is_present() => Ok(ToolChoice::Auto),
        (Some("auto"), _) => Ok(ToolChoice::Auto),
        (Some("none"), _) => Ok(ToolChoice::None),
        (Some("required" | "any"), _) => Ok(ToolChoice::Required),
        (_, Some("function")) => Ok(ToolChoice::Named(field.get("function").get("name").text()?.into())),
        _ => Err(field.not_one_of("auto, none, required or an object of type function")),
    }
}

struct ChatEncoder {
    envelope: Envelope,
    extras: Extras,
    /// Present if log-probabilities are wanted.
    tokenizer: Option<Arc<Tokenizer>>,
    has_begun: Vec<bool>,
}

impl ChatEncoder {
    fn logprobs(&self, tokens: &[Token]) -> Value {
        let content = self.tokenizer.as_ref().map(|tokenizer| probabilities(tokens, tokenizer));
        content.map_or(Value::Null, |content| json!({"content": content, "refusal": null}))
    }
}

impl Encoder for ChatEncoder {
    fn whole(&self, choices: &[Choice]) -> Value {
        let encode = |choice: &Choice| {
            let (text, reasoning) = (choice.text(), choice.reasoning());
            let calls: Vec<_> = choice.calls().map(|call| tool_call(call, &call.arguments)).collect();
            let content = Some(text).filter(|text| !text.is_empty() || calls.is_empty());
            let mut message = json!({"role": "assistant", "content": content});
            if !reasoning.is_empty() {
                message["reasoning_content"] = reasoning.into();
            }
            if !calls.is_empty() {
                message["tool_calls"] = calls.into();
            }
            json!({
                "index": choice.index,
                "message": message,
                "logprobs": self.logprobs(&choice.tokens),
                "finish_reason": finish_reason(choice),
            })
        };
        self.envelope.whole(choices.iter().map(encode).collect(), choices)
    }

    fn step(&mut self, step: &Step<'_>, events: &mut Events) {
        let choice = step.choice;
        // Clients time the first token by the first chunk, so the role waits for it.
        if step.progress.is_some() && !self.extras.has_progress(step) {
            return;
        }
        let entry = |delta| json!({"index": choice.index, "delta": delta, "finish_reason": null});
        if !std::mem::replace(&mut self.has_begun[choice.index], true) {
            events.data(&self.envelope.chunk(entry(json!({"role": "assistant", "content": null}))));
        }
        let deltas = step.deltas.iter().map(|delta| match &choice.parts[delta.index] {
            Part::Reasoning(_) => json!({"reasoning_content": delta.text}),
            Part::Text(_) => json!({"content": delta.text}),
            Part::Call(call) => {
                let index =
                    choice.parts[..delta.index].iter().filter(|part| matches!(part, Part::Call(_))).count();
                let more = json!({"function": {"arguments": delta.text}});
                let call = if delta.opens { tool_call(call, &delta.text) } else { more };
                json!({"tool_calls": [merged(json!({"index": index}), call)]})
            }
        });
        let mut entries: Vec<_> = deltas.map(entry).collect();
        let has_logprobs = self.tokenizer.is_some() && !step.tokens.is_empty();
        if entries.is_empty() && (has_logprobs || self.extras.has_progress(step)) {
            entries.push(entry(json!({})));
        }
        if has_logprobs {
            entries[0]["logprobs"] = self.logprobs(step.tokens);
        }
        if let Some(reason) = finish_reason(choice) {
            entries.push(merged(entry(json!({})), json!({"finish_reason": reason})));
        }
        let last = entries.pop();
        entries.into_iter().for_each(|entry| events.data(&self.envelope.chunk(entry)));
        if let Some(last) = last {
            events.data(&self.extras.add_to(self.envelope.chunk(last), step));
        }
    }

    fn close(&mut self, choices: &[Choice], events: &mut Events) {
        self.envelope.close(choices, events);
    }
}

fn tool_call(call: &ToolCall, arguments: &str) -> Value {
    json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}})
}
