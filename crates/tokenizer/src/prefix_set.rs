//! Longest-match lookup among a set of tokens.

use crate::vocabulary::Vocabulary;

/// Token ids sorted by their bytes: a trie that costs one sort to build.
pub struct PrefixSet {
    ids: Vec<u32>,
    /// The tokens that start with byte `b` are `ids[starts[b]..starts[b + 1]]`.
    starts: Vec<usize>,
}

pub struct Lookup {
    /// The longest token that the text starts with.
    pub longest: Option<u32>,
    /// Whether the whole text is the beginning of some longer token.
    pub unfinished: bool,
}

impl PrefixSet {
    pub fn new(vocabulary: &Vocabulary, ids: impl Iterator<Item = u32>) -> Self {
        let mut ids: Vec<u32> = ids.filter(|&id| !vocabulary.piece(id).is_empty()).collect();
        ids.sort_by_key(|&id| vocabulary.piece(id));
        ids.dedup_by_key(|id| vocabulary.piece(*id));
        let start_of =
            |byte| ids.partition_point(|&id| usize::from(vocabulary.piece(id)[0]) < byte);
        let starts = (0..=256).map(start_of).collect();
        Self { ids, starts }
    }

    pub fn lookup(&self, vocabulary: &Vocabulary, text: &[u8]) -> Lookup {
        let mut longest = None;
        let unfinished = self.each_prefix(vocabulary, text, |id| longest = Some(id));
        Lookup {
            longest,
            unfinished,
        }
    }

    /// Visits the tokens that `text` starts with, shortest first. Returns [`Lookup::unfinished`].
    pub fn each_prefix(
        &self,
        vocabulary: &Vocabulary,
        text: &[u8],
        mut visit: impl FnMut(u32),
    ) -> bool {
        // Holds the tokens that start with the bytes read so far and are longer than that.
        let mut candidates: &[u32] = &[];
        for (depth, &byte) in text.iter().enumerate() {
            candidates = if depth == 0 {
                &self.ids[self.starts[usize::from(byte)]..self.starts[usize::from(byte) + 1]]
            } else {
                let from = &candidates
                    [candidates.partition_point(|&id| vocabulary.piece(id)[depth] < byte)..];
                &from[..from.partition_point(|&id| vocabulary.piece(id)[depth] == byte)]
            };
            if let [shortest, longer @ ..] = candidates
                && vocabulary.piece(*shortest).len() == depth + 1
            {
                visit(*shortest);
                candidates = longer;
            }
            if candidates.is_empty() {
                break;
            }
        }
        !candidates.is_empty()
    }
}
