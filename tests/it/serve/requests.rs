//! Pieces of requests, and ways to read the answers.

use serde_json::{Value, json};

pub const CHAT: &str = "/v1/chat/completions";
pub const MESSAGES: &str = "/v1/messages";
pub const RESPONSES: &str = "/v1/responses";
pub const NATIVE: &str = "/completion";

/// With this flag, [`endless`] outlasts any test.
pub const VAST_CONTEXT: &str = "-c 1000000";

/// `base` with the fields of `more`.
pub fn with(base: &Value, more: Value) -> Value {
    let mut merged = base.as_object().unwrap().clone();
    merged.extend(more.as_object().unwrap().clone());
    merged.into()
}

pub fn said(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

/// A short greedy reply, in any API.
pub fn question(text: &str) -> Value {
    json!({"messages": [said("user", text)], "input": text, "prompt": text, "temperature": 0, "max_tokens": 8})
}

pub fn endless() -> Value {
    with(
        &question("Once upon a time"),
        json!({"ignore_eos": true, "max_tokens": null}),
    )
}

/// A request whose reply is exactly `text`.
pub fn forced(text: &str) -> Value {
    with(
        &question("Hello"),
        json!({"grammar": format!("root ::= {}", Value::from(text)), "max_tokens": 500}),
    )
}

pub fn tool(name: &str, parameters: Value) -> Value {
    json!({"type": "function", "function": {"name": name, "description": "A tool.", "parameters": parameters}})
}

pub fn object(properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().unwrap().keys().collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

/// Ids that every vocabulary has, and that differ with `seed`.
pub fn ids(count: usize, seed: usize) -> Vec<usize> {
    (0..count)
        .map(|index| 20 + (seed * 31 + index * index * 7 + index) % 199)
        .collect()
}

/// The strings at `pointer`, joined.
pub fn joined(events: &[Value], pointer: &str) -> String {
    events
        .iter()
        .filter_map(|event| event.pointer(pointer)?.as_str())
        .collect()
}

#[track_caller]
pub fn count(value: &Value) -> usize {
    value
        .as_u64()
        .unwrap_or_else(|| panic!("{value} is no count")) as usize
}

/// For JSON within a string.
#[track_caller]
pub fn parsed(text: &Value) -> Value {
    serde_json::from_str(text.as_str().unwrap()).unwrap_or_else(|error| panic!("{error}: {text}"))
}
