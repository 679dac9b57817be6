//! Why an evaluation failed.

use std::io;
use std::path::PathBuf;

use guanaco_engine::RequestError;

use crate::Chunks;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] RequestError),
    #[error("this model does not predict tokens")]
    NoLogits,
    #[error("a chunk needs at least {} tokens", Chunks::MIN_LENGTH)]
    ChunkTooShort,
    #[error("it has {found} tokens, and one chunk needs {length}")]
    TextTooShort { found: usize, length: usize },
    #[error("option {number} is too short to score")]
    OptionTooShort { number: usize },
    #[error("cannot use {} as a base file: {cause}", path.display())]
    OpenBase { path: PathBuf, cause: BaseFileError },
    #[error("cannot read {}: {cause}", path.display())]
    ReadBase { path: PathBuf, cause: io::Error },
    #[error("{} is damaged: it has a probability that is not finite", path.display())]
    NonFiniteBase { path: PathBuf },
}

/// What is wrong with the header of a file of base logits.
#[derive(Debug, thiserror::Error)]
pub enum BaseFileError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it was not written by --kl-divergence-base")]
    Magic,
    #[error("its header is damaged")]
    Header,
    #[error("it is truncated, with {size} of {needed} bytes")]
    Truncated { size: u64, needed: u128 },
    #[error("its tokens are damaged")]
    Tokens,
}

/// What is wrong with a benchmark's file. Lines and tasks count from 1.
#[derive(Debug, thiserror::Error)]
pub enum TaskFileError {
    #[error("it is empty")]
    Empty,
    #[error("it has {lines} lines, but each task needs 6")]
    HellaSwagLines { lines: usize },
    #[error("line {line} should be a number from 0 to 3")]
    HellaSwagLabel { line: usize },
    #[error("line {line} should be INDEX,SENTENCE WITH _,OPTION,OPTION,1 OR 2")]
    WinograndeLine { line: usize },
    #[error("task {number} is damaged")]
    Task { number: usize },
}
