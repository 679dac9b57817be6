//! 256 consecutive values of a row, each with the importance that weights its squared error.

use std::array;

use wide::f32x8;

use super::bits::{put_f16, to_stored};
use super::groups::{Groups, largest, total};
use crate::{WeightType, decode};

pub const SUPER_BLOCK: usize = 256;

/// Beyond every format with an f16 scale, yet small enough that the searches' sums of squares stay
/// finite.
const MAX_VALUE: f32 = 1e12;

/// Relative to the most important column. A column that the calibration text never used may still
/// be used later.
const MIN_IMPORTANCE: f32 = 1e-6;

/// How much of the way from the least-squares scale to the unbiased one a block goes.
const DEBIAS: f32 = 0.3;

/// IQ2_XXS loses the most. On Granite, this gives it 8% less KL divergence than [`DEBIAS`] does.
const DEBIAS_IQ2_XXS: f32 = 0.6;

type Vectors = [f32x8; SUPER_BLOCK / 8];

pub struct SuperBlock {
    values: Vectors,
    weights: Vectors,
    pub has_importance: bool,
}

impl SuperBlock {
    /// Pads `values` with zeros.
    pub fn new(values: &[f32], importance: Option<&[f32]>) -> Self {
        Self {
            values: padded(values, -MAX_VALUE, MAX_VALUE),
            weights: importance.map_or([f32x8::ONE; _], relative_importance),
            has_importance: importance.is_some(),
        }
    }

    /// The super-block as `BATCHES` times eight groups of `N` values.
    pub fn groups<const N: usize, const BATCHES: usize>(&self) -> [Groups<N>; BATCHES] {
        const { assert!(8 * N * BATCHES == SUPER_BLOCK) };
        array::from_fn(|batch| Groups::new(&self.values[batch * N..], &self.weights[batch * N..]))
    }

    pub fn value(&self, at: usize) -> f32 {
        self.values[at / 8].as_array()[at % 8]
    }

    pub fn weight(&self, at: usize) -> f32 {
        self.weights[at / 8].as_array()[at % 8]
    }

    /// Adjusts the f16 scales of a finished block, given as their places and values, to suit its
    /// codes.
    ///
    /// The least-squares scale leaves the decoded values smaller than the originals, by the same
    /// share as the error has of their energy. Unlike the rest of the error, that loss adds up over
    /// a row and compounds from layer to layer, so part of it is given back.
    pub fn rescale(&self, ty: WeightType, block: &mut [u8], scales: &[(usize, f32)]) {
        for &(at, scale) in scales {
            put_f16(block, at, scale);
        }
        let mut decoded = [0.0; SUPER_BLOCK];
        decode(ty, block, &mut decoded);
        let [mut original, mut shared, mut stored] = [f32x8::ZERO; 3];
        for ((&value, &weight), &decoded) in self
            .values
            .iter()
            .zip(&self.weights)
            .zip(decoded.as_chunks().0)
        {
            let decoded = f32x8::from_array(decoded);
            original += weight * value * value;
            shared += weight * value * decoded;
            stored += weight * decoded * decoded;
        }
        let (least_squares, unbiased) = (
            total(shared) / total(stored),
            total(original) / total(shared),
        );
        let debias = if ty == WeightType::IQ2_XXS {
            DEBIAS_IQ2_XXS
        } else {
            DEBIAS
        };
        let gain = least_squares + debias * (unbiased - least_squares);
        if gain.is_finite() {
            for &(at, scale) in scales {
                put_f16(block, at, to_stored(scale * gain.clamp(0.5, 1.5)));
            }
        }
    }
}

/// Limits each lane, and turns NaN into zero.
#[inline(always)]
pub fn bounded(values: f32x8, low: f32, high: f32) -> f32x8 {
    (values & values.simd_eq(values))
        .fast_max(f32x8::splat(low))
        .fast_min(f32x8::splat(high))
}

fn padded(numbers: &[f32], low: f32, high: f32) -> Vectors {
    let mut all = [0.0; SUPER_BLOCK];
    let count = numbers.len().min(SUPER_BLOCK);
    all[..count].copy_from_slice(&numbers[..count]);
    array::from_fn(|at| bounded(f32x8::from_array(all.as_chunks().0[at]), low, high))
}

fn relative_importance(importance: &[f32]) -> Vectors {
    let importance = padded(importance, 0.0, f32::MAX);
    let most = largest(
        importance
            .iter()
            .fold(f32x8::ZERO, |most, &next| most.fast_max(next)),
    );
    if !most.is_normal() {
        return [f32x8::ONE; _];
    }
    importance.map(|column| (column / f32x8::splat(most)).fast_max(f32x8::splat(MIN_IMPORTANCE)))
}
