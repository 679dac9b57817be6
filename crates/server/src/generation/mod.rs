//! The one kind of request behind every API, read from the fields that they share.

mod chat_fields;
mod embeddings;
mod options;
mod prompts;
mod request;
mod sampling;
mod tokens;

pub use chat_fields::{chat_settings, output_format};
pub use embeddings::Embeddings;
pub use guanaco_runtime::{Choice, ChoiceUpdate, Embedded, Input, Part, Stop, Token, Usage};
pub use options::Options;
pub use prompts::read_prompts;
pub use request::Request;
pub use tokens::{Tokens, check_text, read_token};
