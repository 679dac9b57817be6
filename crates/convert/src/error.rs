//! What can stop a conversion.

use guanaco_gguf::WriteError;
use guanaco_quant::{NoQuantiser, ShapeError, WeightType, can_quantise};

use crate::{ImportanceError, Mix};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error(transparent)]
    NoQuantiser(#[from] NoQuantiser),
    #[error(transparent)]
    Importance(#[from] ImportanceError),
    #[error(transparent)]
    Shape(#[from] ShapeError),
    #[error("the input has no matrices, so there is nothing to quantise")]
    NoMatrices,
    #[error(
        "tensor {tensor} is {ty} already, and quantising twice loses more than once; start from a float model, \
         or pass --allow-requantize"
    )]
    Requantise { tensor: String, ty: WeightType },
    #[error("no tensor has the type {ty}; the model has {}", list(present))]
    NothingToRetype {
        ty: WeightType,
        present: Vec<WeightType>,
    },
    #[error("tensor {name} has {found} values, but its weight needs {expected}")]
    BadScale {
        name: String,
        found: usize,
        expected: usize,
    },
    #[error("tensor {tensor} has the non-finite value {value} in row {row}; the input is damaged")]
    NonFinite {
        tensor: String,
        row: usize,
        value: f32,
    },
    #[error(
        "tensor {tensor} has the value {value}, which {ty} cannot hold; choose BF16 or F32 for it"
    )]
    OutOfRange {
        tensor: String,
        value: f32,
        ty: WeightType,
    },
    #[error("cannot start the threads: {0}")]
    Threads(#[from] rayon::ThreadPoolBuildError),
    #[error("interrupted; nothing was written")]
    Interrupted,
}

/// A word on the command line that names nothing.
#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("cannot convert to {0}; choose from {mixes}", mixes = Mix::names())]
    Mix(String),
    #[error("cannot write tensors as {0}; choose from {types}", types = writable_types())]
    WritableType(String),
    #[error("{0} is not a weight type")]
    Type(String),
    #[error("expected {form}, but got {given}")]
    Form { form: &'static str, given: String },
    #[error("{pattern} is not a regular expression: {cause}")]
    Pattern {
        pattern: String,
        cause: regex_lite::Error,
    },
}

fn writable_types() -> String {
    list(WeightType::ALL.iter().filter(|&&ty| can_quantise(ty)))
}

pub(crate) fn list(items: impl IntoIterator<Item: ToString>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}
