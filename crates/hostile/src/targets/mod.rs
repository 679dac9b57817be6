//! A file for each parser.

mod checkpoint;
mod gguf;
mod importance;
mod model;
mod request;
mod slot;
mod template;
mod tokenizer;
mod tool_calls;

pub use checkpoint::CHECKPOINT;
pub use gguf::GGUF;
pub use importance::IMPORTANCE;
pub use request::REQUEST;
pub use slot::SLOT;
pub use template::TEMPLATE;
pub use tokenizer::TOKENIZER;
pub use tool_calls::TOOL_CALLS;

use crate::mutate::Picker;

/// The error is the message that a user would see.
type Outcome = Result<(), String>;

pub struct Target {
    /// Panics if the parser, or what uses its result, breaks a promise.
    pub run: fn(&[u8]) -> Outcome,
    pub(crate) seeds: fn() -> Vec<Vec<u8>>,
    pub(crate) mutate: fn(&mut Vec<u8>, &mut Picker<'_>),
    /// To put into inputs, with spaces between.
    pub(crate) words: &'static str,
    /// The parser's folders in the repository.
    pub(crate) sources: &'static [&'static str],
}

/// Formats the error, since that can panic too.
fn refusal(error: impl ToString) -> String {
    error.to_string()
}
