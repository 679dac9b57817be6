//! Stateful execution: which sequence's state each of the runtime's requests holds.
//!
//! The runtime's C interface can neither read nor rewind its state. So every inference also writes what it adds
//! to the pages and slots, and a sequence that no lane holds starts a new one from those.
//!
//! A plan is not told which sequence a span belongs to. Each write gives a page or a slot a new stamp, which
//! copies inherit. A lane can continue any span that starts where it ended, on the stamps that it left.

use std::collections::HashMap;

use guanaco_graph::{Graph, PAGE_TOKENS, Span};

use crate::runtime::Request;

/// Kept however few sequences a step has.
const IDLE_LANES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Page { pool: usize, page: u32 },
    Slot(u32),
}

pub struct Lane {
    pub request: Request,
    /// By pool, the first position that it holds.
    pub starts: Vec<usize>,
    /// Whether it has yet to read its past.
    pub is_new: bool,
    end: usize,
    stamps: Vec<(Place, u64)>,
}

impl Lane {
    pub fn new(request: Request, graph: &Graph, span: &Span) -> Self {
        let starts = graph.pools().iter().map(|pool| pool.first_visible(span.position)).collect();
        Self { request, starts, is_new: true, end: span.position, stamps: vec![] }
    }

    /// The runtime never drops positions, so a lane is replaced once most of a window's are out of sight.
    pub fn is_overgrown(&self, graph: &Graph) -> bool {
        let mut pools = graph.pools().iter().zip(&self.starts);
        pools.any(|(pool, start)| {
            pool.window.is_some_and(|window| (self.end - start) / 2 > window.max(PAGE_TOKENS))
        })
    }
}

#[derive(Default)]
pub struct Lanes {
    /// The most recently used is last.
    lanes: Vec<Lane>,
    stamps: HashMap<Place, u64>,
    writes: u64,
}

/// What a token at `position` of the span's sequence reads.
fn places<'a>(graph: &'a Graph, span: &'a Span, position: usize) -> impl Iterator<Item = Place> + 'a {
    let pages = graph.pools().iter().zip(&span.tables).enumerate().flat_map(move |(index, (pool, table))| {
        let numbers = pool.first_visible(position) / PAGE_TOKENS..position.div_ceil(PAGE_TOKENS);
        numbers.map(move |number| Place::Page { pool: index, page: table.pages[number - table.skipped] })
    });
    pages.chain((!graph.states().is_empty()).then_some(Place::Slot(span.state_index)))
}

impl Lanes {
    fn stamp(&self, place: Place) -> u64 {
        self.stamps.get(&place).copied().unwrap_or(0)
    }

    pub fn note_write(&mut self, place: Place) {
        self.writes += 1;
        self.stamps.insert(place, self.writes);
    }

    pub fn note_copy(&mut self, from: Place, to: Place) {
        self.stamps.insert(to, self.stamp(from));
    }

    pub fn clear(&mut self) {
        self.lanes.clear();
    }

    pub fn take(&mut self, graph: &Graph, span: &Span) -> Option<Lane> {
        let continues = |lane: &Lane| {
            let found = places(graph, span, span.position).map(|place| self.stamp(place));
            lane.end == span.position && found.eq(lane.stamps.iter().map(|&(_, stamp)| stamp))
        };
        self.lanes.iter().position(continues).map(|index| self.lanes.remove(index))
    }

    /// `lane` has just run `span`, one of `sequences` in its step.
    pub fn put(&mut self, mut lane: Lane, graph: &Graph, span: &Span, sequences: usize) {
        lane.end = span.positions().end;
        for (pool, table) in span.tables.iter().enumerate() {
            let numbers = span.position / PAGE_TOKENS..lane.end.div_ceil(PAGE_TOKENS);
            numbers.for_each(|number| {
                self.note_write(Place::Page { pool, page: table.pages[number - table.skipped] })
            });
        }
        self.note_write(Place::Slot(span.state_index));
        lane.stamps = places(graph, span, lane.end).map(|place| (place, self.stamp(place))).collect();
        if std::mem::take(&mut lane.is_new) {
            // What was written over belongs to a sequence that has ended or gone back.
            let Self { lanes, stamps, .. } = self;
            lanes.retain(|lane| {
                lane.stamps.iter().all(|(place, stamp)| stamps.get(place).unwrap_or(&0) == stamp)
            });
        }
        self.lanes.push(lane);
        self.lanes.drain(..self.lanes.len().saturating_sub(sequences + IDLE_LANES));
    }
}
