//! Plain encoders. Their rounding is part of the format: a converted file has the bytes that other
//! tools write.

use half::{bf16, f16};

use crate::{WeightType, can_quantise};

#[derive(Debug, thiserror::Error)]
#[error("cannot write {0} weights; the types that can be written are {others}", others = alternatives(*.0))]
pub struct NoQuantiser(pub WeightType);

fn alternatives(refused: WeightType) -> String {
    // Then it was `encode` that refused.
    if can_quantise(refused) {
        return "F32, F16, BF16, Q8_0 and Q4_0".into();
    }
    let names: Vec<_> = WeightType::ALL
        .iter()
        .filter(|&&ty| can_quantise(ty))
        .map(|ty| ty.name())
        .collect();
    names.join(", ")
}

/// Stores the whole blocks in `values` as `ty`, stopping at the end of the shorter of the two
/// slices.
pub fn encode(ty: WeightType, values: &[f32], out: &mut [u8]) -> Result<(), NoQuantiser> {
    match ty {
        WeightType::F32 => each_block(values, out, |&[value], out| *out = value.to_le_bytes()),
        WeightType::F16 => each_block(values, out, |&[value], out| {
            *out = f16::from_f32(value).to_le_bytes()
        }),
        WeightType::BF16 => each_block(values, out, |&[value], out| {
            *out = bf16::from_f32(value).to_le_bytes()
        }),
        WeightType::Q8_0 => each_block(values, out, q8_0),
        WeightType::Q4_0 => each_block(values, out, q4_0),
        _ => return Err(NoQuantiser(ty)),
    }
    Ok(())
}

fn each_block<const VALUES: usize, const BYTES: usize>(
    values: &[f32],
    out: &mut [u8],
    encoder: impl Fn(&[f32; VALUES], &mut [u8; BYTES]),
) {
    for (values, block) in values.as_chunks().0.iter().zip(out.as_chunks_mut().0) {
        encoder(values, block);
    }
}

/// The largest magnitude becomes 127 or -127. Ties round away from zero.
fn q8_0(values: &[f32; 32], block: &mut [u8; 34]) {
    let steps_per_unit = store_scale(largest_magnitude(values) / 127.0, block);
    for (code, value) in block[2..].iter_mut().zip(values) {
        let steps = value * steps_per_unit;
        // Equal to `round`, which is a library call on baseline x86-64.
        *code = ((steps + 0.5f32.next_down().copysign(steps)) as i8).cast_unsigned();
    }
}

/// The first value of the largest magnitude becomes -8, the one level without an opposite. Ties
/// round up.
fn q4_0(values: &[f32; 32], block: &mut [u8; 18]) {
    let largest = largest_magnitude(values).to_bits();
    let extreme = values
        .iter()
        .copied()
        .find(|value| *value != 0.0 && value.abs().to_bits() == largest);
    let steps_per_unit = store_scale(extreme.unwrap_or(0.0) / -8.0, block);
    let codes = values.map(|value| ((value * steps_per_unit + 8.5) as u8).min(15));
    for (i, byte) in block[2..].iter_mut().enumerate() {
        *byte = codes[i] | codes[i + 16] << 4;
    }
}

/// Magnitudes order as their bits do, which vectorises, and lets a NaN reach the scale instead of
/// vanishing.
fn largest_magnitude(values: &[f32; 32]) -> f32 {
    f32::from_bits(
        values
            .iter()
            .fold(0, |largest, value| largest.max(value.abs().to_bits())),
    )
}

/// Writes the block's scale, and returns the reciprocal of its unrounded value.
fn store_scale(scale: f32, block: &mut [u8]) -> f32 {
    block[..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
    if scale == 0.0 { 0.0 } else { scale.recip() }
}
