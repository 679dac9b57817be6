//! Quantised weights times int8 activations.
//!
//! The work is in two parts: a [`Format`] unpacks a block into byte codes and scales, and [`tile`]
//! multiplies them. There are two ways from the one to the other, with the same integers and the
//! same order of float operations, and so the same result:
//!
//! ```text
//! one token (decode)      packed weights --unpack in registers------------------> 1-token tile
//! more tokens (prefill)   packed weights --unpack once--> panel in L1 --reused--> 4-token tiles
//! ```
//!
//! [`packed`] is the first, a matrix-vector kernel that memory bandwidth limits. [`panel`] is the
//! second. This file chooses between them, and cuts a strip into panels, each of which has one
//! tile's rows and a range of K:
//!
//! ```text
//!                 K range 0   K range 1   K range 2
//!               +-----------+-----------+-----------+
//! tile's rows   |  panel 0  |  panel 1  |  panel 2  |   up to FEW_TOKENS: along the rows,
//!               +-----------+-----------+-----------+   as numbered here
//! tile's rows   |  panel 3  |  panel 4  |  panel 5  |   more: down the columns,
//!               +-----------+-----------+-----------+   0, 3, 1, 4, 2, 5
//! ```
//!
//! The terms used in this module:
//!
//! | Term | Meaning |
//! |---|---|
//! | row group | 16 weight rows, one in each lane |
//! | block | the weight type's block of 32 to 256 values; *large* if 256, else *small* |
//! | sub-block | 16 or 32 values that share a scale |
//! | chunk | 32 consecutive values |
//! | quad | 4 consecutive values: the four bytes of a lane |

mod packed;
mod panel;
mod prefetcher;
mod shape;
mod tile;

use self::packed::Packed;
use self::prefetcher::Prefetcher;
use self::tile::KRange;
use super::matmul::Strip;
use crate::format::Format;
use crate::layout::RowGroups;
use crate::simd::{Line, Simd};

/// The size of a panel in 64-byte lines: 22.5 KiB, which leaves room for the activations in a 32
/// KiB L1. It holds four unpacked blocks of Q2_K, the type with the most scales, which takes 64
/// lines of codes, 2 of float scales, 16 of sub-block scales and 8 of sum factors.
pub const PANEL_LINES: usize = 4 * (64 + 2 + 16 + 8);

/// Up to this many tokens, memory bandwidth is the limit, so panels follow the weights' order in
/// memory. With more, all of a strip's rows use one K range of the activations while it is cached.
const FEW_TOKENS: usize = 32;

/// Fills `strip.sums`. `panel` is scratch memory of [`PANEL_LINES`].
pub fn multiply<S: Simd, F: Format>(
    s: S,
    strip: &mut Strip,
    weights: RowGroups,
    panel: &mut [Line],
) {
    let (block_bytes, chunks) = (Packed::<S, F>::BYTES, Packed::<S, F>::BLOCK_CHUNKS);
    let blocks = strip.cols / F::TYPE.block_values();
    let groups = weights.count;
    let from = |(group, block): (usize, usize)| RowGroups {
        first: weights.first + group * blocks + block,
        ..weights
    };
    // Codebook types are so slow to unpack that a panel adds little, so they have no mat-vec
    // kernel.
    if const { !F::ENCODING.from_codebook } && strip.tokens.len() == 1 {
        for group in 0..groups {
            packed::multiply::<S, F>(
                s,
                strip,
                from((group, 0)),
                KRange {
                    first_group: group,
                    chunks: 0..blocks * chunks,
                },
            );
        }
        return;
    }
    let block_lines = Packed::<S, F>::BLOCK_SHAPE.lines(chunks);
    let per_panel = blocks.div_ceil(blocks.div_ceil(PANEL_LINES / S::TILE_GROUPS / block_lines));
    let (row_tiles, k_ranges) = (groups.div_ceil(S::TILE_GROUPS), blocks.div_ceil(per_panel));
    let in_order = strip.tokens.len() <= FEW_TOKENS;
    // A panel's first row group and block. The last panel prefetches the start of the next strip,
    // which this thread is likely to claim too.
    let place = |index: usize| match in_order {
        _ if index == row_tiles * k_ranges => (groups, 0),
        true => (
            index / k_ranges * S::TILE_GROUPS,
            index % k_ranges * per_panel,
        ),
        false => (
            index % row_tiles * S::TILE_GROUPS,
            index / row_tiles * per_panel,
        ),
    };
    let (tiles, mut current) = (panel::tiles_for::<S, F>(), place(0));
    let passes = S::TILE_GROUPS + panel::tile_count(strip.tokens.len());
    for next in (1..=row_tiles * k_ranges).map(place) {
        let (first_group, first) = current;
        let count = per_panel.min(blocks - first);
        let panel = &mut panel[..S::TILE_GROUPS.min(groups - first_group) * count * block_lines];
        let mut ahead = Prefetcher::new(
            from(next),
            per_panel,
            blocks,
            block_bytes,
            passes * count * chunks,
        );
        for (group, lines) in (first_group..).zip(panel.chunks_exact_mut(count * block_lines)) {
            ahead = panel::fill::<S, F>(s, from((group, first)), lines, ahead);
        }
        let k_range = KRange {
            first_group,
            chunks: first * chunks..(first + count) * chunks,
        };
        tiles(s, strip, panel, k_range, ahead);
        current = next;
    }
}
