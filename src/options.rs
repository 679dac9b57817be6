//! The library's options. Start from `default()` and set what you need.

use guanaco_engine::{CacheOptions, Sampling, SamplingOverrides};
use guanaco_graph::PlanOptions;

use crate::generator::ReplySettings;
use crate::loader::EngineSettings;

/// How to load a [`Model`](crate::Model).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// A device's name, such as `CPU` or `Vulkan0`, in any letter case, or several with commas between. `None`
    /// takes the best. What does not fit runs on the CPU, with a warning.
    pub device: Option<String>,
    /// The most tokens in a prompt and its reply together. `None` or zero takes the model's own limit, which
    /// costs no memory until it is used.
    pub context_length: Option<usize>,
    /// `None` or zero chooses a number for this machine.
    pub threads: Option<usize>,
    /// Fails rather than run any part of the model in a slower way than was asked for.
    pub strict: bool,
    /// Takes hub models from the local cache only.
    pub offline: bool,
}

impl LoadOptions {
    pub(crate) fn engine_settings(&self) -> EngineSettings {
        EngineSettings {
            plan: PlanOptions { threads: self.threads.filter(|&count| count > 0), ..PlanOptions::default() },
            context: self.context_length.filter(|&length| length > 0),
            cache: CacheOptions::CONVERSATION,
            strict: self.strict,
        }
    }
}

/// How to generate a [`Reply`](crate::Reply).
///
/// A sampling option left at `None` takes the value that the model's file recommends, or else the one given
/// here.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GenerateOptions {
    /// The most tokens to generate. `None` goes on until the model stops or the context is full.
    pub max_tokens: Option<usize>,
    /// The reply ends just before the first of these. A chat's reasoning may hold them.
    pub stop: Vec<String>,
    /// Higher is more varied; zero always takes the likeliest token. 0.8.
    pub temperature: Option<f32>,
    /// Keeps this many of the likeliest tokens; zero keeps all. 40.
    pub top_k: Option<usize>,
    /// Keeps the likeliest tokens that together have this probability. 0.95.
    pub top_p: Option<f32>,
    /// Keeps tokens at least this fraction as likely as the likeliest. 0.05.
    pub min_p: Option<f32>,
    /// Above 1, discourages tokens that are among the latest. 1.
    pub repeat_penalty: Option<f32>,
    /// Makes sampling repeatable. `None` differs from call to call.
    pub seed: Option<u64>,
}

impl GenerateOptions {
    pub(crate) fn sampling(&self) -> SamplingOverrides {
        SamplingOverrides {
            temperature: self.temperature,
            top_k: self.top_k,
            top_p: self.top_p,
            min_p: self.min_p,
            repeat_penalty: self.repeat_penalty,
            seed: Some(self.seed),
            ..SamplingOverrides::default()
        }
    }

    pub(crate) fn reply_settings(&self, defaults: &Sampling) -> ReplySettings {
        let sampling = self.sampling().apply(defaults);
        ReplySettings { sampling, max_tokens: self.max_tokens, stop: self.stop.clone(), remember: true }
    }
}
