//! Tool calls in a history, under the names that each provider gives their fields.

use serde_json::{Value, json};

use super::first_of;
use crate::api::tools::{CUSTOM_TOOL_INPUT, flat_tool_name};

pub struct Call {
    /// May be empty.
    pub id: String,
    pub name: String,
    /// In any form that [`Part::tool_call`](guanaco_chat::Part::tool_call) takes.
    pub arguments: Value,
}

/// The name in a call or a result.
pub fn tool_name(json: &Value) -> Option<String> {
    let namespace = first_of(
        json,
        &["namespace", "toolset_name", "server_name", "server_label"],
    )
    .as_str();
    Some(flat_tool_name(
        namespace,
        first_of(json, &["name", "tool_name", "toolName"]).as_str()?,
    ))
}

pub fn call_id(call: &Value) -> &str {
    first_of(call, &["call_id", "toolCallId", "toolUseId", "id"])
        .as_str()
        .unwrap_or_default()
}

/// `None` if it names no tool.
pub fn read_call(call: &Value) -> Option<Call> {
    let inner = ["function", "custom"]
        .map(|key| &call[key])
        .into_iter()
        .find(|inner| inner.is_object());
    let function = inner.unwrap_or(call);
    let arguments = match call["type"].as_str() {
        Some("custom" | "custom_tool_call") if function["input"].is_string() => {
            json!({CUSTOM_TOOL_INPUT: function["input"]})
        }
        _ => first_of(function, &["arguments", "input", "args", "parameters"]).clone(),
    };
    Some(Call {
        id: call_id(call).into(),
        name: tool_name(function)?,
        arguments,
    })
}
