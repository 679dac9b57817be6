//! The token table under construction.

use std::path::{Path, PathBuf};

use guanaco_gguf::Metadata;
use serde::Deserialize;

use super::invalid;
use crate::token_encoding::SPACE_MARK;
use crate::vocabulary::TokenType;
use crate::{Error, keys};

/// Well above any real vocabulary, and low enough to allocate.
pub const MAX_TOKENS: usize = 1 << 21;
const PADDING_SCORE: f32 = -10_000.0;

/// A token that is matched whole, as tokenizer.json and tokenizer_config.json describe it.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct AddedToken {
    pub id: usize,
    pub content: String,
    pub special: bool,
    pub lstrip: bool,
    pub rstrip: bool,
}

impl AddedToken {
    /// Some publishers leave `special` off tokens that plainly are.
    fn is_control(&self) -> bool {
        let within = |open, close| self.content.starts_with(open) && self.content.ends_with(close);
        self.special
            || within("<|", "|>")
            || within("<｜", "｜>")
            || within("<unused", ">")
            || ["<pad>", "<mask>", "<2mass>", "[@BOS@]"].contains(&self.content.as_str())
    }
}

pub struct Table {
    dir: PathBuf,
    pub texts: Vec<String>,
    pub kinds: Vec<TokenType>,
    /// Only SentencePiece-style vocabularies have them.
    scores: Option<Vec<f32>>,
    /// Each space starts a word, so no added token may match a run of them.
    pub splits_words: bool,
    lstrip: Vec<u32>,
    rstrip: Vec<u32>,
}

impl Table {
    pub fn new(dir: &Path, len: usize) -> Result<Self, Error> {
        if len == 0 || len > MAX_TOKENS {
            return Err(invalid(
                dir,
                format!("vocab_size is {len}, not between 1 and {MAX_TOKENS}"),
            ));
        }
        Ok(Self {
            dir: dir.into(),
            texts: vec![String::new(); len],
            kinds: vec![TokenType::Unused; len],
            scores: None,
            splits_words: false,
            lstrip: Vec::new(),
            rstrip: Vec::new(),
        })
    }

    pub fn set(&mut self, id: usize, text: String, kind: TokenType) -> Result<(), Error> {
        let len = self.texts.len();
        if id >= len {
            return Err(invalid(
                &self.dir,
                format!("its tokenizer has the id {id}, but vocab_size is {len}"),
            ));
        }
        (self.texts[id], self.kinds[id]) = (text, kind);
        Ok(())
    }

    pub fn scores_mut(&mut self) -> &mut [f32] {
        self.scores
            .get_or_insert_with(|| vec![PADDING_SCORE; self.texts.len()])
    }

    /// An id beyond the table is left out: text-only models carry their family's image tokens that
    /// way.
    pub fn add(&mut self, token: AddedToken) {
        let id = token.id;
        let is_spaces = self.splits_words && token.content.trim_matches('▁').is_empty();
        if id >= self.texts.len() || token.content.is_empty() || is_spaces {
            return;
        }
        self.lstrip.extend(token.lstrip.then_some(id as u32));
        self.rstrip.extend(token.rstrip.then_some(id as u32));
        if token.is_control() || self.is_control(id) && self.texts[id] == token.content {
            self.texts[id] = token.content;
            self.make_control(id);
        } else {
            self.texts[id] = self.as_matched(token.content);
            self.kinds[id] = TokenType::UserDefined;
        }
    }

    /// User-defined tokens are matched against the raw text, where a space is still a space.
    pub fn as_matched(&self, text: String) -> String {
        if self.scores.is_some() {
            text.replace(SPACE_MARK, " ")
        } else {
            text
        }
    }

    fn is_control(&self, id: usize) -> bool {
        matches!(self.kinds[id], TokenType::Control | TokenType::Unknown)
    }

    pub fn make_control(&mut self, id: usize) {
        if !self.is_control(id) {
            self.kinds[id] = TokenType::Control;
        }
    }

    pub fn find(&self, text: &str) -> Option<usize> {
        self.texts
            .iter()
            .position(|candidate| !text.is_empty() && candidate == text)
    }

    pub fn write(mut self, metadata: &mut Metadata) {
        for (id, text) in self
            .texts
            .iter_mut()
            .enumerate()
            .filter(|(_, text)| text.is_empty())
        {
            *text = format!("[PAD{id}]");
            self.kinds[id] = TokenType::Unused;
        }
        metadata.set(keys::TOKENS, self.texts);
        metadata.set(
            keys::TOKEN_TYPES,
            self.kinds
                .iter()
                .map(|&kind| kind as i32)
                .collect::<Vec<_>>(),
        );
        metadata.extend(self.scores.map(|scores| (keys::SCORES, scores)));
        for (key, mut ids) in [
            (keys::LSTRIP_IDS, self.lstrip),
            (keys::RSTRIP_IDS, self.rstrip),
        ] {
            ids.sort_unstable();
            ids.dedup();
            // Even if there are none, or they would be inferred.
            metadata.set(key, ids);
        }
    }
}
