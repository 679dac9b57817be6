//! Everything between a model's file and a parsed reply. The library, `run` and the server all
//! call it, so they cannot diverge.
//!
//! ```text
//! load:: -> LoadedModel -> Runtime (a handle to the worker thread, which owns the engine)
//!
//! Input + GenerationOptions -> PreparedRequest -> Runtime::submit -> Generation -> ChoiceUpdate
//! ```
//!
//! A request is prepared (template, tokenizer, grammar) and its reply is parsed on the caller's
//! thread. The worker only steps the engine, and batches all callers' requests together. A [`Host`]
//! adds what a long-lived server needs: it unloads idle models, and reloads them on demand.

#![forbid(unsafe_code)]

pub mod budget;
mod embedding;
mod error;
mod generation;
mod health;
mod host;
#[cfg(feature = "load")]
pub mod load;
mod model;
#[cfg(feature = "load")]
pub mod report;
mod runtime;
mod threads;
mod worker;

pub use embedding::Embedded;
pub use error::{BoxError, Error, Result, StartError};
pub use generation::{
    Choice, ChoiceUpdate, Delta, Generation, GenerationOptions, Input, Part, PreparedRequest,
    RequestContext, Stop, Token, Usage,
};
pub use health::{DeviceLoss, Health};
pub use host::{Host, HostOptions, ModelSource, Models, Registry, RegistryOptions};
pub use model::{Defaults, Description, LoadedModel, ModelInfo, Placement};
pub use runtime::Runtime;
pub use threads::{STACK_BYTES, block_on, with_large_stack};
pub use worker::{BUCKET_BOUNDS, Histogram, SlotStatus, Status, WorkerOptions};
