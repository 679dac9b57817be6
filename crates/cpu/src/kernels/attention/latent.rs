//! The two wide matmuls of latent attention, in 16-bit integers.
//!
//! Every head multiplies the whole latent twice, for its scores and for its output. That is two to
//! three times the arithmetic of attention on decompressed keys and values, and it dominates a long
//! prompt. x86 multiplies 16-bit integers at twice the rate of f32, and they are about as precise
//! as the f16 that the cache holds.
//!
//! A vector becomes `codes × step`. The step is the smallest with which no i32 sum can overflow:
//!
//! | Vector | Bound on its codes, besides the range of i16 |
//! |---|---|
//! | a query, or one position's latent | L2 norm 46,000, so a dot product is below 46,340² < 2³¹ |
//! | a query's weights for one page | `Σ code × that position's largest code` is below 2.1e9 < 2³¹ |
//!
//! No step depends on another query or on a masked position, which keeps results batch-invariant.
//!
//! A lane multiplies a *pair* of codes that are neighbours along the sum, so a page is laid out
//! twice. Each *panel* is 64 lanes wide, as the [float tile](crate::kernels::float_tile) is, and is
//! read in address order:
//!
//! ```text
//! for scores: one panel                     for outputs: a panel for each 64 dimensions
//!            position 0 .. 63                               dimension 0 .. 63
//! dims 0, 1  | 16 | 16 | 16 | 16 |          positions 0, 1  | 16 | 16 | 16 | 16 |
//! dims 2, 3  |    |    |    |    |          positions 2, 3  |    |    |    |    |
//! ```

use bytemuck::{cast_slice, cast_slice_mut, must_cast};
use guanaco_graph::{CacheType, PAGE_TOKENS};

use super::CacheLayout;
use crate::kernels::Scratch;
use crate::kernels::float_tile::MAX_ROWS;
use crate::kernels::kv_page::PARTS;
use crate::kernels::kv_rows::{PageRow, StoredRows, transpose};
use crate::simd::{Floats, Ints, LANES, Line, Simd, each};

const MAX_CODE: f32 = i16::MAX as f32;
const MAX_NORM: f32 = 46_000.0;
const MAX_SUM: f32 = 2.1e9;

/// Below this size the softmax and the rope part take too much of the time for integers to pay.
const MIN_SIZE: usize = 256;

const PAGE_PAIRS: usize = PAGE_TOKENS / 2;

type Vector = [f32; LANES];

/// An f32 cache asks for f32 arithmetic. NEON multiplies 16-bit integers no faster than floats.
pub fn uses_codes(cache: &CacheLayout) -> bool {
    let size = cache.shape.value_size;
    cfg!(target_arch = "x86_64")
        && cache.values.ty != CacheType::F32
        && size >= MIN_SIZE
        && size.is_multiple_of(PAGE_TOKENS)
}

/// Writes a query's codes, and returns its step.
pub fn quantise_query<S: Simd>(s: S, query: &[f32], codes: &mut [i16]) -> f32 {
    s.run(
        #[inline(always)]
        || {
            let vectors = query.as_chunks().0;
            let step = measure(s, vectors).step;
            let inverse = s.float(inverse_of(step));
            for (vector, codes) in vectors.iter().zip(codes.as_chunks_mut().0) {
                *codes = narrow((s.load(vector) * inverse).round());
            }
            step
        },
    )
}

struct Size {
    step: f32,
    /// The largest magnitude.
    peak: f32,
}

/// A NaN reaches the step, and from there the scores.
#[inline(always)]
fn measure<S: Simd>(s: S, vectors: &[Vector]) -> Size {
    let (mut squares, mut peaks) = ([s.float(0.0); PARTS], s.int(0));
    for vectors in vectors.as_chunks::<PARTS>().0 {
        let mut magnitudes = s.int(0);
        for (vector, squares) in vectors.iter().zip(&mut squares) {
            let vector = s.load(vector);
            *squares = vector.mul_add(vector, *squares);
            magnitudes = magnitudes.max_unsigned(vector.as_ints() & 0x7fff_ffff);
        }
        peaks = peaks.max_unsigned(magnitudes);
    }
    let norm = ((squares[0] + squares[1]) + (squares[2] + squares[3]))
        .sum()
        .sqrt();
    let peak = f32::from_bits(peaks.largest_unsigned());
    Size {
        step: (norm * (1.0 / MAX_NORM)).max(peak * (1.0 / MAX_CODE)),
        peak,
    }
}

#[inline(always)]
fn inverse_of(step: f32) -> f32 {
    if step > 1e-30 { 1.0 / step } else { 0.0 }
}

#[inline(always)]
fn narrow(codes: impl Ints) -> [i16; LANES] {
    each(
        must_cast::<_, [i32; LANES]>(codes.to_bytes()),
        #[inline(always)]
        |code| code as i16,
    )
}

/// A page's latents as codes.
pub struct Codes<'a> {
    for_scores: &'a [PageRow],
    for_outputs: &'a [PageRow],
    /// By position. Both are 0 where there is none, so that its codes may be anything.
    steps: [f32; PAGE_TOKENS],
    peaks: [f32; PAGE_TOKENS],
}

impl<'a> Codes<'a> {
    /// The first `skipped` rows have left the window, and may hold anything.
    pub fn new<S: Simd>(s: S, rows: StoredRows, skipped: usize, scratch: &'a mut Scratch) -> Self {
        let vectors = rows.format.vectors();
        let lines = scratch.take::<Line>((2 + LANES / 2 + PAGE_TOKENS) * vectors);
        let (floats, lines) = lines.split_at_mut(2 * vectors);
        let (codes, panels) = lines.split_at_mut(LANES / 2 * vectors);
        let (for_scores, for_outputs) = panels.as_chunks_mut().0.split_at_mut(vectors * LANES / 2);
        let floats: &mut [Vector] = cast_slice_mut(floats);
        let (mut steps, mut peaks) = ([0.0; PAGE_TOKENS], [0.0; PAGE_TOKENS]);
        for first in (0..rows.count()).step_by(LANES) {
            let pairs = cast_slice_mut(codes).chunks_exact_mut(2 * vectors);
            s.run(
                #[inline(always)]
                || {
                    for (even, codes) in (first..rows.count()).step_by(2).zip(pairs) {
                        for (index, out) in (even..rows.count()).zip(floats.chunks_mut(vectors)) {
                            rows.format.decode_row(s, rows.fetch(index), out);
                            Size {
                                step: steps[index],
                                peak: peaks[index],
                            } = measure(s, out);
                        }
                        let inverses = [inverse_of(steps[even]), inverse_of(steps[even + 1])];
                        round_pair(s, floats, inverses, codes, &mut for_outputs[even / 2..]);
                    }
                },
            );
            transpose(s, codes, for_scores, first / LANES);
        }
        steps[..skipped].fill(0.0);
        peaks[..skipped].fill(0.0);
        Self {
            for_scores,
            for_outputs,
            steps,
            peaks,
        }
    }

    /// Adds to each query's scores its dot product with every position's latent.
    pub fn add_scores<S: Simd>(&self, s: S, queries: &[i16], steps: &[f32], scores: &mut [f32]) {
        let dots = Dots {
            rows: cast_slice(queries),
            row_steps: steps,
            panels: self.for_scores,
            column_steps: Some(&self.steps),
        };
        dots.add_to(s, scores);
    }

    /// Adds to each query's output the latents times its weights.
    pub fn add_outputs<S: Simd>(&self, s: S, weights: &[[f32; PAGE_TOKENS]], outputs: &mut [f32]) {
        let (mut codes, mut steps) = ([[0u32; PAGE_PAIRS]; MAX_ROWS], [0.0; MAX_ROWS]);
        s.run(
            #[inline(always)]
            || {
                for ((weights, codes), step) in weights.iter().zip(&mut codes).zip(&mut steps) {
                    *step = self.quantise_weights(s, weights, bytemuck::must_cast_mut(codes));
                }
            },
        );
        let dots = Dots {
            rows: codes[..weights.len()].as_flattened(),
            row_steps: &steps[..weights.len()],
            panels: self.for_outputs,
            column_steps: None,
        };
        dots.add_to(s, outputs);
    }

    /// Folds each position's step into its weight. Returns the step of the result.
    #[inline(always)]
    fn quantise_weights<S: Simd>(
        &self,
        s: S,
        weights: &[f32; PAGE_TOKENS],
        codes: &mut [[i16; LANES]; PARTS],
    ) -> f32 {
        let (mut scaled, mut bound, mut top) = ([s.float(0.0); PARTS], s.float(0.0), s.float(0.0));
        for (part, scaled) in scaled.iter_mut().enumerate() {
            let weights = s.load(&weights.as_chunks().0[part]);
            *scaled = weights * s.load(&self.steps.as_chunks().0[part]);
            bound = weights.mul_add(s.load(&self.peaks.as_chunks().0[part]), bound);
            top = top.at_least(*scaled);
        }
        let step = (bound.sum() * (1.0 / MAX_SUM)).max(top.largest() * (1.0 / MAX_CODE));
        let inverse = s.float(inverse_of(step));
        for (codes, scaled) in codes.iter_mut().zip(scaled) {
            *codes = narrow((scaled * inverse).round());
        }
        step
    }
}

/// Rounds the two rows in `floats`. Writes them as two rows of `codes`, and interleaved as the first
/// row of each panel.
#[inline(always)]
fn round_pair<S: Simd>(
    s: S,
    floats: &[Vector],
    inverses: [f32; 2],
    codes: &mut [[i16; LANES]],
    panels: &mut [PageRow],
) {
    let (evens, odds) = floats
        .as_chunks::<PARTS>()
        .0
        .split_at(floats.len() / PARTS / 2);
    let (even_codes, odd_codes) = codes.as_chunks_mut::<PARTS>().0.split_at_mut(evens.len());
    for panel in 0..evens.len() {
        for part in 0..PARTS {
            let even = (s.load(&evens[panel][part]) * s.float(inverses[0])).round();
            let odd = (s.load(&odds[panel][part]) * s.float(inverses[1])).round();
            (even_codes[panel][part], odd_codes[panel][part]) = (narrow(even), narrow(odd));
            panels[panel * PAGE_PAIRS][part] = Line(((even & 0xffff) | (odd << 16)).to_bytes());
        }
    }
}

/// Up to [`MAX_ROWS`] rows of pairs, times panels that are as deep as a row is long.
struct Dots<'a> {
    rows: &'a [u32],
    row_steps: &'a [f32],
    panels: &'a [PageRow],
    column_steps: Option<&'a [f32; PAGE_TOKENS]>,
}

impl Dots<'_> {
    fn add_to<S: Simd>(&self, s: S, out: &mut [f32]) {
        let out = out.as_chunks_mut().0.as_chunks_mut().0;
        match self.row_steps.len() {
            1 => self.tiles::<S, 1, PARTS>(s, out),
            2 => self.widest::<S, 2>(s, out),
            3 => self.widest::<S, 3>(s, out),
            4 => self.widest::<S, 4>(s, out),
            5 => self.widest::<S, 5>(s, out),
            _ => self.widest::<S, MAX_ROWS>(s, out),
        }
    }

    fn widest<S: Simd, const R: usize>(&self, s: S, out: &mut [[Vector; PARTS]]) {
        if const { S::WIDE } {
            self.tiles::<S, R, PARTS>(s, out)
        } else {
            self.tiles::<S, R, 1>(s, out)
        }
    }

    #[inline(never)]
    #[allow(clippy::needless_range_loop)]
    fn tiles<S: Simd, const R: usize, const W: usize>(&self, s: S, out: &mut [[Vector; PARTS]]) {
        s.run(
            #[inline(always)]
            || {
                let depth = self.rows.len() / R;
                let count = self.panels.len() / depth;
                let mut rows = [&self.rows[..depth]; R];
                for row in 1..R {
                    rows[row] = &self.rows[row * depth..][..depth];
                }
                for tile in 0..count * PARTS / W {
                    let (index, first) = (tile * W / PARTS, tile * W % PARTS);
                    let panel = &self.panels[index * depth..][..depth];
                    let mut sums = [[s.int(0); W]; R];
                    for k in 0..depth {
                        let mut columns = [s.int(0); W];
                        for part in 0..W {
                            columns[part] = s.load_ints(&panel[k][first + part].0);
                        }
                        for row in 0..R {
                            let pair = s.int(rows[row][k]);
                            for part in 0..W {
                                sums[row][part] =
                                    sums[row][part].add_dot_halves(columns[part], pair);
                            }
                        }
                    }
                    for row in 0..R {
                        let out = &mut out[row * count + index];
                        let step = s.float(self.row_steps[row]);
                        for part in 0..W {
                            let mut sums = sums[row][part].to_floats();
                            if let Some(steps) = self.column_steps {
                                sums = sums * s.load(&steps.as_chunks().0[first + part]);
                            }
                            let out = &mut out[first + part];
                            *out = sums.mul_add(step, s.load(out)).to_array();
                        }
                    }
                }
            },
        )
    }
}
