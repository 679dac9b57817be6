//! The parts that architectures share. Each reads its own keys and weights for the layer at hand.

mod attention;
mod deepseek_moe;
mod delta_net;
pub(crate) mod embedding;
mod feed_forward;
mod hyper_connections;
mod indexer;
mod latent_attention;
mod mamba;
mod ngrams;
mod rope;
mod short_conv;

pub(crate) use attention::{
    Attention, Heads, KeySource, OutputGate, QkNorm, project_qkv, sliding_window,
};
pub(crate) use deepseek_moe::DeepSeekMoe;
pub(crate) use delta_net::{GatedDeltaNet, HeadOrder, delta_rule};
pub(crate) use feed_forward::{
    Activation, Experts, FeedForward, has_experts, plus_shared_expert, swiglu,
};
pub(crate) use hyper_connections::HyperConnections;
pub(crate) use indexer::Indexer;
pub(crate) use latent_attention::{LatentAttention, LatentHeads};
pub(crate) use mamba::{convolve, convolve_with, mamba2};
pub(crate) use ngrams::{NGRAM_TABLE, Ngrams};
pub(crate) use rope::{NOT_ROTATED, Rotary, deepseek_score_factor, yarn_magnitude};
pub(crate) use short_conv::short_conv;
