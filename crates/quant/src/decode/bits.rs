//! The steps that decoders are built from.

use std::array;

use half::f16;

#[inline(always)]
pub fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([bytes[at], bytes[at + 1]])
}

#[inline(always)]
pub fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(array::from_fn(|i| bytes[at + i]))
}

#[inline(always)]
pub fn f16_at(bytes: &[u8], at: usize) -> f32 {
    f16::from_bits(u16_at(bytes, at)).to_f32()
}

/// Unpacks `N` codes of `BITS` bits from the start of `bytes`.
///
/// The bytes come in runs of `RUN`. A run holds `RUN` consecutive codes in its bytes' lowest bits,
/// the next `RUN` in the bits above those, and so on. Runs of 1 are an ordinary bit stream.
#[inline(always)]
pub fn unpack<const BITS: usize, const RUN: usize, const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut codes = [0; N];
    let runs = bytes[..N * BITS / 8].as_chunks::<RUN>().0;
    for (run, planes) in runs.iter().zip(codes.chunks_exact_mut(RUN * 8 / BITS)) {
        for (plane, codes) in planes.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
            for (code, byte) in codes.iter_mut().zip(run) {
                *code = (byte >> (plane * BITS)) & ((1 << BITS) - 1);
            }
        }
    }
    codes
}

/// Joins codes that are stored in two parts, the lower of which has `low_bits` bits.
#[inline(always)]
pub fn join<const N: usize>(mut low: [u8; N], low_bits: u32, high: [u8; N]) -> [u8; N] {
    for (low, high) in low.iter_mut().zip(high) {
        *low |= high << low_bits;
    }
    low
}

/// Fills `out` with `value(group, code)`, where `out` and `codes` are shared equally among
/// `groups`.
#[inline(always)]
pub fn fill<G: Copy, const GROUPS: usize, const N: usize>(
    out: &mut [f32; N],
    codes: &[u8; N],
    groups: [G; GROUPS],
    value: impl Fn(G, u8) -> f32,
) {
    let parts = out
        .chunks_exact_mut(N / GROUPS)
        .zip(codes.chunks_exact(N / GROUPS));
    for ((out, codes), group) in parts.zip(groups) {
        for (out, &code) in out.iter_mut().zip(codes) {
            *out = value(group, code);
        }
    }
}

/// The value rule of formats whose codes are signed integers stored with `ZERO` added.
#[inline(always)]
pub fn centred<const ZERO: i32>(scale: f32, code: u8) -> f32 {
    scale * (i32::from(code) - ZERO) as f32
}

/// The value rule of formats with unsigned codes and an offset.
#[inline(always)]
pub fn affine((scale, offset): (f32, f32), code: u8) -> f32 {
    scale * f32::from(code) + offset
}
