//! Tiles on cooperative matrices: the sizes of `matmul_tile_coopmat.wgsl` for a device.

use std::iter::successors;

use super::{DispatchBuilder, EXPERT_TILE, MatMuls, MatrixShard, Variant};
use crate::kernel::{TemplateParams, params};
use crate::lower::dispatch::Condition;
use crate::lower::formats::table_bytes;
use crate::lower::sizes::{F16_BYTES, F16_ROW_PADDING, F32_BYTES, GROUP_SIZE, MAX_THREADS};
use crate::{Capabilities, CoopmatSize};

/// Each tile's outputs and tokens, in order of preference. The first that fits the device is used.
const EXPERT_TILES: [[usize; 2]; 2] = [[128, EXPERT_TILE], [64, EXPERT_TILE]];
const SMALL_TILES: [[usize; 2]; 2] = [[128, 64], [64, 64]];
/// These dequantise each weight half as often. The second fits in 32 KiB.
const LARGE_TILES: [[usize; 2]; 2] = [[128, 128], [64, 128]];
/// Above this, a large tile is at least three quarters full.
const MAX_SMALL_BATCH: usize = 96;

/// What one thread's registers have room for.
const MAX_THREAD_SUMS: usize = 64;
/// The most accumulators in one subgroup. Fewer leave more subgroups to hide each other's waits, but
/// these need a larger `sum_tile`, which may not fit.
const ACCUMULATOR_LIMITS: [usize; 2] = [16, 32];
/// The sums that a thread stores between barriers, unless one matrix has more.
const SUMS_PER_ROUND: usize = 4;
/// The f16s in 16 bytes, which is the unit that `tiles` is laid out in.
const OCTET: usize = 8;
const STAGE_OCTETS: usize = GROUP_SIZE / OCTET;
/// Where each octet has its own slab, slabs start this many rows further into the banks, so that the
/// 8 threads that copy two tokens' inputs write to different banks.
const SLAB_PADDING_ROWS: usize = 2;
/// Shared memory keeps each token's pair and inverse scale.
const TOKEN_WORDS: usize = 2;

/// What one subgroup computes, if the driver picks this subgroup size.
struct Patch {
    subgroup_size: usize,
    outputs: usize,
    tokens: usize,
    /// The outputs that go through `sum_tile` at a time.
    sum_width: usize,
}

struct Tile {
    size: CoopmatSize,
    outputs: usize,
    tokens: usize,
    threads: usize,
    patches: Vec<Patch>,
}

impl Tile {
    /// `None` if the device has no room for it, or its subgroups cannot share it out.
    fn new(
        [outputs, tokens]: [usize; 2],
        max_accumulators: usize,
        capabilities: &Capabilities,
    ) -> Option<Self> {
        let size = capabilities.coopmat_size?;
        let (m, n) = (size.m as usize, size.n as usize);
        let [min, max] = capabilities.subgroups?.map(|size| size as usize);
        // A subgroup's threads must all dequantise, or none of them.
        if min == 0 || !outputs.is_multiple_of(max) {
            return None;
        }
        let thread_sums = MAX_THREAD_SUMS.min(max_accumulators * m * n / max);
        let threads = (outputs * tokens / thread_sums)
            .min(MAX_THREADS.min(STAGE_OCTETS * tokens))
            .max(outputs);
        let patch = |subgroup_size: usize| {
            // Nearly square, which takes the fewest matrix loads.
            let sums = outputs * tokens * subgroup_size / threads;
            let tokens = tokens.min(1 << sums.ilog2().div_ceil(2));
            let outputs = sums / tokens;
            (tokens >= m && outputs >= n).then(|| Patch {
                subgroup_size,
                outputs,
                tokens,
                sum_width: (SUMS_PER_ROUND * subgroup_size / m).clamp(n, outputs),
            })
        };
        let subgroup_sizes = successors(Some(min), |size| Some(2 * size));
        let patches = subgroup_sizes.take_while(|&size| size <= max).map(patch);
        let tile = Self {
            size,
            outputs,
            tokens,
            threads,
            patches: patches.collect::<Option<_>>()?,
        };
        (tile.shared_bytes() <= capabilities.shared_bytes as usize).then_some(tile)
    }

    fn first_to_fit(sizes: [[usize; 2]; 2], capabilities: &Capabilities) -> Option<Self> {
        sizes.into_iter().find_map(|size| {
            ACCUMULATOR_LIMITS
                .into_iter()
                .find_map(|limit| Self::new(size, limit, capabilities))
        })
    }

    /// In f16s: from a row of `tiles` to the next, from an octet to the next, and all of it.
    fn layout(&self) -> [usize; 3] {
        let (rows, octets) = (self.outputs + self.tokens, 2 * STAGE_OCTETS);
        if self.size.k as usize == OCTET {
            let slab = (rows + SLAB_PADDING_ROWS) * OCTET;
            [OCTET, slab, octets * slab]
        } else {
            let row = octets * OCTET + F16_ROW_PADDING;
            [row, OCTET, rows * row]
        }
    }

    fn sum_floats(&self) -> usize {
        let floats = |patch: &Patch| {
            self.threads / patch.subgroup_size * self.size.m as usize * patch.sum_width
        };
        self.patches.iter().map(floats).max().unwrap_or(0)
    }

    fn shared_bytes(&self) -> usize {
        let [.., tile_f16s] = self.layout();
        F16_BYTES * tile_f16s + F32_BYTES * (self.sum_floats() + TOKEN_WORDS * self.tokens)
    }

    fn params(&self, has_experts: bool, shared_tables: bool) -> TemplateParams {
        let CoopmatSize {
            m,
            n,
            k,
            element_f16s,
        } = self.size;
        let [m, n, k, element_f16s] = [m, n, k, element_f16s].map(|size| size as usize);
        let [row_stride, octet_stride, tile_f16s] = self.layout();
        let patch = |patch: &Patch| {
            params! {
                subgroup_size: patch.subgroup_size,
                outputs: patch.outputs,
                tokens: patch.tokens,
                sum_width: patch.sum_width,
            }
        };
        params! {
            coopmat_size: m.max(n).max(k),
            m,
            n,
            k,
            element_f16s,
            shared_tables,
            tile_outputs: self.outputs,
            row_stride,
            octet_stride,
            tile_f16s,
            sum_floats: self.sum_floats(),
            patches: self.patches.iter().map(patch).collect::<Vec<_>>(),
            // An expert's tile is often mostly padding. Branching around that pays where a tile has
            // four blocks of tokens.
            skips_padding: has_experts && self.tokens / m >= 4,
        }
    }
}

impl DispatchBuilder<'_> {
    /// Returns whether the device has cooperative matrices that can multiply these.
    pub(super) fn coopmat_tiles(&mut self, matmuls: &MatMuls, shards: &[&MatrixShard]) -> bool {
        if shards.is_empty() || self.capabilities.coopmat_size.is_none() {
            return false;
        }
        let (first, has_experts) = (matmuls.min_tile_batch, matmuls.routing.is_some());
        let sizes = if has_experts {
            EXPERT_TILES
        } else {
            SMALL_TILES
        };
        let Some(small) = Tile::first_to_fit(sizes, self.capabilities) else {
            let reason = "no tile suits its subgroups and shared memory".into();
            self.prefill_falls_back("matmuls do not use cooperative matrices", reason);
            return false;
        };
        let large = Tile::first_to_fit(LARGE_TILES, self.capabilities).filter(|_| !has_experts);
        let tiles = match large {
            Some(large) => vec![
                (small, first..=MAX_SMALL_BATCH),
                (large, MAX_SMALL_BATCH + 1..=usize::MAX),
            ],
            None => vec![(small, first..=usize::MAX)],
        };
        let when = Condition::Rows(first..=usize::MAX);
        self.convert_f16(matmuls.input, matmuls.rows, when);
        let types = shards.iter().map(|shard| shard.matrix.tensor.ty());
        let tables = table_bytes(types, self.capabilities);
        for (tile, batches) in tiles {
            let tables_fit =
                tile.shared_bytes() + tables <= self.capabilities.shared_bytes as usize;
            let (tokens, grid) = self.tile_grid(matmuls, tile.tokens, batches);
            let variant = Variant {
                template: "matmul_tile_coopmat",
                threads: tile.threads,
                outputs: tile.outputs,
                tokens,
                slices: 1,
                speedup: 1,
                params: tile.params(has_experts, tables_fit),
                grid,
            };
            self.matmul_variant(matmuls, shards, &variant);
        }
        true
    }
}
