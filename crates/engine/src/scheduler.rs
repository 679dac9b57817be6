//! Decides which tokens of which sequences make up each step. It never touches a tensor.
//!
//! Older sequences have the first claim on memory, and the oldest is never refused it, so every request ends.

use std::collections::VecDeque;
use std::ops::Range;

use guanaco_graph::{Batch, Span};

use crate::prefix_cache::PrefixCache;
use crate::state::{Layout, State, StateManager, Transfer};
use crate::{CacheOptions, Caching, RequestId};

#[derive(Clone, Debug)]
pub struct Limits {
    /// The most tokens in one sequence.
    pub context: usize,
    /// The most tokens in one step. No more than the plan was compiled for.
    pub step_tokens: usize,
    /// The most rows of logits in one step.
    pub step_outputs: usize,
    /// The most sequences in progress. The others queue.
    pub sequences: usize,
    /// The most memory for all state, cached or in use. Only a sequence that runs alone can exceed it.
    pub state_bytes: usize,
    pub cache: CacheOptions,
}

/// What the scheduler needs to know of a request.
pub(crate) struct Job {
    pub tokens: Vec<u32>,
    /// The first position whose logits are still owed.
    pub logits_from: usize,
    /// From this position on, a step reads one token.
    pub stepwise_from: usize,
    pub caching: Caching,
    pub checkpoints: Vec<usize>,
}

struct Sequence {
    id: RequestId,
    job: Job,
    prompt_tokens: usize,
    state: State,
    /// Its share of the step being put together.
    allotted: usize,
}

impl Sequence {
    fn unread(&self) -> usize {
        self.job.tokens.len() - self.state.position()
    }

    fn is_decoding(&self) -> bool {
        self.unread() == 1 || self.state.position() >= self.job.stepwise_from
    }
}

/// One sequence's share of a step.
pub(crate) struct Part {
    pub id: RequestId,
    pub positions: Range<usize>,
    /// The positions whose logits the step computes.
    pub outputs: Range<usize>,
}

#[derive(Default)]
pub(crate) struct Step {
    /// To be carried out first, in order.
    pub transfers: Vec<Transfer>,
    pub batch: Batch,
    /// One per span of the batch.
    pub parts: Vec<Part>,
}

impl Step {
    fn clear(&mut self) {
        self.transfers.clear();
        self.batch.tokens.clear();
        self.batch.spans.clear();
        self.batch.outputs.clear();
        self.parts.clear();
    }

    fn add(&mut self, sequence: &Sequence) {
        let Sequence { id, job, state, allotted, .. } = sequence;
        let positions = state.position()..state.position() + allotted;
        let outputs = job.logits_from.clamp(positions.start, positions.end)..positions.end;
        let rows = self.batch.tokens.len()..self.batch.tokens.len() + allotted;
        self.batch.tokens.extend(&job.tokens[positions.clone()]);
        self.batch.outputs.extend(rows.end - outputs.len()..rows.end);
        let (tables, slot) = (state.tables().to_vec(), state.slot().unwrap_or(0));
        self.batch.spans.push(Span { rows, position: positions.start, tables, slot });
        self.parts.push(Part { id: *id, positions, outputs });
    }
}

/// What is left of a step.
struct Room {
    tokens: usize,
    outputs: usize,
}

pub(crate) struct Scheduler {
    pub limits: Limits,
    pub states: StateManager,
    cache: PrefixCache,
    /// Oldest first, and all older than those that wait.
    running: Vec<Sequence>,
    /// Oldest first. They hold no state.
    waiting: VecDeque<Sequence>,
}

impl Scheduler {
    pub fn new(layout: Layout, mut limits: Limits) -> Self {
        for count in [&mut limits.step_tokens, &mut limits.step_outputs, &mut limits.sequences] {
            *count = (*count).max(1);
        }
        let cache = PrefixCache::new(limits.cache.clone());
        Self { limits, states: StateManager::new(layout), cache, running: vec![], waiting: VecDeque::new() }
    }

    pub fn submit(&mut self, id: RequestId, mut job: Job) {
        let prompt_tokens = job.tokens.len();
        if self.cache.options.before_last_token {
            job.checkpoints.push(prompt_tokens - 1);
        }
        let state = self.states.empty();
        self.waiting.push_back(Sequence { id, job, prompt_tokens, state, allotted: 0 });
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Fills `step`. Each of its parts must then be committed, or its sequence discarded.
    pub fn schedule(&mut self, step: &mut Step) {
        step.clear();
        self.allot();
        let mut index = 0;
        while index < self.running.len() {
            if self.running[index].allotted > 0 && self.make_room(index) {
                let sequence = &mut self.running[index];
                self.states.reserve(&mut sequence.state, sequence.allotted, &mut step.transfers);
                step.add(sequence);
            }
            index += 1;
        }
    }

    pub fn commit(&mut self, part: &Part) {
        let Some(index) = self.index_of(part.id) else { return };
        let end = part.positions.end;
        let at_checkpoint = self.next_checkpoint(&self.running[index]) == Some(end);
        let Sequence { job, state, prompt_tokens, .. } = &mut self.running[index];
        self.states.commit(state, part.positions.len());
        job.logits_from = job.logits_from.max(end);
        // Where a state can go back by itself, this one entry shares the prompt with requests under way.
        let shares_prompt = end == *prompt_tokens && !self.states.needs_checkpoints();
        if job.caching == Caching::ReadWrite && (at_checkpoint || shares_prompt) {
            self.cache.insert(&mut self.states, &job.tokens, state);
        }
    }

    /// The tokens of a running sequence, for its sampler to read and add to.
    pub fn tokens_mut(&mut self, id: RequestId) -> Option<&mut Vec<u32>> {
        self.index_of(id).map(|index| &mut self.running[index].job.tokens)
    }

    /// Ends a sequence, and leaves what it has read to the cache.
    pub fn finish(&mut self, id: RequestId) {
        if let Some(Sequence { job, state, .. }) = self.index_of(id).map(|index| &self.running[index])
            && job.caching == Caching::ReadWrite
        {
            self.cache.insert(&mut self.states, &job.tokens, state);
        }
        self.discard(id);
    }

    /// Ends a sequence whose state cannot be trusted.
    pub fn discard(&mut self, id: RequestId) {
        match self.index_of(id) {
            Some(index) => self.states.reset(&mut self.running.remove(index).state),
            None => self.waiting.retain(|sequence| sequence.id != id),
        }
    }

    pub fn clear_cache(&mut self) {
        while self.cache.evict(&mut self.states) {}
    }

    fn index_of(&self, id: RequestId) -> Option<usize> {
        self.running.binary_search_by_key(&id, |sequence| sequence.id).ok()
    }

    /// Shares out the step. Replies go first, so that no prompt holds up a stream for more than one step.
    fn allot(&mut self) {
        let mut room = Room { tokens: self.limits.step_tokens, outputs: self.limits.step_outputs };
        for decoding in [true, false] {
            for index in 0..self.running.len() {
                if self.running[index].is_decoding() == decoding {
                    self.running[index].allotted = self.share(&self.running[index], &mut room);
                }
            }
        }
        // Admitting no sooner than there is room lets a request find what those before it have just cached.
        while room.tokens > 0
            && let Some(mut sequence) = self.admit()
        {
            sequence.allotted = self.share(&sequence, &mut room);
            self.running.push(sequence);
        }
    }

    fn share(&self, sequence: &Sequence, room: &mut Room) -> usize {
        let (job, start) = (&sequence.job, sequence.state.position());
        let first_output = job.logits_from.max(start);
        let end = (job.tokens.len().min(start + room.tokens))
            .min(job.stepwise_from.max(start + 1))
            .min(first_output.saturating_add(room.outputs))
            .min(self.next_checkpoint(sequence).unwrap_or(usize::MAX));
        room.tokens -= end - start;
        room.outputs -= end.saturating_sub(first_output);
        end - start
    }

    fn next_checkpoint(&self, sequence: &Sequence) -> Option<usize> {
        if sequence.job.caching != Caching::ReadWrite || !self.states.needs_checkpoints() {
            return None;
        }
        let position = sequence.state.position();
        let periodic = self.cache.options.interval.and_then(|n| (position + 1).checked_next_multiple_of(n));
        sequence.job.checkpoints.iter().copied().filter(|&named| named > position).chain(periodic).min()
    }

    /// The next in the queue, if all that it and the running sequences have yet to read will fit.
    fn admit(&mut self) -> Option<Sequence> {
        if self.running.len() >= self.limits.sequences {
            return None;
        }
        let mut sequence = self.waiting.pop_front()?;
        if sequence.job.caching != Caching::Off {
            let Job { tokens, logits_from, .. } = &sequence.job;
            let reusable = (tokens.len() - 1).min(*logits_from);
            sequence.state = self.cache.resume(&mut self.states, &tokens[..reusable]);
        }
        let all = self.running.iter().chain(std::iter::once(&sequence));
        let held = self.states.bytes_of(all.clone().map(|each| &each.state));
        let costs = all.map(|each| self.states.cost(&each.state, each.unread(), self.limits.step_tokens));
        let needed = costs.fold(held, usize::saturating_add);
        if self.running.is_empty() || needed <= self.limits.state_bytes {
            return Some(sequence);
        }
        self.requeue(sequence);
        None
    }

    /// Frees memory for a sequence's share: from the cache, then from younger sequences.
    fn make_room(&mut self, index: usize) -> bool {
        loop {
            let Sequence { state, allotted, .. } = &self.running[index];
            let cost = self.states.cost(state, *allotted, *allotted);
            if cost == 0 || self.states.used_bytes() + cost <= self.limits.state_bytes {
                return true;
            }
            if self.cache.evict(&mut self.states) {
                continue;
            }
            let has_younger = index + 1 < self.running.len();
            match self.running.pop_if(|_| has_younger) {
                Some(youngest) => self.requeue(youngest),
                None => return index == 0,
            }
        }
    }

    /// The sequence keeps its tokens, and reads them again when its turn comes.
    fn requeue(&mut self, mut sequence: Sequence) {
        self.states.reset(&mut sequence.state);
        self.waiting.push_front(sequence);
    }
}
