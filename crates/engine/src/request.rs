//! The engine's requests, events and errors.

use std::sync::Arc;
use std::time::Duration;

use guanaco_graph::{DeviceError, Stage};
use guanaco_tokenizer::Tokenizer;

use crate::constraint::{Constraint, GrammarError};
use crate::sampling::{Sampling, SettingError};

/// Later requests have greater ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub(crate) u64);

impl RequestId {
    pub fn number(self) -> u64 {
        self.0
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub prompt: Vec<u32>,
    pub task: Task,
    /// Asks for the logits of every position from this one on. These positions are always computed,
    /// never taken from the cache. A generation adds those it samples from.
    pub logits_from: Option<usize>,
    /// If not, a GPU may keep them, and [`Event::Shortlist`] comes in place of [`Event::Logits`].
    /// The sampled tokens are the same.
    pub needs_all_logits: bool,
    pub caching: Caching,
    /// Positions where a later prompt is likely to diverge from this one, such as message
    /// boundaries.
    pub snapshots: Vec<usize>,
}

impl Request {
    pub fn new(prompt: Vec<u32>, task: Task) -> Self {
        Self {
            prompt,
            task,
            logits_from: None,
            needs_all_logits: true,
            caching: Caching::ReadWrite,
            snapshots: vec![],
        }
    }
}

#[derive(Clone, Debug)]
pub enum Task {
    /// Prefills the prompt and ends.
    Prefill,
    /// Prefills up to this position, then runs the rest of the prompt as decode steps.
    Replay {
        from: usize,
    },
    /// Prefills the prompt, and reports [hidden states](Event::Hidden) from this position on.
    Embed {
        from: usize,
    },
    Generate(Box<Generation>),
}

#[derive(Clone, Debug, Default)]
pub struct Generation {
    pub sampling: Sampling,
    /// `None` goes on until an end token or the end of the context.
    pub max_tokens: Option<usize>,
    pub end_tokens: Vec<u32>,
    /// Bans the end tokens.
    pub ignore_eos: bool,
    /// Asks for [`Event::Sampled`].
    pub reports_sampled: bool,
    pub constraint: Option<Constraint>,
    /// For the samplers that look at the text of tokens: DRY and infill.
    pub tokenizer: Option<Arc<Tokenizer>>,
    /// The slot to wait for. `None` takes any.
    pub slot: Option<usize>,
}

impl From<Generation> for Task {
    fn from(generation: Generation) -> Self {
        Self::Generate(Box::new(generation))
    }
}

/// How a request uses the prefix cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    Off,
    ReadOnly,
    ReadWrite,
}

/// Every request ends with `Ended`, unless it is [cancelled](crate::Engine::cancel) between steps.
#[derive(Debug)]
pub enum Event<'a> {
    /// The request has left the queue, and had its first step.
    Started {
        cached_tokens: usize,
        slot: Option<usize>,
    },
    /// The model's own logits for the token after `position`, before any sampler. This is the place
    /// to take log-probabilities, and to mask tokens with negative infinity.
    Logits {
        position: usize,
        logits: &'a mut [f32],
    },
    /// The [likeliest](guanaco_graph::shortlist_entries) of those logits.
    Shortlist {
        position: usize,
        shortlist: &'a [f32],
    },
    /// The final hidden state at `position`: the output head's input.
    Hidden {
        position: usize,
        row: &'a [f32],
    },
    /// The logits that the next token, or an end token, was drawn from, after all samplers.
    Sampled {
        logits: &'a [f32],
    },
    /// A sampled token other than an end token.
    Token(u32),
    /// Prefill has reached this position.
    Progress {
        position: usize,
    },
    Ended(Result<Summary, RequestError>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Finish {
    /// The request only prefills, and has done so.
    #[default]
    Prefilled,
    EndToken(u32),
    /// The grammar is complete, and allows nothing more.
    GrammarEnd,
    StopString,
    MaxTokens,
    /// One of the request's [`LineLimits`](crate::LineLimits).
    LineLimit,
    ContextFull,
    Cancelled,
}

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub finish: Finish,
    pub prompt_tokens: usize,
    /// Of the prompt's tokens, those that came from the prefix cache.
    pub cached_tokens: usize,
    /// An end token counts.
    pub generated_tokens: usize,
    /// Tokens that speculative decoding drafted, and how many of them were accepted.
    pub drafted_tokens: usize,
    pub accepted_tokens: usize,
    /// From the request's first step to its first sampled token.
    pub prompt_time: Duration,
    /// From its first sampled token to its last.
    pub generation_time: Duration,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum RequestError {
    #[error("the prompt is empty")]
    EmptyPrompt,
    #[error("the prompt has {tokens} tokens, but the context holds {context}")]
    PromptTooLong { tokens: usize, context: usize },
    #[error("token id {id} at position {position} is outside the model's vocabulary of {count}")]
    UnknownToken {
        id: u32,
        position: usize,
        count: usize,
    },
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error("{0}")]
    Unsupported(&'static str),
    #[error(transparent)]
    Grammar(#[from] GrammarError),
    #[error("{stage} produced a number that is not finite; the model's weights may be damaged")]
    NonFinite { stage: Stage },
    #[error("every token is masked or banned, so there is none to sample")]
    NoTokenAllowed,
    #[error(transparent)]
    Device(Arc<DeviceError>),
}
