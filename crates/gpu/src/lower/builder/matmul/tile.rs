//! Tiled matmuls, for prefill.

use std::ops::RangeInclusive;

use guanaco_graph::Rows;

use super::{DispatchBuilder, EXPERT_TILE, MatMuls, Variant};
use crate::kernel::{TemplateParam, params};
use crate::lower::arena::routing_shape;
use crate::lower::cost::{BYTE_FLOPS, MMA_SPEEDUP};
use crate::lower::dispatch::{Access, Condition, Grid, Height, KernelArgs, Resource};
use crate::lower::matmul_input::InputLayout;
use crate::lower::schedule::{MatMulInput, ScratchBuffer};
use crate::lower::sizes::{
    F16_BYTES, F16_ROW_PADDING, F32_BYTES, GROUP_SIZE, MAX_THREADS, MMA_SIZE, WARP, threads_for,
};

/// In a workgroup of every kernel but the tensor cores'.
const THREADS: usize = 4 * WARP;
/// In a tile. One thread dequantises each output's weights, or with tensor cores two do.
const TILE_OUTPUTS: usize = THREADS;
/// Tokens in a tile. The f32 kernel then has 8 x 8 sums in each thread's registers.
const TILE_TOKENS: usize = 64;

/// Tokens in a tile on tensor cores: for small batches, where that gives more workgroups, and
/// others.
const MMA_TILE_TOKENS: [usize; 2] = [2 * MMA_SIZE, 8 * MMA_SIZE];
/// Up to here, small tiles cover fewer rows than one large tile would.
const MAX_SMALL_MMA_BATCH: usize = MMA_TILE_TOKENS[1] - MMA_TILE_TOKENS[0];
/// The groups of inputs in a stage of `matmul_tile_mma.wgsl`, so that each thread dequantises one.
pub const MMA_STAGE_GROUPS: usize = MAX_THREADS / TILE_OUTPUTS;
/// A warp stores 8 consecutive sums in each row at a time, so rows start 8 banks apart.
const MMA_SUM_PADDING: usize = 8;
/// What `matmul_tile_mma.wgsl` takes with its larger tile, which is 90 KiB.
pub const MMA_SHARED_BYTES: usize = {
    let (tokens, stride) = (
        MMA_TILE_TOKENS[1],
        MMA_STAGE_GROUPS * GROUP_SIZE + F16_ROW_PADDING,
    );
    let double_buffered_tiles = 2 * (TILE_OUTPUTS + tokens) * stride;
    let sum_tile = 2 * MMA_SIZE * (TILE_OUTPUTS + MMA_SUM_PADDING);
    let pairs_and_scales = 2 * tokens;
    F16_BYTES * double_buffered_tiles + F32_BYTES * (sum_tile + pairs_and_scales)
};

impl DispatchBuilder<'_> {
    pub(super) fn tiles(&mut self, matmuls: &MatMuls) {
        let (first, shards) = (matmuls.min_tile_batch, matmuls.shards.iter());
        let (in_f16, in_f32): (Vec<_>, Vec<_>) = shards
            .partition(|shard| shard.allows_f16() && self.capabilities.coopmat_size.is_some());
        let plain = self.tile(matmuls, TILE_TOKENS, first..=usize::MAX, None);
        self.matmul_variant(matmuls, &in_f32, &plain);
        if in_f16.is_empty() {
            return;
        }
        let coopmat_size = self.capabilities.coopmat_side();
        let tile = |tokens, batches| self.tile(matmuls, tokens, batches, coopmat_size);
        let variants = if !self.capabilities.suits_mma() || matmuls.routing.is_some() {
            vec![tile(TILE_TOKENS, first..=usize::MAX)]
        } else {
            vec![
                tile(MMA_TILE_TOKENS[0], first..=MAX_SMALL_MMA_BATCH),
                tile(MMA_TILE_TOKENS[1], MAX_SMALL_MMA_BATCH + 1..=usize::MAX),
            ]
        };
        if self.capabilities.suits_mma() {
            self.convert_f16(
                matmuls.input,
                matmuls.rows,
                Condition::Rows(first..=usize::MAX),
            );
        }
        for variant in variants {
            self.matmul_variant(matmuls, &in_f16, &variant);
        }
    }

    /// `tokens` is for a dense matmul.
    fn tile(
        &self,
        matmuls: &MatMuls,
        tokens: usize,
        batches: RangeInclusive<usize>,
        coopmat_size: Option<usize>,
    ) -> Variant {
        let (tokens, height) = match matmuls.routing {
            None => (tokens, Height::Blocks(tokens)),
            Some(routing) => {
                let (experts, top_k) = routing_shape(self.graph, routing);
                (EXPERT_TILE, Height::Tiles { top_k, experts })
            }
        };
        let uses_mma = coopmat_size.is_some() && self.capabilities.suits_mma();
        Variant {
            template: "matmul_tile",
            threads: if uses_mma { MAX_THREADS } else { THREADS },
            outputs: TILE_OUTPUTS,
            tokens,
            speedup: if uses_mma { MMA_SPEEDUP } else { 1 },
            params: params! {
                coopmat_size,
                uses_mma,
                strips: coopmat_size.map(|coopmat_size| self.strips(coopmat_size)),
                tile_outputs: TILE_OUTPUTS,
                stage_groups: MMA_STAGE_GROUPS,
                sum_row_padding: MMA_SUM_PADDING,
            },
            grid: Grid {
                when: Condition::Rows(batches),
                height,
                ..Grid::per_row(matmuls.rows, 0, 0)
            },
        }
    }

    fn convert_f16(&mut self, input: MatMulInput, rows: Rows, when: Condition) {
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

    /// How many outputs a subgroup of `matmul_tile_coopmat.wgsl` takes, for each subgroup size that
    /// the driver may choose, from 32 on. Any strip is right at any size, but one narrower than the
    /// subgroup takes several passes, which repeat the dequantising of weights.
    fn strips(&self, coopmat_size: usize) -> Vec<TemplateParam> {
        let [min, max] = self
            .capabilities
            .subgroups
            .map_or([WARP; 2], |sizes| sizes.map(|size| size as usize));
        let [first, last] =
            [WARP.clamp(min, max), max].map(|size| size.clamp(coopmat_size, TILE_OUTPUTS));
        // More than four matrices across would not fit in registers.
        (first.ilog2()..=last.min(4 * coopmat_size).max(first).ilog2())
            .map(|log| TemplateParam::from(1usize << log))
            .collect()
    }
}
