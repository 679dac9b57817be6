//! The flags that say where and how a model runs.

use guanaco_engine::CacheOptions;
use guanaco_graph::PlanOptions;
use guanaco_runtime::load::EngineSettings;

use super::cache_type::CacheChoice;
use super::device_args::DeviceArgs;
use super::speculation_args::SpeculationArgs;

#[derive(clap::Args)]
#[command(about = None, next_help_heading = "Device")]
pub struct EngineArgs {
    #[command(flatten)]
    pub devices: DeviceArgs,
    /// Context size: the maximum tokens in a prompt and its reply; 0 or -1 takes the model's
    #[arg(
        short,
        long,
        env = "LLAMA_ARG_CTX_SIZE",
        value_name = "N",
        default_value_t = 0
    )]
    #[arg(value_parser = clap::value_parser!(i64).range(-1..))]
    ctx_size: i64,
    /// Number of CPU threads; 0 or -1 is automatic
    #[arg(short, long, env = "LLAMA_ARG_THREADS", value_name = "N", default_value_t = -1)]
    threads: i32,
    /// Micro-batch size: the maximum number of tokens in one forward pass
    #[arg(
        long,
        alias = "ub",
        env = "LLAMA_ARG_UBATCH",
        value_name = "N",
        default_value = "512"
    )]
    #[arg(value_parser = positive)]
    ubatch_size: usize,
    /// Batch size; a forward pass takes the smaller of this and -ub
    #[arg(
        short,
        long,
        env = "LLAMA_ARG_BATCH",
        value_name = "N",
        default_value = "2048"
    )]
    #[arg(value_parser = positive)]
    batch_size: usize,
    /// KV cache type for K: f32, f16, q8_0 or q4_0. bf16 falls back to f32, and q4_1, iq4_nl, q5_0
    /// and q5_1 to q8_0
    #[arg(
        long,
        alias = "ctk",
        env = "LLAMA_ARG_CACHE_TYPE_K",
        value_name = "TYPE",
        default_value = "f16"
    )]
    #[arg(value_parser = CacheChoice::parse)]
    cache_type_k: CacheChoice,
    /// KV cache type for V
    #[arg(
        long,
        alias = "ctv",
        env = "LLAMA_ARG_CACHE_TYPE_V",
        value_name = "TYPE",
        default_value = "f16"
    )]
    #[arg(value_parser = CacheChoice::parse)]
    cache_type_v: CacheChoice,
    /// Treat any fallback, such as an op that runs on the CPU, as an error
    #[arg(long)]
    strict: bool,
}

impl EngineArgs {
    /// The device flags, for decoding this many sequences at once.
    pub fn devices_for(&self, sequences: usize, speculation: &SpeculationArgs) -> DeviceArgs {
        let mut devices = self.devices.clone();
        let cache_types = [self.cache_type_k.ty, self.cache_type_v.ty];
        devices
            .openvino
            .tune_for(sequences, speculation.is_on(), cache_types);
        devices
    }

    pub fn settings(&self) -> EngineSettings {
        EngineSettings {
            plan: PlanOptions {
                max_tokens: self.ubatch_size.min(self.batch_size),
                key_type: self.cache_type_k.ty,
                value_type: self.cache_type_v.ty,
                threads: usize::try_from(self.threads)
                    .ok()
                    .filter(|&count| count > 0),
                ..PlanOptions::default()
            },
            context: usize::try_from(self.ctx_size).ok().filter(|&size| size > 0),
            cache: CacheOptions::MINIMAL,
            strict: self.strict,
        }
    }
}

pub fn positive(text: &str) -> Result<usize, String> {
    text.parse()
        .ok()
        .filter(|&count| count > 0)
        .ok_or("expected a whole number above 0".into())
}
