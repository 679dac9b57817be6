//! File helpers: text decoding, size limits, path traversal checks, atomic writes and a disk cache.
//!
//! Errors say what is wrong and leave it to the caller to name the file.

#![forbid(unsafe_code)]

mod disk_cache;
mod leftovers;
mod limited;
mod names;
mod python_json;
mod replacement;
mod text;

pub use disk_cache::{CacheEntry, DiskCache};
pub use leftovers::remove_leftovers;
pub use limited::{check_json_size, read_bytes, read_json_text, read_text};
pub use names::is_contained;
pub use python_json::standardize_json;
pub use replacement::{Replacement, Sealed};
pub use text::{decode, decode_lines, decode_verbatim};
