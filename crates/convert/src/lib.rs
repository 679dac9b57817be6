//! Rewrites a model in other weight types.
//!
//! A [`Plan`] says what becomes of each tensor, and can be shown without reading any weight. It
//! comes from a [`Recipe`], from an [`OutType`] or from a list of [`Retype`]s, and one pipeline
//! writes them all.

#![forbid(unsafe_code)]

mod error;
mod importance;
mod mix;
mod mixes;
mod plan;
mod recipe;
mod retype;
mod role;
mod scales;
mod write;

pub use error::{Error, ParseError};
pub use importance::{Collector, Entry, Importance, ImportanceError};
pub use mix::Mix;
pub use plan::{Plan, Split, TensorPlan};
pub use recipe::{OutType, Override, Recipe, writable_type};
pub use retype::Retype;
pub use write::{Deviation, Progress};
