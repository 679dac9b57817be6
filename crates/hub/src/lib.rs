//! Downloads models into the Hugging Face cache, and lists and removes them.

#![forbid(unsafe_code)]

mod blob;
mod cache;
mod choice;
mod client;
mod download;
mod error;
mod error_response;
mod inventory;
mod leftovers;
mod listing;
mod names;
mod precheck;
mod settings;
mod shared_blobs;
mod side_files;
mod transfer;

pub use cache::Lock;
pub use choice::{Checkpoints, Request, gguf_models, gguf_models_in};
pub use download::{Download, Event, Format, download};
pub use error::Error;
pub use inventory::{CachedModel, CachedRepo, OWN_FOLDER, inventory, total_bytes};
pub use names::RepoId;
pub use precheck::{Precheck, Preview, Verdict};
pub use settings::Settings;
