//! The parts that architectures share. Each reads its own keys and weights for the layer at hand.

mod attention;
mod delta_net;
mod feed_forward;
mod hyper_connections;
mod indexer;
mod mamba;
mod ngrams;
mod rope;

pub(crate) use attention::{Attention, Heads, KeySource, OutputGate, QkNorm, sliding_window};
pub(crate) use delta_net::{GatedDeltaNet, HeadOrder};
pub(crate) use feed_forward::{Activation, Experts, FeedForward, has_experts, swiglu};
pub(crate) use hyper_connections::HyperConnections;
pub(crate) use indexer::Indexer;
pub(crate) use mamba::{convolve, mamba2};
pub(crate) use ngrams::{NGRAM_TABLE, Ngrams};
pub(crate) use rope::{NOT_ROTATED, Rotary, yarn_magnitude};
