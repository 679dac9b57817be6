//! Formats that look up several values at once in a codebook.
//!
//! A block is 32 octets of 8 values. A group of two or four octets has a small integer `s`, and its
//! scale is proportional to `d * (2s + 1)`.

use std::array;

use half::f16;

use super::bits::{f16_at, u16_at, u32_at, unpack};
use crate::codebook::{IQ1, IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS};

/// d (2), then for each group of four octets their indices (4) and a sign word (4).
pub fn iq2_xxs(block: &[u8; 66], out: &mut [f32; 256]) {
    let d = f16_at(block, 0) / 8.0;
    each_octet(out, |octet| {
        let group = 2 + 8 * (octet / 4);
        let (s, signs) = split_sign_word(u32_at(block, group + 4), octet);
        signed(
            odd_multiple(d, s),
            IQ2_XXS[usize::from(block[group + octet % 4])],
            signs,
        )
    });
}

/// d (2), for each octet a 9-bit index below 7 sign bits (64), a 4-bit `s` for each pair of octets
/// (8).
pub fn iq2_xs(block: &[u8; 74], out: &mut [f32; 256]) {
    let d = f16_at(block, 0) / 8.0;
    let s = unpack::<4, 1, 16>(&block[66..]);
    each_octet(out, |octet| {
        let word = u16_at(block, 2 + 2 * octet);
        signed(
            odd_multiple(d, s[octet / 2]),
            IQ2_XS[usize::from(word & 511)],
            with_parity((word >> 9) as u8),
        )
    });
}

/// d (2), the indices' low bytes (32), signs (32), the indices' top 2 bits (8), a 4-bit `s` for
/// each pair of octets (8).
pub fn iq2_s(block: &[u8; 82], out: &mut [f32; 256]) {
    let d = f16_at(block, 0) / 8.0;
    let (tops, s) = (
        unpack::<2, 1, 32>(&block[66..]),
        unpack::<4, 1, 16>(&block[74..]),
    );
    each_octet(out, |octet| {
        signed(
            odd_multiple(d, s[octet / 2]),
            IQ2_S[index(block[2 + octet], tops[octet])],
            block[34 + octet],
        )
    });
}

/// d (2), two indices for each octet (64), a sign word for each group of four octets (32).
pub fn iq3_xxs(block: &[u8; 98], out: &mut [f32; 256]) {
    let d = f16_at(block, 0) / 4.0;
    each_octet(out, |octet| {
        let (s, signs) = split_sign_word(u32_at(block, 66 + 4 * (octet / 4)), octet);
        signed(
            odd_multiple(d, s),
            two_entries(octet, |at| IQ3_XXS[usize::from(block[2 + at])]),
            signs,
        )
    });
}

/// d (2), the low bytes (64) and top bits (8) of two indices for each octet, signs (32), a 4-bit
/// `s` for each group of four octets (4).
pub fn iq3_s(block: &[u8; 110], out: &mut [f32; 256]) {
    let d = f16_at(block, 0);
    let (tops, s) = (
        unpack::<1, 1, 64>(&block[66..]),
        unpack::<4, 1, 8>(&block[106..]),
    );
    each_octet(out, |octet| {
        let magnitudes = two_entries(octet, |at| IQ3_S[index(block[2 + at], tops[at])]);
        signed(odd_multiple(d, s[octet / 4]), magnitudes, block[74 + octet])
    });
}

/// d (2), the indices' low bytes (32), then a u16 for each group of four octets (16). From its
/// lowest bit up, that holds the top 3 bits of each index, a 3-bit `s` and the sign of the shift.
pub fn iq1_s(block: &[u8; 50], out: &mut [f32; 256]) {
    let d = f16_at(block, 0);
    each_octet(out, |octet| {
        let word = u16_at(block, 34 + 2 * (octet / 4));
        let field = |number: usize| (word >> (3 * number)) as u8 & 7;
        shifted(
            odd_multiple(d, field(4)),
            index(block[2 + octet], field(octet % 4)),
            word >> 15 == 1,
        )
    });
}

/// The indices' low bytes (32), for each octet its index's top 3 bits below the sign of its shift
/// (16), then four u16s (8). Each has a 3-bit `s` for four pairs of octets, and above those a
/// quarter of d.
pub fn iq1_m(block: &[u8; 56], out: &mut [f32; 256]) {
    let words: [u16; 4] = array::from_fn(|i| u16_at(block, 48 + 2 * i));
    let d = f16::from_bits(
        words
            .iter()
            .rev()
            .fold(0, |bits, word| bits << 4 | word >> 12),
    )
    .to_f32();
    let nibbles = unpack::<4, 1, 32>(&block[32..]);
    each_octet(out, |octet| {
        let s = (words[octet / 8] >> (3 * (octet / 2 % 4))) as u8 & 7;
        shifted(
            odd_multiple(d, s),
            index(block[octet], nibbles[octet] & 7),
            nibbles[octet] >= 8,
        )
    });
}

#[inline(always)]
fn each_octet(out: &mut [f32; 256], values: impl Fn(usize) -> [f32; 8]) {
    for (octet, out) in out.as_chunks_mut().0.iter_mut().enumerate() {
        *out = values(octet);
    }
}

#[inline(always)]
fn odd_multiple(d: f32, s: u8) -> f32 {
    d * f32::from(2 * s + 1)
}

#[inline(always)]
fn index(low: u8, top: u8) -> usize {
    u16::from_le_bytes([low, top]).into()
}

#[inline(always)]
fn two_entries(octet: usize, entry: impl Fn(usize) -> [u8; 4]) -> [u8; 8] {
    let halves = [entry(2 * octet), entry(2 * octet + 1)];
    array::from_fn(|i| halves[i / 4][i % 4])
}

/// A sign word has 7 sign bits for each of four octets, and `s` in its top 4 bits.
#[inline(always)]
fn split_sign_word(word: u32, octet: usize) -> (u8, u8) {
    (
        (word >> 28) as u8,
        with_parity((word >> (7 * (octet % 4))) as u8 & 127),
    )
}

/// Where only seven signs are stored, the eighth makes the number of negative values even.
#[inline(always)]
fn with_parity(signs: u8) -> u8 {
    signs | (signs.count_ones() as u8) << 7
}

#[inline(always)]
fn signed(scale: f32, magnitudes: [u8; 8], signs: u8) -> [f32; 8] {
    array::from_fn(
        |i| if signs & (1 << i) == 0 { scale } else { -scale } * f32::from(magnitudes[i]),
    )
}

/// The 1-bit formats move all three levels up or down by an eighth.
#[inline(always)]
fn shifted(scale: f32, index: usize, down: bool) -> [f32; 8] {
    let shift = if down { -0.125 } else { 0.125 };
    IQ1[index].map(|level| scale * (f32::from(level) + shift))
}
