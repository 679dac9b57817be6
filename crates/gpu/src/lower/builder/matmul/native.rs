//! Prefill's matmuls in the device layer's own kernels, or in its library.

use super::{DispatchBuilder, EXPERT_TILE, MatMuls, MatrixShard, Variant};
use crate::kernel::params;
use crate::lower::cost::MMA_SPEEDUP;
use crate::lower::dispatch::Condition;
use crate::lower::formats::table_bytes;
use crate::native::{NativeTile, Profile, TileInput, TiledMatMul};

impl DispatchBuilder<'_> {
    /// Returns the shards that are left to the portable tiles.
    pub(super) fn native_tiles<'s, 'm>(
        &mut self,
        matmuls: &'s MatMuls<'m>,
    ) -> Vec<&'s MatrixShard<'m>> {
        let Some(profile) = self.capabilities.native_matmuls() else {
            return matmuls.shards.iter().collect();
        };
        let (in_f16, mut rest): (Vec<_>, Vec<_>) =
            matmuls.shards.iter().partition(|shard| shard.allows_f16());
        let tiled = Condition::Rows(matmuls.min_tile_batch..=usize::MAX);
        // Only the device knows which tokens an expert has, so a library cannot be told.
        if profile.kernels.has_library_gemm() && matmuls.routing.is_none() && !in_f16.is_empty() {
            self.convert_f16(matmuls.input, matmuls.rows, tiled);
            for shard in in_f16 {
                self.library_matmul(matmuls, shard);
            }
            return rest;
        }

        let is_float = |shard: &&MatrixShard| !shard.matrix.tensor.ty().has_integer_codes();
        let (floats, quantised): (Vec<_>, Vec<_>) = in_f16.into_iter().partition(is_float);
        let kinds =
            [quantised, floats].map(|shards| (self.tiles_of(profile, matmuls, &shards), shards));
        let mut inputs = kinds
            .iter()
            .flat_map(|(tiles, _)| tiles)
            .map(|tile| tile.input);
        if inputs.any(|input| input == TileInput::F16) {
            self.convert_f16(matmuls.input, matmuls.rows, tiled);
        }
        for (tiles, shards) in kinds {
            if tiles.is_empty() {
                rest.extend(shards);
            } else {
                self.add_native_tiles(matmuls, &shards, tiles);
            }
        }
        rest
    }

    fn tiles_of(
        &self,
        profile: Profile,
        matmuls: &MatMuls,
        shards: &[&MatrixShard],
    ) -> Vec<NativeTile> {
        if shards.is_empty() {
            return vec![];
        }
        let matrices: Vec<_> = shards
            .iter()
            .map(|shard| (shard.matrix.tensor.ty(), shard.outputs))
            .collect();
        let matmul = TiledMatMul {
            matrices: &matrices,
            inputs: matmuls.input.inputs,
            table_bytes: table_bytes(matrices.iter().map(|&(ty, _)| ty), self.capabilities),
            expert_tile: matmuls.routing.map(|_| EXPERT_TILE),
        };
        profile.kernels.matmul_tiles(&matmul, self.capabilities)
    }

    fn add_native_tiles(
        &mut self,
        matmuls: &MatMuls,
        shards: &[&MatrixShard],
        tiles: Vec<NativeTile>,
    ) {
        let mut first = matmuls.min_tile_batch;
        for tile in tiles {
            if tile.max_batch < first {
                continue;
            }
            let (tokens, grid) = self.tile_grid(matmuls, tile.tokens, first..=tile.max_batch);
            let mut params = tile.kernel.params;
            params.extend(params! { tile_outputs: tile.outputs });
            let variant = Variant {
                template: tile.kernel.template,
                threads: tile.kernel.threads,
                outputs: tile.outputs,
                tokens,
                slices: 1,
                speedup: MMA_SPEEDUP,
                params,
                grid,
            };
            self.matmul_variant(matmuls, shards, &variant);
            first = tile.max_batch.saturating_add(1);
        }
    }
}
