//! `/v1/responses`. Nothing is stored, so each request carries its whole history.

mod calls;
mod reply;
mod updates;

use guanaco_chat::{ChatRequest, Message};
use guanaco_runtime::ModelInfo;
use serde_json::{Value, json};

use crate::api::extras::{Extras, decimal};
use crate::api::tools::{Api, Tools};
use crate::api::{Encoder, history, new_id, unix_time};
use crate::error::Result;
use crate::field::Field;
use crate::generation::{Input, Options, Request, chat_settings, output_format};

const STATELESS: &str = "the server stores no responses; send the whole history in `input`";

pub fn count_tokens(body: &Field<'_>, model: &ModelInfo) -> Result<Value> {
    super::input_tokens(&read(body, model)?.0, model)
}

pub fn read(body: &Field<'_>, model: &ModelInfo) -> Result<(Request, Box<dyn Encoder>)> {
    let body = super::with_extra_params(body)?;
    let body = &Field::root(&body);
    for name in ["previous_response_id", "conversation", "background"] {
        body.get(name).refuse(STATELESS)?;
    }
    body.get("prompt")
        .get("id")
        .refuse("the server stores no prompts")?;
    let mut options = Options::read(body, model)?.single(body)?;
    let top = body
        .get("top_logprobs")
        .within(0..=crate::limits::TOP_LOGPROBS)?
        .unwrap_or(0);
    let is_included = body
        .get("include")
        .items()?
        .any(|item| item.value == "message.output_text.logprobs");
    options.generation.logprobs = (is_included || top > 0).then_some(top);

    let input = body.get("input");
    let (items, question) = match input.value {
        Value::String(text) => (&[][..], Some(Message::user(text))),
        Value::Array(items) => (&items[..], None),
        Value::Null if body.get("instructions").is_present() => (&[][..], None),
        _ => return Err(input.error("must be a string or a list of items")),
    };
    let mut tools = Tools::read(&body.get("tools"), Api::Responses)?;
    let updates = updates::read(&input, &mut tools)?;
    let format = updates
        .format
        .unwrap_or(body.get("text").object()?.get("format"));
    let (response_format, format_path) = output_format(body, &[format])?;
    let instructions = body.get("instructions").or("")?;
    let mut chat = ChatRequest {
        parallel_tool_calls: body.get("parallel_tool_calls").or(true)?,
        response_format,
        continue_assistant: false,
        ..chat_settings(body, updates.effort, model)?
    };
    tools.offer(&body.get("tool_choice"), &mut chat)?;
    (chat.paths.messages, chat.paths.response_format) = (input.path, format_path);
    history::read(&instructions.into(), items, &mut chat)?;
    chat.messages.extend(question);

    let given = |name, default| {
        Some(&body.value[name])
            .filter(|value| !value.is_null())
            .cloned()
            .unwrap_or(default)
    };
    let common_fields = json!({
        "id": new_id("resp_"),
        "object": "response",
        "created_at": unix_time(),
        "model": model.name(),
        "error": null,
        "incomplete_details": null,
        "instructions": body.value["instructions"],
        "max_output_tokens": options.generation.max_tokens,
        "metadata": given("metadata", json!({})),
        "parallel_tool_calls": chat.parallel_tool_calls,
        "previous_response_id": null,
        "store": false,
        "background": false,
        "truncation": "disabled",
        "top_logprobs": top,
        "reasoning": body.value["reasoning"],
        "temperature": decimal(options.generation.sampling.temperature),
        "text": given("text", json!({"format": {"type": "text"}})),
        "tool_choice": given("tool_choice", json!("auto")),
        "tools": given("tools", json!([])),
        "top_p": decimal(options.generation.sampling.top_p),
    });
    let tokenizer = options.generation.logprobs.map(|_| model.tokenizer.clone());
    let encoder =
        reply::ResponseEncoder::new(common_fields, tools, Extras::of(&options), tokenizer);
    Ok((
        Request {
            input: Input::Chat(Box::new(chat)),
            options,
        },
        Box::new(encoder),
    ))
}
