//! Quantised weights times int8 activations.
//!
//! One token reads the packed blocks directly. For more, a stretch of a tile's rows is unpacked once into a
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

/// 23 KB, which leaves room in a 32 KB L1 for the activations.
pub const PANEL_LINES: usize = 360;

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
                Stretch { first_group: group, chunks: 0..blocks * chunks },
            );
        }
        return;
    }
    let block_lines = Packed::<S, F>::FORM.lines(chunks);
    let per_panel = blocks.div_ceil(blocks.div_ceil(PANEL_LINES / S::TILE_GROUPS / block_lines));
    let (bands, stretches) = (groups.div_ceil(S::TILE_GROUPS), blocks.div_ceil(per_panel));
    let in_order = strip.entries.len() <= FEW_ENTRIES;
    // A panel's first group and block. After the last comes the next strip, which is likely to be ours too.
    let place = |index: usize| match in_order {
        _ if index == bands * stretches => (groups, 0),
        true => (index / stretches * S::TILE_GROUPS, index % stretches * per_panel),
        false => (index % bands * S::TILE_GROUPS, index / bands * per_panel),
    };
    let (tiles, mut current) = (panel::tiles_for::<S, F>(), place(0));
    let passes = S::TILE_GROUPS + panel::tile_count(strip.entries.len());
    for next in (1..=bands * stretches).map(place) {
        let (first_group, first) = current;
        let count = per_panel.min(blocks - first);
        let panel = &mut panel[..S::TILE_GROUPS.min(groups - first_group) * count * block_lines];
        let mut ahead = ReadAhead::new(from(next), per_panel, blocks, block_bytes, passes * count * chunks);
        for (group, lines) in (first_group..).zip(panel.chunks_exact_mut(count * block_lines)) {
            ahead = panel::fill::<S, F>(s, from((group, first)), lines, ahead);
        }
        let stretch = Stretch { first_group, chunks: first * chunks..(first + count) * chunks };
        tiles(s, strip, panel, stretch, ahead);
        current = next;
    }
}
