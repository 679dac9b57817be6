//! The flags of `guanaco serve`.

use std::convert::Infallible;
use std::path::PathBuf;

use guanaco_engine::{CacheOptions, Pooling};
use guanaco_runtime::load::EngineSettings;

use super::chat_args::ChatArgs;
use super::http_args::HttpArgs;
use crate::cli::Usage;
use crate::cli::engine_args::EngineArgs;
use crate::cli::escapes::EscapeArgs;
use crate::cli::model_args::ModelArgs;
use crate::cli::override_args::OverrideArgs;
use crate::cli::sampling_args::SamplingArgs;
use crate::cli::speculation_args::SpeculationArgs;
use crate::cli::toggle::toggle;

/// An idle slot costs no memory, and the more replies share a step, the more tokens a second there
/// are.
const AUTOMATIC_SLOTS: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// The model's name in the API, and any comma-separated aliases [default: its file or
    /// repository]
    #[arg(
        short,
        long,
        env = "LLAMA_ARG_ALIAS",
        value_name = "NAME",
        value_delimiter = ','
    )]
    #[arg(value_parser = |name: &str| Ok::<_, Infallible>(name.trim().to_owned()))]
    pub alias: Vec<String>,
    /// Serve every model in this folder, each loaded when a request names it
    #[arg(
        long,
        env = "LLAMA_ARG_MODELS_DIR",
        value_name = "FOLDER",
        help_heading = "Model"
    )]
    #[arg(conflicts_with_all = ["model", "hf_repo", "hf_file", "alias"])]
    pub models_dir: Option<PathBuf>,
    /// Maximum number of models loaded at once; 0 is as many as fit
    #[arg(
        long,
        env = "LLAMA_ARG_MODELS_MAX",
        value_name = "N",
        default_value_t = 4,
        help_heading = "Model"
    )]
    models_max: u16,
    /// The default for a request's max_tokens; -1 is no limit
    #[arg(
        short,
        long,
        alias = "predict",
        env = "LLAMA_ARG_N_PREDICT",
        value_name = "N"
    )]
    #[arg(default_value_t = -1, value_parser = clap::value_parser!(i64).range(-2..))]
    pub n_predict: i64,
    /// Number of slots: sequences decoded in parallel, each with a context of -c; -1 is 16
    #[arg(
        long,
        alias = "np",
        env = "LLAMA_ARG_N_PARALLEL",
        value_name = "N",
        default_value = "-1"
    )]
    #[arg(value_parser = slot_count)]
    parallel: usize,
    /// A second limit on each slot's context, beside -c
    #[arg(long, env = "LLAMA_ARG_KV_UNIFIED_PER_SLOT", value_name = "N")]
    kv_unified_per_slot: Option<usize>,
    /// Memory for the prompt cache, divided among the models that may be loaded at once; -1 is all
    /// that is free
    #[arg(
        long,
        alias = "cram",
        env = "LLAMA_ARG_CACHE_RAM",
        value_name = "MIB",
        default_value_t = 8192
    )]
    #[arg(value_parser = clap::value_parser!(i64).range(-1..))]
    cache_ram: i64,
    /// Prefill every prompt in full, unless its request says otherwise [env:
    /// LLAMA_ARG_NO_CACHE_PROMPT]
    #[arg(long, overrides_with = "cache_prompt")]
    no_cache_prompt: bool,
    #[arg(long, hide = true)]
    cache_prompt: bool,
    /// A stop string for every request; may be repeated
    #[arg(short = 'r', long, alias = "reverse-prompt", value_name = "TEXT")]
    pub stop: Vec<String>,
    #[command(flatten)]
    pub escapes: EscapeArgs,
    /// Show special tokens in replies
    #[arg(long, alias = "sp")]
    pub special: bool,
    /// In /infill, put the suffix before the prefix, as some models were trained
    #[arg(long)]
    pub spm_infill: bool,
    /// Enable embeddings, as an encoder always does [env: LLAMA_ARG_EMBEDDINGS]
    #[arg(long, alias = "embedding")]
    embeddings: bool,
    /// Pooling for embeddings: none, mean, cls, last or rank [default: the model's, or mean]
    #[arg(long, env = "LLAMA_ARG_POOLING", value_name = "KIND")]
    pooling: Option<Pooling>,
    /// Normalisation of embeddings: -1 none, 0 max absolute to int16, 2 L2, or another p-norm
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(i64).range(-1..))]
    pub embd_normalize: i64,
    /// Enable reranking; the same as --pooling rank [env: LLAMA_ARG_RERANKING]
    #[arg(long, alias = "reranking")]
    rerank: bool,
    /// Print the devices and exit
    #[arg(long)]
    pub list_devices: bool,

    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    pub http: HttpArgs,
    #[command(flatten)]
    pub chat: ChatArgs,
    #[command(flatten)]
    pub sampling: SamplingArgs,
    #[command(flatten)]
    pub engine: EngineArgs,
    #[command(flatten)]
    pub speculation: SpeculationArgs,
    #[command(flatten)]
    pub overrides: OverrideArgs,
}

impl Args {
    pub fn slots(&self) -> usize {
        self.parallel
    }

    pub fn max_loaded(&self) -> usize {
        if self.models_max == 0 {
            u16::MAX
        } else {
            self.models_max
        }
        .into()
    }

    pub fn engine_settings(&self) -> EngineSettings {
        let bytes =
            usize::try_from(self.cache_ram).map_or(usize::MAX, |mib| mib.saturating_mul(1 << 20));
        let models = self
            .models_dir
            .as_ref()
            .map_or(1, |folder| super::scan::scan(folder).len());
        let bytes = bytes / models.clamp(1, self.max_loaded());
        let settings = self.engine.settings();
        let context = settings
            .context
            .into_iter()
            .chain(self.kv_unified_per_slot.filter(|&size| size > 0))
            .min();
        EngineSettings {
            cache: CacheOptions {
                bytes,
                ..CacheOptions::default()
            },
            context,
            ..settings
        }
    }

    pub fn cache_prompt(&self) -> Result<bool, Usage> {
        Ok(toggle(self.cache_prompt, self.no_cache_prompt, &["CACHE_PROMPT"])?.unwrap_or(true))
    }

    /// `None` if no embeddings are to be offered.
    pub fn pooling(
        &self,
        own: Option<Pooling>,
        only_embeds: bool,
    ) -> Result<Option<Pooling>, Usage> {
        let ranks = toggle(self.rerank, false, &["RERANKING"])?.unwrap_or(false);
        let chosen = if ranks {
            Some(Pooling::Rank)
        } else {
            self.pooling
        };
        let is_on = toggle(self.embeddings, false, &["EMBEDDINGS"])?
            .unwrap_or(only_embeds || chosen.is_some());
        Ok(is_on.then(|| chosen.or(own).unwrap_or(Pooling::Mean)))
    }
}

fn slot_count(text: &str) -> Result<usize, &'static str> {
    match text {
        "-1" | "auto" => Ok(AUTOMATIC_SLOTS),
        _ => text
            .parse()
            .ok()
            .filter(|count| (1..=1024).contains(count))
            .ok_or("expected 1 to 1024, or -1"),
    }
}
