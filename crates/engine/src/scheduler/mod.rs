//! Continuous batching with chunked prefill: picks each step's tokens, and never touches a tensor.
//!
//! A step's token budget goes to decodes, then to their drafts, then to prefills, oldest first.
//! When memory runs out the youngest sequence is preempted, and recomputed later. The oldest is
//! never preempted, so every request ends.

mod admission;
mod limits;
mod memory;
mod occupancy;
mod sequence;
mod slots;
mod step;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use guanaco_graph::{OutputKind, Plan};

pub use limits::Limits;
pub use occupancy::Occupancy;
pub(crate) use sequence::{MAX_DRAFT_TOKENS, Sequence, SlotClaim};
pub use slots::SlotInfo;
use slots::Slots;
pub(crate) use step::{Chunk, Step};

use crate::prefix_cache::{PrefixCache, Snapshot};
use crate::request::{Caching, RequestId};
use crate::state::{Layout, StateManager};

/// What is left of a step's limits.
struct Budget {
    tokens: usize,
    outputs: usize,
}

pub(crate) struct Scheduler {
    pub limits: Limits,
    pub states: StateManager,
    /// For each kind of state, the bytes that the other kinds may not take.
    floors: Vec<usize>,
    /// For each kind of state, how many pages or recurrent states the device has allocated.
    reserved: Vec<usize>,
    pub cache: PrefixCache,
    pub slots: Slots,
    /// Oldest first.
    pub running: Vec<Sequence>,
    /// New and preempted sequences, oldest first.
    waiting: VecDeque<Sequence>,
}

impl Scheduler {
    pub fn new(layout: Layout, mut limits: Limits) -> Self {
        for count in [
            &mut limits.max_batched_tokens,
            &mut limits.max_logit_rows,
            &mut limits.max_sequences,
        ] {
            *count = (*count).max(1);
        }
        let (states, cache) = (
            StateManager::new(layout),
            PrefixCache::new(limits.cache.clone()),
        );
        let longest =
            states.max_context_with_headroom(limits.state_bytes, limits.max_batched_tokens);
        let floors = states
            .sequence_bytes(longest.min(limits.context), limits.max_batched_tokens)
            .collect();
        Self {
            limits,
            states,
            floors,
            reserved: vec![],
            cache,
            slots: Slots::default(),
            running: vec![],
            waiting: VecDeque::new(),
        }
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Replaces the previous step in `step` with the next. Each of its chunks must then be
    /// committed, or its sequence aborted. Steps for logits and for hidden states alternate.
    pub fn schedule(&mut self, step: &mut Step, plan: &mut dyn Plan) {
        step.clear();
        let other = if step.output_kind() == OutputKind::Logits {
            OutputKind::Hidden
        } else {
            OutputKind::Logits
        };
        for output_kind in [other, step.output_kind()] {
            if step.chunks.is_empty() && step.failed.is_none() {
                step.batch.output_kinds[0] = output_kind;
                self.assign_tokens(output_kind);
                self.allocate_state(step, plan);
            }
        }
    }

    /// Advances a sequence past its chunk, once the sampled tokens have been appended to it. The
    /// state of rejected draft tokens is dropped.
    pub fn commit(&mut self, chunk: &Chunk) {
        let Some(index) = self.index_of(chunk.id) else {
            return;
        };
        let snapshot = self.next_snapshot(&self.running[index]);
        let Sequence {
            key,
            state,
            prompt_tokens,
            reply_start,
            outputs_from,
            caching,
            draft,
            before_draft,
            ..
        } = &mut self.running[index];
        let end = if chunk.drafted > 0 {
            key.len() - 1
        } else {
            chunk.positions.end
        };
        *outputs_from = end.max(*outputs_from);
        draft.clear();
        self.states.commit(state, end - chunk.positions.start);
        self.states.roll_back(state, end);
        if let Some(mut unused) = before_draft.take() {
            if end < chunk.positions.end {
                std::mem::swap(state, &mut unused);
            }
            self.states.reset(&mut unused);
        }
        // A plain KV cache can be truncated, so one snapshot serves every prefix of the prompt.
        let shares_prompt = end == *prompt_tokens && !self.states.needs_snapshots();
        if *caching == Caching::ReadWrite && (snapshot == Some(state.position()) || shares_prompt) {
            self.cache
                .insert(&mut self.states, key, state, *reply_start);
        }
    }

    pub fn running_mut(&mut self, id: RequestId) -> Option<&mut Sequence> {
        self.index_of(id).map(|index| &mut self.running[index])
    }

    /// Ends a sequence, and leaves a snapshot of it in the prefix cache and in its slot.
    pub fn finish(&mut self, id: RequestId) {
        if let Some(sequence @ Sequence { key, state, .. }) =
            self.index_of(id).map(|index| &self.running[index])
        {
            if sequence.caching == Caching::ReadWrite {
                self.cache
                    .insert(&mut self.states, key, state, sequence.reply_start);
            }
            if let Some(slot) = sequence.slot().filter(|_| self.slots.are_numbered) {
                let snapshot = Snapshot::new(&mut self.states, key, state);
                self.slots
                    .set_snapshot(&mut self.states, slot, Some(snapshot));
            }
        }
        self.abort(id);
    }

    /// Ends a sequence and keeps none of its state, which may be invalid.
    pub fn abort(&mut self, id: RequestId) {
        let sequence = match self.index_of(id) {
            Some(index) => Some(self.running.remove(index)),
            None => {
                let index = self
                    .waiting
                    .binary_search_by_key(&id, |sequence| sequence.id);
                index.ok().and_then(|index| self.waiting.remove(index))
            }
        };
        let Some(mut sequence) = sequence else { return };
        for state in sequence
            .before_draft
            .iter_mut()
            .chain([&mut sequence.state])
        {
            self.states.reset(state);
        }
        if let Some(slot) = sequence.slot() {
            self.slots.release(slot);
        }
    }

    /// Drops one snapshot, from the prefix cache or else from an idle slot. False if there is none.
    pub fn evict(&mut self) -> bool {
        self.cache.evict(&mut self.states) || self.slots.evict(&mut self.states)
    }

    pub fn slot_info(&self, slot: usize) -> SlotInfo {
        let request = self.slots.request(slot);
        let running = request
            .and_then(|id| self.index_of(id))
            .map(|index| &self.running[index].state);
        let state = running.or(self.slots.snapshot(slot).map(|snapshot| &snapshot.state));
        SlotInfo {
            request,
            tokens: state.map_or(0, |state| state.position()),
        }
    }

    fn index_of(&self, id: RequestId) -> Option<usize> {
        self.running
            .binary_search_by_key(&id, |sequence| sequence.id)
            .ok()
    }

    /// Divides the token budget. Decodes go first, so a prefill delays them by one step at most.
    fn assign_tokens(&mut self, output_kind: OutputKind) {
        let Limits {
            max_batched_tokens,
            max_logit_rows,
            ..
        } = self.limits;
        let outputs = if output_kind == OutputKind::Logits {
            max_logit_rows
        } else {
            max_batched_tokens
        };
        let mut budget = Budget {
            tokens: max_batched_tokens,
            outputs,
        };
        self.running
            .iter_mut()
            .for_each(|sequence| sequence.scheduled = 0);
        self.assign_to(&mut budget, |sequence| {
            sequence.output_kind == output_kind && sequence.is_decoding()
        });
        if output_kind == OutputKind::Logits {
            (0..self.running.len()).for_each(|index| self.assign_draft(index, &mut budget));
            self.assign_short_prefill(&mut budget);
        }
        self.assign_to(&mut budget, |sequence| {
            sequence.output_kind == output_kind && sequence.scheduled == 0
        });
        // Admitting as late as possible lets a request hit what earlier ones have just cached.
        while budget.tokens > 0
            && let Some(index) = self.start_next(output_kind, budget.tokens)
        {
            self.running[index].scheduled = self.take_chunk(&self.running[index], &mut budget);
        }
    }

    fn assign_to(&mut self, budget: &mut Budget, is_chosen: impl Fn(&Sequence) -> bool) {
        for index in 0..self.running.len() {
            if is_chosen(&self.running[index]) {
                self.running[index].scheduled = self.take_chunk(&self.running[index], budget);
            }
        }
    }

    /// Avoids head-of-line blocking: while the oldest prefill needs more than one step, the
    /// shortest gets up to half of the budget.
    fn assign_short_prefill(&mut self, budget: &mut Budget) {
        let is_prefill = |sequence: &Sequence| {
            sequence.slot().is_some() && sequence.scheduled == 0 && !sequence.is_paused
        };
        let oldest = self
            .running
            .iter()
            .find(|sequence| is_prefill(sequence))
            .map_or(0, Sequence::uncomputed);
        if oldest <= self.limits.max_batched_tokens {
            return;
        }
        self.start_next(OutputKind::Logits, 0);
        let prefills = self
            .running
            .iter()
            .enumerate()
            .filter(|(_, sequence)| is_prefill(sequence));
        let shortest = prefills
            .map(|(index, sequence)| (sequence.uncomputed(), index))
            .min();
        if let Some((_, index)) = shortest.filter(|&(tokens, _)| tokens < oldest) {
            let withheld = budget.tokens.div_ceil(2);
            budget.tokens -= withheld;
            self.running[index].scheduled = self.take_chunk(&self.running[index], budget);
            budget.tokens += withheld;
        }
    }

    /// Truncates a draft to the budget, and to the next snapshot position.
    fn assign_draft(&mut self, index: usize, budget: &mut Budget) {
        let sequence = &self.running[index];
        if sequence.draft.is_empty() {
            return;
        }
        let before_snapshot = self
            .next_snapshot(sequence)
            .unwrap_or(usize::MAX)
            .saturating_sub(sequence.key.len());
        let max_tokens = if sequence.scheduled == sequence.uncomputed() {
            before_snapshot
        } else {
            0
        };
        let draft = &mut self.running[index].draft;
        draft.truncate(max_tokens.min(budget.tokens).min(budget.outputs));
        budget.tokens -= draft.len();
        budget.outputs -= draft.len();
    }

    /// Takes as many of a sequence's tokens from the budget as one step can compute.
    fn take_chunk(&self, sequence: &Sequence, budget: &mut Budget) -> usize {
        let (start, len) = (sequence.state.position(), sequence.key.len());
        let first_output = sequence.outputs_from.max(start);
        let end = (len.min(start + budget.tokens))
            .min(sequence.decode_from.max(start + 1))
            .min(first_output.saturating_add(budget.outputs))
            .min(self.next_snapshot(sequence).unwrap_or(usize::MAX));
        if sequence.is_paused || (!self.limits.chunked_prefill && end < len) {
            return 0;
        }
        budget.tokens -= end - start;
        budget.outputs -= end.saturating_sub(first_output);
        end - start
    }

    /// Moves a sequence from `waiting` to `running`, and returns its index there.
    fn start_next(&mut self, output_kind: OutputKind, token_budget: usize) -> Option<usize> {
        let mut sequence = self.admit(output_kind, token_budget)?;
        sequence.scheduled = 0;
        let index = self.running.partition_point(|other| other.id < sequence.id);
        self.running.insert(index, sequence);
        Some(index)
    }

    /// Adds to `step` each scheduled sequence for which there is memory, preempting as needed.
    fn allocate_state(&mut self, step: &mut Step, plan: &mut dyn Plan) {
        let mut index = 0;
        while index < self.running.len() {
            match self.make_room(index, plan) {
                Ok(true) => {
                    let sequence = &mut self.running[index];
                    let tokens = sequence.scheduled + sequence.draft.len();
                    self.states
                        .reserve(&mut sequence.state, tokens, &mut step.copies);
                    step.add(sequence);
                }
                Ok(false) => {}
                Err(error) => step.failed = Some((self.running[index].id, error)),
            }
            index += 1;
        }
    }

    /// A chunk must end there, since state can be forked only between steps.
    fn next_snapshot(&self, sequence: &Sequence) -> Option<usize> {
        if sequence.caching != Caching::ReadWrite || !self.states.needs_snapshots() {
            return None;
        }
        let position = sequence.state.position();
        let periodic = self
            .cache
            .options
            .interval
            .and_then(|n| (position + 1).checked_next_multiple_of(n));
        sequence
            .snapshots
            .iter()
            .copied()
            .filter(|&named| named > position)
            .chain(periodic)
            .min()
    }
}
