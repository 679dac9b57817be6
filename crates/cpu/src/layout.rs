//! The layout of packed weights.
//!
//! In a file, a row's blocks follow each other. The kernels want a lane for each row, so that one
//! load gives the same field of [`LANES`] rows and no sum crosses lanes. Packing therefore
//! interleaves a *row group* of 16 rows, field by field. A field is 4 bytes, the width of a lane,
//! except for the [short fields](short_fields) such as f16 scales. It reorders bytes and adds none,
//! so the field at byte `n` of a block is at byte `16 × n` of the packed block. For Q4_0:
//!
//! ```text
//! in the file, 18 bytes     row r   | d | q0 | q1 | q2 | q3 |     d: f16, q: 4 bytes of codes
//!
//! packed, 16 × 18 bytes     0       | d of row 0  | d of row 1  | ... | d of row 15  |
//!                           32      | q0 of row 0 | q0 of row 1 | ... | q0 of row 15 |
//!                           96      | q1 of row 0 | q1 of row 1 | ... | q1 of row 15 |
//!                           ...
//! ```
//!
//! Packed blocks are numbered along K and then by row group, and alternate between [`STRIPES`]
//! distant stripes, so that reading them in order makes two streams. On Zen 3, decode is 5 to 10%
//! faster with two than with one or four.
//!
//! ```text
//! | block 0 | block 2 | block 4 | ...          | block 1 | block 3 | block 5 | ...          |
//! |<---------------- stripe 0 ---------------->|<---------------- stripe 1 ---------------->|
//! ```
//!
//! Float weights, FP8 included, have a single stripe. A row without scales counts as one block
//! whose fields are its values, or for FP8 pairs of them.

use std::ops::Range;

use bytemuck::must_cast;
use guanaco_quant::WeightType;
use wide::{i16x8, i32x4};

use crate::format::short_fields;
use crate::simd::{LANES, each, inlined};

pub const STRIPES: usize = 2;

/// Consecutive row groups of a packed matrix.
#[derive(Clone, Copy)]
pub struct RowGroups<'a> {
    /// All stripes, whole. Float weights have only one.
    pub bytes: &'a [u8],
    /// The index of the first block, counted from the start of `bytes`.
    pub first: usize,
    pub count: usize,
}

impl<'a> RowGroups<'a> {
    /// Block `index` from the first on, for a quantised type whose packed blocks have `size` bytes.
    #[inline(always)]
    pub fn block(self, index: usize, size: usize) -> &'a [u8] {
        let index = self.first + index;
        &self.bytes[index % STRIPES * self.stride() + index / STRIPES * size..][..size]
    }

    /// How far the reading of the first stripe has come at block `index`, if every block were split
    /// evenly among the stripes. Prefetching starts from here.
    #[inline(always)]
    pub fn front(self, index: usize, size: usize) -> *const u8 {
        self.bytes
            .as_ptr()
            .wrapping_add((self.first + index) * (size / STRIPES))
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
    /// The size of one block of one row. A float row is a single block.
    pub block_bytes: usize,
    pub blocks_in_row: usize,
    pub stripes: usize,
}

impl Layout {
    pub fn new(ty: WeightType, row_bytes: usize) -> Self {
        let block_bytes = match ty.block_values() {
            1 => row_bytes,
            _ => ty.block_bytes(),
        };
        let stripes = if ty.has_integer_codes() { STRIPES } else { 1 };
        Self {
            ty,
            block_bytes,
            blocks_in_row: row_bytes / block_bytes,
            stripes,
        }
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
                    out[start..][..size]
                        .copy_from_slice(&packed[start * LANES + lane * size..][..size]);
                }
            }
        }
    }

    fn place(self, group: usize, block: usize) -> (usize, usize) {
        let (index, size) = (group * self.blocks_in_row + block, self.block_bytes * LANES);
        if self.stripes == 1 {
            (0, index * size)
        } else {
            (index % STRIPES, index / STRIPES * size)
        }
    }

    /// A block as runs of fields, each run with the size of its fields.
    fn field_runs(self) -> [(Range<usize>, usize); 3] {
        if self.ty == WeightType::F8_E4M3 {
            let paired = self.block_bytes / 2 * 2;
            return [(0..paired, 2), (paired..self.block_bytes, 1), (0..0, 4)];
        }
        let is_half = self.ty.is_float() && self.ty.block_bytes() == 2;
        let short = if is_half {
            0..self.block_bytes
        } else {
            short_fields(self.ty)
        };
        [
            (0..short.start, 4),
            (short.end..self.block_bytes, 4),
            (short.clone(), short.len().clamp(1, 2)),
        ]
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
                    *rows[row][start..]
                        .first_chunk()
                        .expect("the fields are in the row")
                },
            );
            let mut write = |fields: &[[u8; 16]]| {
                (0..width).for_each(|field| parts[field * N + part] = fields[field])
            };
            if N == 4 {
                write(&must_cast::<_, [_; 4]>(i32x4::transpose(must_cast(each(
                    [0, 1, 2, 3],
                    read,
                )))));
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
        vector
            .iter_mut()
            .zip(rows)
            .for_each(|(field, row)| field.copy_from_slice(&row[start..][..N]));
        start += N;
    }
}
