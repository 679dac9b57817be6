//! Gives each template the conversation in a form that it can render.

mod call;
mod capabilities;
mod layout;
mod turns;

use guanaco_tokenizer::Tokenizer;
use serde_json::{Map, Value};

pub use self::call::{Call, spaced, spaced_json};
pub use self::capabilities::{Capabilities, RenderedSample, ToolPlace};
pub use self::layout::{Layout, lay_out};
pub use self::turns::turns;
use crate::{Role, escape};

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
    /// Further fields for the template.
    pub extra: Map<String, Value>,
}

impl Turn {
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self {
            role,
            content: content.into(),
            reasoning: String::new(),
            closes_reasoning: false,
            calls: Vec::new(),
            call_id: String::new(),
            name: None,
            extra: Map::new(),
        }
    }

    /// With all that the client wrote [escaped](escape), so that markers can be added to it.
    /// `is_assistant` says whether its text will be in the assistant's turn.
    fn escaped(&self, tokenizer: &Tokenizer, is_assistant: bool) -> Self {
        let plain = |text: &str| escape::escape(text, tokenizer, false);
        let call = |call: &Call| Call {
            id: plain(&call.id),
            name: plain(&call.name),
            arguments: escape::members(&call.arguments, tokenizer),
        };
        Self {
            role: match &self.role {
                Role::Other(role) => Role::Other(plain(role)),
                role => role.clone(),
            },
            content: escape::escape(&self.content, tokenizer, is_assistant),
            reasoning: escape::escape(&self.reasoning, tokenizer, is_assistant),
            closes_reasoning: self.closes_reasoning,
            calls: self.calls.iter().map(call).collect(),
            call_id: plain(&self.call_id),
            name: self.name.as_deref().map(plain),
            extra: escape::members(&self.extra, tokenizer),
        }
    }
}

pub fn append_paragraph(text: &mut String, paragraph: &str) {
    if !text.is_empty() && !paragraph.is_empty() {
        text.push_str("\n\n");
    }
    text.push_str(paragraph);
}
