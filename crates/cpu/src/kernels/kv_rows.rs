//! Reads any 64 positions of a KV cache that stores a row for each, and lays them out as keys.
//!
//! Sparse attention and its indexer read scattered positions, and latent attention reads its values
//! as keys too, so none of them can store keys [transposed](super::kv_page). Where many queries use
//! the same positions, they share the cost of transposing them in scratch memory.
//!
//! ```text
//! stored rows, anywhere       16 rows as f32, in L1          a page of keys
//!   | position 3   |            +--------------+            +----+----+----+----+
//!   | position 40  |  decode    |              | transpose  |####|    |    |    | dim 0
//!   | position 97  | -------->  |              | -------->  |####|    |    |    | dim 1
//!     ...                       +--------------+            ...
//! ```

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use guanaco_graph::PAGE_TOKENS;

use super::Scratch;
use super::float_tile::{Columns, Element};
use super::kv_page::{HeadFormat, PARTS, columns};
use crate::simd::{Ints, LANES, Line, Simd, prefetch};

/// One 32-bit field of each of a page's positions.
pub type PageRow = [Line; PARTS];

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// One head's part of a page.
    pub page: &'a [u8],
    /// Within the page.
    pub position: usize,
}

/// The keys or the values of the first entries, up to a page's worth.
#[derive(Clone, Copy)]
pub struct StoredRows<'a> {
    pub format: HeadFormat,
    /// Where the rows start in an entry's page.
    pub offset: usize,
    pub entries: &'a [Entry<'a>],
}

impl<'a> StoredRows<'a> {
    pub fn count(self) -> usize {
        self.entries.len().min(PAGE_TOKENS)
    }

    #[inline(always)]
    pub fn row(self, index: usize) -> &'a [u8] {
        let Entry { page, position } = self.entries[index];
        self.format.row(&page[self.offset..], position)
    }

    /// The entries after this page's worth.
    pub fn next(self) -> Self {
        Self {
            entries: &self.entries[self.count()..],
            ..self
        }
    }

    #[inline(always)]
    pub fn prefetch(self, indices: Range<usize>) {
        for index in indices.start..indices.end.min(self.count()) {
            for line in self.row(index).chunks(size_of::<Line>()) {
                prefetch(line.as_ptr());
            }
        }
    }

    /// As a page of f32 keys. Positions past the last entry hold anything.
    pub fn transposed<S: Simd>(self, s: S, scratch: &mut Scratch) -> Columns<'_> {
        let vectors = self.format.vectors();
        let (rows, out) = scratch
            .take::<Line>((LANES + PAGE_TOKENS) * vectors)
            .split_at_mut(LANES * vectors);
        for first in (0..self.count()).step_by(LANES) {
            s.run(
                #[inline(always)]
                || {
                    for (index, out) in (first..self.count()).zip(rows.chunks_exact_mut(vectors)) {
                        self.format
                            .decode_row(s, self.row(index), cast_slice_mut(out));
                    }
                },
            );
            transpose(s, rows, out.as_chunks_mut().0, first / LANES);
        }
        columns(cast_slice(out), Element::F32, PAGE_TOKENS)
    }
}

/// Turns 16 rows of 32-bit fields into the 16 columns of `out` that make up vector `part`.
#[inline(never)]
#[allow(clippy::needless_range_loop)]
pub fn transpose<S: Simd>(s: S, rows: &[Line], out: &mut [PageRow], part: usize) {
    let vectors = rows.len() / LANES;
    s.run(
        #[inline(always)]
        || {
            for (vector, out) in out.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
                let mut square = [s.int(0); LANES];
                for row in 0..LANES {
                    square[row] = s.load_ints(&rows[row * vectors + vector].0);
                }
                let square = s.transpose(square);
                for row in 0..LANES {
                    out[row][part % PARTS] = Line(square[row].to_bytes());
                }
            }
        },
    )
}
