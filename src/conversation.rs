//! What is said to a model.

use guanaco_chat::Part;

use crate::reply::Reply;
use crate::tool::ToolCall;

/// Who a [`Message`] is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Instructions that hold for the whole conversation.
    System,
    /// The person who talks to the model.
    User,
    /// The model.
    Assistant,
    /// A tool that the model has called.
    Tool,
}

/// One turn of a conversation.
///
/// To add a reply to the conversation, with its reasoning and tool calls, use
/// `Message::from(reply)`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who it is from.
    pub role: Role,
    /// What it says. This stays text, even where it spells one of the model's control tokens.
    pub content: String,
    /// What the assistant thought first. The model's template decides whether it sees this again.
    pub reasoning: String,
    /// The calls that the assistant made.
    pub tool_calls: Vec<ToolCall>,
    /// In a tool's message, the [id](ToolCall::id) of the call that it answers.
    pub tool_call_id: Option<String>,
}

impl Message {
    /// Instructions for the whole conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new(Role::System, content.into())
    }

    /// A turn of the user's.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new(Role::User, content.into())
    }

    /// An earlier reply of the model's.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new(Role::Assistant, content.into())
    }

    /// What a tool returned for `call`. It follows the message that has the call.
    pub fn tool_result(call: &ToolCall, content: impl Into<String>) -> Self {
        Self {
            tool_call_id: Some(call.id.clone()),
            ..Self::new(Role::Tool, content.into())
        }
    }

    fn new(role: Role, content: String) -> Self {
        Self {
            role,
            content,
            reasoning: String::new(),
            tool_calls: vec![],
            tool_call_id: None,
        }
    }

    pub(crate) fn to_chat(&self) -> guanaco_chat::Message {
        let Self {
            role,
            content,
            reasoning,
            tool_calls,
            tool_call_id,
        } = self.clone();
        match role {
            Role::System => guanaco_chat::Message::system(content),
            Role::User => guanaco_chat::Message::user(content),
            Role::Tool => {
                guanaco_chat::Message::tool_result(tool_call_id.unwrap_or_default(), content)
            }
            Role::Assistant => {
                let reasoning = (!reasoning.is_empty()).then_some(Part::Reasoning(reasoning));
                let calls = tool_calls
                    .into_iter()
                    .map(|call| Part::tool_call(call.id, call.name, call.arguments.into()));
                let parts = reasoning
                    .into_iter()
                    .chain([Part::Text(content)])
                    .chain(calls);
                guanaco_chat::Message::new(guanaco_chat::Role::Assistant, parts.collect())
            }
        }
    }
}

impl From<Reply> for Message {
    fn from(reply: Reply) -> Self {
        Self {
            reasoning: reply.reasoning,
            tool_calls: reply.tool_calls,
            ..Self::assistant(reply.text)
        }
    }
}
