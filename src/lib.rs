//! Run large language models locally.
//!
//! Load a [`Model`] from a GGUF file, a checkpoint folder or the Hugging Face hub, then chat with it.
//!
//! ```no_run
//! use guanaco::{GenerateOptions, LoadOptions, Message, Model};
//!
//! let mut model = Model::from_hub("HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0", &LoadOptions::default())?;
//! let question = [Message::user("What is the capital of France?")];
//! println!("{}", model.chat(&question, &GenerateOptions::default())?.text);
//! # Ok::<(), guanaco::Error>(())
//! ```

#![forbid(unsafe_code)]

mod conversation;
mod convert;
mod devices;
mod embedding;
mod error;
mod generator;
mod loader;
mod model;
mod openvino;
mod options;
mod progress;
mod report;
mod source;
mod text_model;

pub use conversation::{FinishReason, Message, Piece, Reply, Role};
pub use embedding::{EmbedOptions, Pooling};
pub use error::{Error, ErrorKind};
pub use model::Model;
pub use options::{GenerateOptions, LoadOptions};

/// **Not public API.** It is `pub` only because Cargo builds the `guanaco` command as a crate of its own.
/// Anything here may change or vanish in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::devices::{
        CATALOG, best as best_device, find as find_device, names as device_names, open as open_device,
        select as select_devices,
    };
    pub use crate::generator::{Generator, Outcome, ReplySettings};
    pub use crate::loader::{EngineSettings, OpenModel};
    pub use crate::openvino::Choices as OpenVinoChoices;
    pub use crate::text_model::{TextModel, load_draft_model};

    pub mod convert {
        pub use crate::convert::*;
    }

    pub mod progress {
        pub use crate::progress::*;
    }

    pub mod report {
        pub use crate::report::*;
    }

    pub mod source {
        pub use crate::source::*;
    }
}
