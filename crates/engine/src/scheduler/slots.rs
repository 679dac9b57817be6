//! The numbered places that replies run in, which llama.cpp's API calls slots. They have nothing to do with
//! the slots of recurrent state.
//!
//! A slot reserves no memory. It may keep its latest sequence, whatever the prefix cache has room for.

use super::sequence::Claim;
use crate::RequestId;
use crate::prefix_cache::{Entry, shared_length};
use crate::state::StateManager;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SlotInfo {
    /// The request that has it now.
    pub request: Option<RequestId>,
    /// How many tokens its sequence has read.
    pub tokens: usize,
}

#[derive(Default)]
struct Slot {
    request: Option<RequestId>,
    kept: Option<Entry>,
    last_use: u64,
}

#[derive(Default)]
pub(crate) struct Slots {
    /// Without numbers, slots only count replies, and keep nothing.
    pub are_numbered: bool,
    /// Grows as slots come into use.
    slots: Vec<Slot>,
    taken: usize,
    uses: u64,
}

impl Slots {
    pub fn request(&self, slot: usize) -> Option<RequestId> {
        self.slots.get(slot)?.request
    }

    pub fn kept(&self, slot: usize) -> Option<&Entry> {
        self.slots.get(slot)?.kept.as_ref()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.slots.iter().filter_map(|slot| slot.kept.as_ref())
    }

    /// Replaces what a slot keeps.
    pub fn keep(&mut self, states: &mut StateManager, slot: usize, entry: Option<Entry>) {
        self.slots.resize_with(self.slots.len().max(slot + 1), Slot::default);
        self.uses += 1;
        self.slots[slot].last_use = self.uses;
        if let Some(mut old) = std::mem::replace(&mut self.slots[slot].kept, entry) {
            states.reset(&mut old.state);
        }
    }

    /// Empties the least recently used slot that keeps anything, and says whether there was one.
    pub fn evict(&mut self, states: &mut StateManager) -> bool {
        let keeping = self.slots.iter().enumerate().filter(|(_, slot)| slot.kept.is_some());
        let oldest = keeping.min_by_key(|(_, slot)| slot.last_use).map(|(number, _)| number);
        oldest.map(|slot| self.keep(states, slot, None)).is_some()
    }

    pub(super) fn can_meet(&self, claim: Claim, count: usize) -> bool {
        match claim {
            Claim::None | Claim::Held(_) => true,
            Claim::Any => self.taken < count,
            Claim::Named(slot) => self.request(slot).is_none(),
        }
    }

    /// The free slot whose sequence `tokens` continues, or else an empty one, or else the longest unused.
    pub(super) fn choose(&self, tokens: &[u32], count: usize) -> usize {
        let free = self.slots.iter().enumerate().filter(|(_, slot)| slot.request.is_none());
        let continued = free.clone().filter_map(|(number, slot)| {
            let kept = &slot.kept.as_ref()?.tokens;
            Some((shared_length(kept, tokens), number)).filter(|(shared, _)| 2 * shared > kept.len())
        });
        let empty = || free.clone().find(|(_, slot)| slot.kept.is_none()).map(|(number, _)| number);
        let oldest = || {
            let oldest = free.clone().min_by_key(|(_, slot)| slot.last_use);
            oldest.filter(|_| self.slots.len() >= count).map(|(number, _)| number)
        };
        continued.max().map(|(_, number)| number).or_else(empty).or_else(oldest).unwrap_or(self.slots.len())
    }

    pub(super) fn take(&mut self, states: &mut StateManager, slot: usize, request: RequestId) {
        self.keep(states, slot, None);
        self.slots[slot].request = Some(request);
        self.taken += 1;
    }

    pub(super) fn leave(&mut self, slot: usize) {
        self.slots[slot].request = None;
        self.taken -= 1;
    }
}
