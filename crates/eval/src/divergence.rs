//! How far a model's predictions are from a base model's.

use guanaco_engine::Caching;
use rayon::prelude::*;

use crate::base_file::LOGIT_RANGE;
use crate::chunks::scored_positions;
use crate::{BaseReader, Error, LogitRow, Mean, Perplexity, Scorer};

/// Where the base model's logits come from. It must have the vocab size of the model under test.
pub enum Base {
    File(BaseReader),
    Model(Box<Scorer>),
}

/// Statistics over the scored tokens.
#[derive(Default)]
pub struct Divergence {
    pub perplexity: Perplexity,
    pub base_perplexity: Perplexity,
    /// The model's negative log-likelihood minus the base's, whose mean is ln(PPL / base PPL).
    pub nll_difference: Mean,
    pub kl_divergence: Distribution,
    /// The change in the probability of the text's own token, in percent.
    pub delta_p: Distribution,
    pub squared_delta_p: Mean,
    /// How often both models have the same top token, in percent.
    pub same_top: Mean,
}

/// A sample that keeps its values, for percentiles.
#[derive(Default)]
pub struct Distribution {
    pub mean: Mean,
    values: Vec<f64>,
}

impl Distribution {
    fn add(&mut self, value: f64) {
        self.mean.add(value);
        self.values.push(value);
    }

    /// Interpolates linearly between values. An empty sample gives NaN.
    pub fn percentiles<const N: usize>(&self, percents: [f64; N]) -> [f64; N] {
        let mut sorted = self.values.clone();
        sorted.sort_by(f64::total_cmp);
        let at = |index: f64| sorted.get(index as usize).copied().unwrap_or(f64::NAN);
        percents.map(|percent| {
            let rank = percent / 100.0 * sorted.len().saturating_sub(1) as f64;
            let (below, above) = (at(rank.floor()), at(rank.ceil()));
            below + rank.fract() * (above - below)
        })
    }
}

/// Tokens to which the base gives a log-probability of `floor` or less are left out.
fn kl_divergence(base: &LogitRow, row: &LogitRow, floor: f64) -> f64 {
    let term = |(&base_logit, &logit): (&f32, &f32)| {
        let expected = f64::from(base_logit) - base.log_sum_exp;
        if expected > floor {
            expected.exp() * (expected - (f64::from(logit) - row.log_sum_exp))
        } else {
            0.0
        }
    };
    base.logits.iter().zip(row.logits).map(term).sum()
}

impl Divergence {
    /// Scores one of [`Chunks::prompts`](crate::Chunks::prompts) with both models.
    pub fn add_chunk(
        &mut self,
        scorer: &mut Scorer,
        base: &mut Base,
        prompt: &[u32],
    ) -> Result<(), Error> {
        let scored = scored_positions(prompt.len());
        scorer.start(&prompt[..scored.end], scored.start, Caching::Off)?;
        if let Base::Model(base) = base {
            base.start(&prompt[..scored.end], scored.start, Caching::Off)?;
        }
        for tokens in prompt[scored.start + 1..].chunks(Scorer::BATCH_ROWS) {
            let (expected, floor) = match base {
                Base::File(file) => (file.take(tokens.len())?, -f64::from(LOGIT_RANGE)),
                Base::Model(model) => (model.take(tokens.len())?, f64::NEG_INFINITY),
            };
            self.add_rows(&expected, &scorer.take(tokens.len())?, tokens, floor);
        }
        Ok(())
    }

    fn add_rows(&mut self, base: &[LogitRow], rows: &[LogitRow], tokens: &[u32], floor: f64) {
        let pairs = base.par_iter().zip(rows);
        let divergences: Vec<_> = pairs
            .map(|(base, row)| kl_divergence(base, row, floor))
            .collect();
        for (((base, row), &token), divergence) in
            base.iter().zip(rows).zip(tokens).zip(divergences)
        {
            let (base_nll, nll) = (base.nll(token), row.nll(token));
            let delta_p = 100.0 * ((-nll).exp() - (-base_nll).exp());
            self.perplexity.nll.add(nll);
            self.base_perplexity.nll.add(base_nll);
            self.nll_difference.add(nll - base_nll);
            self.kl_divergence.add(divergence);
            self.delta_p.add(delta_p);
            self.squared_delta_p.add(delta_p * delta_p);
            self.same_top
                .add(if base.top == row.top { 100.0 } else { 0.0 });
        }
    }

    /// The correlation of the two models' negative log-likelihoods, from
    /// Var(a - b) = Var(a) + Var(b) - 2 Cov(a, b).
    pub fn correlation(&self) -> f64 {
        let [own, base, difference] = [
            self.perplexity.nll,
            self.base_perplexity.nll,
            self.nll_difference,
        ]
        .map(Mean::error);
        (own * own + base * base - difference * difference)
            / (2.0 * own * base).max(f64::MIN_POSITIVE)
    }

    /// The perplexity minus the base's, and its standard error.
    pub fn perplexity_difference(&self) -> (f64, f64) {
        let ((ppl, error), (base_ppl, base_error)) =
            (self.perplexity.estimate(), self.base_perplexity.estimate());
        let variance =
            error * error + base_error * base_error - 2.0 * self.correlation() * error * base_error;
        (ppl - base_ppl, variance.max(0.0).sqrt())
    }
}
