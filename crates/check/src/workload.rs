//! The calls that a case makes on a plan, and a builder that tracks sequences, KV cache pages and
//! recurrent states as the engine would.

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;
use guanaco_graph::{Batch, CacheType, Graph, PAGE_TOKENS, PagePool, PageTable, PlanOptions, Span};

use crate::builder::{exact_heads, uniform};

/// A position of a page.
#[derive(Clone, Copy, Debug)]
pub struct CachePosition {
    pub pool: usize,
    pub page: u32,
    pub position: usize,
}

pub enum Action {
    /// The outputs of `non_finite_span` are not compared.
    Step {
        batch: Batch,
        non_finite_span: Option<usize>,
    },
    /// A batch that must be refused, and what is wrong with it.
    Refuse(Batch, &'static str),
    CopyPage {
        pool: usize,
        from: u32,
        to: u32,
    },
    CopyState {
        from: u32,
        to: u32,
    },
    WritePosition(CachePosition, Vec<f32>),
    WriteState(u32, Vec<f32>),
    /// Copies through the host, and records the values.
    MovePosition {
        from: CachePosition,
        to: CachePosition,
    },
    MoveState {
        from: u32,
        to: u32,
    },
}

#[derive(Default)]
pub struct Workload {
    pub actions: Vec<Action>,
    pub max_tokens: usize,
    /// Page and recurrent state numbers are below these.
    pub pages: u32,
    pub states: u32,
}

/// The rows of a span whose results are wanted.
#[derive(Clone, Copy)]
pub enum Outputs {
    All,
    Some,
    Last,
    None,
}

/// A sequence, how many tokens it adds, and which of them have outputs.
pub type SequenceChunk = (u32, usize, Outputs);

/// Makes valid batches for a graph.
pub struct WorkloadBuilder<'a> {
    workload: Workload,
    pub(crate) graph: &'a Graph,
    cache_types: [CacheType; 2],
    rng: Rng,
    lengths: BTreeMap<u32, usize>,
    /// By sequence, pool and index.
    pages: BTreeMap<(u32, usize, usize), u32>,
    /// By sequence and position, for a graph that reads earlier tokens.
    tokens: BTreeMap<(u32, usize), u32>,
    last_token: u32,
}

impl<'a> WorkloadBuilder<'a> {
    /// For batches of [given tokens](Self::batch_of) alone.
    pub fn for_graph(graph: &'a Graph) -> Self {
        Self::new(graph, &PlanOptions::default(), Rng::with_seed(0))
    }

    pub fn new(graph: &'a Graph, options: &PlanOptions, rng: Rng) -> Self {
        let (workload, lengths, pages, tokens) = Default::default();
        let cache_types = [options.key_type, options.value_type];
        Self {
            workload,
            graph,
            cache_types,
            rng,
            lengths,
            pages,
            tokens,
            last_token: 0,
        }
    }

    pub(crate) fn finish(self) -> Workload {
        self.workload
    }

    pub(crate) fn push(&mut self, action: Action) {
        self.workload.actions.push(action);
    }

    pub fn step(&mut self, chunks: &[SequenceChunk]) {
        let batch = self.batch(chunks);
        self.push_step(batch, None);
    }

    pub fn push_step(&mut self, batch: Batch, non_finite_span: Option<usize>) {
        self.workload.max_tokens = self.workload.max_tokens.max(batch.tokens.len());
        self.workload.actions.push(Action::Step {
            batch,
            non_finite_span,
        });
    }

    /// A batch of random tokens.
    pub fn batch(&mut self, chunks: &[SequenceChunk]) -> Batch {
        let tokens: Vec<Vec<u32>> = chunks
            .iter()
            .map(|&(_, len, _)| (0..len).map(|_| self.token()).collect())
            .collect();
        let chunks = chunks.iter().zip(&tokens);
        self.batch_of(&Vec::from_iter(chunks.map(
            |(&(sequence, _, outputs), tokens)| (sequence, &tokens[..], outputs),
        )))
    }

    /// A batch that appends these tokens to these sequences, which it advances.
    pub fn batch_of(&mut self, chunks: &[(u32, &[u32], Outputs)]) -> Batch {
        let (mut batch, pools) = (Batch::default(), self.graph.pools());
        for &(sequence, tokens, outputs) in chunks {
            let len = tokens.len();
            let (position, rows) = (
                self.length(sequence),
                batch.tokens.len()..batch.tokens.len() + len,
            );
            batch.tokens.extend(tokens);
            batch
                .output_rows
                .extend(rows.clone().filter(|&row| match outputs {
                    Outputs::All => true,
                    Outputs::Some => row % 3 == 1,
                    Outputs::Last => row + 1 == rows.end,
                    Outputs::None => false,
                }));
            let table = |(index, pool): (usize, &PagePool)| {
                let pages = pool.first_visible(position) / PAGE_TOKENS
                    ..(position + len).div_ceil(PAGE_TOKENS);
                PageTable {
                    skipped: pages.start,
                    pages: pages.map(|at| self.page(sequence, index, at)).collect(),
                }
            };
            let tables = pools.iter().enumerate().map(table).collect();
            batch.spans.push(Span {
                rows,
                position,
                tables,
                state_index: self.state_index(sequence),
                history: self.history(sequence),
            });
            if self.graph.history_len() > 0 {
                self.tokens.extend(
                    (position..)
                        .zip(tokens)
                        .map(|(at, &token)| ((sequence, at), token)),
                );
            }
            self.seek(sequence, position + len);
        }
        batch
    }

    /// Sets the sequence's next position. It keeps its pages and its recurrent state, with all that
    /// they hold.
    pub fn seek(&mut self, sequence: u32, position: usize) {
        self.lengths.insert(sequence, position);
    }

    /// Gives a sequence a history of random state, which is far cheaper than having `reference`
    /// compute one.
    pub fn fill_random_history(&mut self, sequence: u32, length: usize) {
        self.seek(sequence, length);
        for (pool, positions) in self.visible(sequence) {
            for position in positions {
                let mut values = vec![];
                for cache in self.graph.pools()[pool]
                    .caches
                    .iter()
                    .map(|id| self.graph.caches()[id.0])
                {
                    for (ty, size) in self
                        .cache_types
                        .into_iter()
                        .zip([cache.key_size, cache.value_size])
                    {
                        values.extend(exact_heads(&mut self.rng, ty, cache.heads, size));
                    }
                }
                let place = self.place(sequence, pool, position);
                self.workload
                    .actions
                    .push(Action::WritePosition(place, values));
            }
        }
        if !self.graph.states().is_empty() {
            let values = uniform(&mut self.rng, self.graph.states().iter().sum(), -1.0, 1.0);
            let state = self.state_index(sequence);
            self.workload
                .actions
                .push(Action::WriteState(state, values));
        }
    }

    /// Forks a sequence as the engine does: full pages are shared, and the rest is copied on the
    /// device.
    pub fn fork(&mut self, parent: u32, child: u32) {
        let length = self.length(parent);
        self.continue_as(parent, child);
        for (pool, positions) in self.visible(parent) {
            for index in positions.start / PAGE_TOKENS..length.div_ceil(PAGE_TOKENS) {
                let from = self.page(parent, pool, index);
                if index < length / PAGE_TOKENS {
                    self.pages.insert((child, pool, index), from);
                } else {
                    let to = self.page(child, pool, index);
                    self.workload
                        .actions
                        .push(Action::CopyPage { pool, from, to });
                }
            }
        }
        if !self.graph.states().is_empty() {
            let [from, to] = [parent, child].map(|sequence| self.state_index(sequence));
            self.workload.actions.push(Action::CopyState { from, to });
        }
    }

    /// Copies a sequence through the host, as saving and restoring it does.
    pub fn resume(&mut self, saved: u32, restored: u32) {
        self.continue_as(saved, restored);
        for (pool, positions) in self.visible(saved) {
            for position in positions {
                let [from, to] =
                    [saved, restored].map(|sequence| self.place(sequence, pool, position));
                self.workload
                    .actions
                    .push(Action::MovePosition { from, to });
            }
        }
        if !self.graph.states().is_empty() {
            let [from, to] = [saved, restored].map(|sequence| self.state_index(sequence));
            self.workload.actions.push(Action::MoveState { from, to });
        }
    }

    /// A random history's tokens are 0.
    fn history(&self, sequence: u32) -> Vec<u32> {
        let end = self.length(sequence);
        (end.saturating_sub(self.graph.history_len())..end)
            .map(|at| self.tokens.get(&(sequence, at)).copied().unwrap_or(0))
            .collect()
    }

    fn continue_as(&mut self, from: u32, to: u32) {
        let end = self.length(from);
        for (at, token) in (0..end).rev().zip(self.history(from).into_iter().rev()) {
            self.tokens.insert((to, at), token);
        }
        self.seek(to, end);
    }

    fn length(&self, sequence: u32) -> usize {
        self.lengths.get(&sequence).copied().unwrap_or(0)
    }

    /// Each pool, with the positions of it that the sequence's next token reads.
    fn visible(&self, sequence: u32) -> Vec<(usize, Range<usize>)> {
        let length = self.length(sequence);
        self.graph
            .pools()
            .iter()
            .map(|pool| pool.first_visible(length)..length)
            .enumerate()
            .collect()
    }

    /// A random token. It differs from the one before, so that a stale or misplaced row shows, and
    /// is never the table's last, which is reserved.
    fn token(&mut self) -> u32 {
        let usable = self.graph.vocab_size() as u32 - 1;
        self.last_token = (self.last_token + self.rng.u32(1..usable)) % usable;
        self.last_token
    }

    /// Pages are handed out in an order that is neither ascending nor descending.
    fn page(&mut self, sequence: u32, pool: usize, index: usize) -> u32 {
        let next = self.pages.keys().filter(|key| key.1 == pool).count() as u32 ^ 1;
        let page = *self.pages.entry((sequence, pool, index)).or_insert(next);
        self.workload.pages = self.workload.pages.max(page + 1);
        page
    }

    fn place(&mut self, sequence: u32, pool: usize, position: usize) -> CachePosition {
        CachePosition {
            pool,
            page: self.page(sequence, pool, position / PAGE_TOKENS),
            position: position % PAGE_TOKENS,
        }
    }

    fn state_index(&mut self, sequence: u32) -> u32 {
        let state = sequence ^ 1;
        self.workload.states = self.workload.states.max(state + 1);
        state
    }
}
