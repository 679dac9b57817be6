//! The flags of `guanaco run`, and the texts that they name.

use std::path::{Path, PathBuf};

use anyhow::Result;
use guanaco_chat::{ChatRequest, FieldPaths};
use tracing::Level;

use crate::cli::engine_args::EngineArgs;
use crate::cli::escapes::EscapeArgs;
use crate::cli::format_args::FormatArgs;
use crate::cli::log::LogArgs;
use crate::cli::model_args::ModelArgs;
use crate::cli::override_args::OverrideArgs;
use crate::cli::reasoning_args::ReasoningArgs;
use crate::cli::sampling_args::SamplingArgs;
use crate::cli::speculation_args::SpeculationArgs;
use crate::cli::template_args::TemplateArgs;
use crate::cli::text_file;
use crate::cli::toggle::toggle;

#[derive(clap::Args)]
pub struct Args {
    /// Answer this prompt and exit
    #[arg(short, long, value_name = "TEXT", overrides_with_all = ["file", "binary_file"])]
    prompt: Option<String>,
    /// Answer the prompt in this file and exit; - is all of standard input
    #[arg(short, long, value_name = "FILE", overrides_with = "binary_file")]
    file: Option<PathBuf>,
    /// The same, with its line ends as they are
    #[arg(long, alias = "bf", value_name = "FILE")]
    binary_file: Option<PathBuf>,
    /// The system prompt
    #[arg(long, alias = "sys", value_name = "TEXT")]
    #[arg(
        overrides_with = "system_prompt_file",
        conflicts_with = "no_conversation"
    )]
    system_prompt: Option<String>,
    /// The same, from a file
    #[arg(
        long,
        alias = "sysf",
        value_name = "FILE",
        conflicts_with = "no_conversation"
    )]
    system_prompt_file: Option<PathBuf>,
    /// Maximum number of tokens in a reply; -1 is no limit
    #[arg(
        short,
        long,
        alias = "predict",
        env = "LLAMA_ARG_N_PREDICT",
        value_name = "N"
    )]
    #[arg(default_value_t = -1)]
    #[arg(value_parser = clap::value_parser!(i64).range(-2..))]
    pub n_predict: i64,
    /// A stop string; may be repeated
    #[arg(short = 'r', long, alias = "reverse-prompt", value_name = "TEXT")]
    stop: Vec<String>,
    #[command(flatten)]
    escapes: EscapeArgs,
    /// Go on with the conversation after -p or -f
    #[arg(short, long)]
    pub interactive: bool,
    /// Wait for the first turn, and put -p or -f in front of it
    #[arg(long, alias = "if")]
    pub interactive_first: bool,
    /// Exit after the first reply
    #[arg(long, alias = "st")]
    pub single_turn: bool,
    /// A turn goes on until a line ends with a backslash or a slash
    #[arg(long, alias = "mli")]
    pub multiline_input: bool,
    /// (-no-cnv) Complete the raw text, with no chat template
    #[arg(long, alias = "no-cnv", overrides_with = "conversation")]
    pub no_conversation: bool,
    #[arg(long, alias = "cnv", hide = true)]
    conversation: bool,
    #[command(flatten)]
    pub template: TemplateArgs,
    #[command(flatten)]
    format: FormatArgs,
    /// Show special tokens in replies
    #[arg(long, alias = "sp")]
    pub special: bool,
    /// Print -p or -f before the reply
    #[arg(long, overrides_with = "no_display_prompt")]
    pub display_prompt: bool,
    #[arg(long, hide = true)]
    no_display_prompt: bool,
    /// Show the tokens of each prompt on stderr
    #[arg(long)]
    pub verbose_prompt: bool,
    /// Leave out the counts and speeds after each reply [env: LLAMA_ARG_NO_SHOW_TIMINGS]
    #[arg(long, overrides_with = "show_timings")]
    no_show_timings: bool,
    #[arg(long, hide = true)]
    show_timings: bool,
    /// Write the conversation to this file too
    #[arg(short, long, alias = "output-file", value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// Print the devices and exit
    #[arg(long)]
    pub list_devices: bool,
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    reasoning: ReasoningArgs,
    #[command(flatten)]
    pub sampling: SamplingArgs,
    #[command(flatten)]
    pub speculation: SpeculationArgs,
    #[command(flatten)]
    pub engine: EngineArgs,
    #[command(flatten)]
    pub overrides: OverrideArgs,
    #[command(flatten)]
    pub log: LogArgs,
}

impl Args {
    pub fn prompt(&self) -> Result<Option<String>> {
        match &self.binary_file {
            Some(file) => text_file::read_verbatim(file).map(Some),
            None => self.text_or_file(self.prompt.as_deref(), self.file.as_deref()),
        }
    }

    pub fn system_prompt(&self) -> Result<Option<String>> {
        self.text_or_file(
            self.system_prompt.as_deref(),
            self.system_prompt_file.as_deref(),
        )
    }

    pub fn stop_strings(&self) -> Vec<String> {
        self.stop
            .iter()
            .map(|text| self.escapes.as_meant(text))
            .collect()
    }

    /// All of a chat but its messages.
    pub fn request(&self) -> Result<ChatRequest> {
        Ok(ChatRequest {
            response_format: self.format.read()?,
            max_tokens: self.n_predict.try_into().ok(),
            paths: FieldPaths {
                response_format: "--json-schema".into(),
                ..FieldPaths::default()
            },
            ..self.reasoning.request(self.template.variables())?
        })
    }

    pub fn shows_timings(&self) -> Result<bool> {
        let is_wanted = toggle(self.show_timings, self.no_show_timings, &["SHOW_TIMINGS"])?;
        Ok(is_wanted.unwrap_or(self.log.shows(Level::INFO)))
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Path> {
        [&self.file, &self.binary_file, &self.system_prompt_file]
            .into_iter()
            .flatten()
            .map(PathBuf::as_path)
    }

    fn text_or_file(&self, text: Option<&str>, file: Option<&Path>) -> Result<Option<String>> {
        let Some(file) = file else {
            return Ok(text.map(|text| self.escapes.as_meant(text)));
        };
        text_file::read_prompt(file).map(Some)
    }
}
