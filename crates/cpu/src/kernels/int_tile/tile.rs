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
    /// Called once for each chunk that is multiplied.
    fn read_ahead(self, chunk: usize);
}

/// Some chunks along the rows of one group.
#[derive(Clone)]
pub struct Stretch {
    pub group: usize,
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
fn dot_group<S: Simd, B: Unpacked<S>, const T: usize>(
    s: S,
    block: B,
    (chunk, part): (usize, usize),
    activations: [&Chunk; T],
    scale: Option<S::I>,
    totals: &mut [S::I; T],
) {
    let quads = 8 / B::SHAPE.parts;
    unrolled!(plane in B::SHAPE.planes => {
        let terms = Terms {
            quads: part * quads..(part + 1) * quads,
            codes: inlined(#[inline(always)] |quad| block.codes(chunk, plane, quad)),
            max_code: const { B::SHAPE.max_code() },
            arranged: B::IN_PANEL,
            // A second plane would otherwise reuse the first's broadcasts, by way of the stack.
            activations: if plane > 0 { each(activations, opaque) } else { activations },
        };
        match scale {
            Some(scale) if plane > 0 => s.dot(terms, Some(scale.mul_halves(16)), totals),
            _ => s.dot(terms, scale, totals),
        }
    });
}

#[inline(always)]
fn add_large_block<S: Simd, B: Unpacked<S>, const T: usize>(
    s: S,
    block: B,
    inputs: [&LargeBlock; T],
    sums: &mut [S::F; T],
) {
    let mut totals = [s.int(0); T];
    each_chunk!(chunk => {
        block.read_ahead(chunk);
        unrolled!(part in B::SHAPE.parts => {
            let scale = Some(block.sub_scale(chunk * B::SHAPE.parts + part));
            dot_group::<S, B, T>(s, block, (chunk, part), each(inputs, |x| &x.codes[chunk]), scale, &mut totals);
        });
    });
    unrolled!(token in T => {
        let input = inputs[token];
        let mut correction = s.int(0);
        unrolled!(pair in 4 * B::SHAPE.parts => {
            let pair_sums = if B::SHAPE.parts == 2 { &input.sums_of_16[..] } else { &input.sums_of_32[..] };
            correction = correction + block.sum_factors(pair).dot_halves(s.int(must_cast(pair_sums[pair])));
        });
        let product = if B::SHAPE.has_minimum {
            correction.to_floats().mul_add(block.min_scale(), totals[token].to_floats() * block.scale(0))
        } else {
            (totals[token] + correction).to_floats() * block.scale(0)
        };
        sums[token] = product.mul_add(s.float(input.scale), sums[token]);
    });
}

#[inline(always)]
fn add_small_block<S: Simd, B: Unpacked<S>, const T: usize>(
    s: S,
    block: B,
    inputs: [&[SmallBlock]; T],
    sums: &mut [S::F; T],
) {
    let widening =
        if matches!(S::DOT, Dot::Pairs) { Some(s.int(0x0001_0001 * B::SHAPE.widening())) } else { None };
    each_chunk!(chunk => {
        block.read_ahead(chunk);
        let inputs = each(inputs, |blocks| &blocks[chunk]);
        unrolled!(part in B::SHAPE.parts => {
            let mut totals = [s.int(0); T];
            dot_group::<S, B, T>(s, block, (chunk, part), each(inputs, |x| &x.codes), widening, &mut totals);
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
}

/// Carries the sums of `T` entries, from `first_entry` on, across a stretch.
#[inline(always)]
pub fn tile<S: Simd, B: Unpacked<S>, const T: usize>(
    s: S,
    strip: &mut Strip,
    first_entry: usize,
    stretch: &Stretch,
    block_at: impl Fn(usize) -> B,
) {
    let entries: &[Entry; T] = strip.entries[first_entry..].first_chunk().expect("the tile has its entries");
    let starts = each(*entries, |entry| entry.input as usize * (strip.cols / 32) + stretch.chunks.start);
    let count = stretch.chunks.len() / B::CHUNKS;
    let stored = &mut strip.sums[first_entry..][..T];
    let mut sums = [s.float(0.0); T];
    if stretch.chunks.start > 0 {
        for token in 0..T {
            sums[token] = s.load(&stored[token][stretch.group]);
        }
    }
    if const { B::SHAPE.large } {
        let inputs = each(starts, |start| &strip.inputs.large[start / 8..][..count]);
        for index in 0..count {
            add_large_block::<S, B, T>(s, block_at(index), each(inputs, |row| &row[index]), &mut sums);
        }
    } else {
        let inputs = each(starts, |start| &strip.inputs.small[start..][..count * B::CHUNKS]);
        for index in 0..count {
            let inputs = each(inputs, |row| &row[index * B::CHUNKS..][..B::CHUNKS]);
            add_small_block::<S, B, T>(s, block_at(index), inputs, &mut sums);
        }
    }
    for token in 0..T {
        stored[token][stretch.group] = sums[token].to_array();
    }
}
