//! The two matmuls of sparse attention, on the picked rows where they lie in the cache.
//!
//! Only one token's heads use a set of picked rows, which are too few to repay copying them into a
//! page. So both tiles find their rows through pointers, and a lane is a dimension in both:
//!
//! ```text
//! scores    up to 6 queries × 4 keys        sums[query][key]    += query[16 dims] × key[16 dims]
//!           over the dimensions             and at the end, each sum's lanes are added up
//!
//! outputs   up to 6 queries × 64 dims       sums[query][vector] += weight × value[16 dims]
//!           over the keys
//! ```
//!
//! Those are AVX-512's sizes; elsewhere a tile has one key or one vector. No hardware prefetcher can
//! guess the next rows, so each tile asks for a few of them before it starts.

use std::ops::Range;

use bytemuck::{cast_slice, must_cast};
use guanaco_graph::{CacheType, PAGE_TOKENS};

use crate::kernels::Scratch;
use crate::kernels::float_tile::MAX_ROWS;
use crate::kernels::kv_rows::StoredRows;
use crate::simd::{Floats, LANES, Simd};

type Vector = [f32; LANES];

/// A vector as it is stored.
trait Stored: bytemuck::Pod {
    fn load<S: Simd>(&self, s: S) -> S::F;
}

impl Stored for Vector {
    #[inline(always)]
    fn load<S: Simd>(&self, s: S) -> S::F {
        s.load(self)
    }
}

impl Stored for [u16; LANES] {
    #[inline(always)]
    fn load<S: Simd>(&self, s: S) -> S::F {
        s.load_f16(&must_cast(*self))
    }
}

/// Calls a tile with the type of the rows, the number of queries, and the widest shape.
macro_rules! dispatch {
    ($self:ident.$tile:ident, $queries:expr, $arguments:tt) => {
        match $queries {
            1 => dispatch!(@rows $self.$tile, 1, $arguments),
            2 => dispatch!(@rows $self.$tile, 2, $arguments),
            3 => dispatch!(@rows $self.$tile, 3, $arguments),
            4 => dispatch!(@rows $self.$tile, 4, $arguments),
            5 => dispatch!(@rows $self.$tile, 5, $arguments),
            _ => dispatch!(@rows $self.$tile, MAX_ROWS, $arguments),
        }
    };
    (@rows $self:ident.$tile:ident, $rows:tt, $arguments:tt) => {
        if $self.is_half {
            $self.$tile::<S, [u16; LANES], $rows, W> $arguments
        } else {
            $self.$tile::<S, Vector, $rows, W> $arguments
        }
    };
}

/// Up to a page's worth of keys or values, as f16 or f32.
pub struct Scattered<'a> {
    /// The last one repeats, so that a tile is always full.
    rows: [&'a [u8]; PAGE_TOKENS],
    count: usize,
    is_half: bool,
    next: StoredRows<'a>,
}

impl<'a> Scattered<'a> {
    /// Quantised rows are decoded into `scratch`.
    pub fn new<S: Simd>(s: S, stored: StoredRows<'a>, scratch: &'a mut Scratch) -> Self {
        let (format, count) = (stored.format, stored.count());
        let mut rows = std::array::from_fn(|index| stored.row(index.min(count - 1)));
        if matches!(format.ty, CacheType::Q8_0 | CacheType::Q4_0) {
            let decoded = scratch.take(PAGE_TOKENS * format.vectors());
            s.run(
                #[inline(always)]
                || {
                    for (row, out) in rows.iter_mut().zip(decoded.chunks_mut(format.vectors())) {
                        format.decode_row(s, row, out);
                        *row = cast_slice(out);
                    }
                },
            );
        }
        Self {
            rows,
            count,
            is_half: format.ty == CacheType::F16,
            next: stored.next(),
        }
    }

    /// Writes each query's scores. Queries are padded as the keys are. `ahead` says which of the
    /// next rows to prefetch.
    pub fn score<S: Simd>(
        &self,
        s: S,
        queries: &[f32],
        scores: &mut [[f32; PAGE_TOKENS]],
        ahead: Range<usize>,
    ) {
        if const { S::WIDE } {
            self.score_by::<S, 4>(s, queries.as_chunks().0, scores, ahead)
        } else {
            self.score_by::<S, 1>(s, queries.as_chunks().0, scores, ahead)
        }
    }

    /// Adds to each query's output the values times its weights.
    pub fn add_outputs<S: Simd>(
        &self,
        s: S,
        weights: &[[f32; PAGE_TOKENS]],
        outputs: &mut [f32],
        ahead: Range<usize>,
    ) {
        let outputs = outputs.as_chunks_mut().0;
        if const { S::WIDE } && outputs.len().is_multiple_of(4 * weights.len()) {
            self.add_by::<S, 4>(s, weights, outputs, ahead)
        } else {
            self.add_by::<S, 1>(s, weights, outputs, ahead)
        }
    }

    fn score_by<S: Simd, const W: usize>(
        &self,
        s: S,
        queries: &[Vector],
        scores: &mut [[f32; PAGE_TOKENS]],
        ahead: Range<usize>,
    ) {
        dispatch!(self.score_tiles, scores.len(), (s, queries, scores, ahead))
    }

    fn add_by<S: Simd, const W: usize>(
        &self,
        s: S,
        weights: &[[f32; PAGE_TOKENS]],
        outputs: &mut [Vector],
        ahead: Range<usize>,
    ) {
        dispatch!(
            self.output_tiles,
            weights.len(),
            (s, weights, outputs, ahead)
        )
    }

    /// Prefetches the first `share` rows of `ahead`, and takes them off it.
    #[inline(always)]
    fn prefetch(&self, ahead: &mut Range<usize>, share: usize) {
        let end = ahead.end.min(ahead.start + share);
        self.next.prefetch(ahead.start..end);
        ahead.start = end;
    }

    #[inline(never)]
    #[allow(clippy::needless_range_loop)]
    fn score_tiles<S: Simd, T: Stored, const R: usize, const W: usize>(
        &self,
        s: S,
        all_queries: &[Vector],
        scores: &mut [[f32; PAGE_TOKENS]],
        mut ahead: Range<usize>,
    ) {
        let (depth, share) = (all_queries.len() / R, ahead.len().div_ceil(PAGE_TOKENS / W));
        s.run(
            #[inline(always)]
            || {
                let mut queries = [&all_queries[..depth]; R];
                for row in 1..R {
                    queries[row] = &all_queries[row * depth..][..depth];
                }
                for first in (0..self.count).step_by(W) {
                    self.prefetch(&mut ahead, share);
                    let mut keys = [&cast_slice::<_, T>(self.rows[first])[..depth]; W];
                    for key in 1..W {
                        keys[key] = &cast_slice(self.rows[first + key])[..depth];
                    }
                    let mut sums = [[s.float(0.0); W]; R];
                    for k in 0..depth {
                        let mut columns = [s.float(0.0); W];
                        for key in 0..W {
                            columns[key] = keys[key][k].load(s);
                        }
                        for row in 0..R {
                            let query = s.load(&queries[row][k]);
                            for key in 0..W {
                                sums[row][key] = columns[key].mul_add(query, sums[row][key]);
                            }
                        }
                    }
                    for row in 0..R {
                        scores[row][first..][..W].copy_from_slice(&Floats::sums(sums[row]));
                    }
                }
            },
        )
    }

    #[inline(never)]
    #[allow(clippy::needless_range_loop)]
    fn output_tiles<S: Simd, T: Stored, const R: usize, const W: usize>(
        &self,
        s: S,
        weights: &[[f32; PAGE_TOKENS]],
        outputs: &mut [Vector],
        mut ahead: Range<usize>,
    ) {
        let (width, weights) = (outputs.len() / R, &weights[..R]);
        let share = ahead.len().div_ceil(width / W);
        s.run(
            #[inline(always)]
            || {
                for first in (0..width).step_by(W) {
                    self.prefetch(&mut ahead, share);
                    let mut sums = [[s.float(0.0); W]; R];
                    for row in 0..R {
                        let outputs = &outputs[row * width + first..][..W];
                        for part in 0..W {
                            sums[row][part] = s.load(&outputs[part]);
                        }
                    }
                    for k in 0..self.count.min(PAGE_TOKENS) {
                        let value = &cast_slice::<_, T>(self.rows[k])[first..][..W];
                        let mut columns = [s.float(0.0); W];
                        for part in 0..W {
                            columns[part] = value[part].load(s);
                        }
                        for row in 0..R {
                            let weight = s.float(weights[row][k]);
                            for part in 0..W {
                                sums[row][part] = columns[part].mul_add(weight, sums[row][part]);
                            }
                        }
                    }
                    for row in 0..R {
                        let outputs = &mut outputs[row * width + first..][..W];
                        for part in 0..W {
                            outputs[part] = sums[row][part].to_array();
                        }
                    }
                }
            },
        )
    }
}
