//! The tokens that can still be drawn, and the samplers that filter them.

use super::candidate::{Candidate, Order};
use super::random::Random;
use super::truncate;

/// Up to this many, it is quicker to pick the likeliest tokens from a row and sort them than to
/// take them all.
const MAX_PRESELECTED: usize = 1024;

/// In the order of their ids. The samplers need at least one, and logits that are below infinity.
#[derive(Default)]
pub(super) struct Candidates {
    kept: Vec<Candidate>,
    scratch: Vec<Candidate>,
}

impl Candidates {
    /// Starts afresh with at least the `k` likeliest of the tokens that are not masked.
    pub fn gather(&mut self, logits: &[f32], k: usize) {
        if k < logits.len().min(MAX_PRESELECTED) {
            truncate::top_k(logits, k, &mut self.kept);
            return self.kept.sort_unstable_by_key(|candidate| candidate.token);
        }
        self.kept.clear();
        let all = logits
            .iter()
            .zip(0..)
            .map(|(&logit, token)| Candidate { token, logit });
        self.kept
            .extend(all.filter(|candidate| candidate.logit > f32::NEG_INFINITY));
    }

    /// Starts afresh with these tokens, each with its logit.
    pub fn replace(&mut self, tokens: impl Iterator<Item = (u32, f32)>) {
        self.kept.clear();
        self.kept
            .extend(tokens.map(|(token, logit)| Candidate { token, logit }));
        self.kept.sort_unstable_by_key(|candidate| candidate.token);
    }

    pub fn all(&self) -> &[Candidate] {
        &self.kept
    }

    pub fn retain(&mut self, stays: impl Fn(u32) -> bool) {
        self.kept.retain(|candidate| stays(candidate.token));
    }

    pub fn force(&mut self, token: u32) {
        self.kept = vec![Candidate { token, logit: 0.0 }];
    }

    /// Replaces the logit of each token that still has a chance.
    pub fn map_logits(&mut self, change: impl Fn(f32) -> f32) {
        self.kept
            .retain(|candidate| candidate.logit > f32::NEG_INFINITY);
        self.kept
            .iter_mut()
            .for_each(|candidate| candidate.logit = change(candidate.logit));
    }

    pub fn logit_mut(&mut self, token: u32) -> Option<&mut f32> {
        let index = self
            .kept
            .binary_search_by_key(&token, |candidate| candidate.token)
            .ok()?;
        Some(&mut self.kept[index].logit)
    }

    /// Handles logits that a huge bias or penalty made infinite. Returns whether any token is left.
    pub fn drop_infinite(&mut self) -> bool {
        match self
            .kept
            .iter()
            .find(|candidate| candidate.logit == f32::INFINITY)
        {
            Some(&Candidate { token, .. }) => self.force(token),
            None => self
                .kept
                .retain(|candidate| candidate.logit > f32::NEG_INFINITY),
        }
        !self.kept.is_empty()
    }

    pub fn len(&self) -> usize {
        self.kept.len()
    }

    /// The log of the softmax's denominator.
    pub fn log_sum_exp(&self) -> f32 {
        let best = self.best();
        best + self
            .logits()
            .map(|logit| f64::from((logit - best).exp()))
            .sum::<f64>()
            .ln() as f32
    }

    /// The `count` likeliest, in descending order.
    pub fn top(&mut self, count: usize) -> &[Candidate] {
        self.scratch.clone_from(&self.kept);
        truncate::keep_top(&mut self.scratch, count);
        self.scratch.sort_unstable_by(Candidate::rank);
        &self.scratch
    }

    pub fn top_k(&mut self, k: usize) {
        self.keep_first(k, Candidate::rank);
    }

    pub fn top_p(&mut self, p: f32, min_keep: usize) {
        if let Some(last) =
            truncate::top_p(self.kept.iter().copied(), self.best(), p, &mut self.scratch)
        {
            self.cut(min_keep, Candidate::rank, |candidate| {
                candidate.rank(&last).is_le()
            });
        }
    }

    pub fn min_p(&mut self, p: f32, min_keep: usize) {
        self.at_least(self.best() + p.ln(), min_keep);
    }

    pub fn top_n_sigma(&mut self, n: f32) {
        let count = self.len() as f64;
        let mean = self.logits().map(f64::from).sum::<f64>() / count;
        let variance = self
            .logits()
            .map(|logit| (f64::from(logit) - mean).powi(2))
            .sum::<f64>()
            / count;
        self.at_least(self.best() - n * variance.sqrt() as f32, 1);
    }

    pub fn at_least(&mut self, floor: f32, min_keep: usize) {
        self.cut(min_keep, Candidate::rank, |candidate| {
            candidate.logit >= floor
        });
    }

    pub fn typical_p(&mut self, p: f32, min_keep: usize) {
        let total = self.log_sum_exp();
        let typical = total - self.entropy();
        let distance = |candidate: &Candidate| (candidate.logit - typical).abs();
        let order =
            |a: &Candidate, b: &Candidate| distance(a).total_cmp(&distance(b)).then(a.rank(b));
        let weight_of = |candidate: &Candidate| f64::from((candidate.logit - total).exp());
        self.scratch.clone_from(&self.kept);
        if let Some(last) =
            truncate::weighted_select(&mut self.scratch, f64::from(p).next_up(), order, weight_of)
        {
            self.cut(min_keep, order, |candidate| order(candidate, &last).is_le());
        }
    }

    /// Of the tokens that are at least as likely as `threshold`, keeps only the least.
    pub fn xtc(&mut self, threshold: f32, min_keep: usize) {
        let floor = self.log_sum_exp() + threshold.ln();
        let top = self
            .kept
            .iter()
            .copied()
            .filter(|candidate| candidate.logit >= floor);
        if let Some(least) = top.clone().max_by(Candidate::rank)
            && self.len() + 1 - top.count() >= min_keep
        {
            self.kept.retain(|candidate| candidate.rank(&least).is_ge());
        }
    }

    /// In nats.
    pub fn entropy(&self) -> f32 {
        let total = self.log_sum_exp();
        let surprisals = self
            .logits()
            .map(|logit| f64::from(total - logit))
            .filter(|x| x.is_finite());
        surprisals
            .map(|surprisal| surprisal * (-surprisal).exp())
            .sum::<f64>() as f32
    }

    pub fn apply_temperature(&mut self, temperature: f32) {
        if temperature > 0.0 {
            let best = self.best();
            self.kept
                .iter_mut()
                .for_each(|candidate| candidate.logit = (candidate.logit - best) / temperature);
        } else {
            self.top_k(1);
        }
    }

    /// A token, and the probability that it had.
    pub fn draw(&mut self, random: &mut Random) -> Option<(u32, f64)> {
        let best = self.best();
        self.scratch.clear();
        let weighted = self.kept.iter().map(|&each| Candidate {
            logit: (each.logit - best).exp(),
            ..each
        });
        self.scratch
            .extend(weighted.filter(|each| each.logit > 0.0));
        let mut weights = self
            .scratch
            .iter()
            .map(|each| (each.token, f64::from(each.logit)));
        let total: f64 = weights.clone().map(|(_, weight)| weight).sum();
        let (last, mut remaining) = (weights.clone().next_back(), random.fraction() * total);
        let drawn = weights.find(|(_, weight)| {
            remaining -= weight;
            remaining < 0.0
        });
        drawn
            .or(last)
            .map(|(token, weight)| (token, weight / total))
    }

    fn logits(&self) -> impl Iterator<Item = f32> {
        self.kept.iter().map(|candidate| candidate.logit)
    }

    fn best(&self) -> f32 {
        self.logits().fold(f32::NEG_INFINITY, f32::max)
    }

    /// `passes` holds for the first candidates in `order`, up to some place.
    fn cut(&mut self, min_keep: usize, order: impl Order, passes: impl Fn(&Candidate) -> bool) {
        if self
            .kept
            .iter()
            .filter(|candidate| passes(candidate))
            .nth(min_keep.max(1) - 1)
            .is_some()
        {
            self.kept.retain(passes);
        } else {
            self.keep_first(min_keep, order);
        }
    }

    /// Keeps at least one.
    fn keep_first(&mut self, count: usize, order: impl Order) {
        if count.max(1) < self.len() {
            self.scratch.clone_from(&self.kept);
            let (_, last, _) = self.scratch.select_nth_unstable_by(count.max(1) - 1, order);
            self.kept.retain(|candidate| order(candidate, last).is_le());
        }
    }
}
