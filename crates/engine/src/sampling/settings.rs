//! How tokens are chosen. The defaults are llama.cpp's.

#[derive(Clone, Debug, PartialEq)]
pub struct Sampling {
    /// Zero takes the likeliest token.
    pub temperature: f32,
    /// Zero keeps every token.
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    /// How many of the latest tokens, the prompt's included, the penalties look at.
    pub repeat_last_n: usize,
    pub repeat_penalty: f32,
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    /// Added to these tokens' logits. Negative infinity rules a token out.
    pub logit_bias: Vec<(u32, f32)>,
    /// `None` differs from run to run.
    pub seed: Option<u64>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 0.8,
            top_k: 40,
            top_p: 0.95,
            min_p: 0.05,
            repeat_last_n: 64,
            repeat_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            logit_bias: vec![],
            seed: None,
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{field} must be {expected}, not {value}")]
pub struct SettingError {
    pub field: &'static str,
    pub expected: String,
    pub value: String,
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
        Err(SettingError { field, expected: expected.into(), value: value.to_string() })
    }
}

impl Sampling {
    /// Checks the settings for a vocabulary of `token_count`.
    pub fn check(&self, token_count: usize) -> Result<(), SettingError> {
        let Self { temperature, repeat_penalty, .. } = *self;
        require((0.0..f32::INFINITY).contains(&temperature), "temperature", "0 or more", temperature)?;
        for (field, value) in [("top_p", self.top_p), ("min_p", self.min_p)] {
            require((0.0..=1.0).contains(&value), field, "between 0 and 1", value)?;
        }
        require(
            repeat_penalty.is_finite() && repeat_penalty > 0.0,
            "repeat_penalty",
            "above 0",
            repeat_penalty,
        )?;
        require(self.presence_penalty.is_finite(), "presence_penalty", "finite", self.presence_penalty)?;
        require(self.frequency_penalty.is_finite(), "frequency_penalty", "finite", self.frequency_penalty)?;
        let known = format!("for a token id below {token_count}");
        for &(token, bias) in &self.logit_bias {
            require((token as usize) < token_count, "logit_bias", &known, token)?;
            require(bias < f32::INFINITY, "logit_bias", "finite or -inf", bias)?;
        }
        Ok(())
    }
}
