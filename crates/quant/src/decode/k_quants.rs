//! Blocks of 256 values in groups of 16 or 32. Each group has a small integer that multiplies `d`,
//! and in some formats another that multiplies `-m`.

use std::array;

use super::bits::{affine, centred, f16_at, fill, join, unpack};

/// A byte per group with its scale below its offset (16), 2-bit codes (64), d (2), m (2).
pub fn q2_k(block: &[u8; 84], out: &mut [f32; 256]) {
    let (d, m) = (f16_at(block, 80), f16_at(block, 82));
    let groups: [_; 16] =
        array::from_fn(|g| (d * f32::from(block[g] & 15), -m * f32::from(block[g] >> 4)));
    fill(out, &unpack::<2, 32, _>(&block[16..]), groups, affine);
}

/// The codes' top bits (32) and low 2 bits (64), the scales' low 4 bits (8) and top 2 bits (4), d
/// (2).
pub fn q3_k(block: &[u8; 110], out: &mut [f32; 256]) {
    let d = f16_at(block, 108);
    let scales = join(
        unpack::<4, 8, 16>(&block[96..]),
        4,
        unpack::<2, 4, 16>(&block[104..]),
    );
    let codes = join(
        unpack::<2, 32, _>(&block[32..]),
        2,
        unpack::<1, 32, _>(block),
    );
    fill(
        out,
        &codes,
        scales.map(|scale| centred::<32>(d, scale)),
        centred::<4>,
    );
}

/// d (2), m (2), 6-bit scales and offsets (12), 4-bit codes (128).
pub fn q4_k(block: &[u8; 144], out: &mut [f32; 256]) {
    fill(
        out,
        &unpack::<4, 32, _>(&block[16..]),
        six_bit_groups(block),
        affine,
    );
}

/// d (2), m (2), 6-bit scales and offsets (12), the codes' top bits (32) and low 4 bits (128).
pub fn q5_k(block: &[u8; 176], out: &mut [f32; 256]) {
    let codes = join(
        unpack::<4, 32, _>(&block[48..]),
        4,
        unpack::<1, 32, _>(&block[16..]),
    );
    fill(out, &codes, six_bit_groups(block), affine);
}

/// The codes' low 4 bits (128) and top 2 bits (64), two's complement scales (16), d (2).
pub fn q6_k(block: &[u8; 210], out: &mut [f32; 256]) {
    let d = f16_at(block, 208);
    let scales: [_; 16] = array::from_fn(|g| d * f32::from(block[192 + g].cast_signed()));
    let codes = join(
        unpack::<4, 64, _>(block),
        4,
        unpack::<2, 32, _>(&block[128..]),
    );
    fill(out, &codes, scales, centred::<32>);
}

/// Bytes 4 to 7 hold the first four scales in their low 6 bits, and bytes 8 to 11 the offsets. The
/// last four of each take their top 2 bits from those same bytes, and their low 4 from bytes 12 to
/// 15.
#[inline(always)]
fn six_bit_groups(block: &[u8]) -> [(f32, f32); 8] {
    let (d, m) = (f16_at(block, 0), f16_at(block, 2));
    let tails = unpack::<4, 4, 8>(&block[12..]);
    let number = |kind: usize, group: usize| {
        let at = 4 * kind + group % 4;
        let head = block[4 + at];
        f32::from(if group < 4 {
            head & 63
        } else {
            (head >> 6) << 4 | tails[at]
        })
    };
    array::from_fn(|group| (d * number(0, group), -m * number(1, group)))
}
