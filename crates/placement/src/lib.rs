//! Which device runs what.
//!
//! A [`Catalog`] finds and opens [`Devices`]. A [`Placement`] gives each node of a graph to one of
//! them, as [`PlacementOptions`] and memory allow, and loads as one plan however many devices take
//! part.

#![forbid(unsafe_code)]

mod assign;
mod catalog;
mod devices;
mod error;
mod fit;
mod memory;
mod multi_device;
mod options;
mod pipeline;
mod placement;
mod report;

pub use catalog::{BackendFamily, Catalog, DeviceInfo};
pub use devices::{Device, Devices};
pub use error::PlacementError;
pub use memory::{Memory, Requirements, Size};
pub use options::{Layers, Override, PlacementOptions};
pub use placement::{OnFallback, Placement};
pub use report::{Part, Report, Share, StagePlacement};
