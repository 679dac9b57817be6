//! How a tensor's rows lie in device memory: as in the file, or packed for 16-byte loads.
//!
//! Packing only moves bytes, so one decoder reads both layouts. It takes four rows at a time, a
//! quad, because a mat-vec's thread works on four. Each field of the type's block gets a plane, which
//! holds that field of all the quad's blocks. A wide field's plane has one row after another. Any
//! other field's has the four rows word by word, so that one load gets a word of each:
//!
//! ```text
//! Q4_0, a row in the file    | d | qs | d | qs | d | qs | ..
//! a packed quad              | plane of qs | plane of d |
//! plane of qs                | row 0: qs qs qs .. | row 1 | row 2 | row 3 |
//! plane of d                 | row 0: d d | row 1: d d | row 2: d d | row 3: d d | row 0: d d | ..
//! ```
//!
//! The only padding is to a whole word in each row of a plane, and to a whole quad at the end of
//! a shard or expert. Floats have no fields: their rows are padded to 16 bytes. A row of
//! `F8_SCALED` has all its codes first, so that they are aligned, and then its scales.

use std::ops::Range;

use guanaco_quant::{Tensor, WeightType};

use super::builder::MATVEC_ROWS;
use super::formats::{Field, Reading, fields};
use crate::Capabilities;

/// The widest load.
pub const VEC4_BYTES: usize = 16;
const WORD_BYTES: usize = 4;

/// Where a field is in both layouts.
#[derive(Clone, Copy, Debug)]
pub struct Plane {
    pub field: Field,
    pub in_block: usize,
    pub in_quad: usize,
    /// What each row has of it, with padding.
    pub row_bytes: usize,
}

/// The layout of one tensor on one device.
#[derive(Clone, Debug)]
pub struct Packing {
    pub is_packed: bool,
    ty: WeightType,
    pub planes: Vec<Plane>,
    /// The rows that are stored together, a bundle: a quad, or else one.
    pub bundle_rows: usize,
    pub bundle_bytes: usize,
}

impl Packing {
    pub fn new(tensor: &Tensor, capabilities: &Capabilities) -> Self {
        Self::of_rows(tensor.ty(), tensor.row_bytes(), capabilities.packs_weights)
    }

    fn of_rows(ty: WeightType, row_bytes: usize, is_packed: bool) -> Self {
        let (blocks, mut in_block) = (row_bytes / ty.block_bytes(), 0);
        let mut planes = vec![];
        for field in fields(ty) {
            planes.push(Plane {
                field,
                in_block,
                in_quad: 0,
                row_bytes: (blocks * field.bytes).next_multiple_of(WORD_BYTES),
            });
            in_block += field.bytes;
        }
        // The largest go first, where they are most often aligned to cache lines.
        planes.sort_by_key(|plane| std::cmp::Reverse(plane.row_bytes));
        let mut quad_bytes = 0;
        for plane in &mut planes {
            plane.in_quad = quad_bytes;
            quad_bytes += MATVEC_ROWS * plane.row_bytes;
        }
        let (bundle_rows, bundle_bytes) = match (is_packed, !ty.has_integer_codes()) {
            (false, _) => (1, row_bytes),
            (true, true) => (1, row_bytes.next_multiple_of(VEC4_BYTES)),
            (true, false) => (MATVEC_ROWS, quad_bytes),
        };
        Self {
            is_packed,
            ty,
            planes,
            bundle_rows,
            bundle_bytes,
        }
    }

    /// What this many consecutive rows take.
    pub fn bytes(&self, rows: usize) -> usize {
        rows.div_ceil(self.bundle_rows) * self.bundle_bytes
    }

    /// What kernels assume of the address of every block, quad, or row of floats.
    pub fn alignment(&self) -> usize {
        let stride = if self.is_packed || self.ty.block_values() == 1 {
            self.bundle_bytes
        } else {
            self.ty.block_bytes()
        };
        match stride.trailing_zeros() {
            4.. => VEC4_BYTES,
            bits => 1 << bits.min(2),
        }
    }

    /// Writes a bundle into `out`, which is zeroed. `scratch` is a row long.
    pub fn pack(&self, tensor: &Tensor, rows: Range<usize>, scratch: &mut [u8], out: &mut [u8]) {
        for (r, row) in rows.enumerate() {
            let row = tensor.row(row, scratch);
            if self.is_packed && self.ty == WeightType::F8_SCALED {
                let blocks = || row.chunks_exact(self.ty.block_bytes());
                let (codes, scales) = out.split_at_mut(tensor.cols());
                scatter::<VEC4_BYTES>(blocks().map(|block| &block[WORD_BYTES..]), codes, |at| at);
                scatter::<WORD_BYTES>(blocks().map(|block| &block[..WORD_BYTES]), scales, |at| at);
                continue;
            } else if self.bundle_rows == 1 {
                out[..row.len()].copy_from_slice(row);
                continue;
            }
            for plane in &self.planes {
                let Field { bytes, reading, .. } = plane.field;
                let blocks = row.chunks_exact(self.ty.block_bytes());
                let parts = blocks.map(|block| &block[plane.in_block..][..bytes]);
                let out = &mut out[plane.in_quad..];
                let interleaved =
                    |at: usize| at / WORD_BYTES * VEC4_BYTES + r * WORD_BYTES + at % WORD_BYTES;
                match bytes {
                    _ if reading == Reading::Wide => {
                        scatter::<VEC4_BYTES>(parts, out, |at| r * plane.row_bytes + at)
                    }
                    1 => scatter::<1>(parts, out, interleaved),
                    2 => scatter::<2>(parts, out, interleaved),
                    _ => scatter::<WORD_BYTES>(parts, out, interleaved),
                }
            }
        }
    }
}

/// Copies `N` bytes at a time. `place` is given their offset in the concatenation of `parts`.
fn scatter<'a, const N: usize>(
    parts: impl Iterator<Item = &'a [u8]>,
    out: &mut [u8],
    place: impl Fn(usize) -> usize,
) {
    let mut at = 0;
    for part in parts {
        for piece in part.as_chunks::<N>().0 {
            out[place(at)..][..N].copy_from_slice(piece);
            at += N;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packing_adds_no_bytes_to_the_rows_of_real_models() {
        for &ty in WeightType::ALL {
            let row_bytes = ty.bytes_for(4096).unwrap();
            let packing = Packing::of_rows(ty, row_bytes, true);
            assert_eq!(packing.bytes(8), 8 * row_bytes, "{ty}");
            assert_eq!(packing.alignment(), VEC4_BYTES, "{ty}");
        }
    }
}
