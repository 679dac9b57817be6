//! From input items to chat messages.

use serde_json::{Value, json};

use super::STATELESS;
use super::tools::{CUSTOM_INPUT, flat_name};
use crate::error::Result;
use crate::field::Field;

pub fn messages(body: &Field<'_>) -> Result<Vec<Value>> {
    let mut messages = Vec::new();
    let instructions = body.get("instructions").or("")?;
    if !instructions.is_empty() {
        messages.push(json!({"role": "system", "content": instructions}));
    }
    let input = body.get("input");
    match input.value {
        Value::String(text) => messages.push(json!({"role": "user", "content": text})),
        Value::Array(_) => input.items()?.try_for_each(|item| add_item(&item, &mut messages))?,
        _ => return Err(input.error("must be a string or a list of items")),
    }
    Ok(messages)
}

fn add_item(item: &Field<'_>, messages: &mut Vec<Value>) -> Result<()> {
    match item.get("type").or("message")? {
        "message" => {
            let (role, content) = (item.get("role"), item.get("content"));
            match role.text()? {
                "assistant" => append(assistant_turn(messages), "content", &text_of(&content)?),
                role @ ("user" | "system" | "developer") => {
                    messages.push(json!({"role": role, "content": text_of(&content)?}));
                }
                _ => return Err(role.not_one_of("user, assistant, system or developer")),
            }
        }
        "reasoning" => {
            let has_text = |field: &Field<'_>| field.value.as_array().is_some_and(|parts| !parts.is_empty());
            if let Some(parts) = [item.get("content"), item.get("summary")].into_iter().find(has_text) {
                append(assistant_turn(messages), "reasoning_content", &text_of(&parts)?);
            }
        }
        kind @ ("function_call" | "custom_tool_call") => {
            let name = flat_name(item.get("namespace").optional()?, item.get("name").text()?);
            let arguments = match kind {
                "function_call" => item.get("arguments").value.clone(),
                _ => json!({CUSTOM_INPUT: item.get("input").text()?}),
            };
            let function = json!({"name": name, "arguments": arguments});
            let call = json!({"id": item.get("call_id").text()?, "type": "function", "function": function});
            match &mut assistant_turn(messages)["tool_calls"] {
                Value::Array(calls) => calls.push(call),
                none => *none = json!([call]),
            }
        }
        "function_call_output" | "custom_tool_call_output" => {
            let (id, content) = (item.get("call_id").text()?, text_of(&item.get("output"))?);
            messages.push(json!({"role": "tool", "tool_call_id": id, "content": content}));
        }
        "item_reference" => item.refuse(STATELESS)?,
        _ => return Err(item.get("type").not_one_of("message, reasoning, a tool call or its output")),
    }
    Ok(())
}

/// The reasoning, text and calls of one turn are separate items, and one message.
fn assistant_turn(messages: &mut Vec<Value>) -> &mut Value {
    if messages.last().is_none_or(|message| message["role"] != "assistant") {
        messages.push(json!({"role": "assistant", "content": ""}));
    }
    let last = messages.len() - 1;
    &mut messages[last]
}

fn append(message: &mut Value, key: &str, text: &str) {
    match &mut message[key] {
        Value::String(earlier) if !earlier.is_empty() => earlier.extend(["\n", text]),
        empty => *empty = text.into(),
    }
}

fn text_of(content: &Field<'_>) -> Result<String> {
    if let Value::String(text) = content.value {
        return Ok(text.clone());
    }
    if !content.value.is_array() {
        return Err(content.error("must be a string or a list of parts"));
    }
    let texts = content.items()?.map(|part| match part.get("type").text()? {
        "input_text" | "output_text" | "text" | "reasoning_text" | "summary_text" => part.get("text").text(),
        "refusal" => part.get("refusal").text(),
        _ => Err(part.get("type").not_one_of("input_text or output_text")),
    });
    Ok(texts.collect::<Result<Vec<_>>>()?.join("\n"))
}
