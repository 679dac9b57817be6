//! Weights in the kernels' layout: packed once at load or, when memory is short, a strip at a time.

use std::ops::Range;

use guanaco_graph::DeviceError;
use guanaco_quant::{Tensor, decode};

use crate::kernels::Scratch;
use crate::layout::{Layout, RowGroups, STRIPES};
use crate::memory::Region;
use crate::pool::Pool;
use crate::simd::LANES;

/// How much is packed before its source is released. Bounds what is resident twice.
const RELEASE_BYTES: usize = 4 << 20;

const HUGE_PAGE: usize = 2 << 20;

pub struct Weight {
    tensor: Tensor,
    layout: Layout,
    /// The rows of one expert. Its last row group is padded with copies of its last row.
    rows: usize,
    packed: Option<Region>,
}

impl Weight {
    /// Leaves the weight where it is, to be packed on every use.
    pub fn new(tensor: &Tensor) -> Self {
        let (layout, rows) = (
            Layout::new(tensor.ty(), tensor.row_bytes()),
            tensor.dims().get(1).copied().unwrap_or(1),
        );
        Self {
            tensor: tensor.clone(),
            layout,
            rows,
            packed: None,
        }
    }

    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    pub fn packed_bytes(&self) -> usize {
        self.layout.stripes * self.layout.stripe_bytes(self.all_groups())
    }

    /// Makes the packed copy, and lets the source leave memory.
    pub fn pack(&mut self, pool: &mut Pool) -> Result<(), DeviceError> {
        let (bytes, groups, layout) = (self.packed_bytes(), self.all_groups(), self.layout);
        let mut region = Region::new(bytes, "a weight")?;
        if bytes >= HUGE_PAGE {
            region = region.with_huge_pages();
        }
        // A batch has as many blocks in each stripe.
        let most = RELEASE_BYTES.div_ceil(bytes / groups);
        let batch = groups
            .div_ceil(pool.threads())
            .min(most)
            .next_multiple_of(STRIPES);
        let mut batches: Vec<Vec<&mut [u8]>> = (0..groups).step_by(batch).map(|_| vec![]).collect();
        for stripe in region.items_mut()[..bytes].chunks_mut(layout.stripe_bytes(groups)) {
            batches
                .iter_mut()
                .zip(stripe.chunks_mut(layout.stripe_bytes(batch)))
                .for_each(|(parts, part)| parts.push(part));
        }
        pool.parallel_rows(&mut batches, 1, bytes, &|_, claimed, batches| {
            let mut rows = vec![0; LANES * self.tensor.row_bytes()];
            for (index, stripes) in claimed.zip(batches) {
                let groups = index * batch..groups.min((index + 1) * batch);
                self.pack_groups(groups.clone(), &mut rows, stripes);
                self.tensor
                    .release(self.rows_of(groups.start).start..self.rows_of(groups.end - 1).end);
            }
        });
        // Reading one part maps its neighbours too, which may already have been released.
        self.tensor.release(0..self.tensor.rows());
        self.packed = Some(region);
        Ok(())
    }

    /// Some row groups of one expert: from the packed copy, or else packed into `scratch` now.
    pub fn groups<'a>(
        &'a self,
        expert: usize,
        groups: Range<usize>,
        scratch: &'a mut Scratch,
    ) -> RowGroups<'a> {
        let (first, count) = (
            expert * self.rows.div_ceil(LANES) + groups.start,
            groups.len(),
        );
        if let Some(bytes) = self.packed() {
            return RowGroups {
                bytes,
                first: first * self.layout.blocks_in_row,
                count,
            };
        }
        let stripe_bytes = self.layout.stripe_bytes(count);
        let size = self.layout.stripes * stripe_bytes;
        let (bytes, rows) = scratch
            .take::<u8>(size + LANES * self.tensor.row_bytes())
            .split_at_mut(size);
        let mut parts = bytes.chunks_mut(stripe_bytes);
        let mut stripes: [_; STRIPES] = std::array::from_fn(|_| parts.next().unwrap_or_default());
        self.pack_groups(first..first + count, rows, &mut stripes);
        RowGroups {
            bytes,
            first: 0,
            count,
        }
    }

    /// Decodes one row, from the packed copy if there is one so that the source can stay out of
    /// memory.
    pub fn decode_row(&self, index: usize, out: &mut [f32], scratch: &mut Scratch) {
        let (ty, row) = (
            self.tensor.ty(),
            scratch.take::<u8>(self.tensor.row_bytes()),
        );
        let Some(packed) = self.packed() else {
            return decode(ty, self.tensor.row(index, row), out);
        };
        let (expert, index) = (index / self.rows, index % self.rows);
        self.layout.unpack(
            packed,
            expert * self.rows.div_ceil(LANES) + index / LANES,
            index % LANES,
            row,
        );
        decode(ty, row, out);
    }

    fn packed(&self) -> Option<&[u8]> {
        self.packed
            .as_ref()
            .map(|region| &region.items()[..self.packed_bytes()])
    }

    fn all_groups(&self) -> usize {
        self.tensor.rows() / self.rows * self.rows.div_ceil(LANES)
    }

    /// Row groups are numbered through all experts.
    fn rows_of(&self, group: usize) -> Range<usize> {
        let per_expert = self.rows.div_ceil(LANES);
        let (start, first) = (group / per_expert * self.rows, group % per_expert * LANES);
        start + first..start + self.rows.min(first + LANES)
    }

    /// `scratch` has room for [`LANES`] rows.
    fn pack_groups(&self, groups: Range<usize>, scratch: &mut [u8], stripes: &mut [&mut [u8]]) {
        for (place, group) in groups.enumerate() {
            let (indices, mut rows) = (self.rows_of(group), [&[][..]; LANES]);
            for (lane, (row, scratch)) in rows
                .iter_mut()
                .zip(scratch.chunks_mut(self.tensor.row_bytes()))
                .enumerate()
            {
                *row = self
                    .tensor
                    .row((indices.start + lane).min(indices.end - 1), scratch);
            }
            self.layout.pack(&rows, place, stripes);
        }
    }
}
