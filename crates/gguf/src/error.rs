//! What can be wrong with a model file.

use std::io;
use std::path::PathBuf;

use guanaco_quant::ShapeError;

use crate::{Foreign, MetadataError};

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("no such file; check the path")]
    Missing,
    #[error("this is a directory, not a file")]
    Directory,
    #[error("this is a pipe or device, which cannot be mapped; save the model to a file")]
    NotAFile,
    #[error("cannot read the file: {0}")]
    Io(io::Error),
    #[error("the file is empty; download it again")]
    Empty,
    #[error(
        "this is a Git LFS pointer, not the file it stands for; run `git lfs pull`, or download with -hf"
    )]
    LfsPointer,
    #[error("this is not a GGUF file: {0}")]
    Foreign(Foreign),
    #[error("this GGUF file is big-endian; only little-endian files are supported")]
    BigEndian,
    #[error("GGUF version {0} is not supported, only versions 2 and 3; convert the model again")]
    Version(u32),
    #[error(
        "the file is truncated: it ends inside its header, after {size} bytes; download it again"
    )]
    TruncatedHeader { size: usize },
    #[error(
        "the file is truncated: it has {size} of {needed} bytes, and tensor {tensor} is incomplete; download it again"
    )]
    TruncatedData {
        tensor: String,
        size: usize,
        needed: usize,
    },
    #[error(
        "the file is truncated or damaged: it promises {count} {what}, but only {left} bytes follow; download it again"
    )]
    Count {
        what: &'static str,
        count: u64,
        left: usize,
    },
    #[error("the file is damaged: {0}")]
    Damaged(String),
    #[error("the file is damaged, or not a model: it is over the limit of {limit} {what}")]
    Limit { what: &'static str, limit: usize },
    #[error("the metadata key {0} appears twice")]
    DuplicateKey(String),
    #[error("tensor {0} appears twice")]
    DuplicateTensor(String),
    #[error("tensor {tensor} has the unknown type {id}; use another quantisation of this model")]
    UnknownType { tensor: String, id: u32 },
    #[error(
        "tensor {tensor} is {what} (type {id}), which is not supported; use another quantisation of this model"
    )]
    ForeignType {
        tensor: String,
        id: u32,
        what: &'static str,
    },
    #[error(transparent)]
    Shape(#[from] ShapeError),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error(
        "part {part} of {parts} of this split model is missing; put all the parts in one folder"
    )]
    MissingPart { part: usize, parts: usize },
    #[error("this is part {part} of {parts} of a split model, so its name must end in {suffix}")]
    PartName {
        part: usize,
        parts: usize,
        suffix: String,
    },
    #[error("this part does not belong with the others: {0}; download all the parts again")]
    MismatchedPart(String),
}

impl Problem {
    pub fn at(self, path: impl Into<PathBuf>) -> Error {
        Error {
            path: path.into(),
            problem: self,
        }
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::NotFound {
            Self::Missing
        } else {
            Self::Io(error)
        }
    }
}
