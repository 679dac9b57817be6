//! States left by earlier requests, found again by the tokens they read.

use std::collections::VecDeque;

use crate::state::{State, StateManager, Tally};

#[derive(Clone, Debug)]
pub struct CacheOptions {
    /// The most that all entries may hold between them, their tokens included.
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

/// A state that nobody advances, and the tokens that it has read.
pub(crate) struct Entry {
    pub tokens: Vec<u32>,
    pub state: State,
}

impl Entry {
    /// Keeps a fork of `state`, which has read the start of `tokens`.
    pub fn new(states: &mut StateManager, tokens: &[u32], state: &State) -> Self {
        Self { tokens: tokens[..state.position()].to_vec(), state: states.fork(state) }
    }

    /// How far into `tokens` a sequence can start from this entry.
    pub fn reach(&self, states: &StateManager, tokens: &[u32]) -> usize {
        states.reachable(&self.state, shared_length(&self.tokens, tokens))
    }
}

/// How many tokens both begin with.
pub(crate) fn shared_length(a: &[u32], b: &[u32]) -> usize {
    const CHUNK: usize = 64;
    let whole = a.chunks_exact(CHUNK).zip(b.chunks_exact(CHUNK)).take_while(|(a, b)| a == b).count() * CHUNK;
    whole + a[whole..].iter().zip(&b[whole..]).take_while(|(a, b)| a == b).count()
}

pub(crate) struct PrefixCache {
    pub options: CacheOptions,
    /// The least recently used comes first.
    entries: VecDeque<Entry>,
    held: Tally,
    token_bytes: usize,
}

impl PrefixCache {
    pub fn new(options: CacheOptions) -> Self {
        Self { options, entries: VecDeque::new(), held: Tally::default(), token_bytes: 0 }
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter()
    }

    /// The entry that gets furthest into `tokens`, which counts as a use of it.
    pub fn find(&mut self, states: &StateManager, tokens: &[u32]) -> Option<&Entry> {
        let reaches = self.entries.iter().map(|entry| entry.reach(states, tokens)).enumerate();
        let (index, _) = reaches.filter(|&(_, reach)| reach > 0).max_by_key(|&(_, reach)| reach)?;
        let entry = self.entries.remove(index);
        self.entries.extend(entry);
        self.entries.back()
    }

    /// Keeps a fork of `state`, which has read the start of `tokens`.
    pub fn insert(&mut self, states: &mut StateManager, tokens: &[u32], state: &State) {
        let tokens = &tokens[..state.position()];
        if tokens.is_empty()
            || states.bytes_of([state].into_iter()) + size_of_val(tokens) > self.options.bytes
            || self.find(states, tokens).is_some_and(|entry| entry.reach(states, tokens) == tokens.len())
        {
            return;
        }
        self.remove(states, |states, entry| {
            let position = entry.tokens.len();
            states.reachable(state, position) == position && tokens.starts_with(&entry.tokens)
        });
        self.held.add(states, state);
        self.token_bytes += size_of_val(tokens);
        self.entries.push_back(Entry::new(states, tokens, state));
        while self.entries.len() > self.options.entries
            || self.held.bytes() + self.token_bytes > self.options.bytes
        {
            self.evict(states);
        }
    }

    /// Drops the least recently used entry, and says whether there was one.
    pub fn evict(&mut self, states: &mut StateManager) -> bool {
        self.entries.pop_front().map(|entry| self.release(states, entry)).is_some()
    }

    pub fn remove(&mut self, states: &mut StateManager, is_unwanted: impl Fn(&StateManager, &Entry) -> bool) {
        for entry in std::mem::take(&mut self.entries) {
            if is_unwanted(states, &entry) {
                self.release(states, entry);
            } else {
                self.entries.push_back(entry);
            }
        }
    }

    fn release(&mut self, states: &mut StateManager, mut entry: Entry) {
        self.held.remove(states, &entry.state);
        self.token_bytes -= size_of_val(&entry.tokens[..]);
        states.reset(&mut entry.state);
    }
}
