//! What every reader and writer of files needs: text as its author meant it, limits, names that stay in their
//! folder, and output that appears whole or not at all.
//!
//! Errors say what is wrong and leave it to the caller to name the file.

#![forbid(unsafe_code)]

mod disk_cache;
mod leftovers;
mod limit;
mod names;
mod replacement;
mod text;

pub use disk_cache::{CacheEntry, DiskCache};
pub use leftovers::remove_leftovers;
pub use limit::Limit;
pub use names::is_contained;
pub use replacement::{Replacement, Sealed};
pub use text::{decode, decode_verbatim};
