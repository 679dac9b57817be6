//! Finds the rows of a table of hashed n-grams that a token reads.

use std::sync::Arc;

use crate::Batch;

/// The hash of an n-gram is the XOR of its tokens, each times its multiplier, in wrapping `i64`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NgramHash {
    /// For the current token, then the one before, and so on. There are at least two.
    pub multipliers: Arc<[i64]>,
    /// Each head's first row and row count. It reads the hash modulo that count. There are equally
    /// many heads for each length of n-gram, from 2 up.
    pub heads: Arc<[[usize; 2]]>,
    /// Stands for the tokens before a sequence, and for those before an earlier separator.
    pub separator: u32,
}

impl NgramHash {
    /// How many tokens before the current one it reads.
    pub fn history_len(&self) -> usize {
        self.multipliers.len() - 1
    }

    /// The table's row for each head, for a row of a checked batch.
    pub fn rows<'a>(&'a self, batch: &'a Batch, row: usize) -> impl Iterator<Item = usize> + 'a {
        let span = &batch.spans[batch.span_of(row)];
        let earlier = span
            .history
            .iter()
            .chain(&batch.tokens[span.rows.start..row]);
        let earlier = earlier
            .rev()
            .take_while(|&&token| token != self.separator)
            .chain(std::iter::repeat(&self.separator));
        let term = |token: u32, multiplier: i64| i64::from(token).wrapping_mul(multiplier);
        let first = term(batch.tokens[row], self.multipliers[0]);
        let hashes =
            earlier
                .zip(&self.multipliers[1..])
                .scan(first, move |hash, (&token, &multiplier)| {
                    *hash ^= term(token, multiplier);
                    Some(*hash)
                });
        hashes
            .zip(self.heads.chunks(self.heads.len() / self.history_len()))
            .flat_map(|(hash, heads)| {
                let row_of = move |&[first, count]: &[usize; 2]| {
                    first + hash.rem_euclid(count as i64) as usize
                };
                heads.iter().map(row_of)
            })
    }
}
