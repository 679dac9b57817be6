//! The prefill kernel, which unpacks weights once into a panel in L1 and runs every token over it.
//!
//! Unpacking can cost more than multiplying, so with several tokens it is done once. A panel is an
//! array of 64-byte lines, each a vector with one lane for each of 16 rows. It is made of *units*:
//! a whole block for a type with large blocks, and one chunk for the others. A tile of two row
//! groups has all the units of the first, then those of the second.
//!
//! ```text
//! large unit, 256 values    lines              small unit, 32 values    lines
//! +------------------+                         +------------------+
//! | codes            |  8 × planes × 8         | codes            |  planes × 8
//! | scale            |  1                      | scales           |  parts
//! | min_scale        |  1, if it has minimums  | min_scale        |  1, if it has a minimum
//! | sub-block scales |  8 × parts              +------------------+
//! | sum factors      |  4 × parts
//! +------------------+                         one line of codes:
//!                                              | row 0: 4 codes | row 1: 4 codes | ... row 15 |
//! ```
//!
//! `parts` is the number of sub-blocks in a chunk, and `planes` is 1 except for 8-bit codes on
//! AVX2. So Q4_K takes 64 + 1 + 1 + 8 + 4 = 78 lines, and Q4_0 takes 9. Nothing in a panel depends
//! on the type beyond its [`BlockShape`], so the tiles are compiled once for each shape.
//!
//! Tokens are taken four at a time, and the remainder as a tile of two and a tile of one.

use std::array;

use super::packed::Packed;
use super::prefetcher::Prefetcher;
use super::shape::BlockShape;
use super::tile::{KRange, Unpacked, tile};
use crate::format::Format;
use crate::kernels::matmul::Strip;
use crate::layout::RowGroups;
use crate::simd::{Floats, Ints, Line, Simd, each, unrolled};

/// A unit of a panel whose shape has this [number](BlockShape::number).
#[derive(Clone, Copy)]
struct InPanel<'a, S, const SHAPE: usize> {
    s: S,
    lines: &'a [Line],
    ahead: &'a Prefetcher,
}

impl<S: Simd, const SHAPE: usize> InPanel<'_, S, SHAPE> {
    #[inline(always)]
    fn line(self, index: usize) -> S::I {
        self.s.load_ints(&self.lines[index].0)
    }
}

impl<S: Simd, const SHAPE: usize> Unpacked<S> for InPanel<'_, S, SHAPE> {
    const SHAPE: BlockShape = BlockShape::numbered(SHAPE, S::DOT);
    const CHUNKS: usize = Self::SHAPE.chunks();
    const IN_PANEL: bool = true;

    #[inline(always)]
    fn codes(self, chunk: usize, plane: usize, quad: usize) -> S::I {
        self.line((chunk * Self::SHAPE.planes + plane) * 8 + quad)
    }

    #[inline(always)]
    fn scale(self, sub_block: usize) -> S::F {
        self.line(const { Self::SHAPE.scales() } + sub_block)
            .as_floats()
    }

    #[inline(always)]
    fn min_scale(self) -> S::F {
        self.line(const { Self::SHAPE.min_scale() }).as_floats()
    }

    #[inline(always)]
    fn sub_scale(self, sub_block: usize) -> S::I {
        self.line(const { Self::SHAPE.sub_scales() } + sub_block)
    }

    #[inline(always)]
    fn sum_factors(self, pair: usize) -> S::I {
        self.line(const { Self::SHAPE.sum_factors() } + pair)
    }

    #[inline(always)]
    fn prefetch_next(self, _chunk: usize) {
        self.ahead.advance::<S>();
    }
}

/// Multiplies a panel, which holds its row groups one after another, by all of a strip's tokens.
type Tiles<S> = fn(S, &mut Strip, &[Line], KRange, Prefetcher);

#[inline(always)]
pub fn tiles_for<S: Simd, F: Format>() -> Tiles<S> {
    macro_rules! of_shape {
        ($($number:literal)*) => {$(
            if const { Packed::<S, F>::BLOCK_SHAPE.number() == $number } {
                return all_tiles::<S, $number>;
            }
        )*};
    }
    of_shape!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19);
    of_shape!(20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39);
    unreachable!("there are 5 code bounds times 8 combinations of flags")
}

/// How many tiles of 4, 2 and 1 tokens cover this many.
pub fn tile_count(tokens: usize) -> usize {
    tokens / 4 + (tokens % 4).count_ones() as usize
}

fn all_tiles<S: Simd, const SHAPE: usize>(
    s: S,
    strip: &mut Strip,
    panel: &[Line],
    k_range: KRange,
    ahead: Prefetcher,
) {
    let group_lines = BlockShape::numbered(SHAPE, S::DOT).lines(k_range.chunks.len());
    let mut run = TileLoop {
        s,
        strip,
        panel,
        k_range,
        ahead,
        next: 0,
    };
    if const { S::TILE_GROUPS == 2 } && panel.len() > group_lines {
        run.tiles::<SHAPE, 2, 4>();
        run.tiles::<SHAPE, 2, 2>();
        run.tiles::<SHAPE, 2, 1>();
    } else {
        run.tiles::<SHAPE, 1, 4>();
        run.tiles::<SHAPE, 1, 2>();
        run.tiles::<SHAPE, 1, 1>();
    }
}

struct TileLoop<'a, 'b, S> {
    s: S,
    strip: &'a mut Strip<'b>,
    panel: &'a [Line],
    k_range: KRange,
    ahead: Prefetcher,
    /// The first token that is still to do.
    next: usize,
}

impl<S: Simd> TileLoop<'_, '_, S> {
    /// Runs tiles of `G` groups and `T` tokens for as long as that many are left.
    #[inline(always)]
    fn tiles<const SHAPE: usize, const G: usize, const T: usize>(&mut self) {
        if self.next + T > self.strip.tokens.len() {
            return;
        }
        let s = self.s;
        s.run(
            #[inline(always)]
            || {
                let k_range = self.k_range.clone();
                let size = const {
                    BlockShape::numbered(SHAPE, S::DOT)
                        .lines(BlockShape::numbered(SHAPE, S::DOT).chunks())
                };
                let group_lines = self.panel.len() / G;
                let groups: [&[Line]; G] =
                    array::from_fn(|group| &self.panel[group * group_lines..][..group_lines]);
                // A local copy can stay in registers.
                let ahead = &self.ahead.clone();
                while self.next + T <= self.strip.tokens.len() {
                    tile::<S, _, G, T>(
                        s,
                        self.strip,
                        self.next,
                        &k_range,
                        #[inline(always)]
                        |index| {
                            each(groups, |lines| InPanel::<S, SHAPE> {
                                s,
                                lines: &lines[index * size..][..size],
                                ahead,
                            })
                        },
                    );
                    self.next += T;
                }
                self.ahead = ahead.clone();
            },
        )
    }
}

/// Unpacks consecutive blocks of one row group until `panel` is full.
#[inline(never)]
pub fn fill<S: Simd, F: Format>(
    s: S,
    packed: RowGroups,
    panel: &mut [Line],
    ahead: Prefetcher,
) -> Prefetcher {
    s.run(
        #[inline(always)]
        move || {
            let ahead = ahead.clone();
            let size = const { Packed::<S, F>::BLOCK_SHAPE.lines(Packed::<S, F>::BLOCK_CHUNKS) };
            for (index, lines) in panel.chunks_exact_mut(size).enumerate() {
                unpack_block::<S, F>(s, Packed::at(s, packed, index), lines, &ahead);
            }
            ahead
        },
    )
}

#[inline(always)]
fn unpack_block<S: Simd, F: Format>(
    s: S,
    block: Packed<S, F>,
    lines: &mut [Line],
    ahead: &Prefetcher,
) {
    let shape = Packed::<S, F>::BLOCK_SHAPE;
    if const { !Packed::<S, F>::BLOCK_SHAPE.large } {
        return unrolled!(chunk in Packed::<S, F>::BLOCK_CHUNKS => {
            let lines = &mut lines[shape.lines(chunk)..];
            ahead.advance::<S>();
            unpack_codes(s, block, chunk, lines);
            unrolled!(part in Packed::<S, F>::BLOCK_SHAPE.parts => {
                lines[shape.scales() + part].0 = block.scale(chunk * shape.parts + part).as_ints().to_bytes();
            });
            if shape.has_minimum {
                lines[shape.min_scale()].0 = block.min_scale().as_ints().to_bytes();
            }
        });
    }
    if const { F::ENCODING.from_codebook } {
        for chunk in 0..8 {
            ahead.advance::<S>();
            unpack_codes(s, block, chunk, &mut lines[chunk * shape.planes * 8..]);
        }
    } else {
        unrolled!(chunk in 8 => {
            ahead.advance::<S>();
            unpack_codes(s, block, chunk, &mut lines[chunk * shape.planes * 8..]);
        });
    }
    lines[shape.scales()].0 = block.scale(0).as_ints().to_bytes();
    if shape.has_minimum {
        lines[shape.min_scale()].0 = block.min_scale().as_ints().to_bytes();
    }
    unrolled!(pair in 4 * Packed::<S, F>::BLOCK_SHAPE.parts => {
        let parts = [block.sub_scale(2 * pair), block.sub_scale(2 * pair + 1), block.sum_factors(pair)];
        lines[shape.sub_scales() + 2 * pair].0 = parts[0].to_bytes();
        lines[shape.sub_scales() + 2 * pair + 1].0 = parts[1].to_bytes();
        lines[shape.sum_factors() + pair].0 = parts[2].to_bytes();
    });
}

#[inline(always)]
fn unpack_codes<S: Simd, F: Format>(s: S, block: Packed<S, F>, chunk: usize, lines: &mut [Line]) {
    // All of a chunk is read before any is written, so that its quads can share their work.
    let mut codes = [[s.int(0); 8]; 2];
    unrolled!(plane in Packed::<S, F>::BLOCK_SHAPE.planes => {
        unrolled!(quad in 8 => { codes[plane][quad] = block.codes(chunk, plane, quad) });
    });
    unrolled!(plane in Packed::<S, F>::BLOCK_SHAPE.planes => {
        unrolled!(octet in 4 => {
            let [first, second] = s.arrange([codes[plane][2 * octet], codes[plane][2 * octet + 1]]);
            lines[8 * plane + 2 * octet].0 = first.to_bytes();
            lines[8 * plane + 2 * octet + 1].0 = second.to_bytes();
        });
    });
}
