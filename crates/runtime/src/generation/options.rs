//! What a caller asks for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use guanaco_chat::{ChatRequest, ResponseFormat};
use guanaco_engine::{LineLimits, Sampling};
use guanaco_tokenizer::{EncodeOptions, Limit};

use crate::budget::Lease;
use crate::error::{Error, Result};
use crate::model::{Defaults, ModelInfo};

pub enum Input {
    Chat(Box<ChatRequest>),
    /// Continued as they stand, with no template. The string is what errors call the format.
    Prompts(Vec<Vec<u32>>, ResponseFormat, String),
}

impl Input {
    /// One prompt. A control token that `text` spells is read as that token.
    pub fn text(text: &str, format: ResponseFormat, format_field: &str, model: &ModelInfo) -> Self {
        let tokens = model.tokenizer.encode(
            text,
            EncodeOptions {
                add_special: true,
                parse_special: true,
            },
        );
        Self::Prompts(vec![tokens], format, format_field.into())
    }
}

#[derive(Clone)]
pub struct GenerationOptions {
    /// Replies for each prompt.
    pub choices: usize,
    pub max_tokens: Option<usize>,
    pub sampling: Sampling,
    /// In a chat they end the answer, and never the reasoning or a tool call.
    pub stop: Vec<String>,
    pub line_limits: LineLimits,
    pub ignore_eos: bool,
    /// Control tokens that the reply spells out.
    pub preserved_tokens: Vec<u32>,
    pub cache_prompt: bool,
    pub slot: Option<usize>,
    /// Asks for log-probabilities, with this many of the likeliest tokens.
    pub logprobs: Option<usize>,
    /// Takes them after the samplers.
    pub post_sampling: bool,
    /// Asks for the prompt's log-probabilities too.
    pub echo: bool,
    /// The caller passes each update on, so log-probabilities take less of the memory budget.
    pub stream: bool,
    /// Refuses a prompt that fills the context, rather than give it an empty reply.
    pub needs_room: bool,
}

impl GenerationOptions {
    pub fn new(defaults: &Defaults) -> Self {
        Self {
            choices: 1,
            max_tokens: defaults.max_tokens,
            sampling: defaults.sampling.clone(),
            stop: defaults.stop.clone(),
            line_limits: LineLimits::default(),
            ignore_eos: defaults.ignore_eos,
            preserved_tokens: vec![],
            cache_prompt: defaults.cache_prompt,
            slot: None,
            logprobs: None,
            post_sampling: false,
            echo: false,
            stream: false,
            needs_room: false,
        }
    }
}

/// Bounds the memory and the work of one request. The default bounds nothing.
#[derive(Clone, Default)]
pub struct RequestContext {
    pub lease: Lease,
    /// Set it to stop preparing the request. Once it is submitted, drop its generation instead.
    pub cancelled: Arc<AtomicBool>,
}

impl RequestContext {
    /// Makes the tokenizer stop after `tokens`, or once the request is cancelled.
    pub fn token_limit(&self, tokens: usize) -> Limit {
        Limit {
            tokens,
            cancelled: Some(self.cancelled.clone()),
        }
    }

    pub(super) fn check_cancelled(&self) -> Result<()> {
        if self.cancelled.load(Ordering::Relaxed) {
            Err(Error::Cancelled)
        } else {
            Ok(())
        }
    }
}
