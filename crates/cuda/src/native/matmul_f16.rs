//! The sizes of `matmul_tile_mma.wgsl`, the tile for float weights.

use guanaco_gpu::native::{NativeKernel, NativeTile, TileInput, TiledMatMul};
use guanaco_gpu::sizes::{F16_STAGE_GROUPS, MAX_THREADS, MMA_SIZE};
use guanaco_gpu::{Capabilities, params};

/// Each thread dequantises one group of a stage.
const OUTPUTS: usize = MAX_THREADS / F16_STAGE_GROUPS;
/// For small batches, where that gives more workgroups, and for others.
const TOKENS: [usize; 2] = [2 * MMA_SIZE, 8 * MMA_SIZE];
/// A warp stores 8 consecutive sums in each row at a time, so rows start 8 banks apart.
const SUM_ROW_PADDING: usize = 8;
/// What `matmul_tile_mma.wgsl` takes with its larger tile.
const SHARED_BYTES: u32 = 90 << 10;

pub(super) fn tiles(matmul: &TiledMatMul, on: &Capabilities) -> Vec<NativeTile> {
    let tile = |tokens, max_batch| NativeTile {
        kernel: NativeKernel {
            template: "matmul_tile_mma",
            threads: MAX_THREADS,
            params: params! {
                coopmat_size: MMA_SIZE,
                stage_groups: F16_STAGE_GROUPS,
                sum_row_padding: SUM_ROW_PADDING,
            },
        },
        input: TileInput::F16,
        outputs: OUTPUTS,
        tokens,
        max_batch,
    };
    match matmul.expert_tile {
        _ if on.coopmat_size.is_none() || on.shared_bytes < SHARED_BYTES => vec![],
        Some(tokens) => vec![tile(tokens, usize::MAX)],
        None => vec![
            tile(TOKENS[0], TOKENS[1] - TOKENS[0]),
            tile(TOKENS[1], usize::MAX),
        ],
    }
}
