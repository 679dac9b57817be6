//! The server's slots, as in llama.cpp's API: each runs one generating request at a time.
//!
//! A slot reserves no memory. While idle it keeps a snapshot of its last sequence, which does not
//! count against the prefix cache's limits.

use super::sequence::SlotClaim;
use crate::cache_key::CacheKey;
use crate::prefix_cache::Snapshot;
use crate::request::RequestId;
use crate::state::StateManager;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SlotInfo {
    /// The request that holds it now.
    pub request: Option<RequestId>,
    /// How many tokens its state holds.
    pub tokens: usize,
}

#[derive(Default)]
struct Slot {
    request: Option<RequestId>,
    snapshot: Option<Snapshot>,
    last_use: u64,
}

#[derive(Default)]
pub(crate) struct Slots {
    /// If not, slots only count the generating requests, and keep no snapshots.
    pub are_numbered: bool,
    /// Grows as slots come into use.
    slots: Vec<Slot>,
    busy: usize,
    clock: u64,
}

impl Slots {
    pub fn request(&self, slot: usize) -> Option<RequestId> {
        self.slots.get(slot)?.request
    }

    pub fn snapshot(&self, slot: usize) -> Option<&Snapshot> {
        self.slots.get(slot)?.snapshot.as_ref()
    }

    pub fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.slots.iter().filter_map(|slot| slot.snapshot.as_ref())
    }

    /// Frees the slot's previous snapshot, and marks the slot as used.
    pub fn set_snapshot(
        &mut self,
        states: &mut StateManager,
        slot: usize,
        snapshot: Option<Snapshot>,
    ) {
        self.slots
            .resize_with(self.slots.len().max(slot + 1), Slot::default);
        self.clock += 1;
        self.slots[slot].last_use = self.clock;
        if let Some(mut old) = std::mem::replace(&mut self.slots[slot].snapshot, snapshot) {
            states.reset(&mut old.state);
        }
    }

    /// Drops the least recently used snapshot. False if there is none.
    pub fn evict(&mut self, states: &mut StateManager) -> bool {
        let filled = self
            .slots
            .iter()
            .enumerate()
            .filter(|(_, slot)| slot.snapshot.is_some());
        let oldest = filled
            .min_by_key(|(_, slot)| slot.last_use)
            .map(|(number, _)| number);
        oldest
            .map(|slot| self.set_snapshot(states, slot, None))
            .is_some()
    }

    pub(super) fn is_available(&self, claim: SlotClaim, count: usize) -> bool {
        match claim {
            SlotClaim::None | SlotClaim::Held(_) => true,
            SlotClaim::Any => self.busy < count,
            SlotClaim::Named(slot) => self.request(slot).is_none(),
        }
    }

    /// Of the idle slots: one of whose snapshot `key` shares more than half, or else an empty one,
    /// or else the least recently used.
    pub(super) fn choose(&self, key: &CacheKey, count: usize) -> usize {
        let idle = self
            .slots
            .iter()
            .enumerate()
            .filter(|(_, slot)| slot.request.is_none());
        let similar = idle.clone().filter_map(|(number, slot)| {
            let cached = &slot.snapshot.as_ref()?.key;
            let shared = cached.common_prefix_len(key, usize::MAX);
            (2 * shared > cached.len()).then_some((shared, number))
        });
        let empty = || {
            idle.clone()
                .find(|(_, slot)| slot.snapshot.is_none())
                .map(|(number, _)| number)
        };
        let oldest = || {
            let oldest = idle.clone().min_by_key(|(_, slot)| slot.last_use);
            oldest
                .filter(|_| self.slots.len() >= count)
                .map(|(number, _)| number)
        };
        similar
            .max()
            .map(|(_, number)| number)
            .or_else(empty)
            .or_else(oldest)
            .unwrap_or(self.slots.len())
    }

    pub(super) fn acquire(&mut self, states: &mut StateManager, slot: usize, request: RequestId) {
        self.set_snapshot(states, slot, None);
        self.slots[slot].request = Some(request);
        self.busy += 1;
    }

    pub(super) fn release(&mut self, slot: usize) {
        self.slots[slot].request = None;
        self.busy -= 1;
    }
}
