//! The flags that say how tokens are chosen.

use guanaco_engine::Sampling;

/// What is not given comes from the model's file, or else from the default shown.
#[derive(clap::Args)]
#[command(about = None, next_help_heading = "Sampling")]
pub struct SamplingArgs {
    /// Higher is more varied; 0 always takes the likeliest token [default: the model's, or 0.8]
    #[arg(long, alias = "temperature", value_name = "T")]
    temp: Option<f32>,
    /// Keep this many of the likeliest tokens; 0 keeps all [default: the model's, or 40]
    #[arg(long, env = "LLAMA_ARG_TOP_K", value_name = "N")]
    top_k: Option<i64>,
    /// Keep the likeliest tokens that together have this probability [default: the model's, or 0.95]
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,
    /// Keep tokens at least this fraction as likely as the likeliest [default: the model's, or 0.05]
    #[arg(long, value_name = "P")]
    min_p: Option<f32>,
    /// How many of the latest tokens the penalties look at; -1 is all [default: the model's, or 64]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(-1..))]
    repeat_last_n: Option<i64>,
    /// Above 1, discourages those tokens [default: the model's, or 1]
    #[arg(long, value_name = "X")]
    repeat_penalty: Option<f32>,
    /// Taken from the logit of each of those tokens
    #[arg(long, value_name = "X", default_value_t = 0.0)]
    presence_penalty: f32,
    /// Taken from it once for each time that the token occurs
    #[arg(long, value_name = "X", default_value_t = 0.0)]
    frequency_penalty: f32,
    /// Change a token's logit, as in 15043+1.5 or 15043-inf; may be repeated
    #[arg(short, long, value_name = "ID+BIAS", value_parser = logit_bias)]
    logit_bias: Vec<(u32, f32)>,
    /// Never let the model end the reply
    #[arg(long)]
    ignore_eos: bool,
    /// Makes sampling repeatable; -1 differs from run to run
    #[arg(short, long, value_name = "N", default_value_t = -1)]
    #[arg(value_parser = clap::value_parser!(i64).range(-1..))]
    seed: i64,
}

impl SamplingArgs {
    pub fn over(&self, defaults: &Sampling, end_tokens: &[u32]) -> Sampling {
        let banned = end_tokens.iter().filter(|_| self.ignore_eos).map(|&token| (token, f32::NEG_INFINITY));
        Sampling {
            temperature: self.temp.unwrap_or(defaults.temperature),
            top_k: self.top_k.map_or(defaults.top_k, |count| count.try_into().unwrap_or(0)),
            top_p: self.top_p.unwrap_or(defaults.top_p),
            min_p: self.min_p.unwrap_or(defaults.min_p),
            repeat_last_n: self
                .repeat_last_n
                .map_or(defaults.repeat_last_n, |n| n.try_into().unwrap_or(usize::MAX)),
            repeat_penalty: self.repeat_penalty.unwrap_or(defaults.repeat_penalty),
            presence_penalty: self.presence_penalty,
            frequency_penalty: self.frequency_penalty,
            logit_bias: self.logit_bias.iter().copied().chain(banned).collect(),
            seed: self.seed.try_into().ok(),
        }
    }
}

fn logit_bias(text: &str) -> Result<(u32, f32), &'static str> {
    let parts = text.find(['+', '-']).map(|sign| text.split_at(sign));
    let parsed = parts.and_then(|(token, bias)| token.parse().ok().zip(bias.parse().ok()));
    parsed.ok_or("expected a token id, a sign and a number, as in 15043+1.5")
}
