//! Formats with evenly spaced levels and one scale for the block.

use std::array;

use super::bits::{affine, centred, f16_at, fill, join, unpack};

/// d (2), 1-bit codes (16). The levels are -d and d.
pub fn q1_0(block: &[u8; 18], out: &mut [f32; 128]) {
    let codes = unpack::<1, 1, _>(&block[2..]);
    fill(out, &codes, [f16_at(block, 0)], |d, code| {
        centred::<1>(d, 2 * code)
    });
}

/// d (2), 2-bit codes (16).
pub fn q2_0(block: &[u8; 18], out: &mut [f32; 64]) {
    fill(
        out,
        &unpack::<2, 1, _>(&block[2..]),
        [f16_at(block, 0)],
        centred::<1>,
    );
}

/// d (2), 4-bit codes (16).
pub fn q4_0(block: &[u8; 18], out: &mut [f32; 32]) {
    fill(
        out,
        &unpack::<4, 16, _>(&block[2..]),
        [f16_at(block, 0)],
        centred::<8>,
    );
}

/// d (2), m (2), 4-bit codes (16).
pub fn q4_1(block: &[u8; 20], out: &mut [f32; 32]) {
    fill(
        out,
        &unpack::<4, 16, _>(&block[4..]),
        [(f16_at(block, 0), f16_at(block, 2))],
        affine,
    );
}

/// d (2), the codes' top bits (4), their low 4 bits (16).
pub fn q5_0(block: &[u8; 22], out: &mut [f32; 32]) {
    fill(
        out,
        &five_bit_codes(&block[2..]),
        [f16_at(block, 0)],
        centred::<16>,
    );
}

/// d (2), m (2), the codes' top bits (4), their low 4 bits (16).
pub fn q5_1(block: &[u8; 24], out: &mut [f32; 32]) {
    fill(
        out,
        &five_bit_codes(&block[4..]),
        [(f16_at(block, 0), f16_at(block, 2))],
        affine,
    );
}

/// d (2), two's complement codes (32).
pub fn q8_0(block: &[u8; 34], out: &mut [f32; 32]) {
    let codes = array::from_fn(|i| block[2 + i]);
    fill(out, &codes, [f16_at(block, 0)], |d, code| {
        d * f32::from(code.cast_signed())
    });
}

#[inline(always)]
fn five_bit_codes(bytes: &[u8]) -> [u8; 32] {
    join(unpack::<4, 16, _>(&bytes[4..]), 4, unpack::<1, 1, _>(bytes))
}
