//! Formats whose 4-bit codes pick one of 16 unevenly spaced levels.

use std::array;

use super::bits::{centred, f16_at, fill, join, unpack};
use crate::codebook::{FP4_DOUBLED, IQ4};

/// d (2), codes (16).
pub fn iq4_nl(block: &[u8; 18], out: &mut [f32; 32]) {
    fill(
        out,
        &unpack::<4, 16, _>(&block[2..]),
        [f16_at(block, 0)],
        level_of(&IQ4),
    );
}

/// d (2), the top 2 bits (2) and low 4 bits (4) of eight group scales, codes (128).
pub fn iq4_xs(block: &[u8; 136], out: &mut [f32; 256]) {
    let d = f16_at(block, 0);
    let scales = join(
        unpack::<4, 1, 8>(&block[4..]),
        4,
        unpack::<2, 1, 8>(&block[2..]),
    );
    fill(
        out,
        &unpack::<4, 16, _>(&block[8..]),
        scales.map(|scale| centred::<32>(d, scale)),
        level_of(&IQ4),
    );
}

/// A power-of-two scale as an exponent biased by 127 (1), E2M1 codes (16).
pub fn mxfp4(block: &[u8; 17], out: &mut [f32; 32]) {
    let halved_scale = power_of_two(i32::from(block[0]) - 128);
    fill(
        out,
        &unpack::<4, 16, _>(&block[1..]),
        [halved_scale],
        level_of(&FP4_DOUBLED),
    );
}

/// An unsigned E4M3 scale for each group of 16 (4), E2M1 codes (32).
pub fn nvfp4(block: &[u8; 36], out: &mut [f32; 64]) {
    let halved_scales: [_; 4] = array::from_fn(|group| 0.5 * unsigned_e4m3(block[group]));
    fill(
        out,
        &unpack::<4, 8, _>(&block[4..]),
        halved_scales,
        level_of(&FP4_DOUBLED),
    );
}

#[inline(always)]
fn level_of(levels: &[i8; 16]) -> impl Fn(f32, u8) -> f32 {
    |scale, code| scale * f32::from(levels[usize::from(code & 15)])
}

/// Goes through f64, in which the exponents that are subnormal in f32 need no special case.
pub fn power_of_two(exponent: i32) -> f32 {
    f64::from_bits(((exponent + 1023) as u64) << 52) as f32
}

pub fn unsigned_e4m3(byte: u8) -> f32 {
    const NAN: u8 = 0x7f;
    let (exponent, fraction) = ((byte >> 3) & 15, byte & 7);
    let significand = match (byte, exponent) {
        (NAN, _) => 0,
        (_, 0) => 2 * fraction,
        _ => 8 + fraction,
    };
    f32::from(significand) * power_of_two(i32::from(exponent) - 10)
}
