//! Mat-vecs, for decode and small batches.

use std::ops::RangeInclusive;

use super::{DispatchBuilder, MatMuls, Variant};
use crate::kernel::params;
use crate::lower::arena::routing_shape;
use crate::lower::dispatch::{Condition, Grid, Height};
use crate::lower::sizes::{GROUP_SIZE, WARP};

const THREADS: usize = 4 * WARP;
/// The weight rows that a mat-vec's thread works on, as the components of a vec4.
pub const MATVEC_ROWS: usize = 4;
/// The tokens that share a mat-vec's weights, if there are several. Each takes a vec4 of registers.
const MATVEC_TOKENS: usize = 4;

impl DispatchBuilder<'_> {
    pub(super) fn matvecs(&mut self, matmuls: &MatMuls) {
        let last = matmuls.min_tile_batch - 1;
        let variants = match matmuls.routing {
            None => vec![
                variant(matmuls, 1, 1..=1, Height::One),
                variant(
                    matmuls,
                    MATVEC_TOKENS,
                    2..=last,
                    Height::Blocks(MATVEC_TOKENS),
                ),
            ],
            Some(routing) => {
                let top_k = routing_shape(self.graph, routing).1;
                vec![variant(matmuls, 1, 1..=last, Height::Pairs { top_k })]
            }
        };
        let shards: Vec<_> = matmuls.shards.iter().collect();
        for variant in variants {
            self.matmul_variant(matmuls, &shards, &variant);
        }
    }
}

fn variant(
    matmuls: &MatMuls,
    tokens: usize,
    batches: RangeInclusive<usize>,
    height: Height,
) -> Variant {
    // About two groups for each thread, and a thread to store each of the rows' outputs.
    let groups = matmuls.input.inputs.div_ceil(GROUP_SIZE);
    let threads_per_row = (groups.next_power_of_two() / 2).clamp(MATVEC_ROWS, THREADS);
    Variant {
        template: "matvec",
        threads: THREADS,
        outputs: THREADS / threads_per_row * MATVEC_ROWS,
        tokens,
        speedup: 1,
        params: params! { threads_per_row },
        grid: Grid {
            when: Condition::Rows(batches),
            height,
            ..Grid::per_row(matmuls.rows, 0, 0)
        },
    }
}
