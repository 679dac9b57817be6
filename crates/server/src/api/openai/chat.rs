//! `/v1/chat/completions`.

use std::sync::Arc;

use guanaco_chat::{ChatRequest, Continuation, ResponseFormat, ToolCall};
use guanaco_runtime::ModelInfo;
use guanaco_tokenizer::Tokenizer;
use serde_json::{Value, json};

use super::{Envelope, finish_reason, input_tokens};
use crate::api::extras::{Extras, probabilities, probabilities_text};
use crate::api::raw_json::{fill, placeholder};
use crate::api::tools::{Api, Kind, Tools, custom_input};
use crate::api::{Encoder, SseBuffer, history, merged};
use crate::error::Result;
use crate::field::Field;
use crate::generation::{
    Choice, ChoiceUpdate, Input, Options, Part, Request, Token, chat_settings, output_format,
};
use crate::limits;

pub fn read(body: &Field<'_>, model: &ModelInfo) -> Result<(Request, Box<dyn Encoder>)> {
    let (request, tools) = read_with_tools(body, model)?;
    let options = &request.options;
    let object = if options.generation.stream {
        "chat.completion.chunk"
    } else {
        "chat.completion"
    };
    let encoder = ChatEncoder {
        envelope: Envelope::new(body, model, "chatcmpl-", object)?,
        extras: Extras::of(options),
        tokenizer: options.generation.logprobs.map(|_| model.tokenizer.clone()),
        tools,
        is_legacy: is_legacy(body),
        shows_reasoning: body.get("include_reasoning").or(true)?
            && !body.get("reasoning").get("exclude").or(false)?
            && body.value["reasoning_format"] != "hidden",
        echo: match &request.input {
            Input::Chat(chat) if body.get("echo").or(false)? => {
                Echo::of(&body.value["messages"], chat)
            }
            _ => Echo::default(),
        },
        has_started: vec![false; options.generation.choices],
    };
    Ok((request, Box::new(encoder)))
}

pub fn read_request(body: &Field<'_>, model: &ModelInfo) -> Result<Request> {
    Ok(read_with_tools(body, model)?.0)
}

fn read_with_tools(body: &Field<'_>, model: &ModelInfo) -> Result<(Request, Tools)> {
    body.get("audio").refuse("replies are text")?;
    body.get("chat_template")
        .refuse("the template is set with --chat-template")?;

    let mut options = Options::read(body, model)?;
    let top = body.get("top_logprobs");
    let top_count = top.within(0..=limits::TOP_LOGPROBS)?;
    if body.get("logprobs").or(false)? {
        options.generation.logprobs = Some(top_count.unwrap_or(0));
    } else if top_count.is_some_and(|count| count > 0) {
        return Err(top.error("needs `logprobs` to be true"));
    }

    let (response_format, format_path) = output_format(body, &[])?;
    let messages = body.get("messages").required()?;
    let mut chat = ChatRequest {
        parallel_tool_calls: body.get("parallel_tool_calls").or(true)? && !is_legacy(body),
        response_format,
        ..chat_settings(body, None, model)?
    };
    let mut tools = Tools::read(&body.get("tools"), Api::Chat)?;
    body.get("functions")
        .items()?
        .try_for_each(|function| tools.define_function(&function))?;
    if body.get("web_search_options").is_present() {
        tools.skip("web_search_options");
    }
    tools.offer(&body.get_or("tool_choice", &["function_call"]), &mut chat)?;
    chat.paths.response_format = format_path;
    history::read(&Value::Null, messages, &mut chat)?;
    Ok((
        Request {
            input: Input::Chat(Box::new(chat)),
            options,
        },
        tools,
    ))
}

/// A request with `functions` in place of `tools` gets one `function_call` in place of
/// `tool_calls`.
fn is_legacy(body: &Field<'_>) -> bool {
    let has = |key: &str| {
        body.value[key]
            .as_array()
            .is_some_and(|list| !list.is_empty())
    };
    has("functions") && !has("tools")
}

pub fn count_tokens(body: &Field<'_>, model: &ModelInfo) -> Result<Value> {
    input_tokens(&read_request(body, model)?, model)
}

/// The start of the reply, from the message that it continues.
#[derive(Default)]
struct Echo {
    reasoning: String,
    content: String,
}

impl Echo {
    fn of(messages: &Value, chat: &ChatRequest) -> Self {
        let last = messages
            .as_array()
            .and_then(|list| list.last())
            .unwrap_or(&Value::Null);
        let is_open = last["role"] == "assistant" && last["tool_calls"][0].is_null();
        let is_continued = is_open && chat.continue_assistant && chat.add_generation_prompt;
        if !is_continued && chat.continue_final_message.is_none() {
            return Self::default();
        }
        let content = match &last["content"] {
            _ if chat.continue_final_message == Some(Continuation::Reasoning) => String::new(),
            Value::Array(parts) => {
                Vec::from_iter(parts.iter().filter_map(|part| part["text"].as_str())).join("\n")
            }
            text => text.as_str().unwrap_or_default().into(),
        };
        // An answer in JSON starts a new message.
        if !content.is_empty()
            && matches!(
                chat.response_format,
                ResponseFormat::JsonObject | ResponseFormat::JsonSchema(_)
            )
        {
            return Self::default();
        }
        Self {
            reasoning: last["reasoning_content"]
                .as_str()
                .unwrap_or_default()
                .into(),
            content,
        }
    }
}

struct ChatEncoder {
    envelope: Envelope,
    extras: Extras,
    /// Present if log-probabilities are wanted.
    tokenizer: Option<Arc<Tokenizer>>,
    tools: Tools,
    is_legacy: bool,
    shows_reasoning: bool,
    echo: Echo,
    has_started: Vec<bool>,
}

impl ChatEncoder {
    fn logprobs(&self, tokens: &[Token]) -> Value {
        let content = self
            .tokenizer
            .as_ref()
            .map(|tokenizer| probabilities(tokens, tokenizer));
        content.map_or(
            Value::Null,
            |content| json!({"content": content, "refusal": null}),
        )
    }

    fn tool_call(&self, call: &ToolCall, arguments: &str) -> Value {
        if self.tools.kind_of(call) == Kind::Custom {
            return json!({"id": call.id, "type": "custom", "custom": {"name": call.name, "input": custom_input(call)}});
        }
        json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}})
    }

    fn finish_reason(&self, choice: &Choice) -> Option<&'static str> {
        finish_reason(choice).map(|reason| {
            if self.is_legacy && reason == "tool_calls" {
                "function_call"
            } else {
                reason
            }
        })
    }

    fn delta(&self, choice: &Choice, index: usize, opens: bool, text: &str) -> Option<Value> {
        match &choice.parts[index] {
            Part::Reasoning(_) => self
                .shows_reasoning
                .then(|| json!({"reasoning_content": text})),
            Part::Text(_) => Some(json!({"content": text})),
            // Its opening had all of its input.
            Part::Call(call) if !opens && self.tools.kind_of(call) == Kind::Custom => None,
            Part::Call(call) => {
                let call = if opens {
                    self.tool_call(call, text)
                } else {
                    json!({"function": {"arguments": text}})
                };
                if self.is_legacy {
                    return Some(json!({"function_call": call["function"]}));
                }
                let index = choice.parts[..index]
                    .iter()
                    .filter(|part| matches!(part, Part::Call(_)))
                    .count();
                Some(json!({"tool_calls": [merged(json!({"index": index}), call)]}))
            }
        }
    }
}

impl Encoder for ChatEncoder {
    fn response(&self, choices: &[Choice]) -> Value {
        let encode = |choice: &Choice| {
            let text = self.echo.content.clone() + &choice.text();
            let reasoning = self.echo.reasoning.clone() + &choice.reasoning();
            let calls: Vec<_> = choice
                .calls()
                .map(|call| self.tool_call(call, &call.arguments))
                .collect();
            let content = Some(text).filter(|text| !text.is_empty() || calls.is_empty());
            let mut message = json!({"role": "assistant", "content": content});
            if self.shows_reasoning && !reasoning.is_empty() {
                message["reasoning_content"] = reasoning.into();
            }
            match calls.first() {
                Some(call) if self.is_legacy => message["function_call"] = call["function"].clone(),
                Some(_) => message["tool_calls"] = calls.into(),
                None => {}
            }
            json!({
                "index": choice.index,
                "message": message,
                "logprobs": self.tokenizer.as_ref().map(|_| json!({"content": placeholder(), "refusal": null})),
                "finish_reason": self.finish_reason(choice),
            })
        };
        self.envelope
            .response(choices.iter().map(encode).collect(), choices)
    }

    fn body(&self, choices: &[Choice]) -> String {
        let list =
            |choice: &Choice| Some(probabilities_text(&choice.tokens, self.tokenizer.as_ref()?));
        fill(&self.response(choices), choices.iter().filter_map(list))
    }

    fn update(&mut self, update: &ChoiceUpdate<'_>, events: &mut SseBuffer) {
        let choice = update.choice;
        // Clients time the first token by the first chunk, so the role waits for it.
        if update.progress.is_some() && !self.extras.has_progress(update) {
            return;
        }
        let entry = |delta| json!({"index": choice.index, "delta": delta, "finish_reason": null});
        if !std::mem::replace(&mut self.has_started[choice.index], true) {
            events.data(
                &self
                    .envelope
                    .chunk(entry(json!({"role": "assistant", "content": null}))),
            );
            let reasoning = if self.shows_reasoning {
                &*self.echo.reasoning
            } else {
                ""
            };
            for (key, text) in [
                ("reasoning_content", reasoning),
                ("content", &self.echo.content),
            ] {
                if !text.is_empty() {
                    events.data(&self.envelope.chunk(entry(json!({key: text}))));
                }
            }
        }
        let deltas = update
            .deltas
            .iter()
            .filter_map(|delta| self.delta(choice, delta.index, delta.opens, &delta.text));
        let mut entries: Vec<_> = deltas.map(entry).collect();
        let has_logprobs = self.tokenizer.is_some() && !update.tokens.is_empty();
        if entries.is_empty() && (has_logprobs || self.extras.has_progress(update)) {
            entries.push(entry(json!({})));
        }
        if has_logprobs {
            entries[0]["logprobs"] = self.logprobs(update.tokens);
        }
        if let Some(reason) = self.finish_reason(choice) {
            entries.push(merged(entry(json!({})), json!({"finish_reason": reason})));
        }
        let last = entries.pop();
        entries
            .into_iter()
            .for_each(|entry| events.data(&self.envelope.chunk(entry)));
        if let Some(last) = last {
            events.data(&self.extras.add_to(self.envelope.chunk(last), update));
        }
    }

    fn finish(&mut self, choices: &[Choice], events: &mut SseBuffer) {
        self.envelope.finish(choices, events);
    }
}
