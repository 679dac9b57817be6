//! Tiled matmuls, for prefill.

use std::ops::RangeInclusive;

use guanaco_graph::Rows;

use super::{DispatchBuilder, EXPERT_TILE, MatMuls, MatrixShard, Variant};
use crate::kernel::params;
use crate::lower::arena::routing_shape;
use crate::lower::cost::{BYTE_FLOPS, MMA_SPEEDUP};
use crate::lower::dispatch::{Access, Condition, Grid, Height, KernelArgs, Resource};
use crate::lower::matmul_input::InputLayout;
use crate::lower::schedule::{MatMulInput, ScratchBuffer};
use crate::lower::sizes::{F32_BYTES, GROUP_SIZE, WARP, threads_for};
use crate::native::TiledMatMul;

/// In a workgroup of the f32 kernel.
const THREADS: usize = 4 * WARP;
/// In a tile. One thread dequantises each output's weights.
const TILE_OUTPUTS: usize = THREADS;
/// Tokens in a tile. The f32 kernel then has 8 x 8 sums in each thread's registers.
const TILE_TOKENS: usize = 64;

impl DispatchBuilder<'_> {
    pub(super) fn tiles(&mut self, matmuls: &MatMuls) {
        let (in_f16, in_f32): (Vec<_>, Vec<_>) =
            matmuls.shards.iter().partition(|shard| shard.allows_f16());
        if self.native_tiles(matmuls, &in_f16) || self.coopmat_tiles(matmuls, &in_f16) {
            self.f32_tile(matmuls, &in_f32);
        } else {
            self.f32_tile(matmuls, &Vec::from_iter(&matmuls.shards));
        }
    }

    /// Returns whether the device has tiles of its own for these.
    fn native_tiles(&mut self, matmuls: &MatMuls, shards: &[&MatrixShard]) -> bool {
        let Some(profile) = self.capabilities.native_matmuls() else {
            return false;
        };
        let matrices: Vec<_> = shards
            .iter()
            .map(|shard| (shard.matrix.tensor.ty(), shard.outputs))
            .collect();
        let matmul = TiledMatMul {
            matrices: &matrices,
            inputs: matmuls.input.inputs,
            expert_tile: matmuls.routing.map(|_| EXPERT_TILE),
        };
        let tiles = profile.kernels.matmul_tiles(&matmul, self.capabilities);
        if shards.is_empty() || tiles.is_empty() {
            return false;
        }
        let mut first = matmuls.min_tile_batch;
        self.convert_f16(
            matmuls.input,
            matmuls.rows,
            Condition::Rows(first..=usize::MAX),
        );
        for tile in tiles {
            let (tokens, grid) = self.tile_grid(matmuls, tile.tokens, first..=tile.max_batch);
            let mut params = tile.kernel.params;
            params.extend(params! { tile_outputs: tile.outputs });
            let variant = Variant {
                template: tile.kernel.template,
                threads: tile.kernel.threads,
                outputs: tile.outputs,
                tokens,
                speedup: MMA_SPEEDUP,
                params,
                grid,
            };
            self.matmul_variant(matmuls, shards, &variant);
            first = first.max(tile.max_batch.saturating_add(1));
        }
        true
    }

    fn f32_tile(&mut self, matmuls: &MatMuls, shards: &[&MatrixShard]) {
        let batches = matmuls.min_tile_batch..=usize::MAX;
        let (tokens, grid) = self.tile_grid(matmuls, TILE_TOKENS, batches);
        let variant = Variant {
            template: "matmul_tile",
            threads: THREADS,
            outputs: TILE_OUTPUTS,
            tokens,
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
