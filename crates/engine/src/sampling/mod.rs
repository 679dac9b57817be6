//! Chooses a token from a row of logits: adds the biases, runs the samplers in their order, and
//! draws.

mod adaptive;
mod candidate;
mod candidates;
mod chain;
mod error;
mod infill;
mod kind;
mod mirostat;
mod overrides;
mod random;
mod repeats;
mod settings;
mod truncate;

use std::sync::Arc;

use guanaco_graph::SHORTLIST_LEN;
use guanaco_tokenizer::Tokenizer;

use adaptive::AdaptiveP;
use candidate::Candidate;
use candidates::Candidates;
pub use error::SettingError;
pub use kind::SamplerKind;
use mirostat::Mirostat;
pub use overrides::SamplingOverrides;
pub use random::Random;
use repeats::{Adjust, Repeats};
pub use settings::Sampling;

pub struct Sampler {
    settings: Sampling,
    vocab_size: usize,
    random: Random,
    stages: Vec<SamplerKind>,
    candidates: Candidates,
    repeats: Repeats,
    mirostat: Option<Mirostat>,
    adaptive: Option<AdaptiveP>,
    tokenizer: Option<Arc<Tokenizer>>,
}

impl Sampler {
    /// Samples ids below `vocab_size`.
    pub fn new(settings: Sampling, vocab_size: usize) -> Result<Self, SettingError> {
        settings.check(vocab_size)?;
        Ok(Self {
            vocab_size,
            random: settings.seed.map_or_else(Random::unseeded, Random::new),
            stages: settings.chain(),
            candidates: Candidates::default(),
            repeats: Repeats::new(vocab_size),
            mirostat: (settings.mirostat > 0).then(|| Mirostat::new(&settings)),
            adaptive: AdaptiveP::new(&settings),
            tokenizer: None,
            settings,
        })
    }

    /// Without a tokenizer, DRY knows no sequence breakers, and the infill sampler does nothing.
    pub fn with_tokenizer(mut self, tokenizer: Option<Arc<Tokenizer>>) -> Self {
        self.tokenizer = tokenizer;
        self
    }

    /// The token to follow `history`, or `None` if all are masked. Changes `logits`.
    pub fn sample(&mut self, logits: &mut [f32], history: &[u32]) -> Option<u32> {
        let logits = &mut logits[..self.vocab_size];
        // Until a stage needs candidates, the logits are changed in place, and top-k gathers only a
        // few.
        self.adjust(history, &mut |token, change| {
            apply(logits.get_mut(token as usize), change)
        });
        self.candidates.gather(logits, self.gathered());
        self.filter_and_draw(logits, history)
    }

    /// Whether it looks only at fewer tokens than a shortlist has, and raises no other among them.
    pub(crate) fn can_use_shortlists(&self) -> bool {
        self.gathered() <= SHORTLIST_LEN
            && self.settings.only_lowers_logits()
            && !self.stages.contains(&SamplerKind::Infill)
    }

    /// Takes its candidates from `listed`, the unmasked tokens of a row whose logits are at least
    /// `least`. Returns whether they are the very ones that the whole row gives. If not, nothing
    /// has changed for [`sample`](Self::sample).
    pub(crate) fn gather_shortlist(
        &mut self,
        listed: &[(u32, f32)],
        least: f32,
        history: &[u32],
    ) -> bool {
        if !self.can_use_shortlists() {
            return false;
        }
        let mut candidates = std::mem::take(&mut self.candidates);
        candidates.replace(
            listed
                .iter()
                .copied()
                .filter(|&(token, _)| (token as usize) < self.vocab_size),
        );
        self.adjust(history, &mut |token, change| {
            apply(candidates.logit_mut(token), change)
        });
        // Every unlisted token is still below `least`, so it can displace none that are not.
        let count = self.gathered();
        let certain = candidates
            .all()
            .iter()
            .filter(|candidate| candidate.logit >= least);
        let is_enough = certain.count() >= count;
        candidates.top_k(count);
        self.candidates = candidates;
        is_enough
    }

    /// What [`sample`](Self::sample) would give, after a shortlist was enough.
    pub(crate) fn sample_gathered(&mut self, history: &[u32]) -> Option<u32> {
        self.filter_and_draw(&[], history)
    }

    /// How many of the first stages are penalties, which need no candidates.
    fn leading_penalties(&self) -> usize {
        let is_penalty =
            |stage: &&SamplerKind| matches!(stage, SamplerKind::Penalties | SamplerKind::Dry);
        self.stages.iter().take_while(is_penalty).count()
    }

    /// How many of the likeliest tokens the stages after those can see.
    fn gathered(&self) -> usize {
        match self.stages.get(self.leading_penalties()) {
            Some(SamplerKind::TopK) => self.settings.top_k,
            Some(SamplerKind::Temperature) if self.settings.is_greedy() => 1,
            _ => usize::MAX,
        }
    }

    /// Applies the biases and the leading penalties.
    fn adjust(&mut self, history: &[u32], adjust: Adjust) {
        for &(token, bias) in self.settings.logit_bias.iter() {
            adjust(token, &|logit| logit + bias);
        }
        let tokenizer = self.tokenizer.as_deref();
        for &stage in &self.stages[..self.leading_penalties()] {
            self.repeats
                .apply(stage, &self.settings, history, tokenizer, adjust);
        }
    }

    /// Runs the other stages on the candidates. Only infill looks at `logits`.
    fn filter_and_draw(&mut self, logits: &[f32], history: &[u32]) -> Option<u32> {
        let rest = &self.stages[self.leading_penalties()..];
        let Self {
            settings,
            random,
            candidates,
            repeats,
            mirostat,
            adaptive,
            ..
        } = self;
        let tokenizer = self.tokenizer.as_deref();
        candidates.drop_infinite().then_some(())?;

        for &stage in rest {
            match stage {
                SamplerKind::Penalties | SamplerKind::Dry => {
                    repeats.apply(stage, settings, history, tokenizer, &mut |token, change| {
                        apply(candidates.logit_mut(token), change)
                    });
                    candidates.drop_infinite().then_some(())?;
                }
                SamplerKind::TopNSigma => candidates.top_n_sigma(settings.top_n_sigma),
                SamplerKind::TopK => candidates.top_k(settings.top_k),
                SamplerKind::TypicalP => {
                    candidates.typical_p(settings.typical_p, settings.min_keep)
                }
                SamplerKind::TopP => candidates.top_p(settings.top_p, settings.min_keep),
                SamplerKind::MinP => candidates.min_p(settings.min_p, settings.min_keep),
                SamplerKind::Xtc => {
                    if random.fraction() < f64::from(settings.xtc_probability) {
                        candidates.xtc(settings.xtc_threshold, settings.min_keep);
                    }
                }
                SamplerKind::Temperature => {
                    candidates.apply_temperature(temperature(settings, candidates))
                }
                SamplerKind::Infill => {
                    if let Some(tokenizer) = tokenizer {
                        infill::apply(candidates, logits, tokenizer);
                    }
                }
                SamplerKind::AdaptiveP => {}
            }
        }
        match (mirostat, adaptive) {
            (Some(mirostat), _) => mirostat.draw(candidates, settings, random),
            (None, Some(adaptive)) => adaptive.draw(candidates, settings, random),
            (None, None) => candidates.draw(random).map(|(token, _)| token),
        }
    }

    /// Writes the logits that the latest token was drawn from, with negative infinity for tokens
    /// removed.
    pub fn write_final_logits(&self, logits: &mut [f32]) {
        logits.fill(f32::NEG_INFINITY);
        for candidate in self.candidates.all() {
            logits[candidate.token as usize] = candidate.logit;
        }
    }
}

fn apply(logit: Option<&mut f32>, change: &dyn Fn(f32) -> f32) {
    if let Some(logit) = logit {
        *logit = change(*logit);
    }
}

fn temperature(settings: &Sampling, candidates: &Candidates) -> f32 {
    let Sampling {
        temperature,
        dynatemp_range,
        dynatemp_exponent,
        ..
    } = *settings;
    if dynatemp_range == 0.0 || candidates.len() == 1 {
        return temperature;
    }
    let (least, most) = (
        (temperature - dynatemp_range).max(0.0),
        temperature + dynatemp_range,
    );
    let normalised_entropy = candidates.entropy() / (candidates.len() as f32).ln();
    least + (most - least) * normalised_entropy.powf(dynatemp_exponent)
}

/// The log of the softmax's denominator.
pub(crate) fn log_sum_exp(logits: &[f32]) -> f32 {
    let best = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    best + logits
        .iter()
        .map(|logit| f64::from((logit - best).exp()))
        .sum::<f64>()
        .ln() as f32
}

/// The `count` likeliest tokens, best first.
pub(crate) fn top_tokens(logits: &[f32], count: usize) -> Vec<u32> {
    let mut kept = vec![];
    if count > 0 {
        truncate::top_k(logits, count, &mut kept);
    }
    kept.sort_unstable_by(Candidate::rank);
    kept.iter().map(|candidate| candidate.token).collect()
}
