//! The search for scales and offsets of the levels from 0 to `TOP`.

use std::array;

use wide::f32x8;

use super::bits::to_stored_unit;
use super::groups::{Affine, Best, Groups, bytes_of, largest, reciprocal};
use super::levels::{Uniform, round_within};
use super::super_block::SUPER_BLOCK;

/// The scale and offset of least error for each group, with no limit on their precision.
///
/// Each try puts the lowest and the highest value one of `clip_margins` beyond the end levels,
/// rounds, and solves for the least-squares scale and offset of those levels.
pub fn fit_affine<const TOP: i32, const N: usize>(
    groups: &Groups<N>,
    (low, high): (f32x8, f32x8),
    clip_margins: &[f32],
) -> Affine {
    let mut best = Best::new();
    for &below in clip_margins {
        for &above in clip_margins {
            let scale = (high - low) / f32x8::splat(TOP as f32 + below + above);
            improve::<TOP, N>(
                groups,
                Affine {
                    scale,
                    offset: low + scale * f32x8::splat(below),
                },
                &mut best,
            );
        }
    }
    for _ in 0..2 {
        let [scale, offset] = best.candidate;
        improve::<TOP, N>(groups, Affine { scale, offset }, &mut best);
    }
    let [scale, offset] = best.candidate;
    Affine { scale, offset }
}

/// Regresses the residuals on the levels, which loses less to cancellation than regressing the
/// values would.
fn improve<const TOP: i32, const N: usize>(groups: &Groups<N>, line: Affine, best: &mut Best<2>) {
    let sums = groups.moments::<Uniform<0, TOP>>(line);
    let (mean_level, mean_residual) = (sums.level / sums.weight, sums.residual / sums.weight);
    // The excess keeps this above its rounding error when a single level has nearly all the weight.
    let variance = sums.level_squared * f32x8::splat(1.0001) - sums.level * mean_level;
    let covariance = sums.level_by_residual - sums.level * mean_residual;
    let slope = covariance * reciprocal(variance);
    best.offer(
        [
            line.scale + slope,
            line.offset + mean_residual - slope * mean_level,
        ],
        sums.residual_squared - sums.residual * mean_residual - slope * covariance,
    );
}

/// A format in which each group's scale is an integer times the block's `d`, and its offset one
/// times `-m`.
pub struct ScaleSearch {
    /// The integers run from 0 to this.
    pub limit: f32,
    pub clip_margins: &'static [f32],
    /// How many integers to try on either side of the nearest, for the scale and for the offset.
    pub radii: (i8, i8),
}

pub struct Fit<const GROUPS: usize> {
    pub d: f32,
    pub m: f32,
    pub scales: [u8; GROUPS],
    pub offsets: [u8; GROUPS],
    pub codes: [u8; SUPER_BLOCK],
}

impl ScaleSearch {
    pub fn fit<const TOP: i32, const N: usize, const BATCHES: usize, const GROUPS: usize>(
        &self,
        batches: &[Groups<N>; BATCHES],
    ) -> Fit<GROUPS> {
        let ideals = batches
            .each_ref()
            .map(|groups| self.ideal::<TOP, N>(groups));
        let unit = |part: fn(&Affine) -> f32x8| {
            to_stored_unit(
                largest(ideals.iter().map(part).fold(f32x8::ZERO, f32x8::fast_max)) / self.limit,
            )
        };
        let (d, m) = (unit(|line| line.scale), unit(|line| -line.offset));
        let units = Affine {
            scale: f32x8::splat(d),
            offset: f32x8::splat(-m),
        };

        let chosen: [_; BATCHES] =
            array::from_fn(|at| self.choose::<TOP, N>(&batches[at], ideals[at], units));
        let mut codes = [0; SUPER_BLOCK];
        for (at, groups) in batches.iter().enumerate() {
            groups
                .write_codes::<Uniform<0, TOP>>(times(units, chosen[at]), &mut codes[at * 8 * N..]);
        }
        let [scales, offsets] = [0, 1].map(|part| bytes_of(&chosen.map(|integers| integers[part])));
        Fit {
            d,
            m,
            scales,
            offsets,
            codes,
        }
    }

    /// Offsets can't be positive, so a group whose best offset is positive has its levels stretched
    /// down to zero.
    fn ideal<const TOP: i32, const N: usize>(&self, groups: &Groups<N>) -> Affine {
        let (low, high) = groups.range();
        let line =
            fit_affine::<TOP, N>(groups, (low.fast_min(f32x8::ZERO), high), self.clip_margins);
        let excess = line.offset.fast_max(f32x8::ZERO);
        Affine {
            scale: line.scale + excess / f32x8::splat(TOP as f32),
            offset: line.offset - excess,
        }
    }

    /// The integers for the scale and the offset, from among those near the ideal.
    fn choose<const TOP: i32, const N: usize>(
        &self,
        groups: &Groups<N>,
        ideal: Affine,
        units: Affine,
    ) -> [f32x8; 2] {
        let around = |centre: f32x8, radius: i8| {
            (-radius..=radius)
                .map(move |step| round_within(centre + f32x8::splat(step.into()), 0.0, self.limit))
        };
        let mut best = Best::new();
        for scale in around(ideal.scale * reciprocal(units.scale), self.radii.0) {
            // When the scale changes, the offset follows so that the middle level, near most
            // values, stays.
            let offset =
                ideal.offset + (ideal.scale - scale * units.scale) * f32x8::splat(TOP as f32 / 2.0);
            for offset in around(offset * reciprocal(units.offset), self.radii.1) {
                best.offer(
                    [scale, offset],
                    groups.error::<Uniform<0, TOP>>(times(units, [scale, offset])),
                );
            }
        }
        best.candidate
    }
}

fn times(units: Affine, [scale, offset]: [f32x8; 2]) -> Affine {
    Affine {
        scale: units.scale * scale,
        offset: units.offset * offset,
    }
}
