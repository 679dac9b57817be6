//! Pools a text's hidden states into an embedding.

use std::str::FromStr;

use crate::sampling::SettingError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// A vector for each token.
    None,
    Mean,
    /// The first token's.
    Cls,
    Last,
    /// The scores that a reranker's classifier gives to an encoder's first token, or a decoder's
    /// last.
    Rank,
}

impl Pooling {
    /// As numbered in a file's `pooling_type`.
    const ALL: [Self; 5] = [Self::None, Self::Mean, Self::Cls, Self::Last, Self::Rank];

    pub fn from_code(code: usize) -> Option<Self> {
        Self::ALL.get(code).copied()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Mean => "mean",
            Self::Cls => "cls",
            Self::Last => "last",
            Self::Rank => "rank",
        }
    }
}

impl FromStr for Pooling {
    type Err = SettingError;

    fn from_str(name: &str) -> Result<Self, SettingError> {
        Self::ALL
            .into_iter()
            .find(|pooling| pooling.name() == name)
            .ok_or_else(|| SettingError {
                field: "pooling",
                expected: "none, mean, cls, last or rank".into(),
                value: name.into(),
            })
    }
}

/// Accumulates one embedding.
pub(super) struct Pooler {
    pooling: Pooling,
    normalize: bool,
    sums: Vec<Vec<f64>>,
    /// How many rows went into each sum.
    terms: usize,
}

impl Pooler {
    pub fn new(pooling: Pooling, normalize: bool) -> Self {
        Self {
            pooling,
            normalize: normalize && pooling != Pooling::Rank,
            sums: vec![],
            terms: 1,
        }
    }

    pub fn add(&mut self, row: &[f32]) {
        let row = row.iter().map(|&x| f64::from(x));
        match (self.pooling, self.sums.first_mut()) {
            (Pooling::None, _) | (_, None) => self.sums.push(row.collect()),
            (Pooling::Cls | Pooling::Rank, _) => {}
            (Pooling::Last, Some(last)) => *last = row.collect(),
            (Pooling::Mean, Some(sum)) => {
                sum.iter_mut().zip(row).for_each(|(sum, x)| *sum += x);
                self.terms += 1;
            }
        }
    }

    pub fn finish(self) -> Vec<Vec<f32>> {
        let scaled = |sum: Vec<f64>| {
            let length = sum.iter().map(|x| x * x).sum::<f64>().sqrt();
            let divisor = if self.normalize && length > 0.0 {
                length
            } else {
                self.terms as f64
            };
            sum.into_iter().map(|x| (x / divisor) as f32).collect()
        };
        self.sums.into_iter().map(scaled).collect()
    }
}
