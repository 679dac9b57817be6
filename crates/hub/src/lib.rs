//! Downloads models into the Hugging Face cache.

#![forbid(unsafe_code)]

mod blob;
mod cache;
mod choice;
mod client;
mod download;
mod error;
mod listing;
mod names;
mod settings;
mod transfer;

pub use cache::Lock;
pub use choice::{Checkpoints, Request};
pub use download::{Download, Event, Format, download};
pub use error::Error;
pub use names::RepoId;
pub use settings::Settings;
