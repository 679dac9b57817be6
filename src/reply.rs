//! What a model says back.

use std::ops::ControlFlow;

use guanaco_runtime::{ChoiceUpdate, Generation, Part, block_on};

use crate::error::Error;
use crate::tool::ToolCall;

/// Why a [`Reply`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FinishReason {
    /// The model ended it, or wrote a stop string.
    Stop,
    /// It reached [`max_tokens`](crate::GenerateOptions::max_tokens) or the end of the context.
    Length,
    /// The streaming callback broke off.
    Cancelled,
    /// The model ended it, and expects the results of its [`tool_calls`](Reply::tool_calls).
    ToolCalls,
}

/// A part of a chat's [`Reply`], as soon as it is written. Text holds whole characters and is never
/// empty.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Piece<'a> {
    /// More of [`Reply::text`].
    Text(&'a str),
    /// More of [`Reply::reasoning`].
    Reasoning(&'a str),
    /// The next of [`Reply::tool_calls`], whole.
    ToolCall(&'a ToolCall),
    /// The next of [`Reply::logprobs`].
    Logprobs(&'a Logprobs),
}

/// How likely the model found a token that it generated, before any sampling option or grammar.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Logprobs {
    /// The token's id. [`detokenize`](crate::Model::detokenize) gives its text.
    pub token: u32,
    /// The natural logarithm of its probability.
    pub logprob: f32,
    /// The likeliest tokens at its position, each with its log-probability, in descending order.
    pub top: Vec<(u32, f32)>,
}

/// What a model wrote.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// The answer, without any stop string. Streamed pieces of text add up to exactly this.
    pub text: String,
    /// What a reasoning model thought before it answered a chat, without its markers.
    pub reasoning: String,
    /// The calls that it made of [`GenerateOptions::tools`](crate::GenerateOptions::tools).
    pub tool_calls: Vec<ToolCall>,
    /// One for each generated token, if [asked for](crate::GenerateOptions::logprobs).
    pub logprobs: Vec<Logprobs>,
    /// Why it ended.
    pub finish_reason: FinishReason,
    /// The length of the prompt.
    pub prompt_tokens: usize,
    /// How many of the prompt's tokens were cached by an earlier call, and needed no prefill.
    pub cached_tokens: usize,
    /// How many tokens the model produced, counting the one that ended the reply.
    pub generated_tokens: usize,
    /// How the prompt or its constraints fell short of what was asked for, such as a tool's schema
    /// that could be enforced only in part.
    pub warnings: Vec<String>,
}

impl Reply {
    /// The worker may be ahead of `on_piece`. A cancelled reply holds only what that was given.
    pub(crate) fn collect(
        mut generation: Generation,
        warnings: Vec<String>,
        mut on_piece: impl FnMut(Piece<'_>) -> ControlFlow<()>,
    ) -> Result<Self, Error> {
        let mut reply = Self {
            text: String::new(),
            reasoning: String::new(),
            tool_calls: vec![],
            logprobs: vec![],
            finish_reason: FinishReason::Cancelled,
            prompt_tokens: 0,
            cached_tokens: 0,
            generated_tokens: 0,
            warnings,
        };
        while let Some(update) = block_on(generation.next()).map_err(Error::request)? {
            if reply.add(&update, &mut on_piece).is_break() {
                break;
            }
        }
        Ok(reply)
    }

    fn add(
        &mut self,
        update: &ChoiceUpdate<'_>,
        on_piece: &mut impl FnMut(Piece<'_>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let (choice, usage) = (update.choice, update.choice.usage);
        (
            self.prompt_tokens,
            self.cached_tokens,
            self.generated_tokens,
        ) = (usage.prompt, usage.cached, usage.generated);
        for token in update.tokens {
            let Some(logprob) = token.logprob else {
                continue;
            };
            let logprobs = Logprobs {
                token: token.id,
                logprob,
                top: token.alternatives.clone(),
            };
            self.logprobs.push(logprobs.clone());
            on_piece(Piece::Logprobs(&logprobs))?;
        }
        for delta in &update.deltas {
            match &choice.parts[delta.index] {
                Part::Text(_) => {
                    self.text += &delta.text;
                    on_piece(Piece::Text(&delta.text))?;
                }
                Part::Reasoning(_) => {
                    self.reasoning += &delta.text;
                    on_piece(Piece::Reasoning(&delta.text))?;
                }
                // The parser holds a call back until it is complete, so it opens with all its
                // arguments.
                Part::Call(call) if delta.opens => {
                    let call = ToolCall::new(&call.id, &call.name, &call.arguments);
                    self.tool_calls.push(call.clone());
                    on_piece(Piece::ToolCall(&call))?;
                }
                Part::Call(_) => {}
            }
        }
        self.finish_reason = match choice.stop {
            None => FinishReason::Cancelled,
            Some(_) if choice.is_cut_short() => FinishReason::Length,
            Some(_) if self.tool_calls.is_empty() => FinishReason::Stop,
            Some(_) => FinishReason::ToolCalls,
        };
        ControlFlow::Continue(())
    }
}
