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

pub struct SentencePiece {
    ranks: Ranks,
    length_bound: LengthBound,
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
        for id in vocabulary.ids_of(&[TokenType::Byte]) {
            if let &[byte] = vocabulary.piece(id) {
                byte_tokens[usize::from(byte)] = Some(id);
            }
        }
        // A character that cannot fall back to bytes may vanish into a run of unknown ones.
        let spells_any = (0x80..=0xBF)
            .chain(0xC2..=0xF4)
            .all(|byte: usize| byte_tokens[byte].is_some());
        let length_bound = LengthBound::new(vocabulary, |byte| match byte.is_ascii() {
            true => byte_tokens[usize::from(byte)]
                .or_else(|| vocabulary.find(&[byte]))
                .is_some(),
            false => spells_any,
        });
        Self {
            ranks,
            length_bound,
            space_prefix,
            byte_tokens,
            unknown,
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
        let pieces = merger.merge(&text, output.limit).ok_or(output.exceeded())?;
        let ids = &mut output.ids;
        let mut after_unknown = false;
        for piece in pieces {
            let as_bytes = piece
                .iter()
                .map(|&byte| self.byte_tokens[usize::from(byte)]);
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
        Ok(())
    }
}
