//! The steps that blocks are written with: the inverses of the decoders'.

use half::f16;
use wide::{f32x8, i16x8, i32x8, u8x16};

pub const LARGEST_F16: f32 = f16::MAX.to_f32_const();

/// The nearest finite f16.
#[inline(always)]
pub fn to_stored(scale: f32) -> f32 {
    finite_f16(scale).to_f32()
}

pub fn each_to_stored(scales: f32x8) -> f32x8 {
    f32x8::from_array(scales.to_array().map(to_stored))
}

/// An f16 for a scale that small integers will multiply. Subnormal f16s are far apart, and rounding
/// one down would put the largest group out of reach.
pub fn to_stored_unit(scale: f32) -> f32 {
    const SPACING: f32 = f16::MIN_POSITIVE_SUBNORMAL.to_f32_const();
    if scale == 0.0 {
        0.0
    } else {
        to_stored(scale + (SPACING / 2.0).next_up().copysign(scale))
    }
}

#[inline(always)]
pub fn put_f16(block: &mut [u8], at: usize, scale: f32) {
    block[at..at + 2].copy_from_slice(&finite_f16(scale).to_le_bytes());
}

#[inline(always)]
fn finite_f16(number: f32) -> f16 {
    f16::from_f32(number.clamp(-LARGEST_F16, LARGEST_F16))
}

/// Sixteen codes as bytes.
#[inline(always)]
pub fn narrow(first: i32x8, second: i32x8) -> [u8; 16] {
    u8x16::narrow_i16x8(
        i16x8::from_i32x8_saturate(first),
        i16x8::from_i32x8_saturate(second),
    )
    .to_array()
}

/// Packs `BITS` bits of each code, from bit `lowest` up, into the start of `out`.
///
/// The bytes come in runs of `RUN`. A run holds `RUN` consecutive codes in its bytes' lowest bits,
/// the next `RUN` in the bits above those, and so on.
#[inline(always)]
pub fn pack<const BITS: usize, const RUN: usize>(codes: &[u8], lowest: u32, out: &mut [u8]) {
    let runs = out[..codes.len() * BITS / 8].as_chunks_mut::<RUN>().0;
    for (run, planes) in runs.iter_mut().zip(codes.chunks_exact(RUN * 8 / BITS)) {
        let mut bytes = [0; RUN];
        for (plane, codes) in planes.as_chunks::<RUN>().0.iter().enumerate() {
            for (byte, code) in bytes.iter_mut().zip(codes) {
                *byte |= ((code >> lowest) & ((1 << BITS) - 1)) << (plane * BITS);
            }
        }
        *run = bytes;
    }
}
