//! Reads a request for a message. Its history may change the tools and the reasoning effort.

use guanaco_chat::ChatRequest;
use guanaco_runtime::ModelInfo;
use serde_json::Value;

use crate::api::history;
use crate::api::tools::{Api, Tools};
use crate::error::Result;
use crate::field::Field;
use crate::generation::{Input, Options, Request, chat_settings, output_format};

/// Claude Code opens its system text with this header, whose stamp differs in every request.
/// Left in, it would defeat the prompt cache.
const BILLING_HEADER: &str = "x-anthropic-billing-header:";
const STAMP: &str = "cch=";

pub fn read(body: &Field<'_>, model: &ModelInfo) -> Result<(Request, Tools)> {
    let stateless = "the server stores no threads; send the whole history in `messages`";
    body.get("thread")
        .get("previous_message_id")
        .refuse(stateless)?;
    let list = body.get("messages");
    let messages = list.required::<&[Value]>()?;
    if messages.is_empty() {
        return Err(list.error("must have at least one message"));
    }

    let mut tools = Tools::read(&body.get("tools"), Api::Messages)?;
    if body.get("mcp_servers").items()?.len() > 0 {
        tools.skip("mcp_servers");
    }
    for content in list
        .items()?
        .map(|message| message.get("content"))
        .filter(|content| content.value.is_array())
    {
        content
            .items()?
            .try_for_each(|block| change_tools(&block, &mut tools))?;
    }

    // An effort in a system message applies to that turn.
    let turn = messages
        .iter()
        .rev()
        .take_while(|message| message["role"] != "assistant");
    let effort = turn
        .map(|message| &message["output_config"]["effort"])
        .find(|effort| !effort.is_null());
    let formats = [
        body.get("output_config").object()?.get("format"),
        body.get("output_format"),
    ];
    let (response_format, format_path) = output_format(body, &formats)?;
    let choice = body.get("tool_choice");
    let mut chat = ChatRequest {
        parallel_tool_calls: !choice.get("disable_parallel_tool_use").or(false)?,
        response_format,
        ..chat_settings(body, effort, model)?
    };
    tools.offer(&choice, &mut chat)?;
    chat.paths.response_format = format_path;
    let options = Options::read(body, model)?.single(body)?;
    history::read(
        &without_stamp(body.value["system"].clone()),
        messages,
        &mut chat,
    )?;
    Ok((
        Request {
            input: Input::Chat(Box::new(chat)),
            options,
        },
        tools,
    ))
}

fn change_tools(block: &Field<'_>, tools: &mut Tools) -> Result<()> {
    let tool = &block.value["tool"];
    match block.value["type"].as_str() {
        Some("tool_addition") if tool["definition"].is_null() => tools.set_enabled(tool, true),
        Some("tool_addition") => tools.define(&block.get("tool").get("definition"))?,
        Some("tool_removal") => tools.set_enabled(tool, false),
        Some("compaction") => block
            .get("tool_changes")
            .items()?
            .try_for_each(|change| change_tools(&change, tools))?,
        _ => {}
    }
    Ok(())
}

fn without_stamp(mut system: Value) -> Value {
    let first = if system.is_array() {
        system.pointer_mut("/0/text")
    } else {
        Some(&mut system)
    };
    if let Some(Value::String(text)) = first {
        let header = text
            .lines()
            .next()
            .filter(|line| line.starts_with(BILLING_HEADER))
            .unwrap_or_default();
        if let Some(start) = header.find(STAMP).map(|place| place + STAMP.len()) {
            let length = header[start..]
                .bytes()
                .take_while(u8::is_ascii_alphanumeric)
                .count();
            text.replace_range(start..start + length, "0");
        }
    }
    system
}
