//! The parts that architectures share. Each reads its own keys and weights for the layer at hand.

mod attention;
mod feed_forward;
mod mamba;
mod rope;
mod short_conv;

pub(crate) use attention::{Attention, Heads, KeySource, OutputGate, QkNorm, sliding_window};
pub(crate) use feed_forward::{Activation, Experts, FeedForward, has_experts, swiglu};
pub(crate) use mamba::{convolve, mamba2};
pub(crate) use rope::{NOT_ROTATED, Rotary, yarn_magnitude};
pub(crate) use short_conv::short_conv;
