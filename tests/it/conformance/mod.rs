//! Whole models, through the binary, against logits from other implementations.

mod case;
mod corpus;
mod fixtures;
mod logits;
