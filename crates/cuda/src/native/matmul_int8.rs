//! The shapes of `matmul_tile_int8.wgsl`, and the batches that each is for.

use guanaco_gpu::native::{NativeKernel, NativeTile, Profile, TileInput, TiledMatMul};
use guanaco_gpu::sizes::{F32_BYTES, GROUP_SIZE, WARP};
use guanaco_gpu::{Capabilities, params};
use guanaco_quant::WeightType;

use super::AMPERE;

const WARP_TOKENS: usize = 32;
/// Added to each row of int8s, and to each group's factors, to spread them over the banks.
const PADDING_BYTES: usize = 16;
const FACTOR_BYTES: usize = 2 * F32_BYTES;

#[derive(Clone, Copy)]
struct Shape {
    outputs: usize,
    tokens: usize,
    warp_outputs: usize,
    /// The warps that share a sum, each with its own groups.
    slices: usize,
    stage_groups: usize,
    resident_workgroups: usize,
}

/// A matrix of 4096 outputs has a workgroup for each of 128 multiprocessors, with a load under way
/// in every thread.
const SMALL: Shape = Shape {
    outputs: 32,
    tokens: 32,
    warp_outputs: 32,
    slices: 8,
    stage_groups: 8,
    resident_workgroups: 2,
};

const MEDIUM: Shape = Shape {
    outputs: 64,
    tokens: 64,
    warp_outputs: 32,
    slices: 2,
    stage_groups: 4,
    resident_workgroups: 2,
};

/// It decodes each weight, and reads each input, the least often.
const LARGE: Shape = Shape {
    outputs: 128,
    tokens: 128,
    warp_outputs: 64,
    slices: 1,
    stage_groups: 4,
    resident_workgroups: 1,
};

/// For 64 KiB of shared memory, or beside large lookup tables.
const SHALLOW: Shape = Shape {
    stage_groups: 2,
    ..LARGE
};

/// Experts have many tiles of few stages, so several small workgroups hide each other's start and
/// end.
const EXPERT: Shape = Shape {
    outputs: 64,
    tokens: 32,
    warp_outputs: 32,
    slices: 2,
    stage_groups: 4,
    resident_workgroups: 3,
};

fn has_half_offsets(matmul: &TiledMatMul) -> bool {
    matmul
        .matrices
        .iter()
        .any(|&(ty, _)| ty == WeightType::Q2_K)
}

impl Shape {
    /// In factors.
    fn factor_stride(self, matmul: &TiledMatMul) -> usize {
        let half_offsets = usize::from(has_half_offsets(matmul)) * self.outputs;
        self.outputs + self.tokens + half_offsets + PADDING_BYTES / FACTOR_BYTES
    }

    fn shared_bytes(self, matmul: &TiledMatMul) -> usize {
        let tiles = (self.outputs + self.tokens) * (self.stage_groups * GROUP_SIZE + PADDING_BYTES);
        2 * (tiles + self.stage_groups * self.factor_stride(matmul) * FACTOR_BYTES)
    }

    /// The largest batch that is better left to the smaller shape before this one.
    fn too_few_tokens(self, smaller: Self, matmul: &TiledMatMul, profile: Profile) -> usize {
        // Up to here the smaller tiles cover fewer rows.
        let wasteful = self.tokens - smaller.tokens;
        let outputs = matmul.matrices.iter().map(|&(_, outputs)| outputs);
        // No shape fills a card with matrices this small. They are the self-check's, which must
        // reach every shape.
        if outputs.clone().all(|outputs| outputs <= MEDIUM.outputs) {
            return wasteful;
        }
        let width: usize = outputs.map(|outputs| outputs.div_ceil(self.outputs)).sum();
        let enough_workgroups = (3 * profile.compute_units as usize).div_ceil(4);
        wasteful.max(enough_workgroups.saturating_sub(1) / width * self.tokens)
    }

    fn tile(
        self,
        matmul: &TiledMatMul,
        on: &Capabilities,
        profile: Profile,
        max_batch: usize,
    ) -> NativeTile {
        let warps = self.outputs / self.warp_outputs * (self.tokens / WARP_TOKENS) * self.slices;
        let has = on.shared_bytes as usize;
        let with_tables = self.shared_bytes(matmul) + matmul.table_bytes;
        let shared_tables = with_tables <= has;
        NativeTile {
            kernel: NativeKernel {
                template: "matmul_tile_int8",
                threads: warps * WARP,
                params: params! {
                    warp_outputs: self.warp_outputs,
                    warp_tokens: WARP_TOKENS,
                    slices: self.slices,
                    stage_groups: self.stage_groups,
                    factor_stride: self.factor_stride(matmul),
                    resident_workgroups: (has / with_tables).clamp(1, self.resident_workgroups),
                    has_async_copies: profile.level >= AMPERE,
                    shared_tables,
                },
            },
            input: TileInput::Int8,
            outputs: self.outputs,
            tokens: self.tokens,
            max_batch,
        }
    }
}

pub(super) fn tiles(matmul: &TiledMatMul, on: &Capabilities, profile: Profile) -> Vec<NativeTile> {
    let has = on.shared_bytes as usize;
    let is_deep = LARGE.shared_bytes(matmul) + matmul.table_bytes <= has;
    let mut shapes = match matmul.expert_tile {
        Some(tokens) => Vec::from_iter((tokens == EXPERT.tokens).then_some(EXPERT)),
        // Their FMAs take most of the time in any tile, and a large one would spill registers.
        None if has_half_offsets(matmul) => vec![SMALL, MEDIUM],
        None => vec![SMALL, MEDIUM, if is_deep { LARGE } else { SHALLOW }],
    };
    shapes.retain(|shape| shape.shared_bytes(matmul) <= has);
    let tile = |(index, shape): (usize, &Shape)| {
        let max_batch = shapes.get(index + 1).map_or(usize::MAX, |next| {
            next.too_few_tokens(*shape, matmul, profile)
        });
        shape.tile(matmul, on, profile, max_batch)
    };
    shapes.iter().enumerate().map(tile).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Architecture, Target};

    /// The outputs and tokens of the tile for a batch, on a card of 128 multiprocessors.
    fn shape(outputs: usize, batch: usize) -> [usize; 2] {
        let on = Target::published(Architecture::parse("sm_89").unwrap()).capabilities();
        let matmul = TiledMatMul {
            matrices: &[(WeightType::Q4_K, outputs)],
            inputs: 4096,
            table_bytes: 0,
            expert_tile: None,
        };
        let tiles = tiles(&matmul, &on, on.native.unwrap());
        let tile = tiles.iter().find(|tile| batch <= tile.max_batch).unwrap();
        [tile.outputs, tile.tokens]
    }

    #[test]
    fn every_batch_fills_most_of_the_card() {
        for (outputs, batch) in [4096, 6144, 28_672]
            .into_iter()
            .flat_map(|n| (17..600).map(move |batch| (n, batch)))
        {
            let [rows, tokens] = shape(outputs, batch);
            assert!(
                outputs / rows * batch.div_ceil(tokens) >= 96,
                "{outputs} x {batch}"
            );
        }
        assert_eq!(shape(4096, 512), [128, 128]);
    }

    #[test]
    fn the_self_checks_batches_reach_every_shape() {
        assert_eq!(
            [20, 33, 100].map(|batch| shape(58, batch)[1]),
            [32, 64, 128]
        );
    }
}
