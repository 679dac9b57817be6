//! The arithmetic, for weights that are packed or in a panel alike.

use std::ops::Range;

use bytemuck::must_cast;

use super::shape::Shape;
use crate::kernels::activations::{Chunk, LargeBlock, SmallBlock};
use crate::kernels::matmul::{Entry, Strip};
use crate::simd::{Dot, Floats, Ints, Simd, Terms, each, inlined, opaque, unrolled};

/// One block of sixteen rows, ready to multiply.
pub trait Unpacked<S: Simd>: Copy {
    const SHAPE: Shape;
    const CHUNKS: usize;
    /// A panel's codes are [arranged](Simd::arrange). Other blocks are only fast with constant arguments.
    const IN_PANEL: bool;

    /// In small blocks with an offset, that offset is 128 or, for [`Dot::Pairs`], becomes 128 by
    /// [`Shape::widening`]. [`Dot::SignedQuads`] has none there.
    fn codes(self, chunk: usize, plane: usize, quad: usize) -> S::I;
    fn scale(self, group: usize) -> S::F;
    /// In a small block, it multiplies [`SmallBlock::corrections`].
    fn min_scale(self) -> S::F;
    /// In the form that [`Simd::DOT`] takes.
    fn sub_scale(self, group: usize) -> S::I;
    /// What the activation sums of groups `2 * pair` and the next are multiplied by.
    fn sum_factors(self, pair: usize) -> S::I;
    /// Called on a tile's first group, once for each chunk that is multiplied.
    fn read_ahead(self, chunk: usize);
}

/// Some chunks along the rows of a tile's groups.
#[derive(Clone)]
pub struct Stretch {
    pub first_group: usize,
    pub chunks: Range<usize>,
}

/// `for $chunk in 0..CHUNKS`, written out if the block needs it.
macro_rules! each_chunk {
    ($chunk:ident => $body:block) => {
        if const { B::IN_PANEL } {
            for $chunk in 0..B::CHUNKS $body
        } else {
            unrolled!($chunk in B::CHUNKS => $body)
        }
    };
}

/// Adds the integer products of one half or the whole of a chunk.
#[inline(always)]
fn dot_part<S: Simd, B: Unpacked<S>, const G: usize, const T: usize>(
    s: S,
    blocks: [B; G],
    (chunk, part): (usize, usize),
    activations: [&Chunk; T],
    scales: Option<[S::I; G]>,
    totals: &mut [[S::I; T]; G],
) {
    let quads = 8 / B::SHAPE.parts;
    unrolled!(plane in B::SHAPE.planes => {
        let terms = Terms {
            quads: part * quads..(part + 1) * quads,
            codes: inlined(#[inline(always)] |group: usize, quad| blocks[group].codes(chunk, plane, quad)),
            max_code: const { B::SHAPE.max_code() },
            arranged: B::IN_PANEL,
            // A second plane would otherwise reuse the first's broadcasts, by way of the stack.
            activations: if plane > 0 { each(activations, opaque) } else { activations },
        };
        let scales = match scales {
            Some(scales) if plane > 0 => Some(each(scales, #[inline(always)] |scale| scale.mul_halves(16))),
            _ => scales,
        };
        s.dot(terms, scales, totals);
    });
}

#[inline(always)]
fn add_large_blocks<S: Simd, B: Unpacked<S>, const G: usize, const T: usize>(
    s: S,
    blocks: [B; G],
    inputs: [&LargeBlock; T],
    sums: &mut [[S::F; T]; G],
) {
    let mut totals = [[s.int(0); T]; G];
    each_chunk!(chunk => {
        blocks[0].read_ahead(chunk);
        unrolled!(part in B::SHAPE.parts => {
            let scales = each(blocks, #[inline(always)] |block| block.sub_scale(chunk * B::SHAPE.parts + part));
            dot_part(s, blocks, (chunk, part), each(inputs, |x| &x.codes[chunk]), Some(scales), &mut totals);
        });
    });
    unrolled!(token in T => {
        unrolled!(group in G => {
            let product = large_product(s, blocks[group], inputs[token], totals[group][token]);
            sums[group][token] = product.mul_add(s.float(inputs[token].scale), sums[group][token]);
        });
    });
}

/// Applies a block's offset or minimum, and its scale, to its total.
#[inline(always)]
fn large_product<S: Simd, B: Unpacked<S>>(s: S, block: B, input: &LargeBlock, total: S::I) -> S::F {
    let mut correction = s.int(0);
    unrolled!(pair in 4 * B::SHAPE.parts => {
        let pair_sums = if B::SHAPE.parts == 2 { &input.sums_of_16[..] } else { &input.sums_of_32[..] };
        correction = correction + block.sum_factors(pair).dot_halves(s.int(must_cast(pair_sums[pair])));
    });
    if B::SHAPE.has_minimum {
        correction.to_floats().mul_add(block.min_scale(), total.to_floats() * block.scale(0))
    } else {
        (total + correction).to_floats() * block.scale(0)
    }
}

#[inline(always)]
fn add_small_blocks<S: Simd, B: Unpacked<S>, const G: usize, const T: usize>(
    s: S,
    blocks: [B; G],
    inputs: [&[SmallBlock]; T],
    sums: &mut [[S::F; T]; G],
) {
    let widening =
        if matches!(S::DOT, Dot::Pairs) { Some([s.int(0x0001_0001 * B::SHAPE.widening()); G]) } else { None };
    each_chunk!(chunk => {
        blocks[0].read_ahead(chunk);
        let inputs = each(inputs, |blocks| &blocks[chunk]);
        unrolled!(part in B::SHAPE.parts => {
            let mut totals = [[s.int(0); T]; G];
            dot_part(s, blocks, (chunk, part), each(inputs, |x| &x.codes), widening, &mut totals);
            unrolled!(group in G => {
                let (block, totals, sums) = (blocks[group], totals[group], &mut sums[group]);
                let scale = block.scale(chunk * B::SHAPE.parts + part);
                for token in 0..T {
                    let (total, input_scale) = (totals[token].to_floats(), s.float(inputs[token].scale));
                    let correction = s.float(inputs[token].corrections[B::SHAPE.parts - 1 + part]);
                    sums[token] = if B::SHAPE.has_minimum {
                        correction.mul_add(block.min_scale(), (total * input_scale).mul_add(scale, sums[token]))
                    } else if matches!(S::DOT, Dot::SignedQuads) {
                        (total * input_scale).mul_add(scale, sums[token])
                    } else {
                        total.mul_add(input_scale, correction).mul_add(scale, sums[token])
                    };
                }
            });
        });
    });
}

/// Carries the sums of `G` groups and `T` entries, from `first_entry` on, across a stretch.
#[inline(always)]
pub fn tile<S: Simd, B: Unpacked<S>, const G: usize, const T: usize>(
    s: S,
    strip: &mut Strip,
    first_entry: usize,
    stretch: &Stretch,
    blocks_at: impl Fn(usize) -> [B; G],
) {
    let entries: &[Entry; T] = strip.entries[first_entry..].first_chunk().expect("the tile has its entries");
    let starts = each(*entries, |entry| entry.input as usize * (strip.cols / 32) + stretch.chunks.start);
    let count = stretch.chunks.len() / B::CHUNKS;
    let stored = &mut strip.sums[first_entry..][..T];
    let mut sums = [[s.float(0.0); T]; G];
    if stretch.chunks.start > 0 {
        unrolled!(group in G => {
            for token in 0..T {
                sums[group][token] = s.load(&stored[token][stretch.first_group + group]);
            }
        });
    }
    if const { B::SHAPE.large } {
        let inputs = each(starts, |start| &strip.inputs.large[start / 8..][..count]);
        for index in 0..count {
            add_large_blocks(s, blocks_at(index), each(inputs, |row| &row[index]), &mut sums);
        }
    } else {
        let inputs = each(starts, |start| &strip.inputs.small[start..][..count * B::CHUNKS]);
        for index in 0..count {
            let inputs = each(inputs, |row| &row[index * B::CHUNKS..][..B::CHUNKS]);
            add_small_blocks(s, blocks_at(index), inputs, &mut sums);
        }
    }
    unrolled!(group in G => {
        for token in 0..T {
            stored[token][stretch.first_group + group] = sums[group][token].to_array();
        }
    });
}
