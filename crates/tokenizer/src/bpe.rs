//! Byte-level BPE: split the text into words, then merge each word's bytes.

use std::borrow::Cow;

use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::merge::{Merger, Ranks};
use crate::pretokenizer::Splitter;
use crate::vocabulary::Vocabulary;

pub struct ByteLevelBpe {
    pub splitter: Splitter,
    pub ranks: Ranks,
    pub nfc: bool,
    /// A word that is a token is taken whole, whether or not merging would reach it.
    pub ignore_merges: bool,
}

impl ByteLevelBpe {
    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, ids: &mut Vec<u32>) {
        let text = if self.nfc && !is_nfc(text) { Cow::Owned(text.nfc().collect()) } else { Cow::from(text) };
        let mut merger = Merger::default();
        self.splitter.for_each_word(&text, &mut |word| {
            let word = word.as_bytes();
            if self.ignore_merges
                && let Some(id) = vocabulary.find(word)
            {
                return ids.push(id);
            }
            // Some vocabularies lack a few control bytes. Their own tokenizers drop those too.
            let pieces = merger.merge(word, 1..=word.len(), &self.ranks, vocabulary);
            ids.extend(pieces.filter_map(|piece| vocabulary.find(piece)));
        });
    }
}
