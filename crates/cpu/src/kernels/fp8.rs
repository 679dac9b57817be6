//! Matmuls with FP8 weights, which stay at a byte each until they are in a register.
//!
//! An E4M3 code is an f16 with one bit of exponent and seven of fraction missing. Put in those
//! places it reads as 2^-8 times its value, subnormals included, and hardware converts the f16:
//!
//! ```text
//! E4M3    s eeee fff
//! f16     s 0 eeee fff 0000000
//! ```
//!
//! The NaN code, which no converter writes, comes out as 480.
//!
//! A [packed](crate::layout) row group is a sequence of *runs* of 64 columns. Each field has two
//! neighbouring codes of a row, so one load of 32 bytes gives two columns of all sixteen rows.
//!
//! ```text
//! a run    | 16 f32 scales, for F8_SCALED | columns 0, 1 of rows 0..16 | columns 2, 3 | ...
//! ```
//!
//! One token multiplies the columns as they are decoded. More tokens share the decoding: a run of
//! four row groups goes to an f32 panel of 16 KiB, for the [float tile](super::float_tile). Both
//! add the same products in the order of the columns, so they give the same bits.

use bytemuck::{cast_slice, must_cast};
use guanaco_quant::WeightType;

use super::float_tile::{self, Columns, Element, MAX_ROWS};
use super::matmul::{STRIP_GROUPS, Strip};
use crate::layout::RowGroups;
use crate::simd::{Floats, Ints, LANES, Line, Simd, prefetch};

/// The columns of a run.
const RUN: usize = WeightType::F8_SCALED.block_values();
/// The row groups that are read side by side, which keeps four independent sums in flight.
const WIDTH: usize = 4;
/// Two to the difference between the exponent biases of f16 and E4M3.
const F16_UNIT: f32 = 256.0;
/// Bytes by which prefetching leads the reading of each row group.
const AHEAD: usize = 1024;

/// Fills `strip.sums`. `panel` is scratch memory of at least `RUN * WIDTH` lines.
pub fn multiply<S: Simd>(
    s: S,
    strip: &mut Strip,
    groups: RowGroups,
    panel: &mut [Line],
    has_scales: bool,
) {
    let cols = strip.cols;
    let weights = Weights::new(groups, cols, has_scales);
    let floats = strip.inputs.floats;
    let input = |row: u32| &floats[row as usize * cols..][..cols];
    if let ([token], true) = (strip.tokens, cols.is_multiple_of(2)) {
        let x = input(token.input);
        let (wide, rest) = strip.sums[0][..groups.count].as_chunks_mut::<WIDTH>();
        for (index, sums) in wide.iter_mut().enumerate() {
            matvec(s, weights.skip_groups(index * WIDTH), x, sums);
        }
        for (index, sums) in rest.iter_mut().enumerate() {
            let weights = weights.skip_groups(wide.len() * WIDTH + index);
            matvec(s, weights, x, std::array::from_mut(sums));
        }
        return;
    }

    strip.sums.fill(Default::default());
    for group in (0..groups.count).step_by(WIDTH) {
        let width = WIDTH.min(groups.count - group);
        for first in (0..cols).step_by(RUN) {
            let depth = RUN.min(cols - first);
            for (index, lines) in panel.chunks_mut(RUN).take(width).enumerate() {
                let weights = weights.skip_groups(group + index);
                decode_run(s, weights, first, &mut lines[..depth]);
            }
            let columns = Columns {
                bytes: cast_slice(panel),
                element: Element::F32,
                row_step: size_of::<Line>(),
                block_step: RUN * size_of::<Line>(),
                ahead: 0,
            };
            let tiles = strip.tokens.chunks(MAX_ROWS);
            for (tokens, sums) in tiles.zip(strip.sums.chunks_mut(MAX_ROWS)) {
                let mut rows = [&[][..]; MAX_ROWS];
                for (row, token) in rows.iter_mut().zip(tokens) {
                    *row = &input(token.input)[first..][..depth];
                }
                let out = sums.as_flattened_mut()[group..].as_flattened_mut();
                let rows = &rows[..tokens.len()];
                float_tile::add_matmul(s, rows, columns, 0..width, out, STRIP_GROUPS * LANES);
            }
        }
    }
}

/// Packed row groups, from some group on.
#[derive(Clone, Copy)]
struct Weights<'a> {
    bytes: &'a [u8],
    group_bytes: usize,
    /// Of the scales at the start of a run.
    scale_bytes: usize,
}

impl<'a> Weights<'a> {
    fn new(groups: RowGroups<'a>, cols: usize, has_scales: bool) -> Self {
        let (scale_bytes, block_values) = match has_scales {
            true => (size_of::<Line>(), RUN),
            false => (0, cols),
        };
        let block_bytes = scale_bytes + block_values * LANES;
        Self {
            bytes: &groups.bytes[groups.first * block_bytes..],
            group_bytes: cols / block_values * block_bytes,
            scale_bytes,
        }
    }

    #[inline(always)]
    fn skip_groups(self, count: usize) -> Self {
        Self {
            bytes: &self.bytes[count * self.group_bytes..],
            ..self
        }
    }

    /// The factors and the codes of the first group's run that has `depth` columns from `first`.
    #[inline(always)]
    fn run<S: Simd>(self, s: S, first: usize, depth: usize) -> (S::F, &'a [u8]) {
        let start = first / RUN * (self.scale_bytes + RUN * LANES);
        let (scales, codes) = self.bytes[start..].split_at(self.scale_bytes);
        let factors = match scales.first_chunk() {
            Some(scales) => s.load_ints(scales).as_floats() * s.float(F16_UNIT),
            None => s.float(F16_UNIT),
        };
        (factors, &codes[..depth * LANES])
    }
}

/// Two columns of a row group. The compiler turns the loop into a few 16-bit vector operations.
#[inline(always)]
fn decode_pair<S: Simd>(s: S, pairs: &[u8; 2 * LANES], factors: S::F) -> [S::F; 2] {
    // The shift copies the sign into the exponent's top bit, which this clears again.
    const FIELDS: i16 = 0xbf80_u16.cast_signed();
    prefetch(pairs.as_ptr().wrapping_add(AHEAD));
    let pairs: [i16; LANES] = must_cast(*pairs);
    let (mut first, mut second) = (pairs, pairs);
    for lane in 0..LANES {
        first[lane] = ((pairs[lane] << 8) >> 1) & FIELDS;
        second[lane] = (pairs[lane] >> 1) & FIELDS;
    }
    [
        s.load_f16(&must_cast(first)) * factors,
        s.load_f16(&must_cast(second)) * factors,
    ]
}

/// One token, whose length is even, by `W` row groups.
#[inline(never)]
#[allow(clippy::needless_range_loop)]
fn matvec<S: Simd, const W: usize>(s: S, weights: Weights, x: &[f32], out: &mut [[f32; LANES]; W]) {
    s.run(
        #[inline(always)]
        || {
            let mut sums = [s.float(0.0); W];
            for (index, x) in x.chunks(RUN).enumerate() {
                let x = x.as_chunks::<2>().0;
                let mut runs = [(s.float(0.0), &[][..]); W];
                for group in 0..W {
                    let weights = weights.skip_groups(group);
                    let (factors, codes) = weights.run(s, index * RUN, 2 * x.len());
                    runs[group] = (factors, &codes.as_chunks().0[..x.len()]);
                }
                for pair in 0..x.len() {
                    for group in 0..W {
                        let (factors, codes) = runs[group];
                        let [first, second] = decode_pair(s, &codes[pair], factors);
                        let sum = first.mul_add(s.float(x[pair][0]), sums[group]);
                        sums[group] = second.mul_add(s.float(x[pair][1]), sum);
                    }
                }
            }
            for group in 0..W {
                out[group] = sums[group].to_array();
            }
        },
    )
}

/// Fills a line for each column from `first` on, of the first row group.
#[inline(never)]
fn decode_run<S: Simd>(s: S, weights: Weights, first: usize, lines: &mut [Line]) {
    s.run(
        #[inline(always)]
        || {
            let (factors, codes) = weights.run(s, first, lines.len());
            let (pairs, single) = codes.as_chunks();
            let (paired_lines, last_line) = lines.as_chunks_mut::<2>();
            for (pairs, lines) in pairs.iter().zip(paired_lines) {
                let [first, second] = decode_pair(s, pairs, factors);
                *lines = [must_cast(first.to_array()), must_cast(second.to_array())];
            }
            // The last column of a row of odd length is packed a byte to a field.
            if let [line] = last_line {
                let mut pairs = [0; 2 * LANES];
                for (lane, &code) in single.iter().enumerate() {
                    pairs[2 * lane] = code;
                }
                *line = must_cast(decode_pair(s, &pairs, factors)[0].to_array());
            }
        },
    )
}
