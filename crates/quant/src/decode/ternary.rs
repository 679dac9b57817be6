//! Formats whose levels are -d, 0 and d.

use super::bits::{centred, f16_at, fill, unpack};

/// Runs with five base-3 digits to a byte (32, then 16), a run with four to a byte (4), d (2).
pub fn tq1_0(block: &[u8; 54], out: &mut [f32; 256]) {
    let mut codes = [0; 256];
    base_three_digits::<32>(block, &mut codes[..160]);
    base_three_digits::<16>(&block[32..], &mut codes[160..240]);
    base_three_digits::<4>(&block[48..], &mut codes[240..]);
    fill(out, &codes, [f16_at(block, 52)], centred::<1>);
}

/// 2-bit codes (64), d (2).
pub fn tq2_0(block: &[u8; 66], out: &mut [f32; 256]) {
    fill(
        out,
        &unpack::<2, 32, _>(block),
        [f16_at(block, 64)],
        centred::<1>,
    );
}

/// A byte is a fraction of 256. Tripling it carries its leading base-3 digit out and leaves the
/// rest.
#[inline(always)]
fn base_three_digits<const RUN: usize>(bytes: &[u8], digits: &mut [u8]) {
    let mut fractions = [0; RUN];
    fractions.copy_from_slice(&bytes[..RUN]);
    for plane in digits.as_chunks_mut::<RUN>().0 {
        for (digit, fraction) in plane.iter_mut().zip(&mut fractions) {
            [*fraction, *digit] = (3 * u16::from(*fraction)).to_le_bytes();
        }
    }
}
