//! The search for scales of levels that lie around zero.

use wide::f32x8;

use super::bits::{each_to_stored, to_stored_unit};
use super::groups::{Affine, Best, Groups, bytes_of, reciprocal};
use super::levels::{Levels, round_within};
use super::super_block::{SUPER_BLOCK, SuperBlock};

/// Evenly spaced target levels for a group's value of largest magnitude. Each gives a scale to try.
///
/// A target beyond the last level clips that value for the sake of the others. The levels reach
/// further on the negative side, but the other side sometimes fits better.
pub struct Sweep {
    pub from: f32,
    pub to: f32,
    pub tries: u8,
}

fn targets(sweeps: &[Sweep]) -> impl Iterator<Item = f32> {
    sweeps.iter().flat_map(|&Sweep { from, to, tries }| {
        (0..tries).map(move |at| from + (to - from) * f32::from(at) / f32::from(tries - 1))
    })
}

/// An f16 scale for each group of 32 values, and the codes.
pub fn fit_blocks<L: Levels>(
    super_block: &SuperBlock,
    sweeps: &[Sweep],
) -> ([f32; 8], [u8; SUPER_BLOCK]) {
    let [groups] = super_block.groups::<32, 1>();
    let extreme = groups.extreme();
    let mut best = Best::new();
    for target in targets(sweeps) {
        let scale = extreme / f32x8::splat(target);
        let sums = groups.moments::<L>(Affine::through_zero(scale));
        let change = sums.level_by_residual * reciprocal(sums.level_squared);
        best.offer(
            [scale + change],
            sums.residual_squared - change * sums.level_by_residual,
        );
    }
    let scales = each_to_stored(best.candidate[0]);
    let mut codes = [0; SUPER_BLOCK];
    groups.write_codes::<L>(Affine::through_zero(scales), &mut codes);
    (scales.to_array(), codes)
}

/// A format in which each group's scale is a signed integer times the block's `d`.
pub struct ScaleSearch {
    /// The integers run from `-limit` to `limit - 1`.
    pub limit: f32,
    /// Where the block's value of largest magnitude lands when its group has the largest scale.
    pub anchor: f32,
    pub sweeps: &'static [Sweep],
}

pub struct Fit<const GROUPS: usize> {
    pub d: f32,
    /// In two's complement.
    pub scales: [u8; GROUPS],
    pub codes: [u8; SUPER_BLOCK],
}

impl ScaleSearch {
    /// Tries only scales that can be stored: rounding the best scale afterwards would move the
    /// levels away from the values that it happened to fit.
    pub fn fit<L: Levels, const N: usize, const BATCHES: usize, const GROUPS: usize>(
        &self,
        batches: &[Groups<N>; BATCHES],
    ) -> Fit<GROUPS> {
        let extremes = batches.each_ref().map(Groups::extreme);
        let lanes = extremes.iter().flat_map(|extremes| extremes.to_array());
        let extreme = lanes.fold(
            0.0f32,
            |most, next| if next.abs() > most.abs() { next } else { most },
        );
        let d = to_stored_unit(extreme / self.anchor / -self.limit);
        let line = |multiple| Affine::through_zero(multiple * f32x8::splat(d));

        let (mut scales, mut codes) = ([f32x8::ZERO; BATCHES], [0; SUPER_BLOCK]);
        for (at, groups) in batches.iter().enumerate() {
            let reach = extremes[at] * reciprocal(f32x8::splat(d));
            let mut best = Best::new();
            for target in targets(self.sweeps) {
                let multiple =
                    round_within(reach / f32x8::splat(target), -self.limit, self.limit - 1.0);
                best.offer([multiple], groups.error::<L>(line(multiple)));
            }
            [scales[at]] = best.candidate;
            groups.write_codes::<L>(line(scales[at]), &mut codes[at * 8 * N..]);
        }
        Fit {
            d,
            scales: bytes_of(&scales),
            codes,
        }
    }
}
