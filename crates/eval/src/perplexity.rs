//! Perplexity: the exponential of the mean negative log-likelihood of a text's tokens.

use guanaco_engine::Caching;

use crate::chunks::scored_positions;
use crate::{Error, LogitRow, Mean, Scorer};

#[derive(Clone, Copy, Default)]
pub struct Perplexity {
    pub(crate) nll: Mean,
}

impl Perplexity {
    /// Scores one of [`Chunks::prompts`](crate::Chunks::prompts). `on_rows` sees the scored rows, a
    /// batch at a time, and ends the work by failing.
    pub fn add_chunk<E: From<Error>>(
        &mut self,
        scorer: &mut Scorer,
        prompt: &[u32],
        mut on_rows: impl FnMut(&[LogitRow]) -> Result<(), E>,
    ) -> Result<(), E> {
        let scored = scored_positions(prompt.len());
        scorer.start(&prompt[..scored.end], scored.start, Caching::Off)?;
        for tokens in prompt[scored.start + 1..].chunks(Scorer::BATCH_ROWS) {
            let rows = scorer.take(tokens.len())?;
            on_rows(&rows)?;
            self.nll
                .extend(rows.iter().zip(tokens).map(|(row, &token)| row.nll(token)));
        }
        Ok(())
    }

    /// The perplexity and its standard error.
    pub fn estimate(self) -> (f64, f64) {
        self.nll.exp()
    }
}
