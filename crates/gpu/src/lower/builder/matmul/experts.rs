//! The grouping of pairs by expert, which experts' tiles need.

use guanaco_graph::Value;

use super::{DispatchBuilder, MAX_MATVEC_BATCH};
use crate::kernel::{TemplateParams, params};
use crate::lower::arena::{max_expert_tiles, routing_shape};
use crate::lower::cost::{BYTE_FLOPS, Cost};
use crate::lower::dispatch::{Condition, Grid, Height, KernelArgs};
use crate::lower::schedule::ScratchBuffer;
use crate::lower::sizes::{F32_BYTES, MAX_THREADS};
use crate::metadata::count_field;

/// Pairs in one expert's tile. An expert gets few of a batch's tokens, so its tile is smaller.
pub const EXPERT_TILE: usize = 32;
/// A listed tile is its expert, its first pair and its count of pairs.
const EXPERT_TILE_WORDS: usize = 3;

/// The words of a routing's list of tiles, after which its sorted pairs follow.
pub fn expert_tile_list_words(pairs: usize, experts: usize) -> usize {
    1 + EXPERT_TILE_WORDS * max_expert_tiles(pairs, experts)
}

impl DispatchBuilder<'_> {
    /// The batch size from which experts use tiles: where they average more than two tokens each.
    pub(super) fn min_expert_tile_batch(&self, routing: Value) -> usize {
        let (experts, top_k) = routing_shape(self.graph, routing);
        (2 * experts).max(MAX_MATVEC_BATCH) / top_k + 2
    }

    pub(super) fn routing_params(&self, args: &mut KernelArgs, routing: Value) -> TemplateParams {
        let (experts, top_k) = routing_shape(self.graph, routing);
        if self.graph.routes_all(routing) {
            return params! { heads: args.uint(experts) };
        }
        let tiles = self.start(ScratchBuffer::ExpertGroups(routing));
        let max_pairs = self.capacity.of(self.node(routing).rows) * top_k;
        params! {
            routing: args.uint(self.start(ScratchBuffer::Value(routing))),
            tiles: args.uint(tiles),
            sorted_pairs: args.uint(tiles + expert_tile_list_words(max_pairs, experts)),
            tile_words: EXPERT_TILE_WORDS,
        }
    }

    pub(in crate::lower::builder) fn group_by_expert(&mut self, routing: Value) {
        let ((experts, top_k), rows) =
            (routing_shape(self.graph, routing), self.node(routing).rows);
        let mut args = KernelArgs::default();
        let mut params = self.routing_params(&mut args, routing);
        params.extend(params! {
            // Rounded up, so that most models share one kernel.
            max_experts: experts.next_power_of_two().max(512),
            experts: args.uint(experts),
            tokens: EXPERT_TILE,
            top_k: args.uint(top_k),
            count_field: args.uint(count_field(rows)),
        });
        let when = Condition::Rows(self.min_expert_tile_batch(routing)..=usize::MAX);
        // Each pair is read twice and written once, and may start a tile: about four words.
        let cost = Cost::PerToken(4 * F32_BYTES * BYTE_FLOPS * top_k);
        let grid = Grid {
            when,
            height: Height::One,
            cost,
            ..Grid::per_row(rows, 1, 0)
        };
        self.finish(args, "group_by_expert".into(), MAX_THREADS, params, grid);
    }
}
