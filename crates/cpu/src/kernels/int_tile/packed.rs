//! Blocks that are unpacked as they are read.

use std::marker::PhantomData;

use super::shape::Shape;
use super::tile::{Stretch, Unpacked, tile};
use crate::format::{Block, Format, Zero};
use crate::kernels::matmul::Strip;
use crate::layout::{Groups, STRIPES};
use crate::simd::{Dot, Ints, LANES, Simd, ZERO, prefetch};

/// How far ahead of its reads a kernel asks for each stripe, besides one block.
const PREFETCH_BYTES: usize = 1024;

pub struct Packed<'a, S, F>(Block<'a, S>, Ahead, PhantomData<F>);

/// What to prefetch while a block is read: all of it from one stripe or, for a large block, a part from each.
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
    pub const FORM: Shape = Shape::of(&F::RECIPE, Self::BLOCK_CHUNKS, S::DOT);

    /// What makes a small block's offset 128, so that one correction in the activations serves every type.
    const WIDENING: u32 = match F::RECIPE.zero {
        Zero::Offset(offset) if !Self::FORM.large => {
            assert!(offset as u32 == F::RECIPE.max_code.next_power_of_two() / 2 && offset >= 8);
            128 / offset as u32
        }
        _ => 1,
    };

    /// Whether codes lose an offset of 128 and become signed.
    const SIGNED: bool = matches!(S::DOT, Dot::SignedQuads)
        && matches!(F::RECIPE.zero, Zero::Offset(offset) if offset as u32 * Self::WIDENING == 128);

    #[inline(always)]
    pub fn at(s: S, weights: Groups<'a>, index: usize) -> Self {
        let bytes = weights.block(index, Self::BYTES);
        let here = if Self::FORM.large { weights.front(index, Self::BYTES) } else { bytes.as_ptr() };
        let ahead =
            Ahead { start: here.wrapping_add(Self::BYTES + PREFETCH_BYTES), stride: weights.stride() };
        Self(Block { s, bytes }, ahead, PhantomData)
    }

    /// Two bytes of a word of scales, as 16-bit numbers.
    #[inline(always)]
    fn widen(word: S::I, first: usize, second: usize) -> S::I {
        word.shuffle([first as u8 % 4, ZERO, second as u8 % 4, ZERO]).add_halves(-F::RECIPE.sub_scale_offset)
    }
}

impl<S: Simd, F: Format> Unpacked<S> for Packed<'_, S, F> {
    const SHAPE: Shape = Self::FORM;
    const CHUNKS: usize = Self::BLOCK_CHUNKS;
    const IN_PANEL: bool = false;

    #[inline(always)]
    fn codes(self, chunk: usize, plane: usize, quad: usize) -> S::I {
        let codes = F::codes(self.0, chunk, quad);
        if const { Self::FORM.planes == 2 } {
            (codes >> (4 * plane)) & 0x0f0f_0f0f
        } else if const { matches!(S::DOT, Dot::Pairs) } {
            codes
        } else {
            (codes << Self::WIDENING.ilog2() as usize)
                ^ self.0.s.int(if Self::SIGNED { 0x8080_8080 } else { 0 })
        }
    }

    #[inline(always)]
    fn scale(self, group: usize) -> S::F {
        F::scale(self.0, group) * self.0.s.float(1.0 / Self::WIDENING as f32)
    }

    #[inline(always)]
    fn min_scale(self) -> S::F {
        F::min_scale(self.0) * self.0.s.float(if Self::FORM.large { 1.0 } else { -1.0 / 128.0 })
    }

    #[inline(always)]
    fn sub_scale(self, group: usize) -> S::I {
        let word = F::sub_scales(self.0, group / 4);
        if const { matches!(S::DOT, Dot::Pairs) } {
            return Self::widen(word, group, group);
        }
        word.shuffle([group as u8 % 4, ZERO, ZERO, ZERO]) + self.0.s.int(-F::RECIPE.sub_scale_offset as u32)
    }

    #[inline(always)]
    fn sum_factors(self, pair: usize) -> S::I {
        match F::RECIPE.zero {
            _ if Self::SIGNED => self.0.s.int(0),
            Zero::Minimum => Self::widen(F::sub_mins(self.0, pair / 2), 2 * pair, 2 * pair + 1),
            Zero::Offset(offset) => {
                Self::widen(F::sub_scales(self.0, pair / 2), 2 * pair, 2 * pair + 1).mul_halves(-offset)
            }
        }
    }

    #[inline(always)]
    fn read_ahead(self, chunk: usize) {
        let share = Self::BYTES / Self::CHUNKS;
        let (stripe, part) =
            if Self::FORM.large { (chunk / (8 / STRIPES), chunk % (8 / STRIPES)) } else { (0, chunk) };
        for line in 0..share.div_ceil(64) {
            prefetch(self.1.start.wrapping_add(stripe * self.1.stride + part * share + 64 * line));
        }
    }
}

/// For a strip with one entry.
#[inline(never)]
pub fn multiply<S: Simd, F: Format>(s: S, strip: &mut Strip, packed: Groups, stretch: Stretch) {
    s.run(
        #[inline(always)]
        || {
            tile::<S, _, 1, 1>(
                s,
                strip,
                0,
                &stretch,
                #[inline(always)]
                |index| [Packed::<S, F>::at(s, packed, index)],
            )
        },
    )
}
