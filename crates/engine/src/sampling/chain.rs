//! Which samplers a request's settings turn on.

use super::kind::SamplerKind::{
    self, AdaptiveP, Dry, Infill, MinP, Penalties, Temperature, TopK, TopNSigma, TopP, TypicalP,
    Xtc,
};
use super::settings::Sampling;

impl Sampling {
    /// The samplers that change the candidates before the draw, in order.
    pub(super) fn chain(&self) -> Vec<SamplerKind> {
        if self.mirostat > 0 {
            return vec![Temperature];
        }
        let mut chain = vec![];
        for &kind in self.samplers.iter().filter(|&&kind| self.enables(kind)) {
            if kind == Temperature && self.is_greedy() {
                // These never remove the best token.
                while chain
                    .pop_if(|last| matches!(*last, TopNSigma | TopK | TopP | MinP))
                    .is_some()
                {}
            }
            chain.push(kind);
        }
        chain
    }

    fn enables(&self, kind: SamplerKind) -> bool {
        match kind {
            Penalties => {
                (
                    self.repeat_penalty,
                    self.presence_penalty,
                    self.frequency_penalty,
                ) != (1.0, 0.0, 0.0)
            }
            Dry => self.dry_multiplier > 0.0 && self.dry_base >= 1.0,
            TopNSigma => self.top_n_sigma > 0.0,
            TopK => self.top_k > 0,
            TypicalP => self.typical_p < 1.0,
            TopP => self.top_p < 1.0,
            MinP => self.min_p > 0.0,
            Xtc => self.xtc_probability > 0.0 && self.xtc_threshold <= 0.5,
            Temperature | Infill => true,
            AdaptiveP => false,
        }
    }

    /// Whether the biases and penalties can only make a token less likely.
    pub(super) fn only_lowers_logits(&self) -> bool {
        let penalties_lower = self.repeat_penalty >= 1.0
            && self.presence_penalty >= 0.0
            && self.frequency_penalty >= 0.0;
        penalties_lower && self.logit_bias.iter().all(|&(_, bias)| bias <= 0.0)
    }

    pub(super) fn is_greedy(&self) -> bool {
        self.temperature == 0.0 && self.dynatemp_range == 0.0
    }
}
