//! A text's tokens, cut into chunks as llama.cpp cuts them.

use std::ops::Range;

use guanaco_tokenizer::{EncodeOptions, Tokenizer};

use crate::Error;

pub struct Chunks {
    pub(crate) length: usize,
    pub(crate) tokens: Vec<u32>,
}

impl Chunks {
    /// A shorter chunk would have no token to score.
    pub const MIN_LENGTH: usize = 3;

    /// Drops the tokens after the last whole chunk.
    pub fn new(
        text: &str,
        tokenizer: &Tokenizer,
        length: usize,
        parse_special: bool,
    ) -> Result<Self, Error> {
        if length < Self::MIN_LENGTH {
            return Err(Error::ChunkTooShort);
        }
        let text = text.strip_suffix('\n').unwrap_or(text);
        let mut tokens = tokenizer.encode(
            text,
            EncodeOptions {
                add_special: true,
                parse_special,
            },
        );
        let found = tokens.len();
        if found < length {
            return Err(Error::TextTooShort { found, length });
        }
        tokens.truncate(found - found % length);
        Ok(Self { length, tokens })
    }

    /// The number of tokens in each chunk.
    pub fn length(&self) -> usize {
        self.length
    }

    pub fn count(&self) -> usize {
        self.tokens.len() / self.length
    }

    /// The tokens of all chunks, as they are in the text.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Drops the first `count` chunks.
    pub fn skip(&mut self, count: usize) {
        self.tokens.drain(..count.min(self.count()) * self.length);
    }

    /// Keeps the first `count` chunks.
    pub fn truncate(&mut self, count: usize) {
        self.tokens.truncate(count.saturating_mul(self.length));
    }

    /// Each chunk as a prompt. If the tokenizer adds a BOS, that replaces the first token.
    pub fn prompts(&self, tokenizer: &Tokenizer) -> impl Iterator<Item = Vec<u32>> {
        let bos = tokenizer.bos().filter(|_| tokenizer.adds_bos());
        self.tokens
            .chunks(self.length)
            .map(move |chunk| [&[bos.unwrap_or(chunk[0])], &chunk[1..]].concat())
    }
}

/// The positions in a chunk whose predictions are scored: those with half a chunk of context before
/// them, and a token after.
pub(crate) fn scored_positions(length: usize) -> Range<usize> {
    length / 2..length - 1
}
