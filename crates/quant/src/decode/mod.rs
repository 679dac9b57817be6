//! The plain definition of every weight format.
//!
//! Each decoder takes exactly one block. Its comment lists the block's parts in order, with their
//! sizes in bytes; `d` is a scale and `m` an offset, both f16. All integers are little-endian.

mod bits;
mod four_bit;
mod fp8;
mod grid;
mod k_quants;
mod linear;
mod ternary;

use half::f16;
use half::slice::HalfFloatSliceExt;

pub(crate) use self::four_bit::power_of_two;
pub use self::four_bit::unsigned_e4m3;
use crate::WeightType;

/// Expands the whole blocks in `bytes` into `out`, stopping at the end of the shorter of the two.
pub fn decode(ty: WeightType, bytes: &[u8], out: &mut [f32]) {
    use WeightType::*;
    match ty {
        F32 => each_block(bytes, out, |bytes, [out]| *out = f32::from_le_bytes(*bytes)),
        F16 => widen_f16(bytes, out),
        BF16 => each_block(bytes, out, |&[low, high], [out]| {
            *out = f32::from_le_bytes([0, 0, low, high])
        }),
        F8_E4M3 => each_block(bytes, out, fp8::e4m3),
        F8_SCALED => each_block(bytes, out, fp8::scaled),
        Q1_0 => each_block(bytes, out, linear::q1_0),
        Q2_0 => each_block(bytes, out, linear::q2_0),
        Q4_0 => each_block(bytes, out, linear::q4_0),
        Q4_1 => each_block(bytes, out, linear::q4_1),
        Q5_0 => each_block(bytes, out, linear::q5_0),
        Q5_1 => each_block(bytes, out, linear::q5_1),
        Q8_0 => each_block(bytes, out, linear::q8_0),
        Q2_K => each_block(bytes, out, k_quants::q2_k),
        Q3_K => each_block(bytes, out, k_quants::q3_k),
        Q4_K => each_block(bytes, out, k_quants::q4_k),
        Q5_K => each_block(bytes, out, k_quants::q5_k),
        Q6_K => each_block(bytes, out, k_quants::q6_k),
        IQ1_S => each_block(bytes, out, grid::iq1_s),
        IQ1_M => each_block(bytes, out, grid::iq1_m),
        IQ2_XXS => each_block(bytes, out, grid::iq2_xxs),
        IQ2_XS => each_block(bytes, out, grid::iq2_xs),
        IQ2_S => each_block(bytes, out, grid::iq2_s),
        IQ3_XXS => each_block(bytes, out, grid::iq3_xxs),
        IQ3_S => each_block(bytes, out, grid::iq3_s),
        IQ4_NL => each_block(bytes, out, four_bit::iq4_nl),
        IQ4_XS => each_block(bytes, out, four_bit::iq4_xs),
        MXFP4 => each_block(bytes, out, four_bit::mxfp4),
        NVFP4 => each_block(bytes, out, four_bit::nvfp4),
        TQ1_0 => each_block(bytes, out, ternary::tq1_0),
        TQ2_0 => each_block(bytes, out, ternary::tq2_0),
    }
}

/// Blocks are arrays so that every loop in a decoder has a known length and no bounds checks.
fn each_block<const BYTES: usize, const VALUES: usize>(
    bytes: &[u8],
    out: &mut [f32],
    decoder: impl Fn(&[u8; BYTES], &mut [f32; VALUES]),
) {
    for (block, out) in bytes.as_chunks().0.iter().zip(out.as_chunks_mut().0) {
        decoder(block, out);
    }
}

/// `half` uses vector instructions only on slices of its own type, and stored bytes may not be
/// aligned for that.
fn widen_f16(bytes: &[u8], out: &mut [f32]) {
    const RUN: usize = 64;
    let mut halves = [f16::ZERO; RUN];
    for (pairs, out) in bytes.as_chunks().0.chunks(RUN).zip(out.chunks_mut(RUN)) {
        let count = pairs.len().min(out.len());
        for (half, &pair) in halves.iter_mut().zip(pairs) {
            *half = f16::from_le_bytes(pair);
        }
        halves[..count].convert_to_f32_slice(&mut out[..count]);
    }
}
