//! Stateful execution: which sequence's state each of the runtime's requests holds.
//!
//! The runtime's C interface can neither read nor rewind its state. So every inference also writes
//! what it adds to the pages and recurrent states, and a sequence that no request holds starts a
//! new one from those.
//!
//! A plan is not told which sequence a span belongs to. Each write gives a page or a recurrent
//! state a new version, which copies inherit. A request can continue any span that starts where it
//! ended, on the versions that it left.

use std::collections::{HashMap, HashSet};

use guanaco_graph::{Graph, PAGE_TOKENS, Span};

use crate::runtime::Request;

/// Requests that are kept beyond one for each sequence of a step.
const MAX_IDLE_REQUESTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StateBlock {
    Page { pool: usize, page: u32 },
    Recurrent(u32),
}

pub struct StatefulRequest<R = Request> {
    pub request: R,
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
    requests: Vec<StatefulRequest>,
    versions: HashMap<StateBlock, u64>,
    writes: u64,
}

/// What a token at `position` of the span's sequence reads.
fn blocks_read<'a>(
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

/// Drops the requests that hold any page of the span's sequence.
fn drop_overlapping<R>(requests: &mut Vec<StatefulRequest<R>>, span: &Span) {
    if requests.is_empty() {
        return;
    }
    let tables = span.tables.iter().enumerate();
    let own: HashSet<_> = tables
        .flat_map(|(pool, table)| {
            let pages = table.pages.iter();
            pages.map(move |&page| StateBlock::Page { pool, page })
        })
        .collect();
    requests.retain(|request| !request.versions.iter().any(|(held, _)| own.contains(held)));
}

impl StatefulRequests {
    fn version(&self, block: StateBlock) -> u64 {
        self.versions.get(&block).copied().unwrap_or(0)
    }

    pub fn note_write(&mut self, block: StateBlock) {
        self.writes += 1;
        self.versions.insert(block, self.writes);
    }

    pub fn note_copy(&mut self, from: StateBlock, to: StateBlock) {
        self.versions.insert(to, self.version(from));
    }

    pub fn clear(&mut self) {
        self.requests.clear();
    }

    /// The request that continues `span`, one of `sequences` in its step.
    pub fn take(
        &mut self,
        graph: &Graph,
        span: &Span,
        sequences: usize,
    ) -> Option<StatefulRequest> {
        let continues = |request: &StatefulRequest| {
            let found = blocks_read(graph, span, span.position).map(|block| self.version(block));
            request.end == span.position
                && found.eq(request.versions.iter().map(|&(_, version)| version))
        };
        let index = self.requests.iter().position(continues);
        let taken = index.map(|index| self.requests.remove(index));
        // The memory plan counts one copy of each page in the runtime. Beside a lone sequence all
        // requests are idle, so none may keep a prefix that it shares or a page that it has reused.
        if sequences == 1 {
            drop_overlapping(&mut self.requests, span);
        }
        taken
    }

    /// `request` has just run `span`, one of `sequences` in its step.
    pub fn put(
        &mut self,
        mut request: StatefulRequest,
        graph: &Graph,
        span: &Span,
        sequences: usize,
    ) {
        request.end = span.positions().end;
        for (pool, table) in span.tables.iter().enumerate() {
            let numbers = span.position / PAGE_TOKENS..request.end.div_ceil(PAGE_TOKENS);
            numbers.for_each(|number| {
                self.note_write(StateBlock::Page {
                    pool,
                    page: table.pages[number - table.skipped],
                })
            });
        }
        self.note_write(StateBlock::Recurrent(span.state_index));
        request.versions = blocks_read(graph, span, request.end)
            .map(|block| (block, self.version(block)))
            .collect();
        if std::mem::take(&mut request.is_new) {
            // What was written over belongs to a sequence that has ended or gone back.
            let Self {
                requests, versions, ..
            } = self;
            requests.retain(|request| {
                request
                    .versions
                    .iter()
                    .all(|(block, version)| versions.get(block).unwrap_or(&0) == version)
            });
        }
        self.requests.push(request);
        self.requests.drain(
            ..self
                .requests
                .len()
                .saturating_sub(sequences + MAX_IDLE_REQUESTS),
        );
    }
}

#[cfg(test)]
mod tests {
    use guanaco_graph::PageTable;

    use super::*;

    #[test]
    fn no_idle_request_keeps_a_copy_of_a_running_sequences_page() {
        let idle = |(name, pool, pages): (&'static str, usize, [u32; 2])| StatefulRequest {
            request: name,
            starts: vec![],
            is_new: false,
            end: 2 * PAGE_TOKENS,
            versions: pages
                .map(|page| (StateBlock::Page { pool, page }, 1))
                .into(),
        };
        let requests = [
            ("same prefix", 0, [0, 1]),
            ("evicted", 0, [2, 3]),
            ("other pages", 0, [4, 5]),
            ("other pool", 1, [0, 3]),
        ];
        let mut requests = requests.map(idle).into();
        let span = Span {
            position: PAGE_TOKENS,
            tables: [vec![0, 3], vec![4, 5]]
                .map(|pages| PageTable { skipped: 0, pages })
                .into(),
            ..Span::default()
        };
        drop_overlapping(&mut requests, &span);
        let kept = Vec::from_iter(requests.iter().map(|held| held.request));
        assert_eq!(kept, ["other pages", "other pool"]);
    }
}
