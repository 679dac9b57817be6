//! The messages of a chat, independent of any API's JSON.

use serde_json::{Map, Value};

use crate::{Reply, ToolCall};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
    Tool,
    /// A role that only some templates know, such as Granite's `document`.
    Other(String),
}

impl Role {
    /// The name that templates use.
    pub fn name(&self) -> &str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Tool => "tool",
            Self::Other(role) => role,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub role: Role,
    /// The speaker's name, which some templates show.
    pub name: Option<String>,
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    /// A message's texts are joined with newlines.
    Text(String),
    /// Only in the assistant's messages.
    Reasoning(String),
    /// Only in the assistant's messages. An empty `id` is replaced by a generated one.
    ToolCall {
        id: String,
        name: String,
        arguments: Map<String, Value>,
    },
    /// Only in a tool's or the user's messages. It is matched to a call in the latest assistant
    /// message by `call_id`; if that is empty, by the tool's `name`; and without either, by order.
    ToolResult {
        call_id: String,
        name: Option<String>,
        content: Vec<Part>,
    },
}

impl Message {
    pub fn new(role: Role, parts: Vec<Part>) -> Self {
        Self {
            role,
            name: None,
            parts,
        }
    }

    pub fn text(role: Role, text: impl Into<String>) -> Self {
        Self::new(role, vec![Part::Text(text.into())])
    }

    pub fn system(text: impl Into<String>) -> Self {
        Self::text(Role::System, text)
    }

    pub fn user(text: impl Into<String>) -> Self {
        Self::text(Role::User, text)
    }

    pub fn assistant(text: impl Into<String>) -> Self {
        Self::text(Role::Assistant, text)
    }

    pub fn tool_result(call_id: impl Into<String>, text: impl Into<String>) -> Self {
        let content = vec![Part::Text(text.into())];
        Self::new(
            Role::Tool,
            vec![Part::ToolResult {
                call_id: call_id.into(),
                name: None,
                content,
            }],
        )
    }
}

impl Part {
    /// `arguments` is an object, or a string of JSON that holds one. Templates need an object, so
    /// anything else, such as a call that was cut off, is wrapped in one under the key `arguments`.
    pub fn tool_call(id: impl Into<String>, name: impl Into<String>, arguments: Value) -> Self {
        let parsed = arguments
            .as_str()
            .and_then(|text| serde_json::from_str(text).ok());
        let arguments = match parsed.unwrap_or(arguments) {
            Value::Object(arguments) => arguments,
            Value::Null => Map::new(),
            Value::String(text) if text.trim().is_empty() => Map::new(),
            other => Map::from_iter([("arguments".into(), other)]),
        };
        Self::ToolCall {
            id: id.into(),
            name: name.into(),
            arguments,
        }
    }
}

impl From<ToolCall> for Part {
    fn from(call: ToolCall) -> Self {
        Self::tool_call(call.id, call.name, call.arguments.into())
    }
}

/// The message to append to the history for the next turn.
impl From<Reply> for Message {
    fn from(reply: Reply) -> Self {
        let texts = [Part::Reasoning(reply.reasoning), Part::Text(reply.content)];
        let calls = reply.tool_calls.into_iter().map(Part::from);
        Self::new(Role::Assistant, texts.into_iter().chain(calls).collect())
    }
}
