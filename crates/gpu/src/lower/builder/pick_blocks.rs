//! The dispatches of sparse attention's indexer. `pick_blocks.wgsl` explains them.

use guanaco_graph::{Op, Rows, Value};

use super::{DispatchBuilder, kv_layout};
use crate::kernel::params;
use crate::lower::cost::{BYTE_FLOPS, Cost};
use crate::lower::dispatch::{Access, Grid, KernelArgs, Resource};
use crate::lower::fusion::Kv;
use crate::lower::limits::SHARED_BYTES;
use crate::lower::schedule::ScratchBuffer;
use crate::lower::sizes::{F32_BYTES, MAX_THREADS};

/// A candidate is a score and an index.
pub const CANDIDATE_WORDS: usize = 2;
/// They must fit in shared memory, with two rounds of new candidates.
pub const MAX_PICKS: usize = 2048;
/// The candidates that a workgroup takes between two barriers.
const ROUND: usize = 2 * MAX_THREADS;
/// The threads that share a key. Their 16-byte loads fill half a cache line.
const KEY_THREADS: usize = 4;
/// A word of the histograms for each thread, a vec4 for a device that reduces without shuffles, and
/// room for a counter and alignment.
const FIXED_SHARED_WORDS: usize = (1 + 4) * MAX_THREADS + 16;
/// What a candidate costs in a radix select, with its atomics.
const SELECT_FLOPS: usize = 256;

impl DispatchBuilder<'_> {
    pub(super) fn pick_blocks(&mut self, node: Value) {
        let Op::PickBlocks(op) = &self.node(node).op else {
            return;
        };
        let key = kv_layout(self.graph.caches()[op.cache.0], Kv::Keys, self.options);
        let (heads, capacity) = (self.width(op.query) / key.size, op.count + 2 * ROUND);
        let mut args = KernelArgs::default();
        let common = params! {
            block: op.block,
            count: op.count,
            round: ROUND,
            capacity,
            key_threads: KEY_THREADS,
            candidates: args.uint(self.start(ScratchBuffer::PickCandidates(node))),
        };
        let per_row = Grid::per_row(Rows::Tokens, 1, 0);

        let mut scoring = args.clone();
        scoring.bind(
            "key_cache",
            Access::ReadVec4,
            Resource::Cache(op.cache, Kv::Keys),
        );
        let shared_words = FIXED_SHARED_WORDS + CANDIDATE_WORDS * capacity + heads * key.padded();
        let mut params = params! {
            scores: true,
            heads,
            key: key.params(),
            shares_query: F32_BYTES * shared_words <= SHARED_BYTES as usize,
            x: self.view(&mut scoring, op.query),
            pool: scoring.uint(self.graph.pool_of(op.cache)),
        };
        params.extend(common.clone());
        // Each multiply-add also reads shared memory.
        let flops = Cost::roofline(8 * heads * key.padded(), 4 * key.words()) + SELECT_FLOPS;
        let grid = Grid {
            is_split: true,
            cost: Cost::PerPosition(flops.div_ceil(op.block)),
            ..per_row.clone()
        };
        let name = format!("pick_blocks scores {:?} {}", key.ty, key.size);
        self.finish(scoring, name, MAX_THREADS, params, grid);

        let mut params = params! {
            scores: false,
            out: args.uint(self.start(ScratchBuffer::Value(node))),
        };
        params.extend(common);
        // One split's candidates, and their sort. Steps with more splits have fewer rows.
        let cost = Cost::Fixed(op.count * (SELECT_FLOPS + BYTE_FLOPS * op.count));
        let grid = Grid { cost, ..per_row };
        self.finish(args, "pick_blocks best".into(), MAX_THREADS, params, grid);
    }
}
