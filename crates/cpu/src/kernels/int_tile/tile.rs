//! The integer micro-kernel: `G` row groups by `T` tokens, over a range of K.
//!
//! A lane is a weight row, so no sum crosses lanes. For each quad, the kernel loads one vector of
//! weight codes for each row group, broadcasts four activation codes for each token, and adds the
//! four-byte dot products to `G × T` integer accumulators.
//!
//! ```text
//!                               lane 0     lane 1            lane 15
//! weight codes, one quad      | w w w w  | w w w w  | ... | w w w w  |   used for T tokens
//!                                  ·          ·                ·
//! token t's quad, broadcast   | q q q q  | q q q q  | ... | q q q q  |   used for G row groups
//!                                  =          =                =
//! accumulator [group][t]      |  += i32  |  += i32  | ... |  += i32  |
//! ```
//!
//! `T` is at most 4. With `G = 1` those accumulators take half of the registers, 8 of AVX2's 16 or
//! 16 of NEON's 32, and the rest hold the operands and scales. On AVX-512 a vector is one register,
//! so each multiply would need a broadcast of its own; `G = 2` shares each between two.
//!
//! Integer sums are exact, and become floats once for each float scale. With weight codes `w`,
//! activation codes `q` and the activations' scale `a`, one block adds:
//!
//! ```text
//! small   scale · a · (Σwq − offset · Σq)  +  min_scale · a · Σq
//! large   scale · a · Σ sub_scale · (Σwq − offset · Σq)  +  min_scale · a · Σ sub_min · Σq
//! ```
//!
//! The outer sums of the second line run over sub-blocks. A type has an offset or minimums, never
//! both, and each `Σq` comes with the [activations](crate::kernels::activations).

use std::ops::Range;

use bytemuck::must_cast;

use super::shape::BlockShape;
use crate::kernels::activations::{Chunk, LargeBlock, SmallBlock};
use crate::kernels::matmul::{Strip, TokenRow};
use crate::simd::{Dot, DotOperands, Floats, Ints, Simd, each, inlined, opaque, unrolled};

/// One block of a row group as the tile reads it, from packed weights or from a panel. Every
/// method returns a vector with one lane for each row.
pub trait Unpacked<S: Simd>: Copy {
    const SHAPE: BlockShape;
    const CHUNKS: usize;
    /// Whether it is read from a panel, whose codes are [arranged](Simd::arrange). Otherwise the
    /// tile unrolls its loops, since unpacking is only fast when the indices are constants.
    const IN_PANEL: bool;

    /// Returns the codes of the four values from `32 * chunk + 4 * quad` on, one in each byte, in
    /// the form that [`Simd::DOT`] multiplies:
    ///
    /// - [`Dot::Pairs`]: as the format gives them. With two planes, `plane` picks their low (0) or
    ///   high (1) nibbles. The tile multiplies a small block's sums by [`BlockShape::widening`].
    /// - [`Dot::UnsignedQuads`]: in a small block with an offset, shifted left until that offset is
    ///   128, the one that [`SmallBlock::corrections`] removes. Otherwise as the format gives them.
    /// - [`Dot::SignedQuads`]: the same, except that an offset of 128 is subtracted, which leaves
    ///   signed bytes. All other codes are below 128 already.
    fn codes(self, chunk: usize, plane: usize, quad: usize) -> S::I;
    /// The float scale of a sub-block, divided by whatever its codes were widened by. A large block
    /// has only one.
    fn scale(self, sub_block: usize) -> S::F;
    /// The factor of the minimum term. In a small block it is divided by -128, since it multiplies
    /// [`SmallBlock::corrections`].
    fn min_scale(self) -> S::F;
    /// A large block's integer scale for one sub-block: an i16 twice for [`Dot::Pairs`], else an
    /// i32.
    fn sub_scale(self, sub_block: usize) -> S::I;
    /// The factors of `Σq` for sub-blocks `2 * pair` and `2 * pair + 1` of a large block, as two
    /// i16: `sub_min`, or `-offset * sub_scale`.
    fn sum_factors(self, pair: usize) -> S::I;
    /// Prefetches a share of the weights that come next. The tile calls it once for each chunk, on
    /// its first row group.
    fn prefetch_next(self, chunk: usize);
}

/// The part of a strip that a tile covers: its first row group, and a range of K in chunks.
#[derive(Clone)]
pub struct KRange {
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

/// Adds the integer dot products of one sub-block, which is a chunk or half of one, to `totals`.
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
        let operands = DotOperands {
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
        s.dot(operands, scales, totals);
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
        blocks[0].prefetch_next(chunk);
        unrolled!(part in B::SHAPE.parts => {
            let scales = each(blocks, #[inline(always)] |block| block.sub_scale(chunk * B::SHAPE.parts + part));
            dot_part(s, blocks, (chunk, part), each(inputs, |x| &x.codes[chunk]), Some(scales), &mut totals);
        });
    });
    unrolled!(token in T => {
        unrolled!(group in G => {
            let dot = large_block_dot(s, blocks[group], inputs[token], totals[group][token]);
            sums[group][token] = dot.mul_add(s.float(inputs[token].scale), sums[group][token]);
        });
    });
}

/// Applies a block's offset or minimum, and its scale, to its total.
#[inline(always)]
fn large_block_dot<S: Simd, B: Unpacked<S>>(
    s: S,
    block: B,
    input: &LargeBlock,
    total: S::I,
) -> S::F {
    let mut correction = s.int(0);
    unrolled!(pair in 4 * B::SHAPE.parts => {
        let pair_sums = if B::SHAPE.parts == 2 { &input.sums_of_16[..] } else { &input.sums_of_32[..] };
        correction = correction + block.sum_factors(pair).dot_halves(s.int(must_cast(pair_sums[pair])));
    });
    if B::SHAPE.has_minimum {
        correction
            .to_floats()
            .mul_add(block.min_scale(), total.to_floats() * block.scale(0))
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
    let widening = if matches!(S::DOT, Dot::Pairs) {
        Some([s.int(0x0001_0001 * B::SHAPE.widening()); G])
    } else {
        None
    };
    each_chunk!(chunk => {
        blocks[0].prefetch_next(chunk);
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

/// Adds one K range to the sums of `G` row groups and `T` tokens, from `first_token` on. The range
/// that starts at 0 overwrites them.
#[inline(always)]
pub fn tile<S: Simd, B: Unpacked<S>, const G: usize, const T: usize>(
    s: S,
    strip: &mut Strip,
    first_token: usize,
    k_range: &KRange,
    blocks_at: impl Fn(usize) -> [B; G],
) {
    let tokens: &[TokenRow; T] = strip.tokens[first_token..]
        .first_chunk()
        .expect("the tile has its tokens");
    let starts = each(*tokens, |token| {
        token.input as usize * (strip.cols / 32) + k_range.chunks.start
    });
    let count = k_range.chunks.len() / B::CHUNKS;
    let stored = &mut strip.sums[first_token..][..T];
    let mut sums = [[s.float(0.0); T]; G];
    if k_range.chunks.start > 0 {
        unrolled!(group in G => {
            for token in 0..T {
                sums[group][token] = s.load(&stored[token][k_range.first_group + group]);
            }
        });
    }
    if const { B::SHAPE.large } {
        let inputs = each(starts, |start| &strip.inputs.large[start / 8..][..count]);
        for index in 0..count {
            add_large_blocks(
                s,
                blocks_at(index),
                each(inputs, |row| &row[index]),
                &mut sums,
            );
        }
    } else {
        let inputs = each(starts, |start| {
            &strip.inputs.small[start..][..count * B::CHUNKS]
        });
        for index in 0..count {
            let inputs = each(inputs, |row| &row[index * B::CHUNKS..][..B::CHUNKS]);
            add_small_blocks(s, blocks_at(index), inputs, &mut sums);
        }
    }
    unrolled!(group in G => {
        for token in 0..T {
            stored[token][k_range.first_group + group] = sums[group][token].to_array();
        }
    });
}
