//! What can be wrong with a model that its file format does not already rule out.

use std::path::PathBuf;

use guanaco_gguf::MetadataError;
use guanaco_graph::GraphError;
use guanaco_quant::ShapeError;

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] guanaco_gguf::Error),
    #[error(transparent)]
    Header(#[from] guanaco_gguf::Problem),
    #[error("{}: {problem}", path.display())]
    Checkpoint { path: PathBuf, problem: String },
    #[error("unknown architecture {name}; the known ones are {}", known.join(", "))]
    UnknownArchitecture {
        name: String,
        known: Vec<&'static str>,
    },
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error(transparent)]
    Tokenizer(#[from] guanaco_tokenizer::Error),
    #[error("the metadata key {key} {problem}")]
    InvalidKey { key: String, problem: String },
    #[error("{key} in config.json {problem}")]
    InvalidConfig { key: String, problem: String },
    /// A valid setting that would change the result, and that is not implemented.
    #[error("this model sets {key} to {value}, which is not supported")]
    Unsupported { key: String, value: String },
    #[error(
        "the checkpoint's quantization_config uses {method}, which is not supported; \
         use the unquantised checkpoint or a GGUF"
    )]
    UnsupportedQuantisation { method: String },
    #[error(
        "tensor {name} has the dtype {dtype}, which is not supported; \
         use a BF16, F16 or F32 checkpoint, or a GGUF"
    )]
    UnsupportedDtype { name: String, dtype: String },
    #[error(
        "tensor {name} would change the result, and is not supported in the {architecture} architecture"
    )]
    UnsupportedTensor { name: String, architecture: String },
    #[error("this file holds only {what}, which cannot run alone; use the whole model's file")]
    LonePart { what: &'static str },
    #[error("tensor {name} is missing")]
    MissingTensor { name: String },
    #[error("tensor {name} has shape {actual:?}, expected {expected:?}")]
    WrongShape {
        name: String,
        expected: Vec<usize>,
        actual: Vec<usize>,
    },
    #[error("tensor {name} has type {actual}, but the experts or shards before it have {expected}")]
    MixedTypes {
        name: String,
        expected: &'static str,
        actual: &'static str,
    },
    #[error(transparent)]
    Shape(#[from] ShapeError),
    #[error("the model is inconsistent: {0}")]
    Graph(#[from] GraphError),
}

impl Error {
    pub(crate) fn wrong_shape(name: &str, actual: &[usize], expected: &[usize]) -> Self {
        Self::WrongShape {
            name: name.into(),
            expected: expected.into(),
            actual: actual.into(),
        }
    }
}
