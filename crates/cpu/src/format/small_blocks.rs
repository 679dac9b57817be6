//! Types with a float scale for every 16 to 128 values. `guanaco_quant` describes their layouts.

#![allow(non_camel_case_types, clippy::upper_case_acronyms)]

use guanaco_quant::{WeightType, codebook};

use super::{Block, Encoding, Format, ZeroPoint, spread_bits, spread_two_bit_fields, with_offset};
use crate::simd::{Floats, Ints, Simd};

pub const IQ4_CODES: [u8; 16] = with_offset(codebook::IQ4, 128);
const FP4_CODES: [u8; 16] = with_offset(codebook::FP4_DOUBLED, 16);

pub struct Q4_0;

impl Format for Q4_0 {
    const TYPE: WeightType = WeightType::Q4_0;
    const ENCODING: Encoding = Encoding::new(32, 15, ZeroPoint::Offset(8));

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _chunk: usize, quad: usize) -> S::I {
        block.nibbles(2, 4, quad)
    }
}

pub struct Q4_1;

impl Format for Q4_1 {
    const TYPE: WeightType = WeightType::Q4_1;
    const ENCODING: Encoding = Encoding::new(32, 15, ZeroPoint::Minimum);

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _chunk: usize, quad: usize) -> S::I {
        block.nibbles(4, 4, quad)
    }

    #[inline(always)]
    fn min_scale<S: Simd>(block: Block<S>) -> S::F {
        block.half(2)
    }
}

pub struct Q5_0;

impl Format for Q5_0 {
    const TYPE: WeightType = WeightType::Q5_0;
    const ENCODING: Encoding = Encoding::new(32, 31, ZeroPoint::Offset(16));

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _chunk: usize, quad: usize) -> S::I {
        block.nibbles(6, 4, quad) | (spread_bits(block.word(2), quad) & 0x1010_1010)
    }
}

pub struct Q5_1;

impl Format for Q5_1 {
    const TYPE: WeightType = WeightType::Q5_1;
    const ENCODING: Encoding = Encoding::new(32, 31, ZeroPoint::Minimum);

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _chunk: usize, quad: usize) -> S::I {
        block.nibbles(8, 4, quad) | (spread_bits(block.word(4), quad) & 0x1010_1010)
    }

    #[inline(always)]
    fn min_scale<S: Simd>(block: Block<S>) -> S::F {
        block.half(2)
    }
}

pub struct Q8_0;

impl Format for Q8_0 {
    const TYPE: WeightType = WeightType::Q8_0;
    const ENCODING: Encoding = Encoding::new(32, 255, ZeroPoint::Offset(128));

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _chunk: usize, quad: usize) -> S::I {
        block.word(2 + 4 * quad) ^ block.s.int(0x8080_8080)
    }
}

pub struct IQ4_NL;

impl Format for IQ4_NL {
    const TYPE: WeightType = WeightType::IQ4_NL;
    const ENCODING: Encoding = Encoding::new(32, 255, ZeroPoint::Offset(128));

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _chunk: usize, quad: usize) -> S::I {
        block.nibbles(2, 4, quad).look_up(&IQ4_CODES)
    }
}

pub struct MXFP4;

impl Format for MXFP4 {
    const TYPE: WeightType = WeightType::MXFP4;
    const ENCODING: Encoding = Encoding::new(32, 28, ZeroPoint::Offset(16));

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _chunk: usize, quad: usize) -> S::I {
        block.nibbles(1, 4, quad).look_up(&FP4_CODES)
    }

    #[inline(always)]
    fn scale<S: Simd>(block: Block<S>, _sub_block: usize) -> S::F {
        // Half of 2^(byte - 127), since the levels are doubled. The two subnormal scales become 0.
        let exponent = block.s.load_u8(block.field(0)).max_unsigned(block.s.int(1));
        ((exponent + block.s.int(u32::MAX)) << 23).as_floats()
    }
}

pub struct NVFP4;

impl Format for NVFP4 {
    const TYPE: WeightType = WeightType::NVFP4;
    const ENCODING: Encoding = Encoding::new(16, 28, ZeroPoint::Offset(16));

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I {
        block
            .nibbles(4 + 16 * chunk + 8 * (quad / 4), 2, quad % 4)
            .look_up(&FP4_CODES)
    }

    #[inline(always)]
    fn scale<S: Simd>(block: Block<S>, sub_block: usize) -> S::F {
        let (s, stored) = (block.s, block.word(0));
        // The E4M3 pattern for NaN counts as 0.
        let bytes = stored ^ (stored.equal_bytes(0x7f7f_7f7f) & 0x7f7f_7f7f);
        // Rebiased to half its value, since the levels are doubled. That reads a subnormal as if it
        // had a leading 1; the second term, smaller only then, takes it away.
        let normal = ((((bytes >> (8 * sub_block)) & 0x7f) << 20) + s.int(119 << 23)).as_floats();
        normal.at_most(normal.mul_add(s.float(2.0), s.float(-1.0 / 128.0)))
    }
}

pub struct Q1_0;

impl Format for Q1_0 {
    const TYPE: WeightType = WeightType::Q1_0;
    const ENCODING: Encoding = Encoding::new(32, 9, ZeroPoint::Offset(8));

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I {
        (spread_bits(block.word(2 + 4 * chunk), quad) & 0x0202_0202) + block.s.int(0x0707_0707)
    }
}

pub struct Q2_0;

impl Format for Q2_0 {
    const TYPE: WeightType = WeightType::Q2_0;
    const ENCODING: Encoding = Encoding::new(32, 10, ZeroPoint::Offset(8));

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I {
        spread_two_bit_fields(block.word(2 + 8 * chunk + quad / 4 * 4), quad % 4)
            + block.s.int(0x0707_0707)
    }
}
