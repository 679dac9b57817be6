//! Prefills a sequence and returns its logits, a few rows at a time.

use std::ops::ControlFlow;

use guanaco_engine::{Caching, Engine, Event, Request, Task};
use rayon::prelude::*;

use crate::Error;

/// One position's logits for the next token.
#[derive(Clone, Copy)]
pub struct LogitRow<'a> {
    pub(crate) logits: &'a [f32],
    /// What to subtract from a logit to get a log-probability.
    pub(crate) log_sum_exp: f64,
    /// The likeliest token.
    pub(crate) top: usize,
}

impl<'a> LogitRow<'a> {
    pub(crate) fn from_logprobs(logits: &'a [f32]) -> Self {
        let higher = |best: (usize, f32), (token, &logit)| {
            if logit > best.1 { (token, logit) } else { best }
        };
        Self {
            logits,
            log_sum_exp: 0.0,
            top: logits.iter().enumerate().fold((0, f32::MIN), higher).0,
        }
    }

    fn from_logits(logits: &'a [f32]) -> Self {
        let row = Self::from_logprobs(logits);
        let highest = logits[row.top];
        let total: f64 = logits
            .iter()
            .map(|logit| f64::from((logit - highest).exp()))
            .sum();
        Self {
            log_sum_exp: f64::from(highest) + total.ln(),
            ..row
        }
    }

    /// The negative log-likelihood of `token`.
    pub(crate) fn nll(&self, token: u32) -> f64 {
        self.log_sum_exp - f64::from(self.logits[token as usize])
    }
}

pub struct Scorer {
    engine: Engine,
    /// Logits from the engine. Those before `taken` have been returned already.
    logits: Vec<f32>,
    taken: usize,
}

impl Scorer {
    /// Rows to take at once: enough to keep every core busy, and little memory next to the model.
    pub(crate) const BATCH_ROWS: usize = 64;

    pub fn new(engine: Engine) -> Self {
        Self {
            engine,
            logits: vec![],
            taken: 0,
        }
    }

    /// Starts a sequence, which has a row for each position from `from` on. All rows of the
    /// previous sequence must have been taken.
    pub(crate) fn start(
        &mut self,
        tokens: &[u32],
        from: usize,
        caching: Caching,
    ) -> Result<(), Error> {
        let request = Request {
            logits_from: Some(from),
            caching,
            ..Request::new(tokens.into(), Task::Prefill)
        };
        self.engine.submit(request)?;
        Ok(())
    }

    pub(crate) fn take(&mut self, count: usize) -> Result<Vec<LogitRow<'_>>, Error> {
        let vocab_size = self.engine.vocab_size();
        let logits = self.take_logits(count * vocab_size)?;
        Ok(logits
            .par_chunks(vocab_size)
            .map(LogitRow::from_logits)
            .collect())
    }

    pub(crate) fn skip(&mut self, count: usize) -> Result<(), Error> {
        (0..count).try_for_each(|_| self.take_logits(self.engine.vocab_size()).map(drop))
    }

    /// Takes a row for each of `tokens`, and returns their negative log-likelihoods.
    pub(crate) fn nlls(&mut self, tokens: &[u32]) -> Result<Vec<f64>, Error> {
        let mut nlls = vec![];
        for tokens in tokens.chunks(Self::BATCH_ROWS) {
            let rows = self.take(tokens.len())?;
            nlls.extend(rows.iter().zip(tokens).map(|(row, &token)| row.nll(token)));
        }
        Ok(nlls)
    }

    fn take_logits(&mut self, count: usize) -> Result<&[f32], Error> {
        while self.logits.len() < self.taken + count {
            if self.engine.is_idle() {
                return Err(Error::NoLogits);
            }
            self.logits.drain(..std::mem::take(&mut self.taken));
            let mut ending = Ok(());
            self.engine.step(|_, event| {
                match event {
                    Event::Logits { logits, .. } => self.logits.extend_from_slice(logits),
                    Event::Ended(result) => ending = result.map(drop),
                    _ => {}
                }
                ControlFlow::Continue(())
            });
            ending?;
        }
        self.taken += count;
        Ok(&self.logits[self.taken - count..self.taken])
    }
}
