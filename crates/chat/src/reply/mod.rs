//! From a chat request to a prompt, a grammar that constrains the reply, and a parser for the
//! reply.

mod boundaries;
mod chat;
mod continuation;
mod effort;
mod enforcement;
pub(crate) mod format;
mod formats;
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
    ChatRequest, Continuation, FieldPaths, ReasoningFormat, RequestError, ResponseFormat,
    ToolChoice,
};
