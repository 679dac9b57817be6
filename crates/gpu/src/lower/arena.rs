//! Allocates every scratch buffer in one of two arenas, so that a step allocates nothing. Matmul
//! inputs have their own, since matmuls bind it read-only while they write activations.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use guanaco_graph::{Graph, Op, Rows, Shape, Value};

use super::builder::{
    CANDIDATE_WORDS, EXPERT_TILE, SORT_ENTRY_WORDS, SORT_RUN, delta_record_words,
    expert_tile_list_words, library_scratch_words, shortlist_words,
};
use super::matmul_input::InputLayout;
use super::schedule::{Schedule, ScratchBuffer};
use super::sizes::SOFTMAX_STATS;
use crate::Capabilities;

/// However few tokens a step may have, attention has room for this many rows of splits.
pub const SPLIT_ROWS: usize = 128;
/// In words. It is also the size of a guard.
const ALIGNMENT: usize = 64;

/// Row counts: those of one step, or the most that a plan has room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counts {
    pub tokens: usize,
    pub outputs: usize,
}

impl Counts {
    pub fn of(self, rows: Rows) -> usize {
        match rows {
            Rows::Tokens => self.tokens,
            Rows::Outputs => self.outputs,
        }
    }
}

/// The most tiles that a routing can need: the full ones, and a partial one for each expert used.
pub fn max_expert_tiles(pairs: usize, experts: usize) -> usize {
    pairs / EXPERT_TILE + experts.min(pairs)
}

pub fn routing_shape(graph: &Graph, routing: Value) -> (usize, usize) {
    match graph.shape(routing) {
        Shape::Routing { experts, top_k } => (experts, top_k),
        Shape::Floats(_) => unreachable!("the shape rules allow only a routing here"),
    }
}

impl ScratchBuffer {
    /// Which arena holds it.
    pub fn arena(self) -> usize {
        usize::from(matches!(self, Self::MatMulInput(_)))
    }

    /// What a library's product keeps its weights in, after the room for all of the plan's rows.
    pub fn library_words(self, graph: &Graph, capabilities: &Capabilities, plan: Counts) -> usize {
        let Self::MatMulInput(input) = self else {
            return 0;
        };
        let rows = plan.of(graph.nodes()[input.x.0].rows);
        library_scratch_words(graph, capabilities, input, rows)
    }

    /// Without its [`library_words`](Self::library_words).
    pub fn words(self, graph: &Graph, capabilities: &Capabilities, counts: Counts) -> usize {
        let rows = |value: Value| counts.of(graph.nodes()[value.0].rows);
        match self {
            Self::Value(value) => rows(value) * graph.shape(value).width(),
            Self::MatMulInput(input) => {
                let per_row = graph.shape(input.x).width() / input.inputs;
                rows(input.x) * per_row * InputLayout::new(input.inputs, capabilities).words()
            }
            Self::AttentionSplits(node) => {
                let Op::Attention(op) = &graph.nodes()[node.0].op else {
                    return 0;
                };
                let size = graph.caches()[op.cache.0].value_size;
                counts.tokens.max(SPLIT_ROWS) * graph.shape(node).width() / size
                    * (size + SOFTMAX_STATS)
            }
            Self::PickCandidates(node) => {
                counts.tokens.max(SPLIT_ROWS) * graph.shape(node).width() * CANDIDATE_WORDS
            }
            Self::ExpertGroups(routing) => {
                let (experts, top_k) = routing_shape(graph, routing);
                let pairs = rows(routing) * top_k;
                expert_tile_list_words(pairs, experts) + pairs
            }
            Self::Shortlist(logits) => rows(logits) * shortlist_words(graph.shape(logits).width()),
            Self::DeltaRecords(node) => rows(node) * delta_record_words(graph, node),
            Self::Sort(routing) => match routing_shape(graph, routing).0 {
                ..=SORT_RUN => 0,
                // A merge pass reads one copy and writes another.
                width => 2 * SORT_ENTRY_WORDS * rows(routing) * width,
            },
        }
    }
}

/// Where one section's buffers are, in words.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub places: HashMap<ScratchBuffer, Range<usize>>,
    /// The words that each arena needs.
    pub sizes: [usize; 2],
}

impl Layout {
    /// `imports` are there before the first phase, and `kept` must outlive the last. With
    /// `guarded`, no memory is used twice, and there are gaps between buffers.
    pub fn new(
        schedule: &Schedule,
        [imports, kept]: [&[Value]; 2],
        guarded: bool,
        words: impl Fn(ScratchBuffer) -> usize,
    ) -> Self {
        let mut last_read = HashMap::new();
        // Merged phases run at once, so what one reads must last until the end of them all.
        let mut ends: Vec<usize> = (0..schedule.phases.len()).collect();
        for merged in schedule.merged() {
            ends[merged.phases.clone()].fill(merged.phases.end - 1);
        }
        for (phase, end) in schedule.phases.iter().zip(ends) {
            last_read.extend(
                schedule
                    .reads(phase)
                    .into_iter()
                    .map(|buffer| (buffer, end)),
            );
        }
        last_read.extend(
            kept.iter()
                .map(|&value| (ScratchBuffer::Value(value), usize::MAX)),
        );
        let needed: HashSet<ScratchBuffer> = last_read.keys().copied().collect();

        let gap = if guarded { ALIGNMENT } else { 0 };
        let mut layout = Self {
            places: HashMap::new(),
            sizes: [ALIGNMENT; 2],
        };
        let mut live: [Vec<(Range<usize>, ScratchBuffer)>; 2] = Default::default();
        let mut place =
            |buffer: ScratchBuffer, live: &mut [Vec<(Range<usize>, ScratchBuffer)>; 2]| {
                let (live, len) = (&mut live[buffer.arena()], words(buffer));
                let room = len.next_multiple_of(ALIGNMENT) + gap;
                let (mut start, mut before) = (gap, 0);
                while let Some((taken, _)) = live
                    .get(before)
                    .filter(|(taken, _)| taken.start < start + room)
                {
                    (start, before) = (taken.end, before + 1);
                }
                live.insert(before, (start..start + room, buffer));
                layout.places.insert(buffer, start..start + len);
                layout.sizes[buffer.arena()] = layout.sizes[buffer.arena()].max(start + room);
            };
        imports
            .iter()
            .for_each(|&value| place(ScratchBuffer::Value(value), &mut live));
        for (index, phase) in schedule.phases.iter().enumerate() {
            Schedule::writes(phase, &needed)
                .into_iter()
                .for_each(|buffer| place(buffer, &mut live));
            for live in &mut live {
                live.retain(|(_, buffer)| {
                    guarded || last_read.get(buffer).is_some_and(|&last| last > index)
                });
            }
        }
        layout
    }
}
