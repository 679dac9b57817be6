//! What `perplexity` and `imatrix` share: the flags for a text, loading, and the running
//! perplexity.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use guanaco_eval::{Chunks, Perplexity, Scorer};
use guanaco_gguf::Contents;
use guanaco_placement::Devices;
use guanaco_runtime::load::{EngineSettings, OpenModel};
use guanaco_runtime::report::NOTE;
use guanaco_tokenizer::Tokenizer;
use tracing::warn;

use super::{Usage, text_file};

const DEFAULT_CHUNK_LENGTH: usize = 512;

#[derive(clap::Args)]
pub struct ChunkArgs {
    /// The text, or - for standard input. It is split into chunks of -c tokens, 512 by default
    #[arg(short, long, aliases = ["bf", "binary-file"], value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// Maximum number of chunks; -1 takes all
    #[arg(long, value_name = "N", default_value_t = -1, allow_negative_numbers = true)]
    chunks: i64,
}

impl ChunkArgs {
    pub fn required_file(&self) -> Result<&Path, Usage> {
        self.file
            .as_deref()
            .ok_or_else(|| Usage("no text was given; use -f FILE".into()))
    }

    pub fn limit(&self, chunks: &mut Chunks) -> Result<(), Usage> {
        match usize::try_from(self.chunks) {
            Ok(0) => return Err(Usage("--chunks must be at least 1".into())),
            Ok(max) if max > chunks.count() => {
                warn!(target: NOTE, "note: there are only {} chunks", chunks.count())
            }
            Ok(max) => chunks.truncate(max),
            Err(_) => {}
        }
        Ok(())
    }
}

/// Sets the context to one chunk, and returns its length.
pub fn chunk_length(settings: &mut EngineSettings) -> Result<usize, Usage> {
    let length = *settings.context.get_or_insert(DEFAULT_CHUNK_LENGTH);
    if length < Chunks::MIN_LENGTH {
        return Err(Usage(format!("-c must be at least {}", Chunks::MIN_LENGTH)));
    }
    Ok(length)
}

pub fn read_chunks(
    path: &Path,
    tokenizer: &Tokenizer,
    length: usize,
    parse_special: bool,
) -> Result<Chunks> {
    Chunks::new(&text_file::read(path)?, tokenizer, length, parse_special).map_err(|error| {
        anyhow!(
            "{} is too short: {error}; use a longer text or a smaller -c",
            path.display()
        )
    })
}

/// `inspect` sees the model's files before any weight is loaded, so that mistakes are found early.
pub fn load_scorer<T>(
    path: &Path,
    devices: &Devices,
    settings: &EngineSettings,
    inspect: impl FnOnce(&mut OpenModel, &Contents, &Tokenizer) -> Result<T>,
) -> Result<(Scorer, Tokenizer, T)> {
    if let Some(threads) = settings.plan.threads {
        // It fails only if the pool is running already.
        let _ = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build_global();
    }
    let (mut model, contents) = OpenModel::open(path)?;
    let tokenizer = Tokenizer::from_metadata(&contents.metadata)
        .with_context(|| format!("cannot load the tokenizer of {}", path.display()))?;
    if let Some(warning) = tokenizer.warning() {
        warn!("{warning}");
    }
    let found = inspect(&mut model, &contents, &tokenizer)?;
    drop(contents);
    let (engine, _) = model.start(devices, settings)?;
    Ok((Scorer::new(engine), tokenizer, found))
}

/// Prints the running perplexity as llama.cpp does.
#[derive(Default)]
pub struct PerplexityLine {
    is_open: bool,
}

impl PerplexityLine {
    pub fn print_chunk(&mut self, number: usize, perplexity: Perplexity) -> io::Result<()> {
        self.is_open = true;
        let mut out = io::stdout().lock();
        write!(out, "[{number}]{:.4},", perplexity.estimate().0)?;
        out.flush()
    }

    pub fn print_final(mut self, perplexity: Perplexity) -> io::Result<()> {
        self.is_open = false;
        let (value, error) = perplexity.estimate();
        writeln!(
            io::stdout(),
            "\nFinal estimate: PPL = {value:.4} +/- {error:.5}"
        )
    }
}

/// On a terminal, an error would otherwise continue the line of figures.
impl Drop for PerplexityLine {
    fn drop(&mut self) {
        if self.is_open {
            let _ = writeln!(io::stdout());
        }
    }
}
