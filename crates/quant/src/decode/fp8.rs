//! FP8 in the E4M3 format: a sign, four bits of exponent with a bias of 7, and three of fraction.
//! It has no infinities, and its largest magnitude is 448.

use super::unsigned_e4m3;

const SIGN: u8 = 0x80;
const NAN: u8 = 0x7f;

/// One code (1).
pub fn e4m3(&[code]: &[u8; 1], [out]: &mut [f32; 1]) {
    let magnitude = match code & !SIGN {
        NAN => f32::NAN,
        magnitude => unsigned_e4m3(magnitude),
    };
    *out = f32::from_bits(magnitude.to_bits() | (u32::from(code & SIGN) << 24));
}

/// An f32 scale (4), codes (64).
pub fn scaled(&[a, b, c, d, ref codes @ ..]: &[u8; 68], out: &mut [f32; 64]) {
    let scale = f32::from_le_bytes([a, b, c, d]);
    for (&code, out) in codes.iter().zip(out) {
        e4m3(&[code], std::array::from_mut(out));
        *out *= scale;
    }
}
