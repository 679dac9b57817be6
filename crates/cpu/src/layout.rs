//! Where the bytes of packed weights lie.
//!
//! A packed block has one block of each of [`LANES`] rows, field by field. Quantised blocks are then dealt in turn
//! to [`STRIPES`] distant stripes, so that reading them in order makes several streams. On Zen 3, decoding is
//! 5 to 10% faster with two than with one or four.

use std::ops::Range;

use bytemuck::must_cast;
use guanaco_quant::WeightType;
use wide::{i16x8, i32x4};

use crate::format::short_fields;
use crate::simd::{LANES, each, inlined};

pub const STRIPES: usize = 2;

/// Some groups of [`LANES`] rows, packed.
#[derive(Clone, Copy)]
pub struct Groups<'a> {
    /// All stripes, whole. Float weights have only one.
    pub bytes: &'a [u8],
    /// The number of the first block among all of them.
    pub first: usize,
    pub count: usize,
}

impl<'a> Groups<'a> {
    /// For a quantised type whose packed blocks have `size` bytes.
    #[inline(always)]
    pub fn block(self, index: usize, size: usize) -> &'a [u8] {
        let index = self.first + index;
        &self.bytes[index % STRIPES * self.stride() + index / STRIPES * size..][..size]
    }

    /// Where block `index` would start in the first stripe if all were spread evenly over the stripes.
    #[inline(always)]
    pub fn front(self, index: usize, size: usize) -> *const u8 {
        self.bytes.as_ptr().wrapping_add((self.first + index) * (size / STRIPES))
    }

    #[inline(always)]
    pub fn stride(self) -> usize {
        self.bytes.len() / STRIPES
    }
}

/// How the rows of one matrix are cut into blocks.
#[derive(Clone, Copy)]
pub struct Layout {
    ty: WeightType,
    /// In one row. A float row is a single block.
    pub block_bytes: usize,
    pub blocks_in_row: usize,
    pub stripes: usize,
}

impl Layout {
    pub fn new(ty: WeightType, row_bytes: usize) -> Self {
        let (block_bytes, stripes) = if ty.is_float() { (row_bytes, 1) } else { (ty.block_bytes(), STRIPES) };
        Self { ty, block_bytes, blocks_in_row: row_bytes / block_bytes, stripes }
    }

    /// What each stripe takes for this many groups.
    pub fn stripe_bytes(self, groups: usize) -> usize {
        (groups * self.blocks_in_row).div_ceil(self.stripes) * self.block_bytes * LANES
    }

    /// Packs `rows` as group number `group` of the stripes.
    pub fn pack(self, rows: &[&[u8]; LANES], group: usize, stripes: &mut [&mut [u8]]) {
        let (runs, size) = (self.field_runs(), self.block_bytes * LANES);
        for block in 0..self.blocks_in_row {
            let (stripe, offset) = self.place(group, block);
            let out = &mut stripes[stripe][offset..][..size];
            for (fields, size) in runs.iter().filter(|(fields, _)| !fields.is_empty()) {
                let (start, out) = (
                    block * self.block_bytes + fields.start,
                    &mut out[fields.start * LANES..fields.end * LANES],
                );
                match size {
                    1 => interleave::<1>(rows, start, out),
                    2 => interleave::<2>(rows, start, out),
                    _ => interleave::<4>(rows, start, out),
                }
            }
        }
    }

    /// The reverse of [`Self::pack`], for one row. `packed` is all stripes.
    pub fn unpack(self, packed: &[u8], group: usize, lane: usize, row: &mut [u8]) {
        for (block, out) in row.chunks_exact_mut(self.block_bytes).enumerate() {
            let (stripe, offset) = self.place(group, block);
            let packed = &packed[stripe * (packed.len() / self.stripes) + offset..];
            for (fields, size) in self.field_runs() {
                for start in fields.step_by(size) {
                    out[start..][..size].copy_from_slice(&packed[start * LANES + lane * size..][..size]);
                }
            }
        }
    }

    fn place(self, group: usize, block: usize) -> (usize, usize) {
        let (index, size) = (group * self.blocks_in_row + block, self.block_bytes * LANES);
        if self.stripes == 1 { (0, index * size) } else { (index % STRIPES, index / STRIPES * size) }
    }

    /// A block as runs of fields, each run with the size of its fields.
    fn field_runs(self) -> [(Range<usize>, usize); 3] {
        let is_half = self.ty.is_float() && self.ty.block_bytes() == 2;
        let short = if is_half { 0..self.block_bytes } else { short_fields(self.ty) };
        [(0..short.start, 4), (short.end..self.block_bytes, 4), (short.clone(), short.len().clamp(1, 2))]
    }
}

/// Fills `out` with fields of `N` bytes from `start` on, each of all rows before the next.
#[inline(always)]
fn interleave<const N: usize>(rows: &[&[u8]; LANES], mut start: usize, out: &mut [u8]) {
    let (tiles, rest) = out.as_chunks_mut::<{ 16 * LANES }>();
    for tile in tiles {
        let (parts, width) = (tile.as_chunks_mut::<16>().0, 16 / N);
        for (part, rows) in rows.chunks_exact(width).enumerate() {
            let read = inlined(
                #[inline(always)]
                |row: usize| -> [u8; 16] {
                    *rows[row][start..].first_chunk().expect("the fields are in the row")
                },
            );
            let mut write =
                |fields: &[[u8; 16]]| (0..width).for_each(|field| parts[field * N + part] = fields[field]);
            if N == 4 {
                write(&must_cast::<_, [_; 4]>(i32x4::transpose(must_cast(each([0, 1, 2, 3], read)))));
            } else {
                write(&must_cast::<_, [_; 8]>(i16x8::transpose(must_cast(each(
                    [0, 1, 2, 3, 4, 5, 6, 7],
                    read,
                )))));
            }
        }
        start += 16;
    }
    for vector in rest.as_chunks_mut::<N>().0.as_chunks_mut::<LANES>().0 {
        vector.iter_mut().zip(rows).for_each(|(field, row)| field.copy_from_slice(&row[start..][..N]));
        start += N;
    }
}
