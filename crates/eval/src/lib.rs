//! Evaluates a loaded model on a text: perplexity, KL divergence from a base model,
//! multiple-choice benchmarks, and the activations that make an importance matrix.
//!
//! Texts are cut and scored as llama.cpp does it, so that the figures compare. Everything runs
//! through a [`Scorer`], the only caller of the engine.

#![forbid(unsafe_code)]

mod base_file;
mod chunks;
mod divergence;
mod error;
pub mod imatrix;
mod mean;
pub mod multiple_choice;
mod perplexity;
mod scorer;

pub use base_file::{BaseReader, BaseWriter};
pub use chunks::Chunks;
pub use divergence::{Base, Distribution, Divergence};
pub use error::{BaseFileError, Error, TaskFileError};
pub use mean::Mean;
pub use perplexity::Perplexity;
pub use scorer::{LogitRow, Scorer};
