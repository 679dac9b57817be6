//! Tiled matmuls, for prefill.

use std::ops::RangeInclusive;

use guanaco_graph::Rows;

use super::{DispatchBuilder, EXPERT_TILE, MatMuls, MatrixShard, Variant};
use crate::kernel::params;
use crate::lower::arena::routing_shape;
use crate::lower::cost::BYTE_FLOPS;
use crate::lower::dispatch::{Access, Condition, Grid, Height, KernelArgs, Resource};
use crate::lower::matmul_input::InputLayout;
use crate::lower::schedule::{MatMulInput, ScratchBuffer};
use crate::lower::sizes::{F32_BYTES, GROUP_SIZE, WARP, threads_for};

/// In a workgroup of the f32 kernel.
const THREADS: usize = 4 * WARP;
/// In a tile. One thread dequantises each output's weights.
const TILE_OUTPUTS: usize = THREADS;
/// Tokens in a tile. The f32 kernel then has 8 x 8 sums in each thread's registers.
const TILE_TOKENS: usize = 64;

impl DispatchBuilder<'_> {
    pub(super) fn tiles(&mut self, matmuls: &MatMuls) {
        let rest = self.native_tiles(matmuls);
        let (in_f16, in_f32): (Vec<_>, Vec<_>) = rest.iter().partition(|shard| shard.allows_f16());
        let has_coopmat = self.coopmat_tiles(matmuls, &in_f16);
        self.f32_tile(matmuls, if has_coopmat { &in_f32 } else { &rest });
    }

    fn f32_tile(&mut self, matmuls: &MatMuls, shards: &[&MatrixShard]) {
        let batches = matmuls.min_tile_batch..=usize::MAX;
        let (tokens, grid) = self.tile_grid(matmuls, TILE_TOKENS, batches);
        let variant = Variant {
            template: "matmul_tile",
            threads: THREADS,
            outputs: TILE_OUTPUTS,
            tokens,
            slices: 1,
            speedup: 1,
            params: params! { tile_outputs: TILE_OUTPUTS },
            grid,
        };
        self.matmul_variant(matmuls, shards, &variant);
    }

    /// The pairs in a tile, which are `tokens` if the matmul is dense, and the grid of such tiles.
    pub(super) fn tile_grid(
        &self,
        matmuls: &MatMuls,
        tokens: usize,
        batches: RangeInclusive<usize>,
    ) -> (usize, Grid) {
        let (tokens, height) = match matmuls.routing {
            None => (tokens, Height::Blocks(tokens)),
            Some(routing) => {
                let (experts, top_k) = routing_shape(self.graph, routing);
                (EXPERT_TILE, Height::Tiles { top_k, experts })
            }
        };
        let grid = Grid {
            when: Condition::Rows(batches),
            height,
            ..Grid::per_row(matmuls.rows, 0, 0)
        };
        (tokens, grid)
    }

    pub(super) fn convert_f16(&mut self, input: MatMulInput, rows: Rows, when: Condition) {
        let (mut args, width) = (KernelArgs::default(), self.width(input.x) / input.inputs);
        args.bind("matmul_inputs", Access::WriteWords, Resource::MatMulInputs);
        let layout = InputLayout::new(input.inputs, self.capabilities);
        let params = params! {
            input: layout.params(),
            x: args.uint(self.start(ScratchBuffer::MatMulInput(input)) / 4),
            inputs_per_row: args.uint(width),
        };
        let threads = threads_for(layout.groups() * GROUP_SIZE / 8);
        let grid = Grid {
            when,
            ..Grid::per_row(rows, width, F32_BYTES * BYTE_FLOPS * layout.words())
        };
        self.finish(args, "convert_f16".into(), threads, params, grid);
    }
}
