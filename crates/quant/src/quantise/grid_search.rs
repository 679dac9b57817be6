//! The search for the scales, entries and signs of a codebook format.
//!
//! A group's scale is `2s + 1` units, with `s` from 0 to 15. `PARITY` formats need an even number
//! of negative values in each octet.

use wide::f32x8;

use super::bits::to_stored_unit;
use super::groups::{Best, Groups, bytes_of, largest, reciprocal};
use super::levels::round_within;
use super::nearest::{Codebook, Cost, Tables};
use super::super_block::{SUPER_BLOCK, SuperBlock};

/// After a first guess at `s`, the distances at which to try either side of the best so far.
const STRIDES: [f32; 3] = [4.0, 2.0, 1.0];

/// How far above its first guess the largest group's scale can go.
const HEADROOM: f32 = 1.2;

pub struct Search<const WIDTH: usize, const LEVELS: usize, const PARITY: bool> {
    pub codebook: &'static Codebook<WIDTH, LEVELS>,
    /// The block's `d` in units.
    pub units_in_d: f32,
}

pub struct Fit<const GROUPS: usize> {
    pub d: f32,
    pub s: [u8; GROUPS],
    /// An entry for every `WIDTH` values. Wide entries fill only the first half.
    pub indices: [u16; SUPER_BLOCK / 4],
    /// A byte for each octet, with a bit set for each negative value.
    pub signs: [u8; SUPER_BLOCK / 8],
}

impl<const WIDTH: usize, const LEVELS: usize, const PARITY: bool> Search<WIDTH, LEVELS, PARITY> {
    pub fn fit<const N: usize, const BATCHES: usize, const GROUPS: usize>(
        &self,
        super_block: &SuperBlock,
    ) -> Fit<GROUPS> {
        let batches = super_block.groups::<N, BATCHES>();
        let guesses = batches.each_ref().map(|groups| self.guess_scale(groups));
        let most = largest(guesses.into_iter().fold(f32x8::ZERO, f32x8::fast_max));
        let d = to_stored_unit(most * HEADROOM / 31.0 * self.units_in_d);
        let unit = f32x8::splat(d / self.units_in_d);
        let scale = |s: f32x8| unit * (s + s + f32x8::ONE);

        let mut tables = Tables::new();
        let (mut chosen, mut indices) = ([f32x8::ZERO; BATCHES], [0; SUPER_BLOCK / 4]);
        for (at, groups) in batches.iter().enumerate() {
            let mut best = Best::new();
            let mut attempt = |s: f32x8| {
                let s = round_within(s, 0.0, 15.0);
                best.offer([s], self.error(groups, scale(s), &mut tables));
                best.candidate[0]
            };
            let mut centre = attempt((guesses[at] * reciprocal(unit) - f32x8::ONE) * f32x8::HALF);
            for stride in STRIDES {
                attempt(centre - f32x8::splat(stride));
                centre = attempt(centre + f32x8::splat(stride));
            }
            chosen[at] = centre;
            self.write_indices(
                groups,
                scale(centre),
                &mut tables,
                &mut indices[at * 8 * N / WIDTH..],
            );
        }
        let signs = std::array::from_fn(|octet| self.signs(super_block, octet, &indices));
        Fit {
            d,
            s: bytes_of(&chosen),
            indices,
            signs,
        }
    }

    /// The scale at which a typical entry has the group's energy, unless that would cut off too
    /// much of an outlier.
    fn guess_scale<const N: usize>(&self, groups: &Groups<N>) -> f32x8 {
        let (mut energy, mut total) = (f32x8::ZERO, f32x8::ZERO);
        for (&value, &weight) in groups.values.iter().zip(&groups.weights) {
            energy += weight * value * value;
            total += weight;
        }
        let by_energy = (energy / total).sqrt() / f32x8::splat(self.codebook.typical_level);
        // With only three levels, reaching for an outlier costs the other values more.
        let least_kept = if LEVELS == 3 { 0.6 } else { 0.85 };
        by_energy
            .fast_max(groups.extreme().abs() * f32x8::splat(least_kept / self.codebook.top_level()))
    }

    fn error<const N: usize>(
        &self,
        groups: &Groups<N>,
        scale: f32x8,
        tables: &mut Tables<PARITY>,
    ) -> f32x8 {
        let mut error = f32x8::ZERO;
        for (values, weights) in groups
            .values
            .as_chunks()
            .0
            .iter()
            .zip(groups.weights.as_chunks::<8>().0)
        {
            let mut least_cost = |at: usize| {
                self.codebook
                    .tabulate(&values[at..], &weights[at..], scale, tables);
                self.codebook.least_cost(tables)
            };
            let cost = if WIDTH == 8 {
                least_cost(0)
            } else {
                least_cost(0).and(least_cost(4))
            };
            error += Self::must_flip(values).select(cost.flipped, cost.plain);
        }
        error
    }

    fn write_indices<const N: usize>(
        &self,
        groups: &Groups<N>,
        scale: f32x8,
        tables: &mut Tables<PARITY>,
        out: &mut [u16],
    ) {
        let mut put = |at: usize, flips: f32x8, [plain, flipped]: [f32x8; 2]| {
            for (group, index) in flips
                .select(flipped, plain)
                .to_array()
                .into_iter()
                .enumerate()
            {
                out[(group * N + at) / WIDTH] = index as u16;
            }
        };
        let mut nearest = |at: usize| -> (Cost<PARITY>, _) {
            self.codebook
                .tabulate(&groups.values[at..], &groups.weights[at..], scale, tables);
            self.codebook.nearest(tables)
        };
        for (at, values) in (0..).step_by(8).zip(groups.values.as_chunks().0) {
            let flips = Self::must_flip(values);
            let (first_cost, first) = nearest(at);
            if WIDTH == 8 {
                put(at, flips, first);
            } else {
                let (second_cost, second) = nearest(at + 4);
                let in_first = (first_cost.flipped + second_cost.plain)
                    .simd_le(first_cost.plain + second_cost.flipped);
                put(at, flips & in_first, first);
                put(at + 4, flips & !in_first, second);
            }
        }
    }

    /// A mask of the lanes whose signs the format can't store.
    #[inline(always)]
    fn must_flip(octet: &[f32x8; 8]) -> f32x8 {
        let odd = octet
            .iter()
            .fold(f32x8::ZERO, |odd, value| odd ^ value.simd_lt(f32x8::ZERO));
        if PARITY { odd } else { f32x8::ZERO }
    }

    fn signs(&self, super_block: &SuperBlock, octet: usize, indices: &[u16]) -> u8 {
        let signs = (0..8).fold(0u8, |signs, bit| {
            signs | u8::from(super_block.value(8 * octet + bit) < 0.0) << bit
        });
        if !PARITY || signs.count_ones().is_multiple_of(2) {
            return signs;
        }
        let flip_cost = |bit: usize| {
            let at = 8 * octet + bit;
            let level = self.codebook.entries[usize::from(indices[at / WIDTH])][at % WIDTH];
            super_block.weight(at) * super_block.value(at).abs() * f32::from(level)
        };
        let flip_costs: [_; 8] = std::array::from_fn(flip_cost);
        signs
            ^ 1 << (1..8).fold(0, |cheapest, bit| {
                if flip_costs[bit] < flip_costs[cheapest] {
                    bit
                } else {
                    cheapest
                }
            })
    }
}
