//! Snapshots of earlier sequences, looked up by the longest matching prefix.

use std::collections::VecDeque;

use crate::cache_key::CacheKey;
use crate::state::{Footprint, State, StateManager};

#[derive(Clone, Debug)]
pub struct CacheOptions {
    /// The memory limit for all snapshots together, their keys included.
    pub bytes: usize,
    /// The limit on the number of snapshots.
    pub entries: usize,
    /// Takes a snapshot at every multiple of this position.
    pub interval: Option<usize>,
    /// Takes a snapshot before a prompt's last token, where a repeat of the prompt must resume.
    pub before_last_token: bool,
    /// First evicts what conversations that have since gone on left behind. That
    /// keeps an idle conversation, at the cost of a prefix that many share, such as a system prompt.
    pub evict_superseded_first: bool,
}

impl CacheOptions {
    /// The start and the end of the latest reply, and no more.
    pub const MINIMAL: Self = Self {
        bytes: usize::MAX,
        entries: 2,
        interval: None,
        before_last_token: false,
        evict_superseded_first: false,
    };
}

impl Default for CacheOptions {
    fn default() -> Self {
        let bytes = 8192usize.saturating_mul(1 << 20);
        Self {
            bytes,
            entries: 1024,
            interval: Some(4096),
            before_last_token: true,
            evict_superseded_first: false,
        }
    }
}

/// A frozen state, and the key of exactly the positions that it holds.
pub(crate) struct Snapshot {
    pub key: CacheKey,
    pub state: State,
}

impl Snapshot {
    /// Forks `state`, which holds a prefix of `key`.
    pub fn new(states: &mut StateManager, key: &CacheKey, state: &State) -> Self {
        let len = Self::len_of(states, key, state);
        let mut state = states.fork(state);
        if len < state.position() {
            states.roll_back(&mut state, len);
        }
        Self {
            key: key.prefix(len),
            state,
        }
    }

    /// A state that stopped inside media is rolled back to their start, or to 0 if it cannot be.
    fn len_of(states: &StateManager, key: &CacheKey, state: &State) -> usize {
        states.resume_position(state, key.prefix_len(state.position()))
    }

    /// How many positions of `key`, up to `limit`, a sequence can take from this snapshot.
    pub fn reusable_len(&self, states: &StateManager, key: &CacheKey, limit: usize) -> usize {
        states.resume_position(&self.state, self.key.common_prefix_len(key, limit))
    }
}

struct Entry {
    snapshot: Snapshot,
    /// Where the reply starts, in the request that took the snapshot.
    reply_start: usize,
    /// A later request has continued that request's conversation.
    is_superseded: bool,
}

pub(crate) struct PrefixCache {
    pub options: CacheOptions,
    /// The least recently used comes first.
    entries: VecDeque<Entry>,
    footprint: Footprint,
    key_bytes: usize,
}

impl PrefixCache {
    pub fn new(options: CacheOptions) -> Self {
        Self {
            options,
            entries: VecDeque::new(),
            footprint: Footprint::default(),
            key_bytes: 0,
        }
    }

    pub fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.entries.iter().map(|entry| &entry.snapshot)
    }

    /// Marks the snapshots of the conversations that `prompt` continues.
    pub fn supersede(&mut self, prompt: &CacheKey) {
        if !self.options.evict_superseded_first {
            return;
        }
        for entry in &mut self.entries {
            let key = &entry.snapshot.key;
            let len = key.len().min(entry.reply_start);
            entry.is_superseded |= key.common_prefix_len(prompt, len) == len;
        }
    }

    /// The snapshot that covers the most of `key`'s first `limit` positions. Marks it as used.
    pub fn find(
        &mut self,
        states: &StateManager,
        key: &CacheKey,
        limit: usize,
    ) -> Option<&Snapshot> {
        let hits = self
            .snapshots()
            .map(|snapshot| snapshot.reusable_len(states, key, limit));
        let (index, _) = hits
            .enumerate()
            .filter(|&(_, len)| len > 0)
            .max_by_key(|&(_, len)| len)?;
        let entry = self.entries.remove(index)?;
        self.entries.push_back(entry);
        self.entries.back().map(|entry| &entry.snapshot)
    }

    /// Caches a fork of `state`, which holds a prefix of `key`.
    pub fn insert(
        &mut self,
        states: &mut StateManager,
        key: &CacheKey,
        state: &State,
        reply_start: usize,
    ) {
        let len = Snapshot::len_of(states, key, state);
        if len == 0
            || states.bytes_of([state].into_iter()) + key.prefix_bytes(len) > self.options.bytes
            || self
                .find(states, key, len)
                .is_some_and(|hit| hit.reusable_len(states, key, len) == len)
        {
            return;
        }
        let new = Snapshot::new(states, key, state);
        // A shorter snapshot is redundant if the new one can be rolled back to it.
        self.remove(states, |states, old| {
            states.resume_position(&new.state, old.key.len()) == old.key.len()
                && new.key.starts_with(&old.key)
        });
        self.footprint.add(states, &new.state);
        self.key_bytes += new.key.prefix_bytes(len);
        self.entries.push_back(Entry {
            snapshot: new,
            reply_start,
            is_superseded: false,
        });
        while self.entries.len() > self.options.entries
            || self.footprint.bytes() + self.key_bytes > self.options.bytes
        {
            self.evict(states);
        }
    }

    /// Drops the least recently used snapshot, a superseded one first. False if the cache was empty.
    pub fn evict(&mut self, states: &mut StateManager) -> bool {
        let superseded = self.entries.iter().position(|entry| entry.is_superseded);
        self.entries
            .remove(superseded.unwrap_or(0))
            .map(|entry| self.release(states, entry.snapshot))
            .is_some()
    }

    pub fn remove(
        &mut self,
        states: &mut StateManager,
        matches: impl Fn(&StateManager, &Snapshot) -> bool,
    ) {
        for entry in std::mem::take(&mut self.entries) {
            if matches(states, &entry.snapshot) {
                self.release(states, entry.snapshot);
            } else {
                self.entries.push_back(entry);
            }
        }
    }

    fn release(&mut self, states: &mut StateManager, mut snapshot: Snapshot) {
        self.footprint.remove(states, &snapshot.state);
        self.key_bytes -= snapshot.key.prefix_bytes(usize::MAX);
        states.reset(&mut snapshot.state);
    }
}
