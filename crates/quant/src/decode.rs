use crate::WeightType;

/// Expands the whole blocks in `bytes` into `out`, stopping at the end of the shorter of the two.
pub fn decode(ty: WeightType, bytes: &[u8], out: &mut [f32]) {
    let _ = (ty, bytes, out);
    todo!()
}
