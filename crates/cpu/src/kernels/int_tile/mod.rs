//! Quantised weights times int8 activations.
//!
//! One token reads the packed blocks directly. For more, a stretch of sixteen rows is unpacked once into a
//! panel that stays in L1 while the tokens stream past. Both feed the same arithmetic with the same numbers.

mod packed;
mod panel;
mod read_ahead;
mod shape;
mod tile;

use self::packed::Packed;
use self::read_ahead::ReadAhead;
use self::tile::Stretch;
use super::matmul::Strip;
use crate::format::Format;
use crate::layout::Groups;
use crate::simd::{Line, Simd};

/// 20 KB, which leaves room in a 32 KB L1 for the activations.
pub const PANEL_LINES: usize = 320;

/// Up to this many tokens, memory is the limit and weights are read in order. With more, a stretch of the
/// activations meets all of the strip's groups while it is in the cache.
const FEW_ENTRIES: usize = 32;

pub fn multiply<S: Simd, F: Format>(s: S, strip: &mut Strip, weights: Groups, panel: &mut [Line]) {
    let (block_bytes, chunks) = (Packed::<S, F>::BYTES, Packed::<S, F>::BLOCK_CHUNKS);
    let blocks = strip.cols / F::TYPE.block_values();
    let groups = weights.count;
    let from =
        |(group, block): (usize, usize)| Groups { first: weights.first + group * blocks + block, ..weights };
    // Codebooks take so long to unpack that going through a panel adds little, and saves much code.
    if const { !F::RECIPE.from_codebook } && strip.entries.len() == 1 {
        for group in 0..groups {
            packed::multiply::<S, F>(
                s,
                strip,
                from((group, 0)),
                Stretch { group, chunks: 0..blocks * chunks },
            );
        }
        return;
    }
    let block_lines = Packed::<S, F>::FORM.lines(chunks);
    let per_panel = blocks.div_ceil(blocks.div_ceil(PANEL_LINES / block_lines));
    let (stretches, in_order) = (blocks.div_ceil(per_panel), strip.entries.len() <= FEW_ENTRIES);
    // A panel's group and first block. After the last comes the next strip, which is likely to be ours too.
    let place = |index: usize| match in_order {
        _ if index == groups * stretches => (groups, 0),
        true => (index / stretches, index % stretches * per_panel),
        false => (index % groups, index / groups * per_panel),
    };
    let (tiles, mut current) = (panel::tiles_for::<S, F>(), place(0));
    let passes = 1 + panel::tile_count::<S>(strip.entries.len());
    for next in (1..=groups * stretches).map(place) {
        let (group, first) = current;
        let count = per_panel.min(blocks - first);
        let panel = &mut panel[..count * block_lines];
        let ahead = ReadAhead::new(from(next), per_panel, block_bytes, passes * count * chunks);
        let ahead = panel::fill::<S, F>(s, from(current), panel, ahead);
        tiles(s, strip, panel, Stretch { group, chunks: first * chunks..(first + count) * chunks }, ahead);
        current = next;
    }
}
