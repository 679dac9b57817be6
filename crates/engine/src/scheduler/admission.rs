//! When a waiting sequence starts to run, and from which cached prefix.

use guanaco_graph::OutputKind;

use super::Scheduler;
use super::sequence::{Sequence, SlotClaim};
use crate::request::Caching;

/// A shorter prefix is cheaper to recompute than to wait for, or to take a snapshot of.
const MIN_SHARED_TOKENS: usize = 16;
/// Of a prompt's snapshot positions, this many at each end are all kept.
const OUTER_SNAPSHOTS: usize = 3;
/// The least distance between the others.
const SNAPSHOT_SPACING: usize = 1024;

impl Scheduler {
    pub fn submit(&mut self, mut sequence: Sequence) {
        thin_out(&mut sequence.snapshots);
        if let Some(&last) = sequence.snapshots.iter().max() {
            sequence.reply_start = last;
        }
        if self.cache.options.before_last_token {
            sequence
                .snapshots
                .push(sequence.key.prefix_len(sequence.prompt_tokens - 1));
        }
        self.waiting.push_back(sequence);
    }

    /// The first waiting sequence that can get its slot, if it should start now.
    pub(super) fn admit(
        &mut self,
        output_kind: OutputKind,
        token_budget: usize,
    ) -> Option<Sequence> {
        let index = self.waiting.iter().position(|sequence| {
            sequence.output_kind == output_kind
                && self
                    .slots
                    .is_available(sequence.claim, self.limits.max_sequences)
        })?;
        if !self.limits.chunked_prefill && self.waiting[index].uncomputed() > token_budget {
            return None;
        }
        let mut sequence = self.waiting.remove(index)?;
        if self.reuse_prefix(&mut sequence) && self.fits(&sequence) {
            let slot = match sequence.claim {
                SlotClaim::None | SlotClaim::Held(_) => return Some(sequence),
                SlotClaim::Any => self.slots.choose(&sequence.key, self.limits.max_sequences),
                SlotClaim::Named(slot) => slot,
            };
            self.slots.acquire(&mut self.states, slot, sequence.id);
            sequence.claim = SlotClaim::Held(slot);
            return Some(sequence);
        }
        self.preempt(sequence);
        None
    }

    /// Frees a sequence's state and puts it back in the queue. Its tokens are recomputed later.
    pub(super) fn preempt(&mut self, mut sequence: Sequence) {
        self.states.reset(&mut sequence.state);
        sequence.draft.clear();
        self.waiting.insert(
            self.waiting.partition_point(|other| other.id < sequence.id),
            sequence,
        );
    }

    /// Starts a sequence from the longest cached prefix. False if it should wait instead, because a
    /// running sequence is about to prefill a longer one.
    fn reuse_prefix(&mut self, sequence: &mut Sequence) -> bool {
        if sequence.caching == Caching::Off {
            return true;
        }
        let Self {
            states,
            cache,
            slots,
            running,
            ..
        } = self;
        let Sequence {
            key,
            state,
            outputs_from,
            snapshots,
            ..
        } = sequence;
        // Output rows are not cached, so their positions are always computed.
        let limit = (key.len() - 1).min(*outputs_from);
        let candidates = slots.snapshots().chain(cache.find(states, key, limit));
        let hits = candidates.map(|snapshot| (snapshot, snapshot.reusable_len(states, key, limit)));
        if let Some((snapshot, len)) = hits.max_by_key(|&(_, len)| len) {
            *state = states.fork(&snapshot.state);
            states.roll_back(state, len);
        }

        let worthwhile = state.position() + MIN_SHARED_TOKENS;
        for leader in running
            .iter_mut()
            .filter(|leader| leader.caching == Caching::ReadWrite)
        {
            let position = leader.state.position();
            if position >= leader.prompt_tokens {
                continue;
            }
            let shared = leader
                .key
                .common_prefix_len(key, limit.min(leader.prompt_tokens));
            let will_cache =
                !states.needs_snapshots() || position + leader.scheduled.max(1) <= shared;
            if shared >= worthwhile && will_cache {
                if !leader.snapshots.contains(&shared) {
                    leader.snapshots.push(shared);
                }
                return false;
            }
        }
        cache.supersede(key);
        if states.needs_snapshots() {
            // Where two prompts have diverged, a third may diverge too.
            let divergence = cache
                .snapshots()
                .map(|cached| cached.key.common_prefix_len(key, limit))
                .max();
            let is_new =
                |position: &usize| *position >= worthwhile && !snapshots.contains(position);
            let divergence = divergence.filter(is_new);
            snapshots.extend(divergence);
        }
        true
    }

    /// Whether its prefill and those of all running sequences fit, if the prefix cache is evicted.
    fn fits(&self, sequence: &Sequence) -> bool {
        let (all, chunk) = (
            self.running.iter().chain([sequence]),
            self.limits.max_batched_tokens,
        );
        let needed = all.clone().map(|each| {
            self.states
                .bytes_needed(&each.state, each.uncomputed(), chunk)
        });
        let Some(left) = self
            .limits
            .state_bytes
            .checked_sub(needed.fold(0, usize::saturating_add))
        else {
            return self.running.is_empty();
        };
        self.running.is_empty()
            || self.states.used_bytes() <= left
            || self.states.bytes_of(all.map(|each| &each.state)) <= left
    }
}

/// Each snapshot ends a chunk and holds a copy of the state, so a long history gets few of them.
fn thin_out(snapshots: &mut Vec<usize>) {
    snapshots.sort_unstable();
    snapshots.dedup();
    let inner = OUTER_SNAPSHOTS..snapshots.len().saturating_sub(OUTER_SNAPSHOTS);
    let (mut indices, mut latest) = (0.., 0);
    snapshots.retain(|&position| {
        let is_inner = indices.next().is_some_and(|index| inner.contains(&index));
        let is_kept = !is_inner || position - latest >= SNAPSHOT_SPACING;
        if is_kept {
            latest = position;
        }
        is_kept
    });
}
