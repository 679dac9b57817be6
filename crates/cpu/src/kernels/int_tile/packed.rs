//! The matrix-vector kernel, which unpacks weights in registers as it reads them.
//!
//! With one token each weight is used once, so storing unpacked codes would gain nothing, and the
//! speed is that of memory. The tile is therefore the smallest, one row group by one token, which
//! reads a row group's blocks from first to last. [`Packed`] also feeds the [panels](super::panel).
//!
//! ```text
//! stripe 0   | block 0 | block 2 | block 4 | ...       each block has 16 rows
//! stripe 1   | block 1 | block 3 | block 5 | ...
//!                ^ loads            ^ prefetches, one block and PREFETCH_BYTES ahead
//!                |
//!                +--> Format::codes --> byte dot product with a broadcast quad --> 16 sums
//! ```
//!
//! Prefetches are issued a few for each chunk, because a burst would fill the core's miss queue.

use std::marker::PhantomData;

use super::shape::BlockShape;
use super::tile::{KRange, Unpacked, tile};
use crate::format::{Block, Format, ZeroPoint};
use crate::kernels::matmul::Strip;
use crate::layout::{RowGroups, STRIPES};
use crate::simd::{Dot, Ints, LANES, Simd, ZERO, prefetch_near};

/// How far prefetching runs ahead of the loads in each stripe, on top of one block.
const PREFETCH_BYTES: usize = 1024;

/// One packed block of a row group, which unpacks each part when it is asked for.
pub struct Packed<'a, S, F>(Block<'a, S>, Ahead, PhantomData<F>);

/// What to prefetch while a block is read: all of it from one stripe or, for a large block, a part
/// from each.
#[derive(Clone, Copy)]
struct Ahead {
    start: *const u8,
    stride: usize,
}

impl<S: Copy, F> Copy for Packed<'_, S, F> {}

impl<S: Copy, F> Clone for Packed<'_, S, F> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, S: Simd, F: Format> Packed<'a, S, F> {
    pub const BYTES: usize = F::TYPE.block_bytes() * LANES;
    pub const BLOCK_CHUNKS: usize = F::TYPE.block_values() / 32;
    pub const BLOCK_SHAPE: BlockShape = BlockShape::of(&F::ENCODING, Self::BLOCK_CHUNKS, S::DOT);

    /// The factor that takes a small block's offset to 128: 16 for Q4_0, whose offset is 8. Codes
    /// are multiplied by it and the scale is divided by it, both exactly, so that the activations
    /// need only one correction for all types.
    const WIDENING: u32 = match F::ENCODING.zero_point {
        ZeroPoint::Offset(offset) if !Self::BLOCK_SHAPE.large => {
            assert!(offset as u32 == F::ENCODING.max_code.next_power_of_two() / 2 && offset >= 8);
            128 / offset as u32
        }
        _ => 1,
    };

    /// Whether the offset is 128 and the instruction set multiplies signed bytes. Flipping the top
    /// bit then subtracts the offset, and no correction is needed.
    const SIGNED: bool = matches!(S::DOT, Dot::SignedQuads)
        && matches!(F::ENCODING.zero_point, ZeroPoint::Offset(offset) if offset as u32 * Self::WIDENING == 128);

    #[inline(always)]
    pub fn at(s: S, weights: RowGroups<'a>, index: usize) -> Self {
        let bytes = weights.block(index, Self::BYTES);
        let here = if Self::BLOCK_SHAPE.large {
            weights.front(index, Self::BYTES)
        } else {
            bytes.as_ptr()
        };
        let ahead = Ahead {
            start: here.wrapping_add(Self::BYTES + PREFETCH_BYTES),
            stride: weights.stride(),
        };
        Self(Block { s, bytes }, ahead, PhantomData)
    }

    /// Two bytes from a word of sub-block scales, as the two i16 halves of each lane, less the
    /// offset that they are stored with.
    #[inline(always)]
    fn widen(word: S::I, first: usize, second: usize) -> S::I {
        word.shuffle([first as u8 % 4, ZERO, second as u8 % 4, ZERO])
            .add_halves(-F::ENCODING.sub_scale_offset)
    }
}

impl<S: Simd, F: Format> Unpacked<S> for Packed<'_, S, F> {
    const SHAPE: BlockShape = Self::BLOCK_SHAPE;
    const CHUNKS: usize = Self::BLOCK_CHUNKS;
    const IN_PANEL: bool = false;

    #[inline(always)]
    fn codes(self, chunk: usize, plane: usize, quad: usize) -> S::I {
        let codes = F::codes(self.0, chunk, quad);
        if const { Self::BLOCK_SHAPE.planes == 2 } {
            (codes >> (4 * plane)) & 0x0f0f_0f0f
        } else if const { matches!(S::DOT, Dot::Pairs) } {
            codes
        } else {
            (codes << Self::WIDENING.ilog2() as usize)
                ^ self.0.s.int(if Self::SIGNED { 0x8080_8080 } else { 0 })
        }
    }

    #[inline(always)]
    fn scale(self, sub_block: usize) -> S::F {
        F::scale(self.0, sub_block) * self.0.s.float(1.0 / Self::WIDENING as f32)
    }

    #[inline(always)]
    fn min_scale(self) -> S::F {
        F::min_scale(self.0)
            * self.0.s.float(if Self::BLOCK_SHAPE.large {
                1.0
            } else {
                -1.0 / 128.0
            })
    }

    #[inline(always)]
    fn sub_scale(self, sub_block: usize) -> S::I {
        let word = F::sub_scales(self.0, sub_block / 4);
        if const { matches!(S::DOT, Dot::Pairs) } {
            return Self::widen(word, sub_block, sub_block);
        }
        word.shuffle([sub_block as u8 % 4, ZERO, ZERO, ZERO])
            + self.0.s.int(-F::ENCODING.sub_scale_offset as u32)
    }

    #[inline(always)]
    fn sum_factors(self, pair: usize) -> S::I {
        match F::ENCODING.zero_point {
            _ if Self::SIGNED => self.0.s.int(0),
            ZeroPoint::Minimum => {
                Self::widen(F::sub_mins(self.0, pair / 2), 2 * pair, 2 * pair + 1)
            }
            ZeroPoint::Offset(offset) => {
                Self::widen(F::sub_scales(self.0, pair / 2), 2 * pair, 2 * pair + 1)
                    .mul_halves(-offset)
            }
        }
    }

    #[inline(always)]
    fn prefetch_next(self, chunk: usize) {
        let share = Self::BYTES / Self::CHUNKS;
        let (stripe, part) = if Self::BLOCK_SHAPE.large {
            (chunk / (8 / STRIPES), chunk % (8 / STRIPES))
        } else {
            (0, chunk)
        };
        for line in 0..share.div_ceil(64) {
            prefetch_near(
                self.1
                    .start
                    .wrapping_add(stripe * self.1.stride + part * share + 64 * line),
            );
        }
    }
}

/// Multiplies one row group by the only token of `strip`.
#[inline(never)]
pub fn multiply<S: Simd, F: Format>(s: S, strip: &mut Strip, packed: RowGroups, k_range: KRange) {
    s.run(
        #[inline(always)]
        || {
            tile::<S, _, 1, 1>(
                s,
                strip,
                0,
                &k_range,
                #[inline(always)]
                |index| [Packed::<S, F>::at(s, packed, index)],
            )
        },
    )
}
