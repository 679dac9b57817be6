//! The compute graph: ops, their shape rules, their reference definitions, and the backend traits.
//!
//! A model describes its forward pass with a [`Builder`]. A [`Backend`] compiles the resulting
//! [`Graph`] into a [`Plan`], which runs ragged [`Batch`]es. [`Reference`] is the device that every
//! other is checked against.

#![forbid(unsafe_code)]

mod backend;
mod batch;
mod builder;
mod graph;
mod ngrams;
mod op;
mod output_rows;
mod partition;
mod plan;
mod properties;
mod reference;
mod rotation;
mod shape;
mod shortlist;

pub use backend::{
    Backend, CacheType, DeviceError, DeviceKind, Fallback, Footprint, PlanOptions, Rounding,
};
pub use batch::{Batch, BatchError, InputEmbeddings, PAGE_TOKENS, PageTable, Span};
pub use builder::Builder;
pub use graph::{
    CacheId, Graph, KvCache, Node, OutputKind, PagePool, Rows, Section, Stage, StateId, Value,
};
pub use ngrams::NgramHash;
pub use op::*;
pub use partition::{OutputPorts, Partition};
pub use plan::{
    ActivationHook, Forward, OpTime, PendingStep, Plan, Reporting, StateStore, StepOutput, Traffic,
};
pub use properties::{OpProperties, StateUse};
pub use reference::Reference;
pub use rotation::Rotation;
pub use shape::{GraphError, Shape};
pub use shortlist::{SHORTLIST_LEN, SHORTLIST_WIDTH, shortlist_entries, shortlist_of};
