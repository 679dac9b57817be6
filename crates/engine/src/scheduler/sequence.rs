//! A request as the scheduler sees it.

use guanaco_graph::OutputKind;

use crate::cache_key::CacheKey;
use crate::request::{Caching, RequestId};
use crate::state::State;

pub(crate) const MAX_DRAFT_TOKENS: usize = 64;

/// The slot that a sequence needs before it can run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SlotClaim {
    /// It generates nothing, and needs no slot.
    None,
    Any,
    Named(usize),
    /// It keeps this one until it ends, even while it is preempted.
    Held(usize),
}

pub(crate) struct Sequence {
    pub id: RequestId,
    /// The prompt, then the tokens generated so far.
    pub key: CacheKey,
    pub prompt_tokens: usize,
    /// Holds the positions computed so far. Empty while the sequence waits.
    pub state: State,
    pub output_kind: OutputKind,
    /// The first position whose output row has yet to be reported.
    pub outputs_from: usize,
    /// From this position on, a step computes one token, as in decode.
    pub decode_from: usize,
    pub caching: Caching,
    /// The positions at which to take a snapshot.
    pub snapshots: Vec<usize>,
    /// A later prompt that has this one's tokens up to here continues its conversation.
    pub(super) reply_start: usize,
    pub claim: SlotClaim,
    /// Speculative tokens for the next step to verify.
    pub draft: Vec<u32>,
    /// It skips steps, since its next grammar mask is not ready.
    pub is_paused: bool,
    /// The recurrent state to go back to if the draft is rejected.
    pub(super) before_draft: Option<State>,
    /// Its tokens in the step being scheduled, without the draft.
    pub(super) scheduled: usize,
}

impl Sequence {
    /// A sequence that prefills `prompt` and outputs nothing. `state` is empty.
    pub fn new(id: RequestId, prompt: CacheKey, state: State) -> Self {
        Self {
            id,
            prompt_tokens: prompt.len(),
            reply_start: prompt.len(),
            key: prompt,
            state,
            output_kind: OutputKind::Logits,
            outputs_from: usize::MAX,
            decode_from: usize::MAX,
            caching: Caching::ReadWrite,
            snapshots: vec![],
            claim: SlotClaim::None,
            draft: vec![],
            is_paused: false,
            before_draft: None,
            scheduled: 0,
        }
    }

    /// How many of its tokens have not been through the model.
    pub fn uncomputed(&self) -> usize {
        self.key.len() - self.state.position()
    }

    pub fn has_generated(&self) -> bool {
        self.key.len() > self.prompt_tokens
    }

    /// Includes a recurrent model's recomputing the accepted part of a rejected draft.
    pub(super) fn is_decoding(&self) -> bool {
        let max_tokens = if self.has_generated() {
            MAX_DRAFT_TOKENS + 1
        } else {
            1
        };
        self.uncomputed() <= max_tokens || self.state.position() >= self.decode_from
    }

    pub fn slot(&self) -> Option<usize> {
        if let SlotClaim::Held(slot) = self.claim {
            Some(slot)
        } else {
            None
        }
    }
}
