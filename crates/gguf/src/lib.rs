//! Reads and writes the GGUF container.

mod contents;
mod error;
mod file_type;
mod foreign;
mod forks;
mod header;
mod mapping;
mod metadata;
mod split;
mod split_writer;
mod value;
mod writer;

pub use contents::Contents;
pub use error::{Error, Problem};
pub use file_type::FileType;
pub use foreign::Foreign;
pub use mapping::{MappedFile, Watch};
pub use metadata::{FromValue, Metadata, MetadataError};
pub use split_writer::{SplitWriter, part_paths};
pub use value::{Array, Value};
pub use writer::{TensorInfo, WriteError, Writer};
