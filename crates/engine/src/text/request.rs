//! The requests and events of a [`TextEngine`](super::TextEngine). All of them are `Send`.

use std::sync::Arc;

use super::embedding::Pooling;
use super::lines::LineLimits;
use super::logprobs::Logprobs;
use super::reader::ReplyReader;
use crate::constraint::Constraint;
use crate::request::{Caching, RequestError, Summary};
use crate::sampling::{Random, Sampling};

#[derive(Clone, Debug)]
pub struct TextRequest {
    pub prompt: Vec<u32>,
    pub sampling: Sampling,
    /// `None` goes on until the model stops or the context is full.
    pub max_tokens: Option<usize>,
    /// The reply ends just before the first of these, wherever it is.
    pub stop: Arc<[String]>,
    /// A chat's reply ends at a stop string in its answer. Read its text with a copy of this, which
    /// cuts it.
    pub reader: Option<ReplyReader>,
    pub line_limits: LineLimits,
    /// Bans the model's end tokens.
    pub ignore_eos: bool,
    pub caching: Caching,
    /// Positions where a later prompt is likely to diverge from this one, such as message
    /// boundaries. If there are none, they are guessed.
    pub snapshots: Vec<usize>,
    /// From [`Grammars::compile`](crate::Grammars::compile).
    pub constraint: Option<Constraint>,
    /// Reports each generated token's log-probability, with this many of the likeliest tokens.
    pub logprobs: Option<usize>,
    /// Takes them after the grammar, the biases and the samplers, rather than from the model's own
    /// logits.
    pub post_sampling: bool,
    /// The same for the prompt's tokens, from the raw logits. The prefix cache is then not read.
    pub prompt_logprobs: Option<usize>,
    /// Spells out the control tokens in the reply. End tokens are never text.
    pub spell_control_tokens: bool,
    /// Control tokens to spell out in any case: the markers that a parser of the reply looks for.
    pub markers: Vec<u32>,
    /// The slot to wait for. `None` takes any.
    pub slot: Option<usize>,
}

impl TextRequest {
    pub fn new(prompt: Vec<u32>) -> Self {
        Self {
            prompt,
            sampling: Sampling::default(),
            max_tokens: None,
            stop: Arc::default(),
            reader: None,
            line_limits: LineLimits::default(),
            ignore_eos: false,
            caching: Caching::ReadWrite,
            snapshots: vec![],
            constraint: None,
            logprobs: None,
            post_sampling: false,
            prompt_logprobs: None,
            spell_control_tokens: false,
            markers: vec![],
            slot: None,
        }
    }

    /// One of several replies to the same prompt, which is prefilled once for all of them. The
    /// first is what the request gives alone; each of the others has a seed of its own.
    pub fn choice(&self, index: usize) -> Self {
        let mut choice = self.clone();
        if index > 0 {
            let offset = Random::new(index as u64).bits();
            choice.sampling.seed = self.sampling.seed.map(|seed| seed.wrapping_add(offset));
        }
        choice
    }
}

#[derive(Clone, Debug)]
pub struct EmbeddingRequest {
    pub tokens: Vec<u32>,
    pub pooling: Pooling,
    /// Scales each vector to a Euclidean length of 1.
    pub normalize: bool,
}

/// A request's events come in the order of these variants, and the last is always `Ended`, unless
/// it is [cancelled](super::TextEngine::cancel).
#[derive(Clone, Debug)]
pub enum TextEvent {
    /// The request has left the queue, and had its first step.
    Started {
        cached_tokens: usize,
        slot: Option<usize>,
    },
    /// Prefill has reached this position.
    Progress {
        position: usize,
    },
    /// One for each of the prompt's tokens but the first, if they were asked for. They interleave
    /// with `Progress`.
    PromptToken {
        id: u32,
        logprobs: Logprobs,
    },
    /// A generated token other than an end token. `text` is what is now certain: whole characters
    /// that no string in `stop` can take back. It may be empty, or hold the text of earlier tokens.
    Token {
        id: u32,
        text: String,
        logprobs: Option<Logprobs>,
    },
    /// Text that was still held back when the reply ended.
    Tail(String),
    /// One vector, or with [`Pooling::None`] one for each token.
    Embedding(Vec<Vec<f32>>),
    Ended(Result<Ending, RequestError>),
}

#[derive(Clone, Debug)]
pub struct Ending {
    pub summary: Summary,
    /// Set when the finish is [`StopString`](crate::Finish::StopString).
    pub stop_string: Option<String>,
    /// Those of the [end token](crate::Finish::EndToken), if log-probabilities were asked for.
    pub end_logprobs: Option<Logprobs>,
}
