//! `guanaco perplexity`: how well a model predicts a text, and how far it is from a base model.

mod divergence;
mod multiple_choice;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use guanaco_eval::{Base, BaseReader, BaseWriter, Chunks, Divergence, Perplexity, Scorer};
use guanaco_gguf::Contents;
use guanaco_placement::Devices;
use guanaco_runtime::load::{EngineSettings, select_devices};
use guanaco_runtime::report::NOTE;
use guanaco_tokenizer::Tokenizer;
use tracing::{info, warn};

use self::multiple_choice::ChoiceArgs;
use super::Usage;
use super::engine_args::EngineArgs;
use super::interrupt::Interrupt;
use super::model_args::ModelArgs;
use super::output::{Output, check_not_input};
use super::scoring::{ChunkArgs, PerplexityLine, chunk_length, load_scorer, read_chunks};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    text: ChunkArgs,
    /// Save the model's logits in this file or, with --kl-divergence, read a base model's from it
    #[arg(long, alias = "save-all-logits", value_name = "FILE", conflicts_with_all = ["base_model", "base_device"])]
    kl_divergence_base: Option<PathBuf>,
    /// Compare with the base file, on the tokens that it holds
    #[arg(long)]
    kl_divergence: bool,
    /// Compare with this model, run side by side
    #[arg(long, value_name = "PATH")]
    base_model: Option<PathBuf>,
    /// Compare with the model, or the base model, on this device
    #[arg(long, value_name = "NAME")]
    base_device: Option<String>,
    #[arg(long, hide = true)]
    ppl_stride: Option<String>,
    #[command(flatten)]
    choices: ChoiceArgs,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

/// What it takes to load a model.
struct ModelSetup {
    path: PathBuf,
    devices: Devices,
    settings: EngineSettings,
}

impl ModelSetup {
    fn load<T>(
        &self,
        inspect: impl FnOnce(&Tokenizer) -> Result<T>,
    ) -> Result<(Scorer, Tokenizer, T)> {
        let inspect = |_: &mut _, _: &Contents, tokenizer: &Tokenizer| inspect(tokenizer);
        load_scorer(&self.path, &self.devices, &self.settings, inspect)
    }

    fn load_with_text(&mut self, text: &ChunkArgs) -> Result<(Scorer, Tokenizer, Chunks)> {
        let (file, length) = (text.required_file()?, chunk_length(&mut self.settings)?);
        self.load(|tokenizer| {
            let mut chunks = read_chunks(file, tokenizer, length, false)?;
            text.limit(&mut chunks)?;
            Ok(chunks)
        })
    }
}

pub fn run(args: Args) -> Result<()> {
    let has_base_model = args.base_model.is_some() || args.base_device.is_some();
    if args.ppl_stride.as_ref().is_some_and(|stride| stride != "0") {
        return Err(Usage("--ppl-stride is not supported".into()).into());
    } else if args.kl_divergence && args.kl_divergence_base.is_none() && !has_base_model {
        let remedy =
            "--kl-divergence needs --kl-divergence-base FILE, --base-model or --base-device";
        return Err(Usage(remedy.into()).into());
    } else if !args.kl_divergence {
        args.text.required_file()?;
    }
    let devices = args.engine.devices.open()?;
    let setup = ModelSetup {
        path: args.model.resolve()?,
        devices,
        settings: args.engine.settings(),
    };
    match &args.kl_divergence_base {
        _ if args.choices.is_given() => args.choices.run(args.text.required_file()?, &setup),
        _ if has_base_model => compare_with_model(&args, setup),
        Some(path) if args.kl_divergence => compare_with_file(&args, setup, path),
        saved => measure(&args, setup, saved.as_deref()),
    }
}

fn announce(chunks: &Chunks) {
    info!(
        "scoring {} chunks of {} tokens",
        chunks.count(),
        chunks.length()
    );
}

fn measure(args: &Args, mut setup: ModelSetup, saved: Option<&Path>) -> Result<()> {
    if let Some(path) = saved {
        check_not_input(path, [&*setup.path, args.text.required_file()?])?;
    }
    let (mut scorer, tokenizer, chunks) = setup.load_with_text(&args.text)?;
    let interrupt = Interrupt::catch(&[Interrupt::CTRL_C, Interrupt::TERMINATE])?;
    let cannot_write = || format!("cannot write {}", saved.unwrap_or(Path::new("")).display());
    let mut output = saved
        .map(Output::create)
        .transpose()
        .with_context(cannot_write)?;
    let writer = output
        .as_mut()
        .map(|output| BaseWriter::new(&mut output.writer, &chunks, tokenizer.len()));
    let mut writer = writer.transpose().with_context(cannot_write)?;
    announce(&chunks);
    let (mut perplexity, mut line) = (Perplexity::default(), PerplexityLine::default());
    for (number, prompt) in (1..).zip(chunks.prompts(&tokenizer)) {
        perplexity.add_chunk(&mut scorer, &prompt, |rows| {
            ensure!(!interrupt.is_raised(), "interrupted; nothing was written");
            writer
                .as_mut()
                .map_or(Ok(()), |writer| writer.write(rows))
                .with_context(cannot_write)
        })?;
        line.print_chunk(number, perplexity)?;
    }
    output
        .map_or(Ok(()), Output::finish)
        .with_context(cannot_write)?;
    Ok(line.print_final(perplexity)?)
}

fn compare_with_file(args: &Args, mut setup: ModelSetup, path: &Path) -> Result<()> {
    let (base, mut chunks) = BaseReader::open(path)?;
    args.text.limit(&mut chunks)?;
    let (path, length) = (path.display(), chunks.length());
    if setup
        .settings
        .context
        .replace(length)
        .is_some_and(|asked| asked != length)
    {
        warn!(target: NOTE, "note: -c has no effect: {path} has chunks of {length} tokens");
    }
    let (scorer, tokenizer, ()) = setup.load(|tokenizer| {
        let (theirs, ours) = (base.vocab_size, tokenizer.len());
        ensure!(
            theirs == ours,
            "{path} is from another model: its vocabulary has {theirs} tokens, not {ours}"
        );
        let Some(file) = &args.text.file else {
            return Ok(());
        };
        let given = read_chunks(file, tokenizer, length, false)?;
        if given
            .tokens()
            .iter()
            .zip(chunks.tokens())
            .any(|(given, stored)| given != stored)
        {
            warn!(
                "{path} has other tokens than {}; its own are used",
                file.display()
            );
        }
        Ok(())
    })?;
    compare(scorer, Base::File(base), &chunks, &tokenizer)
}

fn compare_with_model(args: &Args, mut setup: ModelSetup) -> Result<()> {
    let devices = match &args.base_device {
        Some(names) => select_devices(Some(names))?,
        None => setup.devices.for_another_model(),
    };
    let (scorer, tokenizer, chunks) = setup.load_with_text(&args.text)?;
    let base = ModelSetup {
        path: args.base_model.clone().unwrap_or(setup.path),
        devices,
        ..setup
    };
    let (base, ..) = base.load(|theirs| {
        let agrees = |&token: &u32| theirs.piece(token) == tokenizer.piece(token);
        let is_same = theirs.len() == tokenizer.len() && chunks.tokens().iter().all(agrees);
        ensure!(
            is_same,
            "{} has another vocabulary, so its predictions do not compare",
            base.path.display()
        );
        Ok(())
    })?;
    compare(scorer, Base::Model(base.into()), &chunks, &tokenizer)
}

fn compare(
    mut scorer: Scorer,
    mut base: Base,
    chunks: &Chunks,
    tokenizer: &Tokenizer,
) -> Result<()> {
    announce(chunks);
    let mut stats = Divergence::default();
    for (number, prompt) in (1..).zip(chunks.prompts(tokenizer)) {
        stats.add_chunk(&mut scorer, &mut base, &prompt)?;
        divergence::print_chunk(&stats, number)?;
    }
    divergence::print_summary(&stats)?;
    Ok(PerplexityLine::default().print_final(stats.perplexity)?)
}
