//! Eight groups of values, one in each lane, and the sums that give the error of a scale.

use std::array;

use wide::{f32x8, i32x8};

use super::bits::narrow;
use super::levels::Levels;

pub struct Groups<const N: usize> {
    pub values: [f32x8; N],
    pub weights: [f32x8; N],
}

/// For each group, `value = scale * level + offset`.
#[derive(Clone, Copy, Default)]
pub struct Affine {
    pub scale: f32x8,
    pub offset: f32x8,
}

impl Affine {
    pub fn through_zero(scale: f32x8) -> Self {
        Self {
            scale,
            offset: f32x8::ZERO,
        }
    }
}

/// Weighted sums over each group, of its values' nearest levels and their residuals.
#[derive(Default)]
pub struct Moments {
    pub weight: f32x8,
    pub level: f32x8,
    pub level_squared: f32x8,
    pub residual: f32x8,
    pub level_by_residual: f32x8,
    pub residual_squared: f32x8,
}

impl<const N: usize> Groups<N> {
    /// Takes the first `8 * N` of `values` and of `weights`, which are in the row's order.
    pub fn new(values: &[f32x8], weights: &[f32x8]) -> Self {
        let across = |vectors: &[f32x8]| {
            let mut across = [f32x8::ZERO; N];
            for (part, across) in across.as_chunks_mut().0.iter_mut().enumerate() {
                *across = f32x8::transpose(array::from_fn(|group| vectors[group * N / 8 + part]));
            }
            across
        };
        Self {
            values: across(values),
            weights: across(weights),
        }
    }

    /// The lowest and the highest value.
    pub fn range(&self) -> (f32x8, f32x8) {
        let first = self.values[0];
        self.values
            .iter()
            .fold((first, first), |(low, high), &value| {
                (low.fast_min(value), high.fast_max(value))
            })
    }

    /// The value of the largest magnitude.
    pub fn extreme(&self) -> f32x8 {
        let (low, high) = self.range();
        high.simd_gt(-low).select(high, low)
    }

    /// Inlined, so that each caller pays only for the sums that it reads.
    #[inline(always)]
    pub fn moments<L: Levels>(&self, line: Affine) -> Moments {
        let steps_per_unit = reciprocal(line.scale);
        let mut sums = Moments::default();
        for (&value, &weight) in self.values.iter().zip(&self.weights) {
            let value = value - line.offset;
            let level = L::nearest(value * steps_per_unit);
            let residual = value - level * line.scale;
            let (weighted_level, weighted_residual) = (weight * level, weight * residual);
            sums.weight += weight;
            sums.level += weighted_level;
            sums.level_squared += weighted_level * level;
            sums.residual += weighted_residual;
            sums.level_by_residual += weighted_residual * level;
            sums.residual_squared += weighted_residual * residual;
        }
        sums
    }

    #[inline(always)]
    pub fn error<L: Levels>(&self, line: Affine) -> f32x8 {
        self.moments::<L>(line).residual_squared
    }

    /// Fills the start of `out` with the codes of the nearest levels, in the row's order.
    pub fn write_codes<L: Levels>(&self, line: Affine, out: &mut [u8]) {
        let steps_per_unit = reciprocal(line.scale);
        for (part, values) in self.values.as_chunks::<16>().0.iter().enumerate() {
            let codes = |first: usize| {
                i32x8::transpose(array::from_fn(|at| {
                    L::codes((values[first + at] - line.offset) * steps_per_unit)
                }))
            };
            for (group, (first, second)) in codes(0).into_iter().zip(codes(8)).enumerate() {
                out[group * N + 16 * part..][..16].copy_from_slice(&narrow(first, second));
            }
        }
    }
}

/// For each lane, the candidate of least error so far. The earliest wins a tie.
pub struct Best<const PARTS: usize> {
    pub error: f32x8,
    pub candidate: [f32x8; PARTS],
}

impl<const PARTS: usize> Best<PARTS> {
    pub fn new() -> Self {
        Self {
            error: f32x8::splat(f32::INFINITY),
            candidate: [f32x8::ZERO; PARTS],
        }
    }

    #[inline(always)]
    pub fn offer(&mut self, candidate: [f32x8; PARTS], error: f32x8) {
        let better = error.simd_lt(self.error);
        self.error = better.select(error, self.error);
        for (kept, offered) in self.candidate.iter_mut().zip(candidate) {
            *kept = better.select(offered, *kept);
        }
    }
}

/// Zero where the reciprocal would be too large to work with.
#[inline(always)]
pub fn reciprocal(numbers: f32x8) -> f32x8 {
    (f32x8::ONE / numbers) & numbers.abs().simd_gt(f32x8::splat(1e-24))
}

/// Adds in the order of the lanes, which `reduce_add` doesn't promise.
pub fn total(lanes: f32x8) -> f32 {
    lanes.to_array().iter().sum()
}

pub fn largest(lanes: f32x8) -> f32 {
    lanes.fast_reduce_max()
}

/// One byte for each group, from whole numbers in batches of eight. Negative ones wrap.
pub fn bytes_of<const GROUPS: usize>(batches: &[f32x8]) -> [u8; GROUPS] {
    array::from_fn(|group| batches[group / 8].as_array()[group % 8] as i32 as u8)
}
