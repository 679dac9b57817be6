//! Sampling parameters. The defaults are llama.cpp's.

use std::sync::Arc;

use super::error::SettingError;
use super::kind::SamplerKind;

// These bound the work that a request can ask for at each token, which all other requests wait for.
// A sampler takes a few passes over the vocabulary, or over its window of the history.
const MAX_USES: usize = 2;
const MAX_BREAKERS: usize = 64;

/// The long lists are shared, since each of a request's choices has a copy.
#[derive(Clone, Debug, PartialEq)]
pub struct Sampling {
    /// The samplers that run, in order. One that is left out has no effect.
    pub samplers: Vec<SamplerKind>,
    /// Zero takes the likeliest token.
    pub temperature: f32,
    /// The temperature moves this far either way: up at high entropy, down at low.
    pub dynatemp_range: f32,
    pub dynatemp_exponent: f32,
    /// Zero keeps every token.
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    /// Keeps this much probability, from the tokens whose surprisal is nearest to the expected one.
    pub typical_p: f32,
    /// Above zero, keeps logits within this many standard deviations of the best.
    pub top_n_sigma: f32,
    /// Top-p, min-p, typical-p and XTC leave at least this many tokens.
    pub min_keep: usize,
    /// The chance that, of the tokens at least as likely as the threshold, all but the least are
    /// removed.
    pub xtc_probability: f32,
    pub xtc_threshold: f32,
    /// How many of the last tokens, the prompt's included, the penalties look at.
    pub repeat_last_n: usize,
    pub repeat_penalty: f32,
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    /// A token that would extend a repeat of `n` tokens loses `multiplier * base^(n -
    /// allowed_length)`.
    pub dry_multiplier: f32,
    pub dry_base: f32,
    pub dry_allowed_length: usize,
    pub dry_penalty_last_n: usize,
    /// No repeat reaches across one of these.
    pub dry_sequence_breakers: Arc<[String]>,
    /// Version 1 or 2 steers the surprisal to `tau` bits. It replaces all samplers but the
    /// temperature.
    pub mirostat: u8,
    pub mirostat_tau: f32,
    pub mirostat_eta: f32,
    /// At zero or above, favours tokens of about this probability.
    pub adaptive_target: f32,
    /// Adaptive-p makes up for about the last `1 / (1 - decay)` tokens.
    pub adaptive_decay: f32,
    /// Added to these tokens' logits. Negative infinity bans a token.
    pub logit_bias: Arc<[(u32, f32)]>,
    /// `None` differs from run to run.
    pub seed: Option<u64>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            samplers: SamplerKind::default_chain(),
            temperature: 0.8,
            dynatemp_range: 0.0,
            dynatemp_exponent: 1.0,
            top_k: 40,
            top_p: 0.95,
            min_p: 0.05,
            typical_p: 1.0,
            top_n_sigma: -1.0,
            min_keep: 0,
            xtc_probability: 0.0,
            xtc_threshold: 0.1,
            repeat_last_n: 64,
            repeat_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            dry_multiplier: 0.0,
            dry_base: 1.75,
            dry_allowed_length: 2,
            dry_penalty_last_n: 64,
            dry_sequence_breakers: ["\n", ":", "\"", "*"].map(String::from).into(),
            mirostat: 0,
            mirostat_tau: 5.0,
            mirostat_eta: 0.1,
            adaptive_target: -1.0,
            adaptive_decay: 0.9,
            logit_bias: Arc::default(),
            seed: None,
        }
    }
}

fn require(
    holds: bool,
    field: &'static str,
    expected: &str,
    value: impl ToString,
) -> Result<(), SettingError> {
    if holds {
        Ok(())
    } else {
        Err(SettingError {
            field,
            expected: expected.into(),
            value: value.to_string(),
        })
    }
}

impl Sampling {
    /// Checks the settings for a vocabulary of `vocab_size`.
    pub fn check(&self, vocab_size: usize) -> Result<(), SettingError> {
        let Self {
            repeat_penalty,
            mirostat,
            ..
        } = *self;
        for (field, value) in [
            ("temperature", self.temperature),
            ("dynatemp_range", self.dynatemp_range),
            ("dynatemp_exponent", self.dynatemp_exponent),
            ("dry_multiplier", self.dry_multiplier),
            ("dry_base", self.dry_base),
            ("mirostat_tau", self.mirostat_tau),
            ("mirostat_eta", self.mirostat_eta),
        ] {
            require(
                (0.0..f32::INFINITY).contains(&value),
                field,
                "0 or more",
                value,
            )?;
        }
        for (field, value) in [
            ("top_p", self.top_p),
            ("min_p", self.min_p),
            ("typical_p", self.typical_p),
            ("xtc_probability", self.xtc_probability),
            ("xtc_threshold", self.xtc_threshold),
        ] {
            require(
                (0.0..=1.0).contains(&value),
                field,
                "between 0 and 1",
                value,
            )?;
        }
        require(
            repeat_penalty.is_finite() && repeat_penalty > 0.0,
            "repeat_penalty",
            "above 0",
            repeat_penalty,
        )?;
        for (field, value) in [
            ("presence_penalty", self.presence_penalty),
            ("frequency_penalty", self.frequency_penalty),
            ("top_n_sigma", self.top_n_sigma),
        ] {
            require(value.is_finite(), field, "finite", value)?;
        }
        require(mirostat <= 2, "mirostat", "0, 1 or 2", mirostat)?;
        let Self {
            adaptive_target: target,
            adaptive_decay: decay,
            ..
        } = *self;
        require(target <= 1.0, "adaptive_target", "at most 1", target)?;
        require(
            (0.0..=0.99).contains(&decay),
            "adaptive_decay",
            "between 0 and 0.99",
            decay,
        )?;
        for kind in SamplerKind::ALL {
            let uses = self
                .samplers
                .iter()
                .filter(|&&listed| listed == kind)
                .count();
            let expected = format!("a list that has {} at most {MAX_USES} times", kind.name());
            require(uses <= MAX_USES, "samplers", &expected, uses)?;
        }
        let breakers = self.dry_sequence_breakers.len();
        let expected = format!("a list of at most {MAX_BREAKERS}");
        require(
            breakers <= MAX_BREAKERS,
            "dry_sequence_breakers",
            &expected,
            breakers,
        )?;
        let known = format!("for a token id below {vocab_size}");
        for &(token, bias) in self.logit_bias.iter() {
            require((token as usize) < vocab_size, "logit_bias", &known, token)?;
            require(bias < f32::INFINITY, "logit_bias", "finite or -inf", bias)?;
        }
        Ok(())
    }
}
