//! The lowering and kernels that all GPUs share.
//!
//! `lower` turns a graph into dispatches of the WGSL templates in `kernels`, with no device
//! involved. `run` gives them memory on a [`Device`] and submits steps.

#![forbid(unsafe_code)]

mod backend;
mod device;
mod kernel;
mod kv_layout;
mod lower;
mod metadata;
pub mod native;
mod outline;
mod run;
mod variants;

pub use backend::{Gpu, SharedFallbacks, WITHOUT_VARIABLE};
pub use device::{
    Capabilities, CoopmatSize, Device, Download, Launch, Source, Submission, Transfer, Upload,
};
pub use kernel::{TemplateParam, TemplateParams};
pub use lower::sizes;
pub use outline::{BoundWeights, Outline, OutlinedDispatch, outline};
pub use variants::variants;
