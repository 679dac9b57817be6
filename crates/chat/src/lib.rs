//! Turns a conversation into a prompt with the model's chat template, as transformers does, and
//! reads the reply. [`Chat::prepare`] does all of it for a [`ChatRequest`] of typed messages and
//! tools.

#![forbid(unsafe_code)]

mod builtin;
mod error;
mod escape;
mod inputs;
mod jinja;
mod message;
mod reply;
mod template;
mod tool;

pub use error::Error;
pub use inputs::TemplateInputs;
pub use message::{Message, Part, Role};
pub use reply::{
    Chat, ChatRequest, Continuation, FieldPaths, Grammar, PreparedChat, ReasoningFormat, Reply,
    ReplyEvent, ReplyFormat, ReplyParser, RequestError, ResponseFormat, ToolCall, ToolChoice,
};
pub use template::ChatTemplate;
pub use tool::{Tool, ToolPaths};
