//! Byte-level BPE: split the text into words, then merge each word's bytes.

use std::borrow::Cow;

use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::Exceeded;
use crate::length_bound::{LengthBound, utf8};
use crate::limit::Output;
use crate::merge::{Merger, Ranks, Unit};
use crate::pretokenizer::PreTokenizer;
use crate::vocabulary::Vocabulary;

pub struct ByteLevelBpe {
    pub pre_tokenizer: PreTokenizer,
    pub ranks: Ranks,
    pub length_bound: LengthBound,
    pub nfc: bool,
    /// See [`Preset::unescapes_brackets`](crate::pretokenizer::Preset::unescapes_brackets).
    pub unescapes_brackets: bool,
    /// A word that is a token is taken whole, whether or not merging would reach it.
    pub ignore_merges: bool,
}

impl ByteLevelBpe {
    pub fn encode(
        &self,
        vocabulary: &Vocabulary,
        text: &str,
        output: &mut Output<'_>,
    ) -> Result<(), Exceeded> {
        let unescaped;
        let text = if self.unescapes_brackets {
            unescaped = text.replace("[\u{200C}", "[").replace("<\u{200C}", "<");
            &unescaped
        } else {
            text
        };
        if self.nfc {
            output.check_lower_bound(text.len(), utf8(text.nfc()), &self.length_bound)?;
        } else {
            output.check_lower_bound(text.len(), text.bytes(), &self.length_bound)?;
        }
        let text = if self.nfc && !is_nfc(text) {
            Cow::Owned(text.nfc().collect())
        } else {
            Cow::from(text)
        };
        let mut merger = Merger::new(Unit::Byte, &self.ranks, vocabulary);
        let mut left = text.len();
        self.pre_tokenizer.for_each_word(&text, &mut |word| {
            output.check(left)?;
            left -= word.len();
            if self.ignore_merges
                && let Some(id) = vocabulary.find(word.as_bytes())
            {
                output.ids.push(id);
                return Ok(());
            }
            // Some vocabularies lack a few control bytes. Their own tokenizers drop those too.
            let pieces = merger.merge(word, output.limit).ok_or(output.exceeded())?;
            output
                .ids
                .extend(pieces.filter_map(|piece| vocabulary.find(piece)));
            Ok(())
        })
    }
}
