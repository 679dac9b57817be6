use crate::WeightType;

#[derive(Debug, thiserror::Error)]
#[error("cannot write {0} weights")]
pub struct NoQuantiser(pub WeightType);

/// Stores the whole blocks in `values` as `ty`, stopping at the end of the shorter of the two slices.
pub fn encode(ty: WeightType, values: &[f32], out: &mut [u8]) -> Result<(), NoQuantiser> {
    let _ = (ty, values, out);
    todo!()
}
