//! Turns a conversation into a prompt with the model's chat template, as transformers does.

#![forbid(unsafe_code)]

mod builtin;
mod conversation;
mod error;
mod guard;
mod jinja;
mod template;

pub use conversation::Conversation;
pub use error::Error;
pub use template::ChatTemplate;
