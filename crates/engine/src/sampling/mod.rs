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
        let Self {
            settings,
            random,
            stages,
            candidates,
            repeats,
            mirostat,
            adaptive,
            ..
        } = self;
        let tokenizer = self.tokenizer.as_deref();
        let logits = &mut logits[..self.vocab_size];
        for &(token, bias) in settings.logit_bias.iter() {
            logits[token as usize] += bias;
        }
        let mut penalise = |stage, adjust: Adjust| match stage {
            SamplerKind::Dry => repeats.dry(settings, history, tokenizer, adjust),
            _ => repeats.penalise(settings, history, adjust),
        };

        // Until a stage needs candidates, the logits are changed in place, and top-k gathers only a
        // few.
        let in_place = stages
            .iter()
            .take_while(|stage| matches!(stage, SamplerKind::Penalties | SamplerKind::Dry));
        let (in_place, rest) = stages.split_at(in_place.count());
        for &stage in in_place {
            penalise(stage, &mut |token, change| {
                apply(logits.get_mut(token as usize), change)
            });
        }
        let gathered = match rest.first() {
            Some(SamplerKind::TopK) => settings.top_k,
            Some(SamplerKind::Temperature) if settings.is_greedy() => 1,
            _ => usize::MAX,
        };
        candidates.gather(logits, gathered);
        candidates.drop_infinite().then_some(())?;

        for &stage in rest {
            match stage {
                SamplerKind::Penalties | SamplerKind::Dry => {
                    penalise(stage, &mut |token, change| {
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
