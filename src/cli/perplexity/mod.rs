//! `guanaco perplexity`: how well a model predicts a text, and how far it is from a base model.

mod base_file;
mod choices;
mod divergence;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use guanaco::internal::report::NOTE;
use guanaco::internal::{EngineSettings, select_devices};
use guanaco_engine::Caching;
use guanaco_gguf::Contents;
use guanaco_placement::Devices;
use guanaco_tokenizer::Tokenizer;
use tracing::{info, warn};

use self::base_file::{BaseReader, BaseWriter};
use self::choices::ChoiceArgs;
use self::divergence::Divergence;
use super::Usage;
use super::engine_args::EngineArgs;
use super::interrupt::Interrupt;
use super::model_args::ModelArgs;
use super::output::spare_inputs;
use super::scoring::{ChunkArgs, Chunks, Perplexity, Reader, Row};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    text: ChunkArgs,
    /// Save the model's predictions in this file or, with --kl-divergence, read a base model's from it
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

/// The model to judge, not yet loaded.
struct Subject {
    path: PathBuf,
    devices: Devices,
    settings: EngineSettings,
}

impl Subject {
    fn load<T>(&self, inspect: impl FnOnce(&Tokenizer) -> Result<T>) -> Result<(Reader, Tokenizer, T)> {
        let inspect = |_: &Contents, tokenizer: &Tokenizer| inspect(tokenizer);
        Reader::load(&self.path, &self.devices, &self.settings, inspect)
    }

    fn load_with_text(&mut self, text: &ChunkArgs) -> Result<(Reader, Tokenizer, Chunks)> {
        let (file, length) = (text.required_file()?, Chunks::fit_context(&mut self.settings)?);
        self.load(|tokenizer| {
            let mut chunks = Chunks::of_file(file, tokenizer, length, false)?;
            text.limit(&mut chunks)?;
            Ok(chunks)
        })
    }
}

enum Base {
    File(BaseReader),
    Model(Box<Reader>),
}

pub fn run(args: Args) -> Result<()> {
    let has_base_model = args.base_model.is_some() || args.base_device.is_some();
    if args.ppl_stride.as_ref().is_some_and(|stride| stride != "0") {
        return Err(Usage("--ppl-stride is not supported".into()).into());
    } else if args.kl_divergence && args.kl_divergence_base.is_none() && !has_base_model {
        let remedy = "--kl-divergence needs --kl-divergence-base FILE, --base-model or --base-device";
        return Err(Usage(remedy.into()).into());
    } else if !args.kl_divergence {
        args.text.required_file()?;
    }
    let devices = args.engine.devices.open()?;
    let subject = Subject { path: args.model.resolve()?, devices, settings: args.engine.settings() };
    match &args.kl_divergence_base {
        _ if args.choices.is_given() => args.choices.run(args.text.required_file()?, &subject),
        _ if has_base_model => compare_with_model(&args, subject),
        Some(path) if args.kl_divergence => compare_with_file(&args, subject, path),
        saved => measure(&args, subject, saved.as_deref()),
    }
}

fn announce(chunks: &Chunks) {
    info!("scoring {} chunks of {} tokens", chunks.count(), chunks.length);
}

fn measure(args: &Args, mut subject: Subject, saved: Option<&Path>) -> Result<()> {
    if let Some(path) = saved {
        spare_inputs(path, [&*subject.path, args.text.required_file()?])?;
    }
    let (mut reader, tokenizer, chunks) = subject.load_with_text(&args.text)?;
    let interrupt = Interrupt::catch(&[Interrupt::CTRL_C, Interrupt::TERMINATE])?;
    let mut writer = saved.map(|path| BaseWriter::create(path, &chunks, tokenizer.len())).transpose()?;
    announce(&chunks);
    let (scored, mut perplexity) = (chunks.scored(), Perplexity::default());
    for (number, prompt) in (1..).zip(chunks.prompts(&tokenizer)) {
        reader.start(&prompt[..scored.end], scored.start, Caching::Off)?;
        for tokens in prompt[scored.start + 1..].chunks(Reader::BATCH) {
            let rows = reader.take(tokens.len())?;
            ensure!(!interrupt.is_raised(), "interrupted; nothing was written");
            perplexity.surprise.extend(rows.iter().zip(tokens).map(|(row, &token)| row.surprise(token)));
            writer.as_mut().map_or(Ok(()), |writer| writer.write(&rows))?;
        }
        perplexity.show_chunk(number)?;
    }
    writer.map_or(Ok(()), BaseWriter::finish)?;
    Ok(perplexity.show_final()?)
}

fn compare_with_file(args: &Args, mut subject: Subject, path: &Path) -> Result<()> {
    let (base, mut chunks) = BaseReader::open(path)?;
    args.text.limit(&mut chunks)?;
    let (path, length) = (path.display(), chunks.length);
    if subject.settings.context.replace(length).is_some_and(|asked| asked != length) {
        warn!(target: NOTE, "note: -c has no effect: {path} has chunks of {length} tokens");
    }
    let (reader, tokenizer, ()) = subject.load(|tokenizer| {
        let (theirs, ours) = (base.vocabulary, tokenizer.len());
        ensure!(
            theirs == ours,
            "{path} is from another model: its vocabulary has {theirs} tokens, not {ours}"
        );
        let Some(file) = &args.text.file else { return Ok(()) };
        let given = Chunks::of_file(file, tokenizer, length, false)?;
        if given.tokens.iter().zip(&chunks.tokens).any(|(given, stored)| given != stored) {
            warn!("{path} has other tokens than {}; its own are used", file.display());
        }
        Ok(())
    })?;
    compare(reader, Base::File(base), &chunks, &tokenizer)
}

fn compare_with_model(args: &Args, mut subject: Subject) -> Result<()> {
    let devices = match &args.base_device {
        Some(names) => select_devices(Some(names))?,
        None => subject.devices.for_another_model(),
    };
    let (reader, tokenizer, chunks) = subject.load_with_text(&args.text)?;
    let base = Subject { path: args.base_model.clone().unwrap_or(subject.path), devices, ..subject };
    let (base, ..) = base.load(|theirs| {
        let agrees = |&token: &u32| theirs.piece(token) == tokenizer.piece(token);
        let is_same = theirs.len() == tokenizer.len() && chunks.tokens.iter().all(agrees);
        ensure!(is_same, "{} has another vocabulary, so its predictions do not compare", base.path.display());
        Ok(())
    })?;
    compare(reader, Base::Model(base.into()), &chunks, &tokenizer)
}

fn compare(mut reader: Reader, mut base: Base, chunks: &Chunks, tokenizer: &Tokenizer) -> Result<()> {
    announce(chunks);
    let (scored, mut divergence) = (chunks.scored(), Divergence::default());
    for (number, prompt) in (1..).zip(chunks.prompts(tokenizer)) {
        reader.start(&prompt[..scored.end], scored.start, Caching::Off)?;
        if let Base::Model(base) = &mut base {
            base.start(&prompt[..scored.end], scored.start, Caching::Off)?;
        }
        for tokens in prompt[scored.start + 1..].chunks(Reader::BATCH) {
            let (expected, floor): (Vec<Row>, _) = match &mut base {
                Base::File(file) => (file.take(tokens.len())?, -f64::from(base_file::DEPTH)),
                Base::Model(model) => (model.take(tokens.len())?, f64::NEG_INFINITY),
            };
            divergence.add(&expected, &reader.take(tokens.len())?, tokens, floor);
        }
        divergence.show_chunk(number)?;
    }
    divergence.show_summary()?;
    Ok(Perplexity::of(divergence.surprise).show_final()?)
}
