//! Reads and writes the GGUF container.

mod contents;
mod error;
mod foreign;
mod header;
mod mapping;
mod metadata;
mod split;
mod value;
mod writer;

pub use contents::Contents;
pub use error::{Error, Problem};
pub use foreign::Foreign;
pub use mapping::MappedFile;
pub use metadata::{FromValue, Metadata, MetadataError};
pub use value::{Array, Value};
pub use writer::{TensorInfo, WriteError, Writer};
