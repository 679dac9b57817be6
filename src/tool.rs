//! Functions that a model may call.

use crate::error::{Error, parse_json};

/// A function that the model may call, for
/// [`GenerateOptions::tools`](crate::GenerateOptions::tools).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tool {
    /// What the model calls it.
    pub name: String,
    /// What it does, for the model to read.
    pub description: String,
    /// The JSON schema of its arguments, as text.
    pub parameters: String,
    /// Makes it an error if the schema cannot be enforced in full. Otherwise as much of it as
    /// possible is enforced. Off by default.
    pub strict: bool,
}

impl Tool {
    /// `parameters` is JSON: a string of it, or a value that displays as it, such as
    /// `serde_json`'s.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        parameters: impl ToString,
    ) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            parameters: parameters.to_string(),
            strict: false,
        }
    }

    /// `index` is its place among the tools, for errors to name.
    pub(crate) fn to_chat(&self, index: usize) -> Result<guanaco_chat::Tool, Error> {
        let path = |field| format!("tools[{index}].{field}");
        let parameters = parse_json(&self.parameters, &path("parameters"))?;
        Ok(guanaco_chat::Tool {
            strict: self.strict,
            paths: Some(guanaco_chat::ToolPaths {
                name: path("name"),
                parameters: path("parameters"),
            }),
            ..guanaco_chat::Tool::new(&self.name, &self.description, parameters)
        })
    }
}

/// Whether the model has to call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// It may write text, calls or both.
    #[default]
    Auto,
    /// It sees the tools, and calls none.
    None,
    /// It makes at least one call, and writes no text.
    Required,
    /// It makes exactly one call, of the tool with this name.
    Named(String),
}

impl ToolChoice {
    pub(crate) fn to_chat(&self) -> guanaco_chat::ToolChoice {
        match self {
            Self::Auto => guanaco_chat::ToolChoice::Auto,
            Self::None => guanaco_chat::ToolChoice::None,
            Self::Required => guanaco_chat::ToolChoice::Required,
            Self::Named(name) => guanaco_chat::ToolChoice::Named(name.clone()),
        }
    }
}

/// A model's call of a [`Tool`]. Answer it with
/// [`Message::tool_result`](crate::Message::tool_result).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// Tells it from the other calls in its conversation.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// A JSON object, as text.
    pub arguments: String,
}

impl ToolCall {
    /// For restoring a conversation that was stored.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: impl ToString) -> Self {
        Self {
            id: id.into(),
            name: name.into(),
            arguments: arguments.to_string(),
        }
    }
}
