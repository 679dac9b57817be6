//! The engine's interface to speculative decoding.
//!
//! It is a trait because a draft model runs in an engine of its own, so the implementation sits
//! above the engine that calls it.

use std::time::Duration;

use crate::request::RequestId;
use crate::scheduler::Step;

/// A decoding sequence that can take a draft in the next step.
pub(crate) struct DraftRequest<'a> {
    pub id: RequestId,
    /// The prompt and the output so far.
    pub tokens: &'a [u32],
    /// The longest draft that the request's token limit leaves a use for.
    pub max_tokens: usize,
    /// Empty, for the drafter to fill.
    pub draft: &'a mut Vec<u32>,
}

pub(crate) trait Drafter: Send {
    /// Whether the next step, with this many decoding sequences, should have drafts at all.
    fn is_drafting(&self, decoding: usize) -> bool;

    fn draft(&mut self, requests: Vec<DraftRequest<'_>>);

    /// Reports how long a step took to schedule and run.
    fn record_step(&mut self, step: &Step, time: Duration);

    /// Frees what is held for a request that has ended.
    fn forget(&mut self, id: RequestId);
}
