//! The f32 matmul micro-kernel, used for float weights and for both matmuls of attention.
//!
//! It computes `out += A · B` for up to [`MAX_ROWS`] rows of `A`. A tile is `R` rows by `W` vectors
//! of [`LANES`] columns, and stays in registers while `k` runs over the whole depth. For each `k`
//! it loads `W` vectors of `B`, converting f16 or bf16 to f32, and multiplies each by one broadcast
//! number from each row of `A`.
//!
//! ```text
//!                        B    W vectors of 16 columns
//!                           +------+------+------+------+
//!                         k |======|======|======|======|  loaded once, used R times
//!                           |      |      |      |      |
//!     A       k             +------+------+------+------+
//!   +---------+----+        +------+------+------+------+
//! R |         x    |        | sum  | sum  | sum  | sum  |  R × W accumulators
//!   |         x    |        | sum  | sum  | sum  | sum  |
//!   +---------+----+        +------+------+------+------+
//! ```
//!
//! The largest tile fills three quarters of the registers with accumulators, and leaves the rest
//! for the operands:
//!
//! | | Registers | Per vector | Tile | Accumulator registers |
//! |---|--:|--:|---|--:|
//! | AVX2 | 16 | 2 | 6 × 1 | 12 |
//! | NEON | 32 | 4 | 6 × 1 | 24 |
//! | AVX-512 | 32 | 1 | 6 × 4 | 24 |
//!
//! Every output has one accumulator, to which terms are added in the order of `k`, so the shape of
//! the tile never changes a result.

#![allow(unsafe_code)]

use std::ops::Range;

use crate::simd::{Floats, Ints, LANES, Simd, prefetch};

/// The most rows that [`add_matmul`] takes: three quarters of the 8 vectors that the registers of
/// AVX2 or NEON hold.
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

/// The matrix `B`, as vectors of [`LANES`] columns. Vector `c` of row `k` starts at byte
/// `k * row_step + c * block_step`.
#[derive(Clone, Copy)]
pub struct Columns<'a> {
    pub bytes: &'a [u8],
    pub element: Element,
    pub row_step: usize,
    pub block_step: usize,
    /// How many bytes ahead of its reads the kernel prefetches.
    pub ahead: isize,
}

impl Columns<'_> {
    /// Makes the kernel prefetch the page `next` while it reads the page `stored`. This does
    /// nothing if the columns are a dequantised copy of `stored`, whose layout differs.
    pub fn followed_by(self, stored: &[u8], next: &[u8]) -> Self {
        let distance = next.as_ptr().addr().wrapping_sub(stored.as_ptr().addr()) as isize;
        Self {
            ahead: if self.bytes.as_ptr() == stored.as_ptr() {
                distance
            } else {
                0
            },
            ..self
        }
    }

    pub fn skip_rows(self, row: usize) -> Self {
        Self {
            bytes: &self.bytes[row * self.row_step..],
            ..self
        }
    }
}

/// `out[r * out_step + c] += dot(rows[r], column c)`, for the columns of the vectors `blocks`.
pub fn add_matmul<S: Simd>(
    s: S,
    rows: &[&[f32]],
    columns: Columns,
    blocks: Range<usize>,
    out: &mut [f32],
    out_step: usize,
) {
    let mut matmul = TileLoop {
        s,
        rows,
        columns,
        blocks,
        out,
        out_step,
    };
    // Few rows take more columns at once, so that enough independent sums are in flight.
    match rows.len() {
        1 => matmul.tiles::<1, 4>().tiles::<1, 1>(),
        2 => matmul.wide_tiles::<2>().tiles::<2, 2>().tiles::<2, 1>(),
        3 => matmul.wide_tiles::<3>().tiles::<3, 2>().tiles::<3, 1>(),
        4 => matmul.wide_tiles::<4>().tiles::<4, 1>(),
        5 => matmul.wide_tiles::<5>().tiles::<5, 1>(),
        _ => matmul.wide_tiles::<MAX_ROWS>().tiles::<MAX_ROWS, 1>(),
    };
}

/// Covers the columns with tiles, the widest first.
struct TileLoop<'a, S> {
    s: S,
    rows: &'a [&'a [f32]],
    columns: Columns<'a>,
    /// The vectors of columns that no tile has covered yet.
    blocks: Range<usize>,
    out: &'a mut [f32],
    out_step: usize,
}

impl<S: Simd> TileLoop<'_, S> {
    fn wide_tiles<const R: usize>(&mut self) -> &mut Self {
        if const { S::WIDE } {
            self.tiles::<R, 4>()
        } else {
            self
        }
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
        let (
            s,
            Columns {
                bytes,
                row_step,
                block_step,
                ahead,
                ..
            },
        ) = (self.s, self.columns);
        let depth = self.rows[0].len();
        let Some(last) = depth.checked_sub(1) else {
            return;
        };
        let rows: [&[f32]; R] = std::array::from_fn(|row| &self.rows[row][..depth]);
        let bytes = &bytes[self.blocks.start * block_step..]
            [..last * row_step + (W - 1) * block_step + BYTES];
        let place =
            |row: usize, block: usize| row * self.out_step + (self.blocks.start + block) * LANES;
        let mut sums = [[s.float(0.0); W]; R];
        for row in 0..R {
            for block in 0..W {
                sums[row][block] = s.load_partial(&self.out[place(row, block)..][..LANES]);
            }
        }
        // Prefetches go in address order, which memory serves fastest, even where the loads stride.
        let (first, k_step, ahead_step) = if block_step < row_step {
            (
                self.columns
                    .bytes
                    .as_ptr()
                    .wrapping_add(self.blocks.start * depth * BYTES),
                W * BYTES,
                BYTES,
            )
        } else {
            (bytes.as_ptr(), row_step, block_step)
        };
        let first = first.wrapping_offset(ahead);
        for k in 0..depth {
            // All before the loads: after a prefetch, the compiler would broadcast `A` again.
            for block in 0..W {
                prefetch(first.wrapping_add(k * k_step + block * ahead_step));
            }
            let mut columns = [s.float(0.0); W];
            for block in 0..W {
                let address = bytes
                    .as_ptr()
                    .wrapping_add(k * row_step + block * block_step);
                // SAFETY: `bytes` was cut to end with the last vector of the last row.
                columns[block] = load(unsafe { &*address.cast() });
            }
            for row in 0..R {
                let factor = s.float(rows[row][k]);
                for block in 0..W {
                    sums[row][block] = columns[block].mul_add(factor, sums[row][block]);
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
