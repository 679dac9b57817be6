//! A past call, and its arguments as models write them.

use serde_json::{Map, Value};

#[derive(Clone, Debug)]
pub struct Call {
    pub id: String,
    pub name: String,
    pub arguments: Map<String, Value>,
}

impl Call {
    /// The arguments, as [`spaced_json`].
    pub fn json(&self) -> String {
        spaced_object(&self.arguments, &Value::to_string)
    }
}

/// With a space after each comma and colon. Models learnt JSON from Python's `json.dumps`, so this
/// is the text that is in the prompt cache.
pub fn spaced_json(value: &Value) -> String {
    spaced(value, &Value::to_string)
}

/// The same, with another way to write each `scalar`.
pub fn spaced(value: &Value, scalar: &dyn Fn(&Value) -> String) -> String {
    match value {
        Value::Array(items) => {
            let items = Vec::from_iter(items.iter().map(|item| spaced(item, scalar)));
            format!("[{}]", items.join(", "))
        }
        Value::Object(members) => spaced_object(members, scalar),
        _ => scalar(value),
    }
}

fn spaced_object(members: &Map<String, Value>, scalar: &dyn Fn(&Value) -> String) -> String {
    let member = |(key, value): (&String, &Value)| {
        format!("{}: {}", Value::from(key.as_str()), spaced(value, scalar))
    };
    format!(
        "{{{}}}",
        Vec::from_iter(members.iter().map(member)).join(", ")
    )
}
