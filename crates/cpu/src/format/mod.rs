//! One unpacker per weight type, each reading sixteen rows at once.
//!
//! In [packed](crate::layout) weights, a vector load gives one field of every row, so a lane is an output and
//! no sum ever crosses lanes.
//!
//! An unpacker turns a block into small unsigned codes and their scales, exactly:
//!
//! - with 256-value blocks, `scale * sub_scale * (code - offset) + min_scale * sub_min`;
//! - with smaller blocks, `scale * (code - offset) + min_scale`.

mod codebook;
mod k_quants;
mod small_blocks;

use std::ops::Range;

use guanaco_quant::WeightType;

use crate::simd::{Ints, LANES, Simd};

/// How a type's codes and scales combine.
pub struct Recipe {
    /// Values that share a scale: 16 or 32.
    pub group: usize,
    pub max_code: u32,
    pub zero: Zero,
    /// Subtracted from each byte of [`Format::sub_scales`].
    pub sub_scale_offset: i16,
    pub from_codebook: bool,
}

impl Recipe {
    const fn new(group: usize, max_code: u32, zero: Zero) -> Self {
        Self { group, max_code, zero, sub_scale_offset: 0, from_codebook: false }
    }

    const fn codebook(group: usize, offset: i16) -> Self {
        Self { from_codebook: true, ..Self::new(group, 2 * offset as u32, Zero::Offset(offset)) }
    }
}

/// How unsigned codes reach negative weights.
#[derive(Clone, Copy)]
pub enum Zero {
    /// This code stands for 0. In blocks below 256 values, it is 8, 16 or 128, in the middle of the codes.
    Offset(i16),
    /// Each group has its own minimum.
    Minimum,
}

pub trait Format: 'static {
    const TYPE: WeightType;
    const RECIPE: Recipe;

    /// The codes of values `32 * chunk + 4 * quad` and the next three, one in each byte.
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I;

    #[inline(always)]
    fn scale<S: Simd>(block: Block<S>, _group: usize) -> S::F {
        block.half(const { short_fields(Self::TYPE).start })
    }

    #[inline(always)]
    fn min_scale<S: Simd>(block: Block<S>) -> S::F {
        block.s.float(0.0)
    }

    /// The integer scales of groups `4 * word` and the next three, one in each byte.
    #[inline(always)]
    fn sub_scales<S: Simd>(block: Block<S>, _word: usize) -> S::I {
        block.s.int(0x0101_0101)
    }

    #[inline(always)]
    fn sub_mins<S: Simd>(block: Block<S>, _word: usize) -> S::I {
        block.s.int(0)
    }
}

/// Something to do with a format that is known only at run time.
pub trait Visitor {
    type Output;
    fn quantised<F: Format>(self) -> Self::Output;
    fn float(self, ty: WeightType) -> Self::Output;
}

pub fn visit<V: Visitor>(ty: WeightType, visitor: V) -> V::Output {
    macro_rules! dispatch {
        ($($module:ident: $($name:ident)*;)*) => {
            match ty {
                WeightType::F32 | WeightType::F16 | WeightType::BF16 => visitor.float(ty),
                $($(WeightType::$name => visitor.quantised::<$module::$name>(),)*)*
            }
        };
    }
    dispatch! {
        small_blocks: Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 IQ4_NL MXFP4 NVFP4 Q1_0 Q2_0;
        k_quants: Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_XS TQ1_0 TQ2_0;
        codebook: IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S;
    }
}

/// The bytes of a block that are packed two at a time (or as one, if there is only one). The others go
/// four at a time.
pub const fn short_fields(ty: WeightType) -> Range<usize> {
    use WeightType::*;
    match ty {
        F32 | NVFP4 | IQ1_M => 0..0,
        MXFP4 => 0..1,
        F16 | BF16 | Q4_0 | Q5_0 | Q8_0 | IQ4_NL | Q1_0 | Q2_0 => 0..2,
        IQ1_S | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S => 0..2,
        Q4_1 | Q5_1 | Q4_K | Q5_K | IQ4_XS => 0..4,
        Q3_K | Q6_K | TQ1_0 | TQ2_0 => ty.block_bytes() - 2..ty.block_bytes(),
        Q2_K => 80..84,
    }
}

/// One block of sixteen rows. Fields are addressed by their byte offset in an ordinary block.
#[derive(Clone, Copy)]
pub struct Block<'a, S> {
    pub s: S,
    pub bytes: &'a [u8],
}

impl<'a, S: Simd> Block<'a, S> {
    #[inline(always)]
    fn field<const N: usize>(self, offset: usize) -> &'a [u8; N] {
        self.bytes[offset * LANES..].first_chunk().expect("the field is inside the block")
    }

    #[inline(always)]
    fn word(self, offset: usize) -> S::I {
        self.s.load_ints(self.field(offset))
    }

    #[inline(always)]
    fn half(self, offset: usize) -> S::F {
        self.s.load_f16(self.field(offset))
    }

    /// Four-bit codes stored from `offset` on, the first `quads` quads in low nibbles and the next in high.
    #[inline(always)]
    fn nibbles(self, offset: usize, quads: usize, quad: usize) -> S::I {
        bits_of_bytes(self.word(offset + 4 * (quad % quads)), 4 * (quad / quads), 4, 0)
    }
}

/// Bits `from..from + count` of each byte, moved to bit `to`, with all others cleared.
#[inline(always)]
fn bits_of_bytes<I: Ints>(word: I, from: usize, count: usize, to: usize) -> I {
    let moved = if from >= to { word >> (from - to) } else { word << (to - from) };
    moved & (0x0101_0101 * (((1 << count) - 1) << to))
}

/// Bits `4 * quad` to `4 * quad + 3` of the word, one per byte, as 0xff or 0.
#[inline(always)]
fn spread_bits<I: Ints>(word: I, quad: usize) -> I {
    let picks = 0x0804_0201 << (4 * (quad % 2));
    (word.shuffle([quad as u8 / 2; 4]) & picks).equal_bytes(picks)
}

/// The four two-bit fields of one byte of the word, one per byte.
#[inline(always)]
fn spread_crumbs<I: Ints>(word: I, byte: usize) -> I {
    let picked = word.shuffle([byte as u8; 4]) & 0xc030_0c03;
    ((picked | (picked >> 4)) & 0x0f0f_0f0f).look_up(&[0, 1, 2, 3, 1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0])
}

/// The four nibbles of one half of the word, one per byte.
#[inline(always)]
fn spread_nibbles<I: Ints>(word: I, half: usize) -> I {
    let first = 2 * half as u8;
    let doubled = word.shuffle([first, first, first + 1, first + 1]);
    (doubled & 0x000f_000f) | ((doubled >> 4) & 0x0f00_0f00)
}

/// A table of signed levels as codes.
const fn with_offset(levels: [i8; 16], offset: i16) -> [u8; 16] {
    let mut codes = [0; 16];
    let mut index = 0;
    while index < 16 {
        codes[index] = (levels[index] as i16 + offset) as u8;
        index += 1;
    }
    codes
}
