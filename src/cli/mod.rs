//! The command line: one module for each subcommand, and what they share.
//!
//! A command writes its results to stdout with `writeln!(..)?`, so that a closed pipe ends it
//! quietly, and everything else to stderr as `tracing` events, which [`log`] prints.

mod bench;
mod cache;
mod cache_type;
mod check_ops;
mod convert;
mod device_args;
mod devices;
mod doctor;
mod engine_args;
mod escapes;
mod examples;
mod fallbacks;
mod flags;
mod format_args;
mod imatrix;
mod inspect;
mod interrupt;
mod log;
mod logits;
mod manuals;
mod model_args;
mod openvino_args;
mod output;
mod override_args;
mod perplexity;
mod plan;
mod presets;
mod progress;
#[cfg(test)]
mod promised;
mod pull;
mod quantize;
mod reasoning_args;
mod run;
mod sampling_args;
mod scoring;
mod serve;
mod speculation_args;
mod suggest;
mod template_args;
mod text_file;
mod tips;
mod toggle;
mod tokenize;
mod unsupported;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};

use fallbacks::Fallbacks;

/// Run large language models locally
#[derive(Parser)]
#[command(
    name = "guanaco",
    version,
    propagate_version = true,
    args_override_self = true
)]
enum Command {
    /// Chat with a model, or answer one prompt
    Run(Box<run::Args>),
    /// Serve a model over HTTP, with the APIs of OpenAI, Anthropic and llama.cpp
    Serve(Box<serve::Args>),
    /// Measure prefill and decode speed
    Bench(Box<bench::Args>),
    /// Write a model's logits for a list of token ids
    Logits(Box<logits::Args>),
    /// List the devices, with their memory
    #[command(long_flag = "list-devices")]
    Devices(devices::Args),
    /// Show where a model would run and what memory it would take, without loading it
    Plan(Box<plan::Args>),
    /// Download a model from the Hugging Face hub and print its path
    Pull(pull::Args),
    /// List or remove downloaded models
    #[command(long_flag = "cache-list")]
    Cache(cache::Args),
    /// Show a model's metadata and tensors
    Inspect(inspect::Args),
    /// Convert a safetensors checkpoint to GGUF
    Convert(convert::Args),
    /// Quantise a model
    Quantize(Box<quantize::Args>),
    /// Compute an importance matrix for `quantize` from a calibration text
    Imatrix(Box<imatrix::Args>),
    /// Measure perplexity, KL divergence from a base model, or multiple-choice accuracy
    Perplexity(Box<perplexity::Args>),
    /// Show the tokens of a text
    Tokenize(tokenize::Args),
    /// Check every op on a device against the reference, or time it
    CheckOps(check_ops::Args),
    /// Print what a bug report needs, and check each device briefly
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions(manuals::CompletionArgs),
    /// Write the man pages
    Man(manuals::ManArgs),
}

impl Command {
    /// Starts the log, and reports the flags that are ignored, refused or replaced by a fallback.
    fn prepare(&self, matches: &ArgMatches) -> Result<Fallbacks> {
        match self {
            Self::Run(args) => args.log.start(log::Mode::Blocking)?,
            Self::Serve(args) => args.http.log.start(log::Mode::Queued)?,
            _ => log::start_default()?,
        }
        let Some((name, matches)) = matches.subcommand() else {
            return Ok(Fallbacks::default());
        };
        unsupported::check(name, matches)?;
        let is_strict = matches!(matches.try_get_one("strict"), Ok(Some(true)));
        let mut fallbacks = Fallbacks::new(is_strict);
        cache_type::fallbacks(matches)
            .into_iter()
            .try_for_each(|what| fallbacks.report(what))?;
        Ok(fallbacks)
    }

    fn run(self, fallbacks: Fallbacks) -> Result<()> {
        match self {
            Self::Run(args) => run::run(*args),
            Self::Serve(args) => serve::run(*args, fallbacks),
            Self::Bench(args) => bench::run(*args),
            Self::Logits(args) => logits::run(*args),
            Self::Devices(args) => devices::run(args),
            Self::Plan(args) => plan::run(*args),
            Self::Pull(args) => pull::run(args),
            Self::Inspect(args) => inspect::run(args),
            Self::Convert(args) => convert::run(args),
            Self::Quantize(args) => quantize::run(*args),
            Self::Imatrix(args) => imatrix::run(*args),
            Self::Perplexity(args) => perplexity::run(*args),
            Self::Tokenize(args) => tokenize::run(args),
            Self::CheckOps(args) => check_ops::run(args),
            Self::Cache(args) => cache::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Completions(args) => manuals::completions(args),
            Self::Man(args) => manuals::man(args),
        }
    }
}

/// A mistake on the command line that only the command itself can see. It exits with 2, as clap's
/// do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

fn definition() -> clap::Command {
    presets::attach(unsupported::attach(examples::attach(
        flags::show_one_dash_forms(Command::command()),
    )))
}

pub fn main() -> ExitCode {
    output::ignore_sigxfsz();
    let definition = definition();
    let words = presets::expand(flags::normalise(&definition, std::env::args_os()));
    let mut definition =
        flags::without_overridden_variables(flags::without_empty_variables(definition), &words);
    let matches = definition.try_get_matches_from_mut(&words);
    let matches = matches.unwrap_or_else(|error| tips::improve(error, &definition, &words).exit());
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let result = command
        .prepare(&matches)
        .and_then(|fallbacks| command.run(fallbacks));
    log::flush();
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            log::fatal(&describe(&error));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    kind.or_else(|| error.downcast_ref::<serde_json::Error>()?.io_error_kind())
        == Some(io::ErrorKind::BrokenPipe)
}

/// The error and its causes on one line, without those that it already quotes.
fn describe(error: &anyhow::Error) -> String {
    error
        .chain()
        .skip(1)
        .map(ToString::to_string)
        .fold(error.to_string(), |message, cause| {
            if message.contains(&cause) {
                message
            } else {
                format!("{message}: {cause}")
            }
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_flags_of_a_command_clash() {
        definition().debug_assert();
    }
}
