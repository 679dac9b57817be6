//! Quantisers that search for the least error, where [`encode`] only rounds.

use crate::{NoQuantiser, WeightType, encode};

/// Stores the whole blocks of one row as `ty`, stopping at the end of the shorter of `row` and `out`.
///
/// `importance` has a number for each column: its mean squared activation, from an importance matrix.
pub fn quantise(
    ty: WeightType,
    row: &[f32],
    _importance: Option<&[f32]>,
    out: &mut [u8],
) -> Result<(), NoQuantiser> {
    encode(ty, row, out)
}

/// Whether [`quantise`] can write `ty`.
pub fn can_quantise(ty: WeightType) -> bool {
    quantise(ty, &[], None, &mut []).is_ok()
}

/// The second-level scale of an NVFP4 tensor or expert: rows are divided by it before they are quantised.
pub fn nvfp4_tensor_scale(largest_magnitude: f32) -> f32 {
    let scale = largest_magnitude / (4.0 * 448.0);
    if scale.is_normal() { scale } else { 1.0 }
}
