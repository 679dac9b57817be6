//! Makes a page in scratch memory out of any 64 positions of a KV cache.
//!
//! Sparse attention and its indexer read scattered positions, and latent attention reads its values
//! as keys too. All three store a row for each position, and build the [layout](super::kv_page) that
//! a matmul wants as they go. The cost of that is shared by all the queries that use the page.
//!
//! ```text
//! stored rows, anywhere       16 rows as f32, in L1          a page of keys
//!   | position 3   |            +--------------+            +----+----+----+----+
//!   | position 40  |  decode    |              | transpose  |####|    |    |    | dim 0
//!   | position 97  | -------->  |              | -------->  |####|    |    |    | dim 1
//!     ...                       +--------------+            ...
//! ```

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

/// The keys or the values of up to a page's worth of entries. Any further entries are prefetched.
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

    /// Also prefetches the row that has this index in the next page.
    #[inline(always)]
    pub fn fetch(self, index: usize) -> &'a [u8] {
        let row = |entry: &Entry<'a>| self.format.row(&entry.page[self.offset..], entry.position);
        if let Some(later) = self.entries.get(index + PAGE_TOKENS) {
            for line in row(later).chunks(size_of::<Line>()) {
                prefetch(line.as_ptr());
            }
        }
        row(&self.entries[index])
    }

    /// As a page of values, in the cache's type. Positions past the last entry hold anything.
    pub fn copied(self, scratch: &mut Scratch) -> &[u8] {
        let page = scratch.take::<u8>(self.format.page_bytes());
        let rows = page.chunks_exact_mut(self.format.page_bytes() / PAGE_TOKENS);
        for (index, out) in rows.take(self.count()).enumerate() {
            out.copy_from_slice(self.fetch(index));
        }
        page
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
                            .decode_row(s, self.fetch(index), cast_slice_mut(out));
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
