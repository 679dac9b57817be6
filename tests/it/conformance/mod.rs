//! Whole models, through the binary, against logits from other implementations.

pub mod case;
mod corpus;
mod fixtures;
pub mod logits;
mod long;
mod published;
