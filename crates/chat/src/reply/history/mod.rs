//! Gives each template the conversation in a form that it can render.

mod capabilities;
mod layout;
mod turns;

use serde_json::{Map, Value};

pub use self::capabilities::{Capabilities, RenderedSample};
pub use self::layout::{Layout, lay_out};
pub use self::turns::turns;
use crate::Role;

#[derive(Clone, Debug)]
pub struct Call {
    pub id: String,
    pub name: String,
    pub arguments: Map<String, Value>,
}

/// A message as templates see it: with one text, and with each tool result in a turn of its own.
#[derive(Clone, Debug)]
pub struct Turn {
    pub role: Role,
    pub content: String,
    pub reasoning: String,
    /// The reasoning is known to be over, even if no content follows it.
    pub closes_reasoning: bool,
    pub calls: Vec<Call>,
    /// For a tool's result, the id of its call.
    pub call_id: String,
    /// The speaker or, for a result, the tool.
    pub name: Option<String>,
}

impl Turn {
    fn new(role: Role, content: impl Into<String>) -> Self {
        Self {
            role,
            content: content.into(),
            reasoning: String::new(),
            closes_reasoning: false,
            calls: Vec::new(),
            call_id: String::new(),
            name: None,
        }
    }
}

fn append_paragraph(text: &mut String, paragraph: &str) {
    if !text.is_empty() && !paragraph.is_empty() {
        text.push_str("\n\n");
    }
    text.push_str(paragraph);
}
