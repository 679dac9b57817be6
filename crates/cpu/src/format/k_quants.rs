//! Types with 256-value blocks of plain codes. `guanaco_quant` describes their layouts.

#![allow(non_camel_case_types)]

use guanaco_quant::WeightType;

use super::small_blocks::IQ4_CODES;
use super::{
    Block, Encoding, Format, ZeroPoint, bits_of_bytes, spread_nibbles, spread_two_bit_fields,
};
use crate::simd::{Ints, Simd};

/// Two-bit fields stored from `offset` on, four chunks to 32 bytes, moved to bit `to`.
#[inline(always)]
fn two_bit_fields<S: Simd>(
    block: Block<S>,
    offset: usize,
    chunk: usize,
    quad: usize,
    to: usize,
) -> S::I {
    bits_of_bytes(
        block.word(offset + 32 * (chunk / 4) + 4 * quad),
        2 * (chunk % 4),
        2,
        to,
    )
}

/// Q4_K's and Q5_K's six-bit scales (`which` is 0) or minimums (1).
#[inline(always)]
fn six_bit_scales<S: Simd>(block: Block<S>, which: usize, word: usize) -> S::I {
    let first_four = block.word(4 + 4 * which);
    if word == 0 {
        return first_four & 0x3f3f_3f3f;
    }
    bits_of_bytes(block.word(12), 4 * which, 4, 0) | bits_of_bytes(first_four, 6, 2, 4)
}

pub struct Q2_K;

impl Format for Q2_K {
    const TYPE: WeightType = WeightType::Q2_K;
    const ENCODING: Encoding = Encoding::new(16, 3, ZeroPoint::Minimum);

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I {
        two_bit_fields(block, 16, chunk, quad, 0)
    }

    #[inline(always)]
    fn min_scale<S: Simd>(block: Block<S>) -> S::F {
        block.s.float(0.0) - block.half(82)
    }

    #[inline(always)]
    fn sub_scales<S: Simd>(block: Block<S>, word: usize) -> S::I {
        block.nibbles(0, 4, word)
    }

    #[inline(always)]
    fn sub_mins<S: Simd>(block: Block<S>, word: usize) -> S::I {
        block.nibbles(0, 4, 4 + word)
    }
}

pub struct Q3_K;

impl Format for Q3_K {
    const TYPE: WeightType = WeightType::Q3_K;
    const ENCODING: Encoding = Encoding {
        sub_scale_offset: 32,
        ..Encoding::new(16, 7, ZeroPoint::Offset(4))
    };

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I {
        two_bit_fields(block, 32, chunk, quad, 0) | bits_of_bytes(block.word(4 * quad), chunk, 1, 2)
    }

    #[inline(always)]
    fn sub_scales<S: Simd>(block: Block<S>, word: usize) -> S::I {
        block.nibbles(96, 2, word) | bits_of_bytes(block.word(104), 2 * word, 2, 4)
    }
}

pub struct Q4_K;

impl Format for Q4_K {
    const TYPE: WeightType = WeightType::Q4_K;
    const ENCODING: Encoding = Encoding::new(32, 15, ZeroPoint::Minimum);

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I {
        block.nibbles(16 + 32 * (chunk / 2), 8, 8 * (chunk % 2) + quad)
    }

    #[inline(always)]
    fn min_scale<S: Simd>(block: Block<S>) -> S::F {
        block.s.float(0.0) - block.half(2)
    }

    #[inline(always)]
    fn sub_scales<S: Simd>(block: Block<S>, word: usize) -> S::I {
        six_bit_scales(block, 0, word)
    }

    #[inline(always)]
    fn sub_mins<S: Simd>(block: Block<S>, word: usize) -> S::I {
        six_bit_scales(block, 1, word)
    }
}

pub struct Q5_K;

impl Format for Q5_K {
    const TYPE: WeightType = WeightType::Q5_K;
    const ENCODING: Encoding = Encoding::new(32, 31, ZeroPoint::Minimum);

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I {
        let low = block.nibbles(48 + 32 * (chunk / 2), 8, 8 * (chunk % 2) + quad);
        low | bits_of_bytes(block.word(16 + 4 * quad), chunk, 1, 4)
    }

    #[inline(always)]
    fn min_scale<S: Simd>(block: Block<S>) -> S::F {
        block.s.float(0.0) - block.half(2)
    }

    #[inline(always)]
    fn sub_scales<S: Simd>(block: Block<S>, word: usize) -> S::I {
        six_bit_scales(block, 0, word)
    }

    #[inline(always)]
    fn sub_mins<S: Simd>(block: Block<S>, word: usize) -> S::I {
        six_bit_scales(block, 1, word)
    }
}

pub struct Q6_K;

impl Format for Q6_K {
    const TYPE: WeightType = WeightType::Q6_K;
    const ENCODING: Encoding = Encoding {
        sub_scale_offset: 128,
        ..Encoding::new(16, 63, ZeroPoint::Offset(32))
    };

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I {
        block.nibbles(64 * (chunk / 4), 16, 8 * (chunk % 4) + quad)
            | two_bit_fields(block, 128, chunk, quad, 4)
    }

    #[inline(always)]
    fn sub_scales<S: Simd>(block: Block<S>, word: usize) -> S::I {
        block.word(192 + 4 * word) ^ block.s.int(0x8080_8080)
    }
}

pub struct IQ4_XS;

impl Format for IQ4_XS {
    const TYPE: WeightType = WeightType::IQ4_XS;
    const ENCODING: Encoding = Encoding {
        sub_scale_offset: 32,
        ..Encoding::new(32, 255, ZeroPoint::Offset(128))
    };

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I {
        block.nibbles(8 + 16 * chunk, 4, quad).look_up(&IQ4_CODES)
    }

    #[inline(always)]
    fn sub_scales<S: Simd>(block: Block<S>, word: usize) -> S::I {
        spread_nibbles(block.word(4), word)
            | (spread_two_bit_fields(block.s.load_u16(block.field(2)), word) << 4)
    }
}

pub struct TQ1_0;

impl Format for TQ1_0 {
    const TYPE: WeightType = WeightType::TQ1_0;
    const ENCODING: Encoding = Encoding::new(32, 2, ZeroPoint::Offset(1));

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I {
        let (offset, digit) = match 8 * chunk + quad {
            0..40 => (4 * quad, chunk),
            index @ 40..60 => (32 + 4 * (index % 4), index / 4 - 10),
            index => (48, index - 60),
        };
        // A byte is a base-3 fraction: shift its earlier digits out, then take the whole part of 3
        // times it.
        let (word, shift) = (block.word(offset), [1, 3, 9, 27, 81][digit]);
        let even = ((word & 0x00ff_00ff).mul_halves(shift) & 0x00ff_00ff).mul_halves(3);
        let odd = (((word >> 8) & 0x00ff_00ff).mul_halves(shift) & 0x00ff_00ff).mul_halves(3);
        ((even >> 8) & 0x0003_0003) | (odd & 0x0300_0300)
    }
}

pub struct TQ2_0;

impl Format for TQ2_0 {
    const TYPE: WeightType = WeightType::TQ2_0;
    const ENCODING: Encoding = Encoding::new(32, 3, ZeroPoint::Offset(1));

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I {
        two_bit_fields(block, 0, chunk, quad, 0)
    }
}
