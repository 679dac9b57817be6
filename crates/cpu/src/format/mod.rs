//! One unpacker for each weight type, which reads a block of sixteen rows at once.
//!
//! An unpacker addresses fields by their offset in the file's block. In [packed](crate::layout)
//! weights that load gives the field of all sixteen rows, so it is written like a scalar decoder
//! that works on one 32-bit word. It yields a *quad* at a time, the codes of four consecutive
//! values, because that is what a byte dot product instruction takes in each lane. For Q4_0:
//!
//! ```text
//! one lane of the word at byte 2      | v16 v0 | v17 v1 | v18 v2 | v19 v3 |   high and low nibbles
//!
//! quad 0 = word & 0x0f0f0f0f          |   v0   |   v1   |   v2   |   v3   |
//! quad 4 = word >> 4 & 0x0f0f0f0f     |   v16  |   v17  |   v18  |   v19  |
//! ```
//!
//! Every type is brought, exactly, to unsigned byte codes and scales in one of two forms, so the
//! [integer tile](crate::kernels::int_tile) knows nothing else about it. A weight is:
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
pub struct Encoding {
    /// How many values share a scale: 16 or 32.
    pub sub_block: usize,
    pub max_code: u32,
    pub zero_point: ZeroPoint,
    /// Subtracted from each byte of [`Format::sub_scales`].
    pub sub_scale_offset: i16,
    /// Whether codes come from table look-ups, which makes unpacking slow.
    pub from_codebook: bool,
}

impl Encoding {
    const fn new(sub_block: usize, max_code: u32, zero_point: ZeroPoint) -> Self {
        Self {
            sub_block,
            max_code,
            zero_point,
            sub_scale_offset: 0,
            from_codebook: false,
        }
    }

    const fn codebook(sub_block: usize, offset: i16) -> Self {
        Self {
            from_codebook: true,
            ..Self::new(sub_block, 2 * offset as u32, ZeroPoint::Offset(offset))
        }
    }
}

/// How unsigned codes represent negative weights.
#[derive(Clone, Copy)]
pub enum ZeroPoint {
    /// This code stands for 0. In blocks below 256 values, it is 8, 16 or 128, in the middle of the
    /// codes.
    Offset(i16),
    /// Each sub-block has its own minimum.
    Minimum,
}

pub trait Format: 'static {
    const TYPE: WeightType;
    const ENCODING: Encoding;

    /// Returns the codes of the four values from `32 * chunk + 4 * quad` on, one in each byte.
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I;

    #[inline(always)]
    fn scale<S: Simd>(block: Block<S>, _sub_block: usize) -> S::F {
        block.half(const { short_fields(Self::TYPE).start })
    }

    #[inline(always)]
    fn min_scale<S: Simd>(block: Block<S>) -> S::F {
        block.s.float(0.0)
    }

    /// The integer scales of the four sub-blocks from `4 * word` on, one in each byte.
    #[inline(always)]
    fn sub_scales<S: Simd>(block: Block<S>, _word: usize) -> S::I {
        block.s.int(0x0101_0101)
    }

    /// The integer minimums, laid out like [`Self::sub_scales`].
    #[inline(always)]
    fn sub_mins<S: Simd>(block: Block<S>, _word: usize) -> S::I {
        block.s.int(0)
    }
}

/// Code that is generic over the format, for [`visit`] to call with one chosen at run time.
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
                WeightType::F8_E4M3 | WeightType::F8_SCALED => visitor.float(ty),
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

/// The bytes of a block that are packed two at a time (or as one, if there is only one). The others
/// go four at a time.
pub const fn short_fields(ty: WeightType) -> Range<usize> {
    use WeightType::*;
    match ty {
        F32 | NVFP4 | IQ1_M => 0..0,
        MXFP4 | F8_E4M3 => 0..1,
        F8_SCALED => 4..68,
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
        self.bytes[offset * LANES..]
            .first_chunk()
            .expect("the field is inside the block")
    }

    #[inline(always)]
    fn word(self, offset: usize) -> S::I {
        self.s.load_ints(self.field(offset))
    }

    #[inline(always)]
    fn half(self, offset: usize) -> S::F {
        self.s.load_f16(self.field(offset))
    }

    /// Four-bit codes stored from `offset` on, the first `quads` quads in low nibbles and the next
    /// in high.
    #[inline(always)]
    fn nibbles(self, offset: usize, quads: usize, quad: usize) -> S::I {
        bits_of_bytes(
            self.word(offset + 4 * (quad % quads)),
            4 * (quad / quads),
            4,
            0,
        )
    }
}

/// Bits `from..from + count` of each byte, moved to bit `to`, with all others cleared.
#[inline(always)]
fn bits_of_bytes<I: Ints>(word: I, from: usize, count: usize, to: usize) -> I {
    let moved = if from >= to {
        word >> (from - to)
    } else {
        word << (to - from)
    };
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
fn spread_two_bit_fields<I: Ints>(word: I, byte: usize) -> I {
    let picked = word.shuffle([byte as u8; 4]) & 0xc030_0c03;
    ((picked | (picked >> 4)) & 0x0f0f_0f0f)
        .look_up(&[0, 1, 2, 3, 1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0])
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
