//! From a graph to a [`Program`]: dispatches, and an address for everything they touch. No device
//! is involved.
//!
//! `schedule` orders the nodes and fuses row-wise ops, `merge` joins its phases for steps of one
//! row, `arena` allocates their buffers, and `builder` picks each dispatch's kernel, template
//! parameters and grid.

// No wildcard arms here, so that a new op fails to compile until each match handles it.
#[deny(clippy::wildcard_enum_match_arm)]
mod arena;
#[deny(clippy::wildcard_enum_match_arm)]
mod builder;
#[deny(clippy::wildcard_enum_match_arm)]
mod cost;
mod dispatch;
#[deny(clippy::wildcard_enum_match_arm)]
mod formats;
#[deny(clippy::wildcard_enum_match_arm)]
mod fusion;
pub mod limits;
mod matmul_input;
#[deny(clippy::wildcard_enum_match_arm)]
mod merge;
mod packing;
#[deny(clippy::wildcard_enum_match_arm)]
mod schedule;
pub mod sizes;
#[deny(clippy::wildcard_enum_match_arm)]
mod weights;

use std::ops::Range;

use guanaco_graph::{
    CacheId, Fallback, Footprint, Graph, Node, Op, PAGE_TOKENS, PlanOptions, Rows, Section, Shape,
    Stage, StateId, Value,
};

pub use self::arena::{Counts, Layout, SPLIT_ROWS};
use self::builder::{DispatchBuilder, kv_layout, useful_splits};
pub use self::cost::Estimate;
pub use self::dispatch::{Dispatch, Grid, Resource, StepShape};
use self::fusion::Kv;
use self::schedule::Schedule;
pub use self::schedule::ScratchBuffer;
pub use self::weights::Shard;
use self::weights::{Constants, Shards};
use crate::Capabilities;
use crate::kv_layout::KvLayout;
use crate::metadata::PerRow;

/// Bounds the room for logits, as the engine bounds the logits of a step.
const OUTPUT_BYTES: usize = 64 << 20;
/// These keep every grid within [`sizes::MAX_GRID`] along y.
const MAX_ROWS: usize = 1 << 15;
const MAX_PAIRS: usize = 1 << 20;

/// What all of a program's sections add to.
#[derive(Default)]
pub struct Tables {
    shards: Shards,
    constants: Constants,
    per_row: PerRow,
    fallbacks: Vec<Fallback>,
}

/// A section, or the whole of a graph that has none.
pub struct Routine {
    /// Those of the shortlist come last.
    pub dispatches: Range<usize>,
    /// Where the dispatches of its nodes end.
    pub nodes_end: usize,
    /// For each of a whole graph's outputs, where the dispatches that compute it end.
    pub output_ends: Vec<usize>,
    pub layout: Layout,
    /// Each with its port.
    pub imports: Vec<(Value, usize)>,
    pub exports: Vec<(Value, usize)>,
}

/// A buffer of sequence state, made of one block for each KV cache page or recurrent state.
#[derive(Clone, Debug)]
pub struct StateBuffer {
    pub resource: Resource,
    pub block_words: usize,
    /// `None` for recurrent state.
    pub kv_layout: Option<KvLayout>,
}

pub struct Program {
    /// A larger step runs in sub-batches.
    pub capacity: Counts,
    pub routines: Vec<Routine>,
    pub dispatches: Vec<Dispatch>,
    pub shards: Vec<Shard>,
    pub constants: Vec<u32>,
    pub per_row: PerRow,
    /// The most splits of the context that any of its ops can use.
    pub useful_splits: usize,
    /// In words.
    pub arenas: [usize; 2],
    /// Those of each pool of the KV cache, and last those of the recurrent state.
    pub state_buffers: Vec<Vec<StateBuffer>>,
    /// The slower kernels that lowering had to choose.
    pub fallbacks: Vec<Fallback>,
}

impl Program {
    /// An error says what the device cannot run.
    pub fn new(
        graph: &Graph,
        options: &PlanOptions,
        capabilities: &Capabilities,
    ) -> Result<Self, String> {
        for (index, node) in graph.nodes().iter().enumerate() {
            let refuse = |reason| format!("{} in {}: {reason}", node.op.name(), node.stage);
            limits::check(graph, Value(index), capabilities).map_err(refuse)?;
        }
        let is_whole = graph.sections().is_empty();
        let sections = if is_whole {
            vec![whole(graph)]
        } else {
            graph.sections().to_vec()
        };
        let scheduled: Vec<_> = sections
            .iter()
            .map(|section| ScheduledSection::new(graph, section))
            .collect();
        let (capacity, layouts) = fit(graph, options, capabilities, &scheduled)?;

        let (mut tables, mut dispatches, mut routines, mut arenas) =
            (Tables::default(), vec![], vec![], [0; 2]);
        for (
            (
                section,
                ScheduledSection {
                    schedule, imports, ..
                },
            ),
            layout,
        ) in sections.iter().zip(scheduled).zip(layouts)
        {
            let first = dispatches.len();
            let mut builder = DispatchBuilder {
                graph,
                options,
                capabilities,
                capacity,
                schedule: &schedule,
                layout: &layout,
                tables: &mut tables,
                dispatches,
                skips_one_row: false,
            };
            let (mut ends, mut merged) = (vec![first], schedule.merged().into_iter().peekable());
            let mut merged_until = 0;
            for (index, phase) in schedule.phases.iter().enumerate() {
                if let Some(merged) = merged.next_if(|merged| merged.phases.start == index) {
                    merged_until = index + builder.add_merged(&merged.kind);
                }
                builder.add(phase, index < merged_until);
                let last_node = phase.last_node();
                let is_in_layer =
                    last_node.is_some_and(|node| is_layer_work(&graph.nodes()[node.0]));
                builder.dispatches[ends[index]..]
                    .iter_mut()
                    .for_each(|dispatch| dispatch.is_in_layer = is_in_layer);
                ends.push(builder.dispatches.len());
            }
            dispatches = builder.dispatches;
            let output_ends = graph
                .outputs()
                .iter()
                .map(|output| ends[schedule.phases_until[output.0]])
                .collect();
            arenas = [0, 1].map(|arena| layout.sizes[arena].max(arenas[arena]));
            let exports = section.exports.clone();
            routines.push(Routine {
                dispatches: first..dispatches.len(),
                nodes_end: ends[schedule.phases_until.last().copied().unwrap_or(0)],
                output_ends,
                layout,
                imports,
                exports,
            });
        }
        let Tables {
            shards,
            constants,
            per_row,
            mut fallbacks,
        } = tables;
        if capacity.tokens < options.max_tokens {
            fallbacks.push(Fallback {
                what: format!(
                    "a step of {} tokens runs {} at a time",
                    options.max_tokens, capacity.tokens
                ),
                reason: "more would exceed the device's largest buffer or grid".into(),
            });
        }
        if 4 * constants.words.len() as u64 + 16 > capabilities.binding_bytes {
            return Err(format!(
                "{} bytes of norm weights and biases in one buffer",
                4 * constants.words.len()
            ));
        }
        let state_buffers = state_buffers(graph, options);
        Ok(Self {
            capacity,
            routines,
            dispatches,
            shards: shards.0,
            constants: constants.words,
            per_row,
            useful_splits: useful_splits(graph),
            arenas,
            state_buffers,
            fallbacks,
        })
    }

    /// The bytes of a page of a pool, or after the last pool, of one sequence's recurrent state.
    pub fn block_bytes(&self, kind: usize) -> usize {
        self.state_buffers[kind]
            .iter()
            .map(|buffer| 4 * buffer.block_words)
            .sum()
    }

    pub fn footprint(&self) -> Footprint {
        let weights =
            self.shards.iter().map(Shard::device_bytes).sum::<usize>() + 4 * self.constants.len();
        let mut pages: Vec<u64> = (0..self.state_buffers.len())
            .map(|kind| self.block_bytes(kind) as u64)
            .collect();
        let recurrent = pages.pop().unwrap_or(0);
        Footprint {
            weights: weights as u64,
            scratch: 4 * self.arenas.iter().sum::<usize>() as u64,
            pages,
            recurrent,
        }
    }
}

/// The output rows are chosen once in a step, though within the last layer.
fn is_layer_work(node: &Node) -> bool {
    matches!(node.stage, Stage::Layer(_)) && !matches!(node.op, Op::SelectOutputs { .. })
}

fn whole(graph: &Graph) -> Section {
    Section {
        nodes: 0..graph.nodes().len(),
        exports: graph.outputs().iter().copied().zip(0..).collect(),
    }
}

/// A section that is scheduled, and has no memory yet.
struct ScheduledSection<'a> {
    schedule: Schedule<'a>,
    imports: Vec<(Value, usize)>,
    kept: Vec<Value>,
}

impl<'a> ScheduledSection<'a> {
    fn new(graph: &'a Graph, section: &Section) -> Self {
        let import = |index: usize| {
            let Op::Import { port } = graph.nodes()[index].op else {
                return None;
            };
            Some((Value(index), port))
        };
        let kept: Vec<Value> = section.exports.iter().map(|&(value, _)| value).collect();
        let logits = graph.outputs().last().copied();
        let schedule = Schedule::new(graph, section.nodes.clone(), &kept, logits);
        Self {
            schedule,
            imports: section.nodes.clone().filter_map(import).collect(),
            kept,
        }
    }
}

/// The largest step whose arenas each fit a binding.
fn fit(
    graph: &Graph,
    options: &PlanOptions,
    capabilities: &Capabilities,
    scheduled: &[ScheduledSection],
) -> Result<(Counts, Vec<Layout>), String> {
    let widest = |keep: &dyn Fn(&Node) -> bool| {
        graph
            .nodes()
            .iter()
            .filter(|node| keep(node))
            .map(|node| node.shape.width())
            .max()
            .unwrap_or(1)
    };
    let choices = widest(&|node| matches!(node.shape, Shape::Routing { .. })).div_ceil(2);
    let tokens = options
        .max_tokens
        .min(MAX_ROWS)
        .min(MAX_PAIRS / choices)
        .max(1);
    let outputs = (OUTPUT_BYTES / 4 / widest(&|node| node.rows == Rows::Outputs)).clamp(1, tokens);
    let is_indivisible = graph.is_bidirectional();
    let mut capacity = Counts {
        tokens,
        outputs: if is_indivisible { tokens } else { outputs },
    };
    loop {
        let lay_out = |ScheduledSection {
                           schedule,
                           imports,
                           kept,
                       }: &ScheduledSection| {
            let imports: Vec<Value> = imports.iter().map(|&(value, _)| value).collect();
            Layout::new(schedule, [&imports, kept], options.guarded, |buffer| {
                buffer.words(graph, capabilities, capacity)
                    + buffer.library_words(graph, capabilities, capacity)
            })
        };
        let layouts: Vec<Layout> = scheduled.iter().map(lay_out).collect();
        let bytes = 4 * layouts
            .iter()
            .flat_map(|layout| layout.sizes)
            .max()
            .unwrap_or(0) as u64;
        if bytes <= capabilities.binding_bytes
            && (!is_indivisible || capacity.tokens >= options.max_tokens)
        {
            return Ok((capacity, layouts));
        } else if is_indivisible || capacity.tokens == 1 {
            let (tokens, limit) = (
                if is_indivisible {
                    options.max_tokens
                } else {
                    1
                },
                capabilities.binding_bytes,
            );
            return Err(format!(
                "a step of {tokens} tokens within a buffer of {limit} bytes"
            ));
        }
        capacity = Counts {
            tokens: capacity.tokens.div_ceil(2),
            outputs: capacity.outputs.div_ceil(2),
        };
    }
}

fn state_buffers(graph: &Graph, options: &PlanOptions) -> Vec<Vec<StateBuffer>> {
    let keys_and_values = |&id: &CacheId| {
        let cache = graph.caches()[id.0];
        // An indexer's cache has no values.
        let parts = [Kv::Keys]
            .into_iter()
            .chain((cache.value_size > 0).then_some(Kv::Values));
        parts.map(move |part| {
            let layout = kv_layout(cache, part, options);
            let block_words = PAGE_TOKENS * cache.heads * layout.words();
            StateBuffer {
                resource: Resource::Cache(id, part),
                block_words,
                kv_layout: Some(layout),
            }
        })
    };
    let state = |(index, &block_words)| StateBuffer {
        resource: Resource::State(StateId(index)),
        block_words,
        kv_layout: None,
    };
    let pools = graph
        .pools()
        .iter()
        .map(|pool| pool.caches.iter().flat_map(keys_and_values).collect());
    pools
        .chain([graph.states().iter().enumerate().map(state).collect()])
        .collect()
}
