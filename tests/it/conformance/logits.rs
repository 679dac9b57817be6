//! Logits, and how near they must be to an oracle's.

use std::fs;
use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
pub enum Tolerance {
    /// Float32 throughout: rel L2 1e-4 and max abs 2e-3. Only this one proves a model right.
    Float32,
    /// A limit on the median over rows of rel L2, because coarse rounding can swap a token's
    /// experts.
    Median(f64),
}

pub const F16_CACHE: Tolerance = Tolerance::Median(1e-2);
/// BF16 or 8-bit weights, activations or cache.
pub const EIGHT_BIT: Tolerance = Tolerance::Median(6e-2);

pub struct Logits {
    /// Where they came from, for messages.
    pub origin: String,
    values: Vec<f32>,
    vocab_size: usize,
}

impl Logits {
    pub fn read(path: &Path, vocab_size: usize, origin: String) -> Self {
        let bytes = fs::read(path).unwrap();
        Self {
            origin,
            values: bytes
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(f32::from_le_bytes)
                .collect(),
            vocab_size,
        }
    }

    #[track_caller]
    pub fn assert_near(&self, expected: &Self, tolerance: Tolerance) {
        let origin = &self.origin;
        assert_eq!(self.values.len(), expected.values.len(), "{origin}");
        assert!(
            self.values.iter().all(|value| value.is_finite()),
            "{origin}: logits are not finite"
        );
        match tolerance {
            Tolerance::Float32 => {
                let error = relative_l2(&self.values, &expected.values);
                let first = self
                    .row_errors(expected)
                    .position(|error| error > 1e-4)
                    .unwrap_or(0);
                assert!(
                    error <= 1e-4,
                    "{origin}: rel L2 is {error:.1e}, starting at row {first}"
                );
                let pairs = self.values.iter().zip(&expected.values);
                let largest = pairs.map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
                assert!(largest <= 2e-3, "{origin}: max abs is {largest:.1e}");
            }
            Tolerance::Median(limit) => {
                let median = self.median_error(expected);
                assert!(
                    median <= limit,
                    "{origin}: median rel L2 is {median:.1e}, above {limit:.0e}"
                );
            }
        }
    }

    /// The last quarter of the rows is held to the tolerance by itself too, so that an error which
    /// grows shows.
    #[track_caller]
    pub fn assert_near_throughout(&self, expected: &Self, tolerance: Tolerance) {
        self.assert_near(expected, tolerance);
        self.last_quarter()
            .assert_near(&expected.last_quarter(), tolerance);
    }

    /// The median over rows of rel L2.
    pub fn median_error(&self, expected: &Self) -> f64 {
        let mut errors: Vec<_> = self.row_errors(expected).collect();
        errors.sort_by(f64::total_cmp);
        errors[errors.len() / 2]
    }

    fn row_errors(&self, expected: &Self) -> impl Iterator<Item = f64> {
        self.rows()
            .zip(expected.rows())
            .map(|(a, b)| relative_l2(a, b))
    }

    pub fn row(&self, index: usize) -> Self {
        let values = self.values[index * self.vocab_size..][..self.vocab_size].into();
        Self {
            origin: format!("row {index} of {}", self.origin),
            values,
            vocab_size: self.vocab_size,
        }
    }

    fn last_quarter(&self) -> Self {
        let values = self.values[self.rows().count() * 3 / 4 * self.vocab_size..].into();
        Self {
            origin: format!("the last rows of {}", self.origin),
            values,
            vocab_size: self.vocab_size,
        }
    }

    #[track_caller]
    pub fn assert_identical(&self, other: &Self) {
        assert_eq!(self.values.len(), other.values.len(), "{}", self.origin);
        if let Some(row) = self.first_differing_row(other) {
            panic!(
                "row {row} differs between {} and {}",
                self.origin, other.origin
            );
        }
    }

    pub fn first_differing_row(&self, other: &Self) -> Option<usize> {
        let index = self
            .values
            .iter()
            .zip(&other.values)
            .position(|(a, b)| a.to_bits() != b.to_bits())?;
        Some(index / self.vocab_size)
    }

    fn rows(&self) -> impl Iterator<Item = &[f32]> {
        self.values.chunks(self.vocab_size)
    }
}

fn relative_l2(actual: &[f32], expected: &[f32]) -> f64 {
    let error: f64 = actual
        .iter()
        .zip(expected)
        .map(|(a, b)| f64::from(a - b).powi(2))
        .sum();
    (error / expected.iter().map(|&b| f64::from(b).powi(2)).sum::<f64>()).sqrt()
}
