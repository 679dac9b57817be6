//! The float product behind float weights and both halves of attention.

#![allow(unsafe_code)]

use std::ops::Range;

use crate::simd::{Floats, Ints, LANES, Simd, prefetch};

/// The most rows that [`add_product`] takes.
pub const MAX_ROWS: usize = 6;

#[derive(Clone, Copy)]
pub enum Element {
    F32,
    F16,
    Bf16,
}

impl Element {
    pub const fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }
}

/// Vectors of [`LANES`] columns. Column block `c` of row `k` is at `k * row_step + c * block_step` bytes.
#[derive(Clone, Copy)]
pub struct Columns<'a> {
    pub bytes: &'a [u8],
    pub element: Element,
    pub row_step: usize,
    pub block_step: usize,
    /// The distance in bytes to the memory that is read later, and is prefetched meanwhile.
    pub ahead: isize,
}

impl Columns<'_> {
    /// Prefetches `next`, which is laid out like `stored`, if that is what these columns are read from.
    pub fn followed_by(self, stored: &[u8], next: &[u8]) -> Self {
        let distance = next.as_ptr().addr().wrapping_sub(stored.as_ptr().addr()) as isize;
        Self { ahead: if self.bytes.as_ptr() == stored.as_ptr() { distance } else { 0 }, ..self }
    }

    pub fn skip_rows(self, row: usize) -> Self {
        Self { bytes: &self.bytes[row * self.row_step..], ..self }
    }
}

/// `out[r * out_step + c] += rows[r] . column c`, for the columns of `blocks`, adding one term at a time.
pub fn add_product<S: Simd>(
    s: S,
    rows: &[&[f32]],
    columns: Columns,
    blocks: Range<usize>,
    out: &mut [f32],
    out_step: usize,
) {
    let mut product = Product { s, rows, columns, blocks, out, out_step };
    // Few rows take more columns at once, so that enough independent sums are in flight.
    match rows.len() {
        1 => product.tiles::<1, 4>().tiles::<1, 1>(),
        2 => product.wide_tiles::<2>().tiles::<2, 2>().tiles::<2, 1>(),
        3 => product.wide_tiles::<3>().tiles::<3, 2>().tiles::<3, 1>(),
        4 => product.wide_tiles::<4>().tiles::<4, 1>(),
        5 => product.wide_tiles::<5>().tiles::<5, 1>(),
        _ => product.wide_tiles::<MAX_ROWS>().tiles::<MAX_ROWS, 1>(),
    };
}

struct Product<'a, S> {
    s: S,
    rows: &'a [&'a [f32]],
    columns: Columns<'a>,
    /// Those still to do.
    blocks: Range<usize>,
    out: &'a mut [f32],
    out_step: usize,
}

impl<S: Simd> Product<'_, S> {
    fn wide_tiles<const R: usize>(&mut self) -> &mut Self {
        if const { S::WIDE } { self.tiles::<R, 4>() } else { self }
    }

    #[inline(never)]
    fn tiles<const R: usize, const W: usize>(&mut self) -> &mut Self {
        let s = self.s;
        s.run(
            #[inline(always)]
            || {
                while self.blocks.len() >= W {
                    match self.columns.element {
                        Element::F32 => self.tile::<R, W, 64>(
                            #[inline(always)]
                            |bytes| s.load_ints(bytes).as_floats(),
                        ),
                        Element::F16 => self.tile::<R, W, 32>(
                            #[inline(always)]
                            |bytes| s.load_f16(bytes),
                        ),
                        Element::Bf16 => self.tile::<R, W, 32>(
                            #[inline(always)]
                            |bytes| (s.load_u16(bytes) << 16).as_floats(),
                        ),
                    }
                    self.blocks.start += W;
                }
            },
        );
        self
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn tile<const R: usize, const W: usize, const BYTES: usize>(
        &mut self,
        load: impl Fn(&[u8; BYTES]) -> S::F,
    ) {
        let (s, Columns { bytes, row_step, block_step, ahead, .. }) = (self.s, self.columns);
        let terms = self.rows[0].len();
        let Some(last) = terms.checked_sub(1) else { return };
        let rows: [&[f32]; R] = std::array::from_fn(|row| &self.rows[row][..terms]);
        let bytes =
            &bytes[self.blocks.start * block_step..][..last * row_step + (W - 1) * block_step + BYTES];
        let place = |row: usize, block: usize| row * self.out_step + (self.blocks.start + block) * LANES;
        let mut sums = [[s.float(0.0); W]; R];
        for row in 0..R {
            for block in 0..W {
                sums[row][block] = s.load_partial(&self.out[place(row, block)..][..LANES]);
            }
        }
        // Whatever the order of the reads, memory is fastest when asked for in its own order.
        let (first, term_step, ahead_step) = if block_step < row_step {
            (self.columns.bytes.as_ptr().wrapping_add(self.blocks.start * terms * BYTES), W * BYTES, BYTES)
        } else {
            (bytes.as_ptr(), row_step, block_step)
        };
        let first = first.wrapping_offset(ahead);
        for term in 0..terms {
            for block in 0..W {
                let address = bytes.as_ptr().wrapping_add(term * row_step + block * block_step);
                prefetch(first.wrapping_add(term * term_step + block * ahead_step));
                // SAFETY: `bytes` was cut to end with the last block of the last term.
                let column = load(unsafe { &*address.cast() });
                for row in 0..R {
                    sums[row][block] = column.mul_add(s.float(rows[row][term]), sums[row][block]);
                }
            }
        }
        for row in 0..R {
            for block in 0..W {
                sums[row][block].store(&mut self.out[place(row, block)..][..LANES]);
            }
        }
    }
}
