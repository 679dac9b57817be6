//! The flags that say where and how a model runs.

use guanaco_engine::CacheOptions;
use guanaco_graph::PlanOptions;
use guanaco_runtime::load::EngineSettings;

use super::cache_type::CacheChoice;
use super::device_args::DeviceArgs;

#[derive(clap::Args)]
#[command(about = None, next_help_heading = "Device")]
pub struct EngineArgs {
    #[command(flatten)]
    pub devices: DeviceArgs,
    /// The most tokens in a prompt and its reply; 0 or -1 takes the model's own limit
    #[arg(short, long, env = "LLAMA_ARG_CTX_SIZE", value_name = "N", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(i64).range(-1..))]
    ctx_size: i64,
    /// Threads to compute with; 0 or -1 chooses
    #[arg(short, long, env = "LLAMA_ARG_THREADS", value_name = "N", default_value_t = -1)]
    threads: i32,
    /// The most tokens in one step
    #[arg(long, alias = "ub", env = "LLAMA_ARG_UBATCH", value_name = "N", default_value = "512")]
    #[arg(value_parser = positive)]
    ubatch_size: usize,
    /// A second limit on the tokens in one step
    #[arg(short, long, env = "LLAMA_ARG_BATCH", value_name = "N", default_value = "2048")]
    #[arg(value_parser = positive)]
    batch_size: usize,
    /// How keys are cached: f32, f16, q8_0 or q4_0; f32 stands in for bf16, and q8_0 for q4_1, iq4_nl, q5_0 and q5_1
    #[arg(long, alias = "ctk", env = "LLAMA_ARG_CACHE_TYPE_K", value_name = "TYPE", default_value = "f16")]
    #[arg(value_parser = CacheChoice::parse)]
    cache_type_k: CacheChoice,
    /// How values are cached
    #[arg(long, alias = "ctv", env = "LLAMA_ARG_CACHE_TYPE_V", value_name = "TYPE", default_value = "f16")]
    #[arg(value_parser = CacheChoice::parse)]
    cache_type_v: CacheChoice,
    /// Fail rather than fall back to a slower way of running
    #[arg(long)]
    strict: bool,
}

impl EngineArgs {
    pub fn settings(&self) -> EngineSettings {
        EngineSettings {
            plan: PlanOptions {
                max_tokens: self.ubatch_size.min(self.batch_size),
                key_type: self.cache_type_k.ty,
                value_type: self.cache_type_v.ty,
                threads: usize::try_from(self.threads).ok().filter(|&count| count > 0),
                ..PlanOptions::default()
            },
            context: usize::try_from(self.ctx_size).ok().filter(|&size| size > 0),
            cache: CacheOptions::CONVERSATION,
            strict: self.strict,
        }
    }
}

pub fn positive(text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|&count| count > 0).ok_or("expected a whole number above 0".into())
}
