//! Mirostat (Basu et al., 2020) truncates the candidates so that the text keeps a target surprisal
//! per token.

use std::f32::consts::LN_2;

use super::candidates::Candidates;
use super::random::Random;
use super::settings::Sampling;

/// How many of the likeliest tokens version 1 fits Zipf's law to.
const FITTED: usize = 100;

pub(super) struct Mirostat {
    /// The maximum surprisal (the paper's mu), in bits.
    limit: f32,
}

impl Mirostat {
    pub fn new(settings: &Sampling) -> Self {
        Self {
            limit: 2.0 * settings.mirostat_tau,
        }
    }

    pub fn draw(
        &mut self,
        candidates: &mut Candidates,
        settings: &Sampling,
        random: &mut Random,
    ) -> Option<u32> {
        if settings.mirostat == 1 {
            let k = self.rank_at_limit(candidates);
            candidates.top_k(k);
        } else {
            candidates.at_least(candidates.log_sum_exp() - self.limit * LN_2, 1);
        }
        let (token, probability) = candidates.draw(random)?;
        self.limit -= settings.mirostat_eta * (-probability.log2() as f32 - settings.mirostat_tau);
        Some(token)
    }

    fn rank_at_limit(&self, candidates: &mut Candidates) -> usize {
        let count = candidates.len() as f32;
        let likeliest = candidates.top(FITTED);
        let (mut products, mut squares) = (0.0, 0.0);
        for (pair, rank) in likeliest.windows(2).zip(1u8..) {
            let step = (1.0 + 1.0 / f32::from(rank)).ln();
            products += step * (pair[0].logit - pair[1].logit);
            squares += step * step;
        }
        let exponent = products / squares;
        let excess = exponent - 1.0;
        (excess * self.limit.exp2() / (1.0 - count.powf(-excess))).powf(1.0 / exponent) as usize
    }
}
