//! Mat-vecs, for decode and small batches.

use std::ops::RangeInclusive;

use super::{DispatchBuilder, MatMuls, MatrixShard, Variant};
use crate::kernel::params;
use crate::lower::arena::routing_shape;
use crate::lower::dispatch::{Condition, Grid, Height};
use crate::lower::formats::{step_groups, table_bytes};
use crate::lower::sizes::{GROUP_SIZE, WARP};

const THREADS: usize = 4 * WARP;
/// The weight rows that a mat-vec's thread works on, as the components of a vec4.
pub const MATVEC_ROWS: usize = 4;
/// The tokens that one thread multiplies, if there are several. Each takes a vec4 of registers.
const THREAD_TOKENS: usize = 4;
/// A batch is cut into at most this many slices of `THREAD_TOKENS`.
const MAX_SLICES: usize = super::MAX_MATVEC_BATCH.div_ceil(THREAD_TOKENS);
/// Threads that read neighbouring weights for one slice. Their 16-byte loads fill a cache line, and
/// a warp has room for a run of each slice.
const SLICE_RUN: usize = WARP / MAX_SLICES;
/// A workgroup should read this many times more bytes of weights than of lookup tables.
const WEIGHTS_PER_TABLE: usize = 4;
/// A row gets half a warp if that saves the idle lanes of a quarter of its steps.
const MIN_IDLE_DIVISOR: usize = 4;

impl DispatchBuilder<'_> {
    pub(super) fn matvecs(&mut self, matmuls: &MatMuls) {
        let last = matmuls.min_tile_batch - 1;
        if let Some(routing) = matmuls.routing {
            let top_k = routing_shape(self.graph, routing).1;
            return self.matvec(matmuls, 1, 1..=last, Height::Pairs { top_k });
        }
        self.matvec(matmuls, 1, 1..=1, Height::One);
        // One kernel serves all of these. They differ in the outputs that a workgroup has room for.
        let mut first = 2;
        while first <= last {
            let tokens = first.next_power_of_two().max(THREAD_TOKENS);
            self.matvec(matmuls, tokens, first..=tokens.min(last), Height::One);
            first = tokens + 1;
        }
    }

    /// A workgroup multiplies by `tokens` at once.
    fn matvec(
        &mut self,
        matmuls: &MatMuls,
        tokens: usize,
        batches: RangeInclusive<usize>,
        height: Height,
    ) {
        let slices = tokens.div_ceil(THREAD_TOKENS);
        let (max_threads, run) = match tokens {
            1 => (THREADS, WARP),
            _ => (THREADS / MAX_SLICES, SLICE_RUN),
        };
        let threads_per_row = self.threads_per_row(matmuls, tokens).min(max_threads);
        let variant = Variant {
            template: "matvec",
            threads: THREADS,
            outputs: THREADS / slices / threads_per_row * MATVEC_ROWS,
            tokens: tokens / slices,
            slices,
            speedup: 1,
            params: params! {
                threads_per_row,
                run_threads: run.min(threads_per_row),
                shared_tables: true,
            },
            grid: Grid {
                when: Condition::Rows(batches),
                height,
                ..Grid::per_row(matmuls.rows, 0, 0)
            },
        };
        self.matmul_variant(matmuls, &Vec::from_iter(&matmuls.shards), &variant);
    }

    /// About two groups for each thread. It is more if the workgroup must pay for a lookup table, or
    /// if whole warps would fit a row badly.
    fn threads_per_row(&self, matmuls: &MatMuls, tokens: usize) -> usize {
        let groups = matmuls.input.inputs.div_ceil(GROUP_SIZE);
        let limit = |shard: &MatrixShard| {
            let (ty, row_bytes) = (shard.matrix.tensor.ty(), shard.matrix.tensor.row_bytes());
            let min_outputs = WEIGHTS_PER_TABLE * table_bytes([ty], self.capabilities) / row_bytes;
            let steps = groups / if tokens == 1 { step_groups(ty) } else { 1 };
            let saved = steps.next_multiple_of(WARP) - steps.next_multiple_of(WARP / 2);
            let threads = if saved * MIN_IDLE_DIVISOR >= steps {
                WARP / 2
            } else {
                THREADS
            };
            threads.min(THREADS * MATVEC_ROWS / min_outputs.next_power_of_two())
        };
        let limits = matmuls.shards.iter().map(limit);
        limits
            .fold(groups.next_power_of_two() / 2, usize::min)
            .clamp(MATVEC_ROWS, THREADS)
    }
}
