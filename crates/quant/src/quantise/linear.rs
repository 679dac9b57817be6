//! The formats with evenly spaced levels in blocks of 32. Their layouts are described with the
//! decoders.

use std::array;

use wide::f32x8;

use super::affine::fit_affine;
use super::bits::{LARGEST_F16, each_to_stored, narrow, pack, put_f16};
use super::centred::{Sweep, fit_blocks};
use super::groups::{Affine, reciprocal};
use super::levels::{Levels, Uniform};
use super::super_block::{SUPER_BLOCK, SuperBlock, bounded};
use crate::{NoQuantiser, WeightType, encode};

pub fn q4_0(super_block: &SuperBlock, out: &mut [u8]) {
    const SWEEPS: &[Sweep] = &[
        Sweep {
            from: -6.6,
            to: -9.4,
            tries: 13,
        },
        Sweep {
            from: -9.9,
            to: -13.0,
            tries: 4,
        },
        Sweep {
            from: 6.5,
            to: 7.7,
            tries: 5,
        },
    ];
    let (scales, codes) = fit_blocks::<Uniform<-8, 7>>(super_block, SWEEPS);
    put_blocks::<18, 1>(scales.map(|d| [d]), &codes, out);
}

pub fn q5_0(super_block: &SuperBlock, out: &mut [u8]) {
    const SWEEPS: &[Sweep] = &[
        Sweep {
            from: -12.4,
            to: -17.0,
            tries: 17,
        },
        Sweep {
            from: -17.6,
            to: -22.0,
            tries: 4,
        },
        Sweep {
            from: 14.7,
            to: 15.3,
            tries: 2,
        },
    ];
    let (scales, codes) = fit_blocks::<Uniform<-16, 15>>(super_block, SWEEPS);
    put_blocks::<22, 1>(scales.map(|d| [d]), &codes, out);
}

pub fn q4_1(super_block: &SuperBlock, out: &mut [u8]) {
    search_with_offset::<15, 20>(super_block, out);
}

pub fn q5_1(super_block: &SuperBlock, out: &mut [u8]) {
    search_with_offset::<31, 24>(super_block, out);
}

fn search_with_offset<const TOP: i32, const BYTES: usize>(
    super_block: &SuperBlock,
    out: &mut [u8],
) {
    let [groups] = super_block.groups::<32, 1>();
    let ideal = fit_affine::<TOP, 32>(
        &groups,
        groups.range(),
        &[0.0, -0.4, 0.4, -0.8, 0.8, -1.3, 1.5],
    );
    let line = Affine {
        scale: each_to_stored(ideal.scale),
        offset: each_to_stored(ideal.offset),
    };
    let mut codes = [0; SUPER_BLOCK];
    groups.write_codes::<Uniform<0, TOP>>(line, &mut codes);
    let headers =
        array::from_fn(|block| [line.scale, line.offset].map(|part| part.as_array()[block]));
    put_blocks::<BYTES, 2>(headers, &codes, out);
}

/// Rounds with no search: without importance, people choose these formats for being quick to make.
pub fn round(ty: WeightType, row: &[f32], out: &mut [u8]) -> Result<(), NoQuantiser> {
    match ty {
        WeightType::Q4_0 => each_block(row, out, round_centred::<-8, 7, 18>),
        WeightType::Q5_0 => each_block(row, out, round_centred::<-16, 15, 22>),
        WeightType::Q4_1 => each_block(row, out, round_with_offset::<15, 20>),
        WeightType::Q5_1 => each_block(row, out, round_with_offset::<31, 24>),
        _ => {
            for (values, block) in row
                .as_chunks()
                .0
                .iter()
                .zip(out.chunks_exact_mut(ty.block_bytes()))
            {
                encode(ty, load(values).map(f32x8::to_array).as_flattened(), block)?;
            }
        }
    }
    Ok(())
}

fn each_block<const BYTES: usize>(
    row: &[f32],
    out: &mut [u8],
    rounder: impl Fn([f32x8; 4], &mut [u8; BYTES]),
) {
    for (values, block) in row.as_chunks().0.iter().zip(out.as_chunks_mut().0) {
        rounder(load(values), block);
    }
}

/// Keeps the values within the range of Q8_0, the widest of these formats.
#[inline(always)]
fn load(values: &[f32; 32]) -> [f32x8; 4] {
    const LARGEST: f32 = 127.0 * LARGEST_F16;
    array::from_fn(|at| {
        bounded(
            f32x8::from_array(values.as_chunks().0[at]),
            -LARGEST,
            LARGEST,
        )
    })
}

#[inline(always)]
fn round_centred<const LOW: i32, const HIGH: i32, const BYTES: usize>(
    values: [f32x8; 4],
    block: &mut [u8; BYTES],
) {
    let (low, high) = range(values);
    let d = if high > -low { high } else { low } / LOW as f32;
    put_block::<BYTES, 1>([d], &codes::<Uniform<LOW, HIGH>>(values, d, 0.0), block);
}

#[inline(always)]
fn round_with_offset<const TOP: i32, const BYTES: usize>(
    values: [f32x8; 4],
    block: &mut [u8; BYTES],
) {
    let (low, high) = range(values);
    let d = (high - low) / TOP as f32;
    put_block::<BYTES, 2>([d, low], &codes::<Uniform<0, TOP>>(values, d, low), block);
}

#[inline(always)]
fn range([a, b, c, d]: [f32x8; 4]) -> (f32, f32) {
    let (low, high) = (
        a.fast_min(b).fast_min(c.fast_min(d)),
        a.fast_max(b).fast_max(c.fast_max(d)),
    );
    // Adding zero settles the sign of a zero, on which processors' minima and maxima differ.
    (low.fast_reduce_min() + 0.0, high.fast_reduce_max() + 0.0)
}

#[inline(always)]
fn codes<L: Levels>(values: [f32x8; 4], scale: f32, offset: f32) -> [u8; 32] {
    let steps_per_unit = reciprocal(f32x8::splat(scale));
    let [a, b, c, d] =
        values.map(|values| L::codes((values - f32x8::splat(offset)) * steps_per_unit));
    let mut codes = [0; 32];
    codes[..16].copy_from_slice(&narrow(a, b));
    codes[16..].copy_from_slice(&narrow(c, d));
    codes
}

pub fn put_blocks<const BYTES: usize, const HALVES: usize>(
    headers: [[f32; HALVES]; 8],
    codes: &[u8; SUPER_BLOCK],
    out: &mut [u8],
) {
    for ((block, header), codes) in out
        .chunks_exact_mut(BYTES)
        .zip(headers)
        .zip(codes.as_chunks().0)
    {
        put_block::<BYTES, HALVES>(header, codes, block);
    }
}

/// Writes the f16s, the codes' fifth bits if the block has room for them, and their low four bits.
#[inline(always)]
fn put_block<const BYTES: usize, const HALVES: usize>(
    header: [f32; HALVES],
    codes: &[u8; 32],
    block: &mut [u8],
) {
    for (at, number) in header.into_iter().enumerate() {
        put_f16(block, 2 * at, number);
    }
    for (byte, &codes) in block[2 * HALVES..BYTES - 16]
        .iter_mut()
        .zip(codes.as_chunks().0)
    {
        // The multiplication gathers the lowest bit of each of eight bytes in its top byte.
        let fifth_bits = (u64::from_le_bytes(codes) >> 4) & 0x0101_0101_0101_0101;
        *byte = (fifth_bits.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    }
    pack::<4, 16>(codes, 0, &mut block[BYTES - 16..]);
}
