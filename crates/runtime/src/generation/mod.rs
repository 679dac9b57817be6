//! A request for text, from its messages or prompts to its parsed replies.

mod options;
mod output;
mod prepare;
mod running;

pub use options::{GenerationOptions, Input, RequestContext};
pub use output::{Choice, ChoiceUpdate, Delta, Part, Stop, Token, Usage};
pub use prepare::PreparedRequest;
pub use running::Generation;
