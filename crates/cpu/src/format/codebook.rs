//! Types whose values come from a codebook. `guanaco_quant` describes their layouts.
//!
//! Eight values are first brought into one word, a nibble each: three bits name the level and the
//! fourth is the sign. Byte `i` has value `i` below value `i + 4`, so from there they unpack like
//! any four-bit type, and one gather serves two quads. IQ3 entries have four values, and use the
//! low nibbles alone.

#![allow(non_camel_case_types)]

use guanaco_quant::{WeightType, codebook};

use super::{Block, Encoding, Format, bits_of_bytes, spread_bits, spread_nibbles, with_offset};
use crate::simd::{Ints, LANES, Simd, ZERO};

/// Magnitudes, ascending, with the largest repeated to fill the table.
type Levels = [u8; 8];

const IQ2_LEVELS: Levels = [8, 25, 43, 43, 43, 43, 43, 43];
const IQ3_XXS_LEVELS: Levels = [4, 12, 20, 28, 36, 44, 52, 62];
const IQ3_S_LEVELS: Levels = [1, 3, 5, 7, 9, 11, 13, 15];

static IQ2_XXS_WORDS: [u32; 256] = level_words(&codebook::IQ2_XXS, IQ2_LEVELS);
static IQ2_XS_WORDS: [u32; 512] = level_words(&codebook::IQ2_XS, IQ2_LEVELS);
static IQ2_S_WORDS: [u32; 1024] = level_words(&codebook::IQ2_S, IQ2_LEVELS);
static IQ3_XXS_WORDS: [u32; 256] = level_words(&codebook::IQ3_XXS, IQ3_XXS_LEVELS);
static IQ3_S_WORDS: [u32; 512] = level_words(&codebook::IQ3_S, IQ3_S_LEVELS);
static IQ1_WORDS: [u32; 2048] = level_words(
    &bytemuck::must_cast::<_, [[u8; 8]; 2048]>(codebook::IQ1),
    [0xff, 0, 1, 1, 1, 1, 1, 1],
);

const IQ2_CODES: [u8; 16] = signed_codes(IQ2_LEVELS);
const IQ3_XXS_CODES: [u8; 16] = signed_codes(IQ3_XXS_LEVELS);
const IQ3_S_CODES: [u8; 16] = signed_codes(IQ3_S_LEVELS);
/// In eighths: -1, 0 and 1, moved up by one eighth or, with the sign bit, down.
const IQ1_CODES: [u8; 16] = with_offset([-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7, 0, 0, 0, 0, 0], 9);

const fn level_words<const WIDTH: usize, const N: usize>(
    entries: &[[u8; WIDTH]; N],
    levels: Levels,
) -> [u32; N] {
    let mut words = [0; N];
    let mut index = 0;
    while index < N * WIDTH {
        let (entry, value) = (index / WIDTH, index % WIDTH);
        let mut level = 0;
        while levels[level] != entries[entry][value] {
            level += 1;
        }
        words[entry] |= (level as u32) << (8 * (value % 4) + 4 * (value / 4));
        index += 1;
    }
    words
}

/// The offset is the largest level.
const fn signed_codes(levels: Levels) -> [u8; 16] {
    let mut codes = [0; 16];
    let mut index = 0;
    while index < 8 {
        codes[index] = levels[7] + levels[index];
        codes[index + 8] = levels[7] - levels[index];
        index += 1;
    }
    codes
}

#[inline(always)]
fn quad_of<I: Ints>(octet: I, quad: usize, codes: &[u8; 16]) -> I {
    bits_of_bytes(octet, 4 * (quad % 2), 4, 0).look_up(codes)
}

/// The eight bits of one byte of `signs`, each as the top bit of its value's nibble.
#[inline(always)]
fn sign_nibbles<S: Simd>(s: S, signs: S::I, byte: usize) -> S::I {
    ((signs.shuffle([byte as u8; 4]) & 0x8844_2211) + s.int(0x0044_6677)) & 0x8888_8888
}

/// Gives each seven-bit byte the eighth sign, which makes the count of negative values even.
#[inline(always)]
fn with_parity<I: Ints>(signs: I) -> I {
    const ODD: u8 = 0x80;
    let folded = (signs ^ (signs >> 4)) & 0x0f0f_0f0f;
    signs
        | folded.look_up(&[
            0, ODD, ODD, 0, ODD, 0, 0, ODD, ODD, 0, 0, ODD, 0, ODD, ODD, 0,
        ])
}

/// Four sign bytes from the low 28 bits of a word.
#[inline(always)]
fn signs_of_word<I: Ints>(word: I) -> I {
    let pairs = (word & 0x3fff) | ((word << 2) & 0x3fff_0000);
    with_parity((pairs & 0x007f_007f) | ((pairs << 1) & 0x7f00_7f00))
}

/// `2 * n + 1` for each byte.
#[inline(always)]
fn odd_scales<S: Simd>(s: S, bytes: S::I) -> S::I {
    (bytes << 1) | s.int(0x0101_0101)
}

/// The scales in the top nibbles of four words that lie `stride` apart.
#[inline(always)]
fn top_nibble_scales<S: Simd>(block: Block<S>, offset: usize, stride: usize) -> S::I {
    let mut bytes = block.s.int(0);
    for byte in 0..4 {
        bytes = bytes | ((block.word(offset + stride * byte) >> 28) << (8 * byte));
    }
    odd_scales(block.s, bytes)
}

/// `count` bits from bit `bit` on, in an array of bits stored from `offset` on. They lie within one
/// word.
#[inline(always)]
fn bit_field<S: Simd>(block: Block<S>, offset: usize, bit: usize, count: usize) -> S::I {
    (block.word(offset + bit / 32 * 4) >> (bit % 32)) & ((1 << count) - 1)
}

/// `high` has the entry number's top three bits, and `shifts_down` is 0 or 1.
#[inline(always)]
fn iq1_quad<I: Ints>(low: I, high: I, shifts_down: I, quad: usize) -> I {
    let signs = shifts_down.shuffle([0; 4]).mul_halves(0x88);
    quad_of(
        (low | (high << 8)).gather(&IQ1_WORDS) | signs,
        quad,
        &IQ1_CODES,
    )
}

pub struct IQ1_S;

impl Format for IQ1_S {
    const TYPE: WeightType = WeightType::IQ1_S;
    const ENCODING: Encoding = Encoding::codebook(32, 9);

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I {
        let low = bit_field(block, 2, 32 * chunk + 8 * (quad / 2), 8);
        let high = bit_field(block, 34, 16 * chunk + 3 * (quad / 2), 3);
        iq1_quad(low, high, bit_field(block, 34, 16 * chunk + 15, 1), quad)
    }

    #[inline(always)]
    fn scale<S: Simd>(block: Block<S>, _sub_block: usize) -> S::F {
        block.half(0) * block.s.float(1.0 / 8.0)
    }

    #[inline(always)]
    fn sub_scales<S: Simd>(block: Block<S>, word: usize) -> S::I {
        let first = block.word(34 + 8 * word).shuffle([1, 3, ZERO, ZERO]);
        let second = block.word(38 + 8 * word).shuffle([ZERO, ZERO, 1, 3]);
        odd_scales(block.s, bits_of_bytes(first | second, 4, 3, 0))
    }
}

pub struct IQ1_M;

impl Format for IQ1_M {
    const TYPE: WeightType = WeightType::IQ1_M;
    const ENCODING: Encoding = Encoding::codebook(16, 9);

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I {
        let octet = 4 * chunk + quad / 2;
        let (high, shifts_down) = (
            bit_field(block, 32, 4 * octet, 3),
            bit_field(block, 32, 4 * octet + 3, 1),
        );
        iq1_quad(bit_field(block, 0, 8 * octet, 8), high, shifts_down, quad)
    }

    #[inline(always)]
    fn scale<S: Simd>(block: Block<S>, _sub_block: usize) -> S::F {
        // An f16, scattered over the top nibbles of the four 16-bit scale fields.
        let mut half = block.s.int(0);
        for nibble in 0..4 {
            half = half | (bit_field(block, 48, 16 * nibble + 12, 4) << (4 * nibble));
        }
        let (lanes, mut halves) = (half.to_bytes(), [[0; 2]; LANES]);
        for (half, lane) in halves.iter_mut().zip(lanes.as_chunks::<4>().0) {
            *half = [lane[0], lane[1]];
        }
        block.s.load_f16(&bytemuck::must_cast(halves)) * block.s.float(1.0 / 8.0)
    }

    #[inline(always)]
    fn sub_scales<S: Simd>(block: Block<S>, word: usize) -> S::I {
        let mut bytes = block.s.int(0);
        for byte in 0..4 {
            bytes = bytes | (bit_field(block, 48, 16 * word + 3 * byte, 3) << (8 * byte));
        }
        odd_scales(block.s, bytes)
    }
}

pub struct IQ2_XXS;

impl Format for IQ2_XXS {
    const TYPE: WeightType = WeightType::IQ2_XXS;
    const ENCODING: Encoding = Encoding::codebook(32, 43);

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I {
        let levels = block
            .s
            .gather_by_byte(block.field(2 + 8 * chunk), quad / 2, &IQ2_XXS_WORDS);
        let signs = sign_nibbles(block.s, signs_of_word(block.word(6 + 8 * chunk)), quad / 2);
        quad_of(levels | signs, quad, &IQ2_CODES)
    }

    #[inline(always)]
    fn scale<S: Simd>(block: Block<S>, _sub_block: usize) -> S::F {
        block.half(0) * block.s.float(1.0 / 8.0)
    }

    #[inline(always)]
    fn sub_scales<S: Simd>(block: Block<S>, word: usize) -> S::I {
        top_nibble_scales(block, 6 + 32 * word, 8)
    }
}

pub struct IQ2_XS;

impl Format for IQ2_XS {
    const TYPE: WeightType = WeightType::IQ2_XS;
    const ENCODING: Encoding = Encoding::codebook(16, 43);

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I {
        let (word, half) = (block.word(2 + 8 * chunk + quad / 4 * 4), quad / 2 % 2);
        let signs = sign_nibbles(block.s, with_parity((word >> 9) & 0x007f_007f), 2 * half);
        quad_of(
            (word >> (16 * half)).gather(&IQ2_XS_WORDS) | signs,
            quad,
            &IQ2_CODES,
        )
    }

    #[inline(always)]
    fn scale<S: Simd>(block: Block<S>, _sub_block: usize) -> S::F {
        block.half(0) * block.s.float(1.0 / 8.0)
    }

    #[inline(always)]
    fn sub_scales<S: Simd>(block: Block<S>, word: usize) -> S::I {
        odd_scales(
            block.s,
            spread_nibbles(block.word(66 + word / 2 * 4), word % 2),
        )
    }
}

pub struct IQ2_S;

impl Format for IQ2_S {
    const TYPE: WeightType = WeightType::IQ2_S;
    const ENCODING: Encoding = Encoding::codebook(16, 43);

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I {
        let octet = 4 * chunk + quad / 2;
        let entry = bit_field(block, 2, 8 * octet, 8) | (bit_field(block, 66, 2 * octet, 2) << 8);
        let signs = sign_nibbles(block.s, block.word(34 + 4 * chunk), quad / 2);
        quad_of(entry.gather(&IQ2_S_WORDS) | signs, quad, &IQ2_CODES)
    }

    #[inline(always)]
    fn scale<S: Simd>(block: Block<S>, _sub_block: usize) -> S::F {
        block.half(0) * block.s.float(1.0 / 8.0)
    }

    #[inline(always)]
    fn sub_scales<S: Simd>(block: Block<S>, word: usize) -> S::I {
        odd_scales(
            block.s,
            spread_nibbles(block.word(74 + word / 2 * 4), word % 2),
        )
    }
}

pub struct IQ3_XXS;

impl Format for IQ3_XXS {
    const TYPE: WeightType = WeightType::IQ3_XXS;
    const ENCODING: Encoding = Encoding::codebook(32, 62);

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I {
        let levels = block.s.gather_by_byte(
            block.field(2 + 8 * chunk + quad / 4 * 4),
            quad % 4,
            &IQ3_XXS_WORDS,
        );
        let signs = spread_bits(signs_of_word(block.word(66 + 4 * chunk)), quad) & 0x0808_0808;
        (levels | signs).look_up(&IQ3_XXS_CODES)
    }

    #[inline(always)]
    fn scale<S: Simd>(block: Block<S>, _sub_block: usize) -> S::F {
        block.half(0) * block.s.float(1.0 / 4.0)
    }

    #[inline(always)]
    fn sub_scales<S: Simd>(block: Block<S>, word: usize) -> S::I {
        top_nibble_scales(block, 66 + 16 * word, 4)
    }
}

pub struct IQ3_S;

impl Format for IQ3_S {
    const TYPE: WeightType = WeightType::IQ3_S;
    const ENCODING: Encoding = Encoding::codebook(32, 15);

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, quad: usize) -> S::I {
        let index = 8 * chunk + quad;
        let entry = bit_field(block, 2, 8 * index, 8) | (bit_field(block, 66, index, 1) << 8);
        let signs = spread_bits(block.word(74 + 4 * chunk), quad) & 0x0808_0808;
        (entry.gather(&IQ3_S_WORDS) | signs).look_up(&IQ3_S_CODES)
    }

    #[inline(always)]
    fn sub_scales<S: Simd>(block: Block<S>, word: usize) -> S::I {
        odd_scales(block.s, spread_nibbles(block.word(106), word))
    }
}
