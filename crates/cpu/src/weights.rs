//! Weights in the kernels' layout: packed once at load or, when memory is short, a strip at a time.

use std::ops::Range;

use guanaco_graph::DeviceError;
use guanaco_quant::{Tensor, WeightType, decode};

use crate::format::short_fields;
use crate::kernels::Scratch;
use crate::memory::Region;
use crate::pool::Pool;
use crate::simd::LANES;

/// How much is packed before its source is released. Bounds what is resident twice.
const RELEASE_BYTES: usize = 4 << 20;

const HUGE_PAGE: usize = 2 << 20;

/// Where a matrix's groups of rows are.
#[derive(Clone, Copy)]
struct Geometry {
    /// Rows of one expert. Its last group is filled up with zeros.
    rows: usize,
    groups: usize,
    group_bytes: usize,
}

pub struct Weight {
    tensor: Tensor,
    geometry: Geometry,
    packed: Option<Region>,
}

impl Weight {
    /// Leaves the weight where it is, to be packed on every use.
    pub fn new(tensor: &Tensor) -> Self {
        let rows = tensor.dims().get(1).copied().unwrap_or(1);
        let geometry =
            Geometry { rows, groups: rows.div_ceil(LANES), group_bytes: tensor.row_bytes() * LANES };
        Self { tensor: tensor.clone(), geometry, packed: None }
    }

    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    pub fn packed_bytes(&self) -> usize {
        self.tensor.rows() / self.geometry.rows * self.geometry.groups * self.geometry.group_bytes
    }

    /// Makes the packed copy, and lets the source leave memory.
    pub fn pack(&mut self, pool: &mut Pool) -> Result<(), DeviceError> {
        let (bytes, Geometry { groups, group_bytes, .. }) = (self.packed_bytes(), self.geometry);
        let mut region = Region::new(bytes, "a weight")?;
        if bytes >= HUGE_PAGE {
            region = region.with_huge_pages();
        }
        let per_release = RELEASE_BYTES.div_ceil(group_bytes);
        let rows_of = |index: usize| self.rows_of(index / groups, index % groups);
        pool.share_rows(&mut region.items_mut()[..bytes], group_bytes, bytes, &|_, claimed, out| {
            let mut row = vec![0; self.tensor.row_bytes()];
            for (first, out) in claimed.step_by(per_release).zip(out.chunks_mut(per_release * group_bytes)) {
                for (index, out) in (first..).zip(out.chunks_exact_mut(group_bytes)) {
                    self.pack_group(rows_of(index), &mut row, out);
                }
                self.tensor.release(rows_of(first).start..rows_of(first + out.len() / group_bytes - 1).end);
            }
        });
        // Reading one part maps its neighbours too, which may already have been released.
        self.tensor.release(0..self.tensor.rows());
        self.packed = Some(region);
        Ok(())
    }

    /// The packed bytes of some groups of one expert.
    pub fn groups<'a>(&'a self, expert: usize, groups: Range<usize>, scratch: &'a mut Scratch) -> &'a [u8] {
        let Geometry { groups: per_expert, group_bytes, .. } = self.geometry;
        let bytes = groups.len() * group_bytes;
        if let Some(packed) = &self.packed {
            return &packed.items()[(expert * per_expert + groups.start) * group_bytes..][..bytes];
        }
        let (out, row) = scratch.take::<u8>(bytes + self.tensor.row_bytes()).split_at_mut(bytes);
        for (group, out) in groups.zip(out.chunks_exact_mut(group_bytes)) {
            self.pack_group(self.rows_of(expert, group), row, out);
        }
        out
    }

    /// Decodes one row, from the packed copy if there is one so that the source can stay out of memory.
    pub fn decode_row(&self, index: usize, out: &mut [f32], scratch: &mut Scratch) {
        let (ty, row) = (self.tensor.ty(), scratch.take::<u8>(self.tensor.row_bytes()));
        let Some(packed) = &self.packed else {
            return decode(ty, self.tensor.row(index, row), out);
        };
        let Geometry { rows, groups, group_bytes } = self.geometry;
        let group = &packed.items::<u8>()[(index / rows * groups + index % rows / LANES) * group_bytes..];
        let lane = index % rows % LANES;
        for (block, packed) in
            row.chunks_exact_mut(ty.block_bytes()).zip(group.chunks_exact(ty.block_bytes() * LANES))
        {
            for (fields, size) in field_runs(ty) {
                for start in fields.step_by(size) {
                    block[start..][..size].copy_from_slice(&packed[start * LANES + lane * size..][..size]);
                }
            }
        }
        decode(ty, row, out);
    }

    fn rows_of(&self, expert: usize, group: usize) -> Range<usize> {
        let rows = self.geometry.rows;
        expert * rows + group * LANES..expert * rows + rows.min((group + 1) * LANES)
    }

    fn pack_group(&self, rows: Range<usize>, scratch: &mut [u8], out: &mut [u8]) {
        if rows.len() < LANES {
            out.fill(0);
        }
        let ty = self.tensor.ty();
        for (lane, index) in rows.enumerate() {
            let row = self.tensor.row(index, scratch);
            for (fields, size) in field_runs(ty).into_iter().filter(|(fields, _)| !fields.is_empty()) {
                match size {
                    1 => interleave::<1>(row, ty.block_bytes(), fields, lane, out),
                    2 => interleave::<2>(row, ty.block_bytes(), fields, lane, out),
                    _ => interleave::<4>(row, ty.block_bytes(), fields, lane, out),
                }
            }
        }
    }
}

/// A block as runs of fields, each run with the size of its fields.
fn field_runs(ty: WeightType) -> [(Range<usize>, usize); 3] {
    let short = short_fields(ty);
    [(0..short.start, 4), (short.end..ty.block_bytes(), 4), (short.clone(), short.len().clamp(1, 2))]
}

/// Copies one run of fields of every block of a row into its lane.
fn interleave<const N: usize>(
    row: &[u8],
    block_bytes: usize,
    fields: Range<usize>,
    lane: usize,
    out: &mut [u8],
) {
    let copy = |from: &[u8], to: &mut [u8]| {
        let vectors = to.as_chunks_mut::<N>().0.as_chunks_mut::<LANES>().0;
        vectors
            .iter_mut()
            .zip(from.as_chunks::<N>().0)
            .for_each(|(vector, field)| vector[lane % LANES] = *field);
    };
    if fields.len() == block_bytes {
        return copy(row, out);
    }
    for (block, packed) in row.chunks_exact(block_bytes).zip(out.chunks_exact_mut(block_bytes * LANES)) {
        copy(&block[fields.clone()], &mut packed[fields.start * LANES..]);
    }
}
