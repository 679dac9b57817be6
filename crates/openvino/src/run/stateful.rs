//! Stateful execution: which sequence's state each of the runtime's requests holds.
//!
//! The runtime's C interface can neither read nor rewind its state. So every inference also writes
//! what it adds to the pages and recurrent states, and a sequence that no request holds starts a
//! new one from those.
//!
//! A plan is not told which sequence a span belongs to. Each write gives a page or a recurrent
//! state a new version, which copies inherit. A request can continue any span that starts where it
//! ended, on the versions that it left.

use std::collections::HashMap;

use guanaco_graph::{Graph, PAGE_TOKENS, Span};

use crate::runtime::Request;

/// Kept however few sequences a step has.
const IDLE_LANES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StateBlock {
    Page { pool: usize, page: u32 },
    Recurrent(u32),
}

pub struct StatefulRequest {
    pub request: Request,
    /// By pool, the first position that it holds.
    pub starts: Vec<usize>,
    /// Whether it has yet to read its past.
    pub is_new: bool,
    end: usize,
    versions: Vec<(StateBlock, u64)>,
}

impl StatefulRequest {
    pub fn new(request: Request, graph: &Graph, span: &Span) -> Self {
        let starts = graph
            .pools()
            .iter()
            .map(|pool| pool.first_visible(span.position))
            .collect();
        Self {
            request,
            starts,
            is_new: true,
            end: span.position,
            versions: vec![],
        }
    }

    /// The runtime never drops positions, so a request is replaced once most of a window's are out
    /// of sight.
    pub fn is_overgrown(&self, graph: &Graph) -> bool {
        let mut pools = graph.pools().iter().zip(&self.starts);
        pools.any(|(pool, start)| {
            pool.window
                .is_some_and(|window| (self.end - start) / 2 > window.max(PAGE_TOKENS))
        })
    }
}

#[derive(Default)]
pub struct StatefulRequests {
    /// The most recently used is last.
    stateful: Vec<StatefulRequest>,
    versions: HashMap<StateBlock, u64>,
    writes: u64,
}

/// What a token at `position` of the span's sequence reads.
fn places<'a>(
    graph: &'a Graph,
    span: &'a Span,
    position: usize,
) -> impl Iterator<Item = StateBlock> + 'a {
    let pages = graph.pools().iter().zip(&span.tables).enumerate().flat_map(
        move |(index, (pool, table))| {
            let numbers =
                pool.first_visible(position) / PAGE_TOKENS..position.div_ceil(PAGE_TOKENS);
            numbers.map(move |number| StateBlock::Page {
                pool: index,
                page: table.pages[number - table.skipped],
            })
        },
    );
    pages.chain((!graph.states().is_empty()).then_some(StateBlock::Recurrent(span.state_index)))
}

impl StatefulRequests {
    fn version(&self, place: StateBlock) -> u64 {
        self.versions.get(&place).copied().unwrap_or(0)
    }

    pub fn note_write(&mut self, place: StateBlock) {
        self.writes += 1;
        self.versions.insert(place, self.writes);
    }

    pub fn note_copy(&mut self, from: StateBlock, to: StateBlock) {
        self.versions.insert(to, self.version(from));
    }

    pub fn clear(&mut self) {
        self.stateful.clear();
    }

    pub fn take(&mut self, graph: &Graph, span: &Span) -> Option<StatefulRequest> {
        let continues = |stateful_request: &StatefulRequest| {
            let found = places(graph, span, span.position).map(|place| self.version(place));
            stateful_request.end == span.position
                && found.eq(stateful_request
                    .versions
                    .iter()
                    .map(|&(_, version)| version))
        };
        self.stateful
            .iter()
            .position(continues)
            .map(|index| self.stateful.remove(index))
    }

    /// `request` has just run `span`, one of `sequences` in its step.
    pub fn put(
        &mut self,
        mut stateful_request: StatefulRequest,
        graph: &Graph,
        span: &Span,
        sequences: usize,
    ) {
        stateful_request.end = span.positions().end;
        for (pool, table) in span.tables.iter().enumerate() {
            let numbers = span.position / PAGE_TOKENS..stateful_request.end.div_ceil(PAGE_TOKENS);
            numbers.for_each(|number| {
                self.note_write(StateBlock::Page {
                    pool,
                    page: table.pages[number - table.skipped],
                })
            });
        }
        self.note_write(StateBlock::Recurrent(span.state_index));
        stateful_request.versions = places(graph, span, stateful_request.end)
            .map(|place| (place, self.version(place)))
            .collect();
        if std::mem::take(&mut stateful_request.is_new) {
            // What was written over belongs to a sequence that has ended or gone back.
            let Self {
                stateful, versions, ..
            } = self;
            stateful.retain(|stateful_request| {
                stateful_request
                    .versions
                    .iter()
                    .all(|(place, version)| versions.get(place).unwrap_or(&0) == version)
            });
        }
        self.stateful.push(stateful_request);
        self.stateful
            .drain(..self.stateful.len().saturating_sub(sequences + IDLE_LANES));
    }
}
