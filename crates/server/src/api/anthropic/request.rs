//! From Anthropic's messages and tools to OpenAI's.

use guanaco_chat::{ChatRequest, ToolChoice};
use serde_json::{Map, Value, json};

use crate::error::Result;
use crate::field::Field;
use crate::generation::{Input, Options, Request, chat_settings, output_format};
use crate::model::Model;

/// Claude Code opens its system text with this header, whose stamp differs in every request.
const BILLING_HEADER: &str = "x-anthropic-billing-header:";
const STAMP: &str = "cch=";

pub fn read(body: &Field<'_>, model: &Model) -> Result<Request> {
    body.get("mcp_servers").refuse("the server runs no tools itself")?;
    let output = body.get("output_config").object()?;
    let mut chat =
        ChatRequest { messages: messages(body)?, ..chat_settings(body, &output.get("effort"), model)? };
    let mut paths = Vec::new();

    for (index, tool) in body.get("tools").items()?.enumerate() {
        if tool.get("type").or("custom")? != "custom" {
            return Err(tool.get("type").not_one_of("a tool with an input_schema, which the client runs"));
        }
        let function = json!({
            "name": tool.get("name").text()?,
            "description": tool.get("description").or("")?,
            "parameters": tool.get("input_schema").required::<&Map<_, _>>()?,
        });
        let mut declared = json!({"type": "function", "function": function});
        if tool.get("strict").or(false)? {
            declared["function"]["strict"] = true.into();
        }
        chat.tools.push(declared);
        paths.push((format!("tools[{index}].function.parameters"), tool.get("input_schema").path));
        paths.push((format!("tools[{index}].function"), tool.path));
    }

    let choice = body.get("tool_choice").object()?;
    chat.parallel_tool_calls = !choice.get("disable_parallel_tool_use").or(false)?;
    chat.tool_choice = match choice.get("type").or("auto")? {
        "auto" => ToolChoice::Auto,
        "none" => ToolChoice::None,
        "any" => ToolChoice::Required,
        "tool" => ToolChoice::Named(choice.get("name").text()?.into()),
        _ => return Err(choice.get("type").not_one_of("auto, none, any or tool")),
    };

    let thinking = body.get("thinking").object()?;
    match thinking.get("type").or("adaptive")? {
        "adaptive" => {}
        "disabled" => chat.reasoning = Some(false),
        "enabled" => {
            chat.reasoning = Some(true);
            chat.reasoning_budget = thinking.get("budget_tokens").limit(chat.reasoning_budget)?;
        }
        _ => return Err(thinking.get("type").not_one_of("enabled, disabled or adaptive")),
    }

    let (format, path) = output_format(body, &[output.get("format"), body.get("output_format")])?;
    chat.response_format = format;
    paths.push(("response_format".into(), path));
    Ok(Request {
        input: Input::Chat(Box::new(chat)),
        options: Options::read(body, model)?.single(body)?,
        paths,
    })
}

fn messages(body: &Field<'_>) -> Result<Vec<Value>> {
    let mut messages = Vec::new();
    let system = without_stamp(text_of(&body.get("system"))?);
    if !system.is_empty() {
        messages.push(json!({"role": "system", "content": system}));
    }
    let list = body.get("messages");
    if list.required::<&[Value]>()?.is_empty() {
        return Err(list.error("must have at least one message"));
    }
    for message in list.items()? {
        let role = message.get("role");
        if !matches!(role.text()?, "user" | "assistant" | "system") {
            return Err(role.not_one_of("user, assistant or system"));
        }
        add_message(role.text()?, &message.get("content"), &mut messages)?;
    }
    Ok(messages)
}

/// Each tool result becomes a message of its own, ahead of the text that came with it.
fn add_message(role: &str, content: &Field<'_>, messages: &mut Vec<Value>) -> Result<()> {
    let (mut texts, mut thoughts, mut calls, count) = (Vec::new(), Vec::new(), Vec::new(), messages.len());
    for block in blocks(content)? {
        match (block.value["type"].as_str(), role) {
            (Some("thinking"), _) => thoughts.push(block.get("thinking").text()?),
            (Some("redacted_thinking"), _) => {}
            (Some("tool_use"), "assistant") => calls.push(json!({
                "id": block.get("id").text()?,
                "type": "function",
                "function": {"name": block.get("name").text()?, "arguments": block.get("input").value},
            })),
            (Some("tool_result"), "user") => {
                let failure = if block.get("is_error").or(false)? { "Error: " } else { "" };
                let content = format!("{failure}{}", text_of(&block.get("content"))?);
                let id = block.get("tool_use_id").text()?;
                messages.push(json!({"role": "tool", "tool_call_id": id, "content": content}));
            }
            (Some(kind @ ("tool_use" | "tool_result")), _) => {
                return Err(block.error(format_args!("a {kind} block cannot be in a message of the {role}")));
            }
            _ => texts.push(block_text(&block)?),
        }
    }
    if !texts.is_empty() || messages.len() == count {
        let mut message = json!({"role": role, "content": texts.join("\n")});
        if !thoughts.is_empty() {
            message["reasoning_content"] = thoughts.join("\n").into();
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        messages.push(message);
    }
    Ok(())
}

fn blocks<'a>(content: &Field<'a>) -> Result<Vec<Field<'a>>> {
    match content.value {
        Value::String(_) | Value::Array(_) => content.one_or_many(usize::MAX),
        _ => Err(content.error("must be a string or a list of blocks")),
    }
}

fn text_of(content: &Field<'_>) -> Result<String> {
    let blocks = if content.is_present() { blocks(content)? } else { Vec::new() };
    Ok(blocks.iter().map(block_text).collect::<Result<Vec<_>>>()?.join("\n"))
}

fn block_text<'a>(block: &Field<'a>) -> Result<&'a str> {
    match block.value["type"].as_str() {
        _ if block.value.is_string() => block.text(),
        Some("text") => block.get("text").text(),
        Some("tool_reference") => block.get("tool_name").text(),
        Some("document") if block.value["source"]["type"] == "text" => block.get("source").get("data").text(),
        _ => Err(block.get("type").not_one_of("text, thinking, tool_use or tool_result")),
    }
}

fn without_stamp(mut system: String) -> String {
    let header = system.lines().next().filter(|line| line.starts_with(BILLING_HEADER)).unwrap_or_default();
    if let Some(start) = header.find(STAMP).map(|place| place + STAMP.len()) {
        let length = header[start..].bytes().take_while(u8::is_ascii_alphanumeric).count();
        system.replace_range(start..start + length, "0");
    }
    system
}
