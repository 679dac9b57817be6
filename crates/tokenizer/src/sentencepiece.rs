//! SentencePiece's BPE and Gemma 4's: merge the characters of the whole text, and fall back to
//! bytes.

use crate::Exceeded;
use crate::length_bound::{LengthBound, utf8};
use crate::limit::Output;
use crate::merge::{Merger, Ranks, Unit};
use crate::token_encoding::SPACE_MARK;
use crate::vocabulary::{TokenType, Vocabulary};

/// Which runs of text between special tokens get a space put in front.
#[derive(Clone, Copy, PartialEq)]
pub enum SpacePrefix {
    Never,
    Always,
    UnlessPresent,
    FirstUnlessPresent,
}

/// What stands for text that has no token: its bytes, or else the unknown token.
pub struct Fallback {
    byte_tokens: Vec<Option<u32>>,
    unknown: Option<u32>,
}

impl Fallback {
    pub fn new(vocabulary: &Vocabulary, unknown: Option<u32>) -> Self {
        let mut byte_tokens = vec![None; 256];
        for id in vocabulary.ids_of(&[TokenType::Byte]) {
            if let &[byte] = vocabulary.piece(id) {
                byte_tokens[usize::from(byte)] = Some(id);
            }
        }
        Self {
            byte_tokens,
            unknown,
        }
    }

    /// A run of unknown characters is one token, so `after_unknown` tracks whether one is open.
    pub fn push(&self, piece: &[u8], after_unknown: &mut bool, ids: &mut Vec<u32>) {
        let as_bytes = piece.iter().map(|&byte| self.token(byte));
        let is_unknown = as_bytes.clone().any(|id| id.is_none());
        if !is_unknown {
            ids.extend(as_bytes.flatten());
        } else if !*after_unknown {
            ids.extend(self.unknown);
        }
        *after_unknown = is_unknown;
    }

    fn token(&self, byte: u8) -> Option<u32> {
        self.byte_tokens[usize::from(byte)]
    }
}

pub struct SentencePiece {
    ranks: Ranks,
    length_bound: LengthBound,
    pub space_prefix: SpacePrefix,
    /// A space starts a word, and no merge spans two words.
    pub splits_words: bool,
    fallback: Fallback,
}

impl SentencePiece {
    pub fn new(
        vocabulary: &Vocabulary,
        ranks: Ranks,
        space_prefix: SpacePrefix,
        unknown: Option<u32>,
    ) -> Self {
        let fallback = Fallback::new(vocabulary, unknown);
        // A character that cannot fall back to bytes may vanish into a run of unknown ones.
        let spells_any = (0x80..=0xBF)
            .chain(0xC2..=0xF4)
            .all(|byte| fallback.token(byte).is_some());
        let length_bound = LengthBound::new(vocabulary, |byte| match byte.is_ascii() {
            true => fallback.token(byte).is_some() || vocabulary.find(&[byte]).is_some(),
            false => spells_any,
        });
        Self {
            ranks,
            length_bound,
            space_prefix,
            splits_words: false,
            fallback,
        }
    }

    pub fn encode(
        &self,
        vocabulary: &Vocabulary,
        text: &str,
        starts_text: bool,
        output: &mut Output<'_>,
    ) -> Result<(), Exceeded> {
        let has_space = text.starts_with(' ') || text.starts_with(SPACE_MARK);
        let needs_prefix = match self.space_prefix {
            SpacePrefix::Never => false,
            SpacePrefix::Always => true,
            SpacePrefix::UnlessPresent => !has_space,
            SpacePrefix::FirstUnlessPresent => starts_text && !has_space,
        };
        let unmarked = text
            .chars()
            .map(|c| if SPACE_MARK.starts_with(c) { ' ' } else { c });
        let normalized = needs_prefix.then_some(' ').into_iter().chain(unmarked);
        output.check_lower_bound(text.len(), utf8(normalized.clone()), &self.length_bound)?;
        let text: String = normalized.collect();

        let mut merger = Merger::new(Unit::Char, &self.ranks, vocabulary);
        let word_ends = text.match_indices(' ').take_while(|_| self.splits_words);
        let mut start = 0;
        for end in word_ends.map(|(offset, _)| offset).chain([text.len()]) {
            let word = &text[std::mem::replace(&mut start, end)..end];
            if word.is_empty() {
                continue;
            }
            let mut after_unknown = false;
            for piece in merger.merge(word, output.limit).ok_or(output.exceeded())? {
                if let Some(id) = vocabulary.find(piece) {
                    output.ids.push(id);
                    after_unknown = false;
                } else {
                    self.fallback
                        .push(piece, &mut after_unknown, &mut output.ids);
                }
            }
            output.check(text.len() - end)?;
        }
        Ok(())
    }
}
