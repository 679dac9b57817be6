//! From a chat request to a prompt, a grammar that holds the reply to the request, and a parser for it.

mod boundaries;
mod chat;
mod continuation;
mod effort;
mod enforcement;
mod format;
mod grammar;
mod history;
mod ids;
mod length;
mod parser;
mod request;
mod schema;
mod tool;
mod variables;

pub use chat::{Chat, PreparedChat};
pub use format::ReplyFormat;
pub use grammar::Grammar;
pub use parser::{Reply, ReplyEvent, ReplyParser, ToolCall};
pub use request::{
    ChatRequest, Continuation, FieldPaths, ReasoningFormat, RequestError, ResponseFormat, ToolChoice,
};
