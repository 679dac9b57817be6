//! Checks OpenAI's messages and brings their many shapes to one.

use std::collections::VecDeque;

use serde_json::{Map, Value};

use super::{Message, PastCall, Role, append_paragraph};
use crate::reply::format::{CallSyntax, ReplyFormat, harmony};
use crate::reply::request::RequestError;

/// Roles that some published template gives a meaning.
const TEMPLATE_ROLES: &[&str] = &["control", "document", "documents", "context", "observation"];

pub fn read(messages: &[Value], format: &ReplyFormat) -> Result<Vec<Message>, RequestError> {
    if messages.is_empty() {
        return Err(RequestError::new("messages", "must have at least one message"));
    }
    let mut unanswered = VecDeque::new();
    let read = |(index, json)| {
        let mut message = read_message(json, index)?;
        match message.role {
            Role::Assistant => {
                separate_reasoning(&mut message, format);
                unanswered = message.calls.iter().map(|call| (call.id.clone(), call.name.clone())).collect();
            }
            Role::Tool => match_result(&mut message, &mut unanswered),
            _ => {}
        }
        Ok(message)
    };
    messages.iter().enumerate().map(read).collect()
}

fn read_message(json: &Value, index: usize) -> Result<Message, RequestError> {
    let path = format!("messages[{index}]");
    let role = match json["role"].as_str() {
        Some("system" | "developer") => Role::System,
        Some("user") => Role::User,
        Some("assistant") => Role::Assistant,
        Some("tool" | "function" | "ipython") => Role::Tool,
        Some(role) if TEMPLATE_ROLES.contains(&role) => Role::Other(role.into()),
        _ => {
            let problem = "must be one of system, developer, user, assistant, tool";
            return Err(RequestError::new(format!("{path}.role"), problem));
        }
    };
    let text = |key: &str| json[key].as_str().filter(|text| !text.is_empty());
    let mut message = Message::new(role, "");
    message.name = text("name").map(Into::into);
    message.call_id = text("tool_call_id").unwrap_or_default().into();
    message.reasoning =
        ["reasoning_content", "reasoning", "thinking"].into_iter().find_map(text).unwrap_or_default().into();
    match &json["content"] {
        Value::String(content) => message.content.clone_from(content),
        Value::Array(parts) => read_parts(parts, &mut message, &path)?,
        Value::Null
            if json.get("content").is_some() || matches!(message.role, Role::Assistant | Role::Tool) =>
        {
            message.content = text("refusal").unwrap_or_default().into();
        }
        result if message.role == Role::Tool => message.content = result.to_string(),
        _ => return Err(RequestError::new(format!("{path}.content"), "must be a string or a list of parts")),
    }
    let calls = match &json["tool_calls"] {
        _ if message.role != Role::Assistant => &[],
        Value::Array(calls) => calls.as_slice(),
        Value::Null if json["function_call"].is_object() => std::slice::from_ref(&json["function_call"]),
        Value::Null => &[],
        _ => return Err(RequestError::new(format!("{path}.tool_calls"), "must be a list")),
    };
    for (place, call) in calls.iter().enumerate() {
        let function = call.get("function").unwrap_or(call);
        let name = function["name"].as_str().ok_or_else(|| {
            RequestError::new(format!("{path}.tool_calls[{place}].function.name"), "must be a string")
        })?;
        let id = call["id"].as_str().filter(|id| !id.is_empty());
        let id = id.map_or_else(|| format!("call_{index}_{place}"), Into::into);
        message.calls.push(PastCall { id, name: name.into(), arguments: arguments(&function["arguments"]) });
    }
    Ok(message)
}

fn read_parts(parts: &[Value], message: &mut Message, path: &str) -> Result<(), RequestError> {
    let mut texts = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let error = |problem: String| RequestError::new(format!("{path}.content[{index}]"), problem);
        let text = |key: &str| {
            let text = part.as_str().or(part[key].as_str()).or(part["text"].as_str());
            text.ok_or_else(|| error(format!("must have a string `{key}`")))
        };
        match part["type"].as_str().unwrap_or("text") {
            "text" | "input_text" | "output_text" => texts.push(text("text")?),
            "refusal" => texts.push(text("refusal")?),
            kind @ ("thinking" | "reasoning") => append_paragraph(&mut message.reasoning, text(kind)?),
            kind => return Err(error(format!("parts of type `{kind}` are not supported; only text is"))),
        }
    }
    message.content = texts.join("\n");
    Ok(())
}

/// Templates need an object. Anything else that a model once wrote is kept under one key.
fn arguments(json: &Value) -> Map<String, Value> {
    let parsed = json.as_str().and_then(|text| serde_json::from_str(text).ok());
    match parsed.unwrap_or_else(|| json.clone()) {
        Value::Object(arguments) => arguments,
        Value::Null => Map::new(),
        Value::String(text) if text.trim().is_empty() => Map::new(),
        other => Map::from_iter([("arguments".into(), other)]),
    }
}

/// Moves reasoning that was returned within the content to where templates look for it.
fn separate_reasoning(message: &mut Message, format: &ReplyFormat) {
    let Some(style) = format.reasoning else { return };
    if let Some(rest) = message.content.trim_start().strip_prefix(style.open) {
        let (reasoning, content) = rest.split_once(style.close).unwrap_or((rest, ""));
        (message.reasoning, message.content) = (reasoning.trim().into(), content.trim_start().into());
    }
    // gpt-oss's template refuses these headers in any text.
    if format.calls == CallSyntax::Harmony {
        for text in [&mut message.content, &mut message.reasoning] {
            *text = text.replace(style.open, " ").replace(harmony::FINAL, " ");
        }
    }
}

/// Gives a result both the id and the name of its call, from whichever it has, or else from its place.
fn match_result(result: &mut Message, unanswered: &mut VecDeque<(String, String)>) {
    let answers = |(id, name): &(String, String)| match &result.name {
        _ if !result.call_id.is_empty() => *id == result.call_id,
        Some(tool) => tool == name,
        None => true,
    };
    if let Some((id, name)) = unanswered.iter().position(answers).and_then(|place| unanswered.remove(place)) {
        (result.call_id, result.name) = (id, Some(name));
    }
}
