//! Chooses a token from a row of logits: bias, penalties, top-k, top-p, min-p, then temperature.

mod random;
mod settings;
mod truncate;

pub use random::Random;
pub use settings::{Sampling, SettingError};
use truncate::Candidate;

pub struct Sampler {
    settings: Sampling,
    token_count: usize,
    random: Random,
    // Scratch, kept so that sampling allocates nothing.
    recent: Vec<u32>,
    likeliest: Vec<Candidate>,
    band: Vec<Candidate>,
}

impl Sampler {
    /// Samples ids below `token_count`.
    pub fn new(settings: Sampling, token_count: usize) -> Result<Self, SettingError> {
        settings.check(token_count)?;
        let random = settings.seed.map_or_else(Random::unseeded, Random::new);
        Ok(Self { settings, token_count, random, recent: vec![], likeliest: vec![], band: vec![] })
    }

    /// The token to follow `history`, or `None` if all are ruled out. Changes `logits`.
    pub fn sample(&mut self, logits: &mut [f32], history: &[u32]) -> Option<u32> {
        let logits = &mut logits[..self.token_count];
        for &(token, bias) in &self.settings.logit_bias {
            logits[token as usize] += bias;
        }
        self.penalise(logits, history);

        let Self { settings, random, likeliest, band, .. } = self;
        let all = logits.iter().zip(0..).map(|(&logit, token)| Candidate { token, logit });
        let top_k = if settings.temperature == 0.0 { 1 } else { settings.top_k };
        if (1..logits.len()).contains(&top_k) {
            truncate::top_k(all, top_k, likeliest);
            draw(likeliest.iter().copied(), settings, random, band)
        } else {
            draw(all.filter(|candidate| candidate.logit > f32::NEG_INFINITY), settings, random, band)
        }
    }

    fn penalise(&mut self, logits: &mut [f32], history: &[u32]) {
        let Sampling { repeat_last_n, repeat_penalty, presence_penalty, frequency_penalty, .. } =
            self.settings;
        if repeat_penalty == 1.0 && presence_penalty == 0.0 && frequency_penalty == 0.0 {
            return;
        }
        self.recent.clear();
        self.recent.extend(&history[history.len().saturating_sub(repeat_last_n)..]);
        self.recent.sort_unstable();
        for repeats in self.recent.chunk_by(|a, b| a == b) {
            if let Some(logit) = logits.get_mut(repeats[0] as usize) {
                *logit = if *logit > 0.0 { *logit / repeat_penalty } else { *logit * repeat_penalty };
                *logit -= repeats.len() as f32 * frequency_penalty + presence_penalty;
            }
        }
    }
}

/// Applies top-p and min-p to `candidates`, and draws from the rest at the temperature.
fn draw(
    candidates: impl Iterator<Item = Candidate> + Clone,
    settings: &Sampling,
    random: &mut Random,
    scratch: &mut Vec<Candidate>,
) -> Option<u32> {
    let best = candidates.clone().min_by(Candidate::rank)?;
    // A huge bias can overflow a logit, which then leaves no chance to the others.
    if settings.temperature == 0.0 || best.logit == f32::INFINITY {
        return Some(best.token);
    }
    let last = (settings.top_p < 1.0)
        .then(|| truncate::top_p(candidates.clone(), best.logit, settings.top_p, scratch))
        .flatten();
    let floor = best.logit + settings.min_p.ln();
    let mut weighted = candidates
        .filter(|candidate| candidate.logit >= floor && last.is_none_or(|last| candidate.rank(&last).is_le()))
        .map(|Candidate { token, logit }| {
            (token, f64::from(((logit - best.logit) / settings.temperature).exp()))
        });
    let mut remaining = random.fraction() * weighted.clone().map(|(_, weight)| weight).sum::<f64>();
    let drawn = weighted.find(|(_, weight)| {
        remaining -= weight;
        remaining < 0.0
    });
    Some(drawn.map_or(best.token, |(token, _)| token))
}
