//! The flags that say how tokens are chosen.

use guanaco_engine::{SamplerKind, SamplingOverrides};

use super::escapes::unescape;

/// How llama.cpp prints a seed of -1.
const RANDOM_SEED: u64 = u32::MAX as u64;

/// An alias keeps clap from taking this for a flag that is repeated.
type Order = Vec<SamplerKind>;

/// What is not given comes from the model's file, or else from the default shown.
#[derive(clap::Args)]
#[command(about = None, next_help_heading = "Sampling")]
pub struct SamplingArgs {
    /// Higher is more varied; 0 always takes the likeliest token [default: the model's, or 0.8]
    #[arg(
        long,
        alias = "temperature",
        env = "LLAMA_ARG_TEMPERATURE",
        value_name = "T"
    )]
    temp: Option<f32>,
    /// Keep this many of the likeliest tokens; 0 keeps all [default: the model's, or 40]
    #[arg(long, env = "LLAMA_ARG_TOP_K", value_name = "N")]
    top_k: Option<i64>,
    /// Keep the likeliest tokens that together have this probability [default: the model's, or
    /// 0.95]
    #[arg(long, env = "LLAMA_ARG_TOP_P", value_name = "P")]
    top_p: Option<f32>,
    /// Keep tokens at least this fraction as likely as the likeliest [default: the model's, or
    /// 0.05]
    #[arg(long, env = "LLAMA_ARG_MIN_P", value_name = "P")]
    min_p: Option<f32>,
    /// How many of the latest tokens the penalties look at; -1 is all [default: the model's, or 64]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(-1..))]
    repeat_last_n: Option<i64>,
    /// Above 1, penalises repeated tokens [default: the model's, or 1]
    #[arg(long, env = "LLAMA_ARG_REPEAT_PENALTY", value_name = "X")]
    repeat_penalty: Option<f32>,
    /// Subtracted from the logit of each repeated token
    #[arg(
        long,
        env = "LLAMA_ARG_PRESENCE_PENALTY",
        value_name = "X",
        default_value_t = 0.0
    )]
    presence_penalty: f32,
    /// Subtracted from a token's logit once for each time that it occurs
    #[arg(
        long,
        env = "LLAMA_ARG_FREQUENCY_PENALTY",
        value_name = "X",
        default_value_t = 0.0
    )]
    frequency_penalty: f32,
    /// Keep this much probability, from the locally typical tokens (typical-p) [default: 1]
    #[arg(long, alias = "typical-p", value_name = "P")]
    typical: Option<f32>,
    /// Keep logits within this many standard deviations of the best [default: off]
    #[arg(long, alias = "top-nsigma", value_name = "N")]
    top_n_sigma: Option<f32>,
    /// The chance of removing the likeliest tokens (XTC) [default: the model's, or 0]
    #[arg(long, value_name = "P")]
    xtc_probability: Option<f32>,
    /// XTC: the probability above which a token may be removed [default: the model's, or 0.1]
    #[arg(long, value_name = "P")]
    xtc_threshold: Option<f32>,
    /// Above 0, discourages extending a repeated sequence (DRY) [default: 0]
    #[arg(long, value_name = "X")]
    dry_multiplier: Option<f32>,
    /// DRY: base of the penalty's exponential growth with the repeat's length [default: 1.75]
    #[arg(long, value_name = "X")]
    dry_base: Option<f32>,
    /// DRY: the repeat length at which the penalty starts [default: 2]
    #[arg(long, value_name = "N")]
    dry_allowed_length: Option<usize>,
    /// DRY: how many of the latest tokens to scan; -1 is all [default: 64]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(-1..))]
    dry_penalty_last_n: Option<i64>,
    /// DRY: a sequence breaker, or none; may be repeated [default: a line end, :, " and *]
    #[arg(long, value_name = "TEXT")]
    dry_sequence_breaker: Vec<String>,
    /// Dynamic temperature: how far it moves with the entropy [default: 0]
    #[arg(long, value_name = "T")]
    dynatemp_range: Option<f32>,
    /// Dynamic temperature: the exponent of the normalised entropy [default: 1]
    #[arg(long, value_name = "X")]
    dynatemp_exp: Option<f32>,
    /// 1 or 2 uses that version of Mirostat instead of the other samplers [default: the model's, or
    /// 0]
    #[arg(long, value_name = "N")]
    mirostat: Option<u8>,
    /// Mirostat: target entropy (tau), in bits [default: the model's, or 5]
    #[arg(long, value_name = "X")]
    mirostat_ent: Option<f32>,
    /// Mirostat: learning rate (eta) [default: the model's, or 0.1]
    #[arg(long, value_name = "X")]
    mirostat_lr: Option<f32>,
    /// From 0 to 1, favour tokens of about this probability (adaptive-p) [default: -1, off]
    #[arg(long, value_name = "P")]
    adaptive_target: Option<f32>,
    /// Adaptive-p: decay of the moving average, up to 0.99 [default: 0.9]
    #[arg(long, value_name = "X")]
    adaptive_decay: Option<f32>,
    /// The samplers to run, in order; there is also infill
    /// [default: penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature;adaptive_p]
    #[arg(long, value_name = "NAMES", value_parser = SamplerKind::list)]
    samplers: Option<Order>,
    /// The same, by letters [default: edskypmxta]
    #[arg(long, alias = "sampler-seq", value_name = "LETTERS", value_parser = SamplerKind::from_letters)]
    #[arg(overrides_with = "samplers")]
    sampling_seq: Option<Order>,
    /// Change a token's logit, as in 15043+1.5 or 15043-inf; may be repeated
    #[arg(short, long, value_name = "ID+BIAS", value_parser = logit_bias)]
    logit_bias: Vec<(u32, f32)>,
    /// Never sample an end-of-generation token
    #[arg(long)]
    pub ignore_eos: bool,
    /// Makes sampling repeatable; -1 differs from run to run
    #[arg(short, long, value_name = "N", default_value_t = -1)]
    #[arg(value_parser = clap::value_parser!(i64).range(-1..))]
    seed: i64,
}

impl SamplingArgs {
    /// All the flags but `--ignore-eos`, which is not a sampler's setting.
    pub fn overrides(&self) -> SamplingOverrides {
        let last_n = |count: i64| count.try_into().unwrap_or(usize::MAX);
        let breakers = &self.dry_sequence_breaker;
        // "none" clears the breakers that were given before it.
        let kept_breakers = breakers.rsplit(|text| text == "none").take(1).flatten();
        SamplingOverrides {
            samplers: self
                .samplers
                .as_ref()
                .or(self.sampling_seq.as_ref())
                .cloned(),
            temperature: self.temp.map(|temp| if temp < 0.0 { 0.0 } else { temp }),
            dynatemp_range: self.dynatemp_range,
            dynatemp_exponent: self.dynatemp_exp,
            top_k: self.top_k.map(|count| count.try_into().unwrap_or(0)),
            top_p: self.top_p,
            min_p: self.min_p,
            typical_p: self.typical,
            top_n_sigma: self.top_n_sigma,
            min_keep: None,
            xtc_probability: self.xtc_probability,
            xtc_threshold: self.xtc_threshold,
            repeat_last_n: self.repeat_last_n.map(last_n),
            repeat_penalty: self.repeat_penalty,
            presence_penalty: Some(self.presence_penalty),
            frequency_penalty: Some(self.frequency_penalty),
            dry_multiplier: self.dry_multiplier,
            dry_base: self.dry_base,
            dry_allowed_length: self.dry_allowed_length,
            dry_penalty_last_n: self.dry_penalty_last_n.map(last_n),
            dry_sequence_breakers: (!breakers.is_empty())
                .then(|| kept_breakers.map(|text| unescape(text)).collect()),
            mirostat: self.mirostat,
            mirostat_tau: self.mirostat_ent,
            mirostat_eta: self.mirostat_lr,
            adaptive_target: self.adaptive_target,
            adaptive_decay: self.adaptive_decay,
            logit_bias: self.logit_bias.clone(),
            seed: Some(
                self.seed
                    .try_into()
                    .ok()
                    .filter(|&seed| seed != RANDOM_SEED),
            ),
        }
    }
}

fn logit_bias(text: &str) -> Result<(u32, f32), &'static str> {
    let parts = text.find(['+', '-']).map(|sign| text.split_at(sign));
    let parsed = parts.and_then(|(token, bias)| token.parse().ok().zip(bias.parse().ok()));
    parsed.ok_or("expected a token id, a sign and a number, as in 15043+1.5")
}
