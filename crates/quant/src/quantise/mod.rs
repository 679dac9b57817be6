//! Quantisers that search for the least error, where [`encode`] only rounds.
//!
//! A row is cut into [`SuperBlock`]s of 256 values, each value with a weight for its squared error.
//! Formats share a scale among a group of 16 or 32 values, so the searches put eight groups in the
//! lanes of a vector and try a scale for all of them at once. They use only exactly rounded
//! arithmetic in a fixed order, so the bytes are the same on every machine.

mod affine;
mod bits;
mod centred;
mod four_bit;
mod grid;
mod grid_search;
mod groups;
mod k_quants;
mod levels;
mod linear;
mod nearest;
mod super_block;

use self::super_block::{SUPER_BLOCK, SuperBlock};
use crate::{NoQuantiser, WeightType, encode};

/// Stores the whole blocks of one row as `ty`, stopping at the end of the shorter of `row` and
/// `out`.
///
/// `importance` has a number for each column: its mean squared activation, from an importance
/// matrix. Columns that it doesn't reach count as unused. Q8_0 ignores it, as do the float types,
/// which are those of [`encode`].
///
/// Blocks always decode to finite values: magnitudes beyond the type's range saturate, and a NaN is
/// taken as zero. A caller that must refuse such weights has to look for them itself.
pub fn quantise(
    ty: WeightType,
    row: &[f32],
    importance: Option<&[f32]>,
    out: &mut [u8],
) -> Result<(), NoQuantiser> {
    use WeightType::*;
    let search: fn(&SuperBlock, &mut [u8]) = match (ty, importance) {
        (F32 | F16 | BF16, _) => return encode(ty, row, out),
        (Q8_0, _) | (Q4_0 | Q4_1 | Q5_0 | Q5_1, None) => return linear::round(ty, row, out),
        (Q4_0, _) => linear::q4_0,
        (Q4_1, _) => linear::q4_1,
        (Q5_0, _) => linear::q5_0,
        (Q5_1, _) => linear::q5_1,
        (Q2_K, _) => k_quants::q2_k,
        (Q3_K, _) => k_quants::q3_k,
        (Q4_K, _) => k_quants::q4_k,
        (Q5_K, _) => k_quants::q5_k,
        (Q6_K, _) => k_quants::q6_k,
        (IQ2_XXS, _) => grid::iq2_xxs,
        (IQ2_XS, _) => grid::iq2_xs,
        (IQ2_S, _) => grid::iq2_s,
        (IQ3_XXS, _) => grid::iq3_xxs,
        (IQ3_S, _) => grid::iq3_s,
        (IQ4_NL, _) => four_bit::iq4_nl,
        (IQ4_XS, _) => four_bit::iq4_xs,
        (MXFP4, _) => four_bit::mxfp4,
        (NVFP4, _) => four_bit::nvfp4,
        (IQ1_S | IQ1_M | TQ1_0 | TQ2_0 | Q1_0 | Q2_0 | F8_E4M3 | F8_SCALED, _) => {
            return Err(NoQuantiser(ty));
        }
    };
    let blocks = (row.len() / ty.block_values()).min(out.len() / ty.block_bytes());
    let super_blocks = row[..blocks * ty.block_values()].chunks(SUPER_BLOCK);
    let super_block_bytes = SUPER_BLOCK / ty.block_values() * ty.block_bytes();
    for (at, (values, out)) in super_blocks
        .zip(out[..blocks * ty.block_bytes()].chunks_mut(super_block_bytes))
        .enumerate()
    {
        let importance =
            importance.map(|columns| columns.get(at * SUPER_BLOCK..).unwrap_or_default());
        search(&SuperBlock::new(values, importance), out);
    }
    Ok(())
}

/// Whether [`quantise`] can write `ty`.
pub fn can_quantise(ty: WeightType) -> bool {
    quantise(ty, &[], None, &mut []).is_ok()
}

/// The second-level scale of an NVFP4 tensor or expert: rows are divided by it before they are
/// quantised.
///
/// The largest group scale, 448, then puts the largest value on level 4 and not on the top level,
/// 6, which leaves the search room on both sides.
pub fn nvfp4_tensor_scale(largest_magnitude: f32) -> f32 {
    let scale = largest_magnitude / (4.0 * 448.0);
    if scale.is_normal() { scale } else { 1.0 }
}
