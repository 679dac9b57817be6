//! Fuzzing harness: feeds mutated input to the parsers, and panics if one misbehaves.
//!
//! A [`Target`] says how to run a parser, what its seed inputs are, and how to mutate them. The
//! tests here try a fixed series of inputs on each, and `fuzz/` hands the same targets to
//! libFuzzer.

#![forbid(unsafe_code)]

mod bundle;
mod mutate;
mod scratch;
mod targets;
mod toy;
mod watch;

pub use bundle::Bundle;
pub use mutate::Mutator;
pub use scratch::checkpoints;
pub use targets::{
    CHECKPOINT, GGUF, IMPORTANCE, REQUEST, SLOT, TEMPLATE, TOKENIZER, TOOL_CALLS, Target,
};
pub use watch::{files_in, wait_for_changes};
