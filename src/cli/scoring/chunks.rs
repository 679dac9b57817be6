//! A text's tokens, cut as llama.cpp cuts them so that figures compare.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use guanaco::internal::EngineSettings;
use guanaco::internal::report::NOTE;
use guanaco_tokenizer::{EncodeOptions, Tokenizer};
use tracing::warn;

use crate::cli::{Usage, text_file};

const USUAL_LENGTH: usize = 512;

#[derive(clap::Args)]
pub struct ChunkArgs {
    /// The text, or - for standard input. It is read in chunks of -c tokens, 512 by default
    #[arg(short, long, aliases = ["bf", "binary-file"], value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// The most chunks to read; -1 reads all
    #[arg(long, value_name = "N", default_value_t = -1, allow_negative_numbers = true)]
    chunks: i64,
}

impl ChunkArgs {
    pub fn required_file(&self) -> Result<&Path, Usage> {
        self.file.as_deref().ok_or_else(|| Usage("no text was given; use -f FILE".into()))
    }

    pub fn limit(&self, chunks: &mut Chunks) -> Result<(), Usage> {
        match usize::try_from(self.chunks) {
            Ok(0) => return Err(Usage("--chunks must be at least 1".into())),
            Ok(most) if most > chunks.count() => {
                warn!(target: NOTE, "note: there are only {} chunks", chunks.count())
            }
            Ok(most) => chunks.tokens.truncate(most * chunks.length),
            Err(_) => {}
        }
        Ok(())
    }
}

pub struct Chunks {
    /// Tokens in each.
    pub length: usize,
    /// Those of all the chunks, as they are in the text.
    pub tokens: Vec<u32>,
}

impl Chunks {
    /// A shorter chunk would have no token to score.
    pub const SHORTEST: usize = 3;

    /// Makes the context one chunk long, and returns that length.
    pub fn fit_context(settings: &mut EngineSettings) -> Result<usize, Usage> {
        let length = *settings.context.get_or_insert(USUAL_LENGTH);
        if length < Self::SHORTEST {
            return Err(Usage(format!("-c must be at least {}", Self::SHORTEST)));
        }
        Ok(length)
    }

    /// What is left after the last whole chunk is dropped.
    pub fn of_file(path: &Path, tokenizer: &Tokenizer, length: usize, parse_special: bool) -> Result<Self> {
        let text = text_file::read(path)?;
        let text = text.strip_suffix('\n').unwrap_or(&text);
        let mut tokens = tokenizer.encode(text, EncodeOptions { add_special: true, parse_special });
        let (path, found) = (path.display(), tokens.len());
        ensure!(
            found >= length,
            "{path} is too short: it has {found} tokens, and one chunk needs {length}; use a longer text or a \
             smaller -c"
        );
        tokens.truncate(found - found % length);
        Ok(Self { length, tokens })
    }

    pub fn count(&self) -> usize {
        self.tokens.len() / self.length
    }

    /// The positions whose predictions count: those with half a chunk before them, and a token after.
    pub fn scored(&self) -> Range<usize> {
        self.length / 2..self.length - 1
    }

    /// Each chunk as the model reads it. If the model wants a BOS, that replaces the first token.
    pub fn prompts(&self, tokenizer: &Tokenizer) -> impl Iterator<Item = Vec<u32>> {
        let bos = tokenizer.bos().filter(|_| tokenizer.adds_bos());
        self.tokens.chunks(self.length).map(move |chunk| [&[bos.unwrap_or(chunk[0])], &chunk[1..]].concat())
    }
}
