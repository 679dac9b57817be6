//! The search for scales and offsets of the levels from 0 to `TOP`.

use std::array;

use wide::f32x8;

use super::bits::to_stored_unit;
use super::groups::{Best, Groups, Line, bytes_of, largest, reciprocal};
use super::levels::{Even, round_within};
use super::span::SPAN;

/// The line of least error for each group, with no limit on its precision.
///
/// Each try puts the lowest and the highest value one of `overhangs` beyond the end levels, rounds, and solves
/// for the line that suits those levels best.
pub fn fit_lines<const TOP: i32, const N: usize>(
    groups: &Groups<N>,
    (low, high): (f32x8, f32x8),
    overhangs: &[f32],
) -> Line {
    let mut best = Best::new();
    for &below in overhangs {
        for &above in overhangs {
            let scale = (high - low) / f32x8::splat(TOP as f32 + below + above);
            improve::<TOP, N>(groups, Line { scale, offset: low + scale * f32x8::splat(below) }, &mut best);
        }
    }
    for _ in 0..2 {
        let [scale, offset] = best.candidate;
        improve::<TOP, N>(groups, Line { scale, offset }, &mut best);
    }
    let [scale, offset] = best.candidate;
    Line { scale, offset }
}

/// Regresses the misses on the levels, which loses less to cancellation than regressing the values would.
fn improve<const TOP: i32, const N: usize>(groups: &Groups<N>, line: Line, best: &mut Best<2>) {
    let sums = groups.moments::<Even<0, TOP>>(line);
    let (mean_level, mean_miss) = (sums.level / sums.weight, sums.miss / sums.weight);
    // The excess keeps this above its rounding error when a single level has nearly all the weight.
    let variance = sums.level_squared * f32x8::splat(1.0001) - sums.level * mean_level;
    let covariance = sums.level_by_miss - sums.level * mean_miss;
    let slope = covariance * reciprocal(variance);
    best.offer(
        [line.scale + slope, line.offset + mean_miss - slope * mean_level],
        sums.miss_squared - sums.miss * mean_miss - slope * covariance,
    );
}

/// A format in which each group's scale is an integer times the block's `d`, and its offset one times `-m`.
pub struct Multiples {
    /// The integers run from 0 to this.
    pub limit: f32,
    pub overhangs: &'static [f32],
    /// How many integers to try on either side of the nearest, for the scale and for the offset.
    pub radii: (i8, i8),
}

pub struct Fit<const GROUPS: usize> {
    pub d: f32,
    pub m: f32,
    pub scales: [u8; GROUPS],
    pub offsets: [u8; GROUPS],
    pub codes: [u8; SPAN],
}

impl Multiples {
    pub fn fit<const TOP: i32, const N: usize, const BATCHES: usize, const GROUPS: usize>(
        &self,
        batches: &[Groups<N>; BATCHES],
    ) -> Fit<GROUPS> {
        let ideals = batches.each_ref().map(|groups| self.ideal::<TOP, N>(groups));
        let unit = |part: fn(&Line) -> f32x8| {
            to_stored_unit(largest(ideals.iter().map(part).fold(f32x8::ZERO, f32x8::fast_max)) / self.limit)
        };
        let (d, m) = (unit(|line| line.scale), unit(|line| -line.offset));
        let units = Line { scale: f32x8::splat(d), offset: f32x8::splat(-m) };

        let chosen: [_; BATCHES] =
            array::from_fn(|at| self.choose::<TOP, N>(&batches[at], ideals[at], units));
        let mut codes = [0; SPAN];
        for (at, groups) in batches.iter().enumerate() {
            groups.write_codes::<Even<0, TOP>>(times(units, chosen[at]), &mut codes[at * 8 * N..]);
        }
        let [scales, offsets] = [0, 1].map(|part| bytes_of(&chosen.map(|integers| integers[part])));
        Fit { d, m, scales, offsets, codes }
    }

    /// Offsets can't be positive, so a group that would like one has its levels stretched down to zero.
    fn ideal<const TOP: i32, const N: usize>(&self, groups: &Groups<N>) -> Line {
        let (low, high) = groups.range();
        let line = fit_lines::<TOP, N>(groups, (low.fast_min(f32x8::ZERO), high), self.overhangs);
        let excess = line.offset.fast_max(f32x8::ZERO);
        Line { scale: line.scale + excess / f32x8::splat(TOP as f32), offset: line.offset - excess }
    }

    /// The integers for the scale and the offset, from among those near the ideal.
    fn choose<const TOP: i32, const N: usize>(
        &self,
        groups: &Groups<N>,
        ideal: Line,
        units: Line,
    ) -> [f32x8; 2] {
        let around = |centre: f32x8, radius: i8| {
            (-radius..=radius)
                .map(move |step| round_within(centre + f32x8::splat(step.into()), 0.0, self.limit))
        };
        let mut best = Best::new();
        for scale in around(ideal.scale * reciprocal(units.scale), self.radii.0) {
            // Another scale turns the line about its middle, where most values are.
            let offset = ideal.offset + (ideal.scale - scale * units.scale) * f32x8::splat(TOP as f32 / 2.0);
            for offset in around(offset * reciprocal(units.offset), self.radii.1) {
                best.offer([scale, offset], groups.error::<Even<0, TOP>>(times(units, [scale, offset])));
            }
        }
        best.candidate
    }
}

fn times(units: Line, [scale, offset]: [f32x8; 2]) -> Line {
    Line { scale: units.scale * scale, offset: units.offset * offset }
}
