//! SentencePiece's BPE and Gemma 4's: merge the characters of the whole text, and fall back to bytes.

use crate::merge::{Merger, Ranks};
use crate::spelling::SPACE_MARK;
use crate::vocabulary::{Kind, Vocabulary};

/// Which runs of text between special tokens get a space put in front.
#[derive(Clone, Copy, PartialEq)]
pub enum SpacePrefix {
    Never,
    Always,
    UnlessPresent,
    FirstUnlessPresent,
}

pub struct SentencePiece {
    ranks: Ranks,
    pub space_prefix: SpacePrefix,
    byte_tokens: Vec<Option<u32>>,
    unknown: Option<u32>,
}

impl SentencePiece {
    pub fn new(
        vocabulary: &Vocabulary,
        ranks: Ranks,
        space_prefix: SpacePrefix,
        unknown: Option<u32>,
    ) -> Self {
        let mut byte_tokens = vec![None; 256];
        for id in vocabulary.ids_of(&[Kind::Byte]) {
            if let &[byte] = vocabulary.piece(id) {
                byte_tokens[usize::from(byte)] = Some(id);
            }
        }
        Self { ranks, space_prefix, byte_tokens, unknown }
    }

    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, starts_text: bool, ids: &mut Vec<u32>) {
        let mut text = text.replace(SPACE_MARK, " ");
        let needs_prefix = match self.space_prefix {
            SpacePrefix::Never => false,
            SpacePrefix::Always => true,
            SpacePrefix::UnlessPresent => !text.starts_with(' '),
            SpacePrefix::FirstUnlessPresent => starts_text && !text.starts_with(' '),
        };
        if needs_prefix {
            text.insert(0, ' ');
        }

        let ends = text.char_indices().map(|(start, c)| start + c.len_utf8());
        let mut after_unknown = false;
        for piece in Merger::default().merge(text.as_bytes(), ends, &self.ranks, vocabulary) {
            let as_bytes = piece.iter().map(|&byte| self.byte_tokens[usize::from(byte)]);
            let follows_unknown = std::mem::take(&mut after_unknown);
            if let Some(id) = vocabulary.find(piece) {
                ids.push(id);
            } else if as_bytes.clone().all(|id| id.is_some()) {
                ids.extend(as_bytes.flatten());
            } else {
                // A run of unknown characters is one token.
                ids.extend(self.unknown.filter(|_| !follows_unknown));
                after_unknown = true;
            }
        }
    }
}
