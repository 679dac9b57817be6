//! Adaptive-p favours tokens whose probability is near a target, and moves its aim so that the
//! tokens drawn average that target.

use super::candidate::Candidate;
use super::candidates::Candidates;
use super::kind::SamplerKind;
use super::random::Random;
use super::settings::Sampling;

/// The unit in which a probability's distance from the aim is measured.
const WIDTH: f32 = 0.3;
/// The logits that a token loses for each such unit, far from the aim. Near it the loss is
/// quadratic.
const SLOPE: f32 = 10.0;

pub(super) struct AdaptiveP {
    /// The moving average of the probabilities that the drawn tokens had.
    average: f32,
    /// The candidates as the other samplers left them.
    original: Vec<Candidate>,
}

impl AdaptiveP {
    pub fn new(settings: &Sampling) -> Option<Self> {
        let is_on =
            settings.adaptive_target >= 0.0 && settings.samplers.contains(&SamplerKind::AdaptiveP);
        is_on.then(|| Self {
            average: settings.adaptive_target,
            original: vec![],
        })
    }

    pub fn draw(
        &mut self,
        candidates: &mut Candidates,
        settings: &Sampling,
        random: &mut Random,
    ) -> Option<u32> {
        let aim = (2.0 * settings.adaptive_target - self.average).clamp(0.0, 1.0);
        let total = candidates.log_sum_exp();
        candidates.all().clone_into(&mut self.original);
        candidates.map_logits(|logit| {
            let distance = ((logit - total).exp() - aim).abs() / WIDTH;
            -SLOPE * distance * distance / (1.0 + distance)
        });
        let (token, _) = candidates.draw(random)?;
        let drawn = self
            .original
            .iter()
            .find(|candidate| candidate.token == token)?;
        self.average +=
            (1.0 - settings.adaptive_decay) * ((drawn.logit - total).exp() - self.average);
        Some(token)
    }
}
