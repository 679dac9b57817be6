//! States left by earlier requests, found again by the tokens they read.

use std::collections::VecDeque;

use crate::state::{State, StateManager};

#[derive(Clone, Debug)]
pub struct CacheOptions {
    /// The most that all entries may hold between them.
    pub bytes: usize,
    pub entries: usize,
    /// Takes a checkpoint at every multiple of this position.
    pub interval: Option<usize>,
    /// Takes a checkpoint just before a prompt's last token, which is where a repeat of it must start.
    pub before_last_token: bool,
}

impl CacheOptions {
    /// Just enough for one conversation: the start and the end of its latest reply.
    pub const CONVERSATION: Self =
        Self { bytes: usize::MAX, entries: 2, interval: None, before_last_token: false };
}

impl Default for CacheOptions {
    fn default() -> Self {
        let bytes = 8192usize.saturating_mul(1 << 20);
        Self { bytes, entries: 1024, interval: Some(4096), before_last_token: true }
    }
}

struct Entry {
    tokens: Vec<u32>,
    state: State,
}

pub(crate) struct PrefixCache {
    pub options: CacheOptions,
    /// The least recently used comes first.
    entries: VecDeque<Entry>,
}

impl PrefixCache {
    pub fn new(options: CacheOptions) -> Self {
        Self { options, entries: VecDeque::new() }
    }

    /// A state that has read as much of `tokens` as any entry allows.
    pub fn resume(&mut self, states: &mut StateManager, tokens: &[u32]) -> State {
        let Some((index, position)) = self.best(states, tokens) else { return states.empty() };
        let mut state = states.fork(&self.entries[index].state);
        states.roll_back(&mut state, position);
        self.touch(index);
        state
    }

    /// Keeps a fork of `state`, which has read the start of `tokens`.
    pub fn insert(&mut self, states: &mut StateManager, tokens: &[u32], state: &State) {
        let tokens = &tokens[..state.position()];
        if tokens.is_empty() || states.bytes_of([state].into_iter()) > self.options.bytes {
            return;
        }
        if let Some((index, _)) = self.best(states, tokens).filter(|&(_, position)| position == tokens.len())
        {
            return self.touch(index);
        }
        self.entries.retain_mut(|entry| {
            let position = entry.tokens.len();
            let superseded =
                tokens.starts_with(&entry.tokens) && states.reachable(state, position) == position;
            if superseded {
                states.reset(&mut entry.state);
            }
            !superseded
        });
        self.entries.push_back(Entry { tokens: tokens.to_vec(), state: states.fork(state) });
        while self.entries.len() > self.options.entries || self.bytes(states) > self.options.bytes {
            self.evict(states);
        }
    }

    /// Drops the least recently used entry, and says whether there was one.
    pub fn evict(&mut self, states: &mut StateManager) -> bool {
        self.entries.pop_front().map(|mut entry| states.reset(&mut entry.state)).is_some()
    }

    fn bytes(&self, states: &StateManager) -> usize {
        states.bytes_of(self.entries.iter().map(|entry| &entry.state))
    }

    /// The entry that gets furthest into `tokens`, and how far.
    fn best(&self, states: &StateManager, tokens: &[u32]) -> Option<(usize, usize)> {
        let positions = self.entries.iter().map(|entry| {
            let shared = entry.tokens.iter().zip(tokens).take_while(|(a, b)| a == b).count();
            states.reachable(&entry.state, shared)
        });
        positions.enumerate().filter(|&(_, position)| position > 0).max_by_key(|&(_, position)| position)
    }

    fn touch(&mut self, index: usize) {
        let entry = self.entries.remove(index);
        self.entries.extend(entry);
    }
}
