//! Intel GPUs and NPUs, through an OpenVINO runtime that is loaded when it is first needed.
//!
//! `lower` turns each section of a graph into OpenVINO's IR, `compiler` has the runtime compile it,
//! and `run` feeds it. Sequence state is in `state`, whose memory the runtime reads in place.

mod backend;
mod compiler;
mod device;
mod error;
mod ir;
mod lower;
mod run;
mod runtime;
mod settings;
mod state;
mod weights;

pub use backend::OpenVino;
pub use compiler::CACHE_BYTES;
pub use device::{Device, PREFIX, Profile, devices, requested};
pub use error::Error;
pub use settings::{Listener, Requant, Settings};
