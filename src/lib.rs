//! Run large language models locally.
//!
//! Load a [`Model`] from a GGUF file, a checkpoint folder or the Hugging Face hub, then chat with
//! it.
//!
//! ```no_run
//! use guanaco::{GenerateOptions, LoadOptions, Message, Model};
//!
//! let model = Model::from_hub("HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0", &LoadOptions::default())?;
//! let question = [Message::user("What is the capital of France?")];
//! println!("{}", model.chat(&question, &GenerateOptions::default())?.text);
//! # Ok::<(), guanaco::Error>(())
//! ```

#![forbid(unsafe_code)]

mod conversation;
mod embedding;
mod error;
mod model;
mod options;
mod reply;
mod tool;

pub use conversation::{Message, Role};
pub use embedding::{EmbedOptions, Pooling};
pub use error::{Error, ErrorKind};
pub use model::Model;
pub use options::{GenerateOptions, LoadOptions, ResponseFormat};
pub use reply::{FinishReason, Logprobs, Piece, Reply};
pub use tool::{Tool, ToolCall, ToolChoice};
