//! The merge loop that byte-level BPE and SentencePiece share.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::token_encoding::TokenEncoding;
use crate::vocabulary::Vocabulary;
use crate::{Error, Limit, keys};

/// A token's splits are searched one by one, and it has no more different ones than bytes.
const MAX_REPEATS: usize = 64;

/// A longer word is merged this much at a time, since merging takes 40 bytes for each of the
/// word's.
const WINDOW_BYTES: usize = 4 << 10;

/// Says whether two neighbouring symbols may merge, and how early. Lower ranks merge first.
pub enum Ranks {
    /// A list of pairs. Token `id` can be formed by the splits `splits[offsets[id]..offsets[id +
    /// 1]]`.
    Pairs {
        offsets: Vec<u32>,
        splits: Vec<Split>,
    },
    /// Any two symbols that spell a token merge, at that token's rank.
    Tokens(Vec<u32>),
}

#[derive(Clone, Copy, Default)]
pub struct Split {
    left_len: u32,
    rank: u32,
}

impl Ranks {
    /// Indexing each pair by the token that it forms takes one lookup per pair instead of three.
    pub fn from_merges<'a>(
        merges: impl Iterator<Item = &'a str>,
        vocabulary: &Vocabulary,
        encoding: TokenEncoding,
    ) -> Result<Self, Error> {
        let mut pairs = Vec::with_capacity(merges.size_hint().0);
        let mut offsets = vec![0u32; vocabulary.len() + 1];
        let mut joined = Vec::new();
        for (rank, merge) in (0u32..).zip(merges) {
            let Some(space) = merge.bytes().skip(1).position(|byte| byte == b' ') else {
                let problem =
                    format!("entry {rank}, {merge:?}, is not two tokens separated by a space");
                return Err(Error::InvalidKey {
                    key: keys::MERGES,
                    problem,
                });
            };
            joined.clear();
            encoding.append_bytes(&merge[..=space], &mut joined);
            let left_len = joined.len() as u32;
            encoding.append_bytes(&merge[space + 2..], &mut joined);
            if let Some(id) = vocabulary.find(&joined) {
                offsets[id as usize] += 1;
                if offsets[id as usize] as usize > joined.len() + MAX_REPEATS {
                    let problem =
                        format!("repeats the merges that form token {id} over {MAX_REPEATS} times");
                    return Err(Error::InvalidKey {
                        key: keys::MERGES,
                        problem,
                    });
                }
                pairs.push((id, Split { left_len, rank }));
            }
        }

        // A counting sort: each offset starts at the end of its token's range and is walked back.
        for id in 1..offsets.len() {
            offsets[id] += offsets[id - 1];
        }
        let mut splits = vec![Split::default(); pairs.len()];
        for (id, split) in pairs {
            offsets[id as usize] -= 1;
            splits[offsets[id as usize] as usize] = split;
        }
        Ok(Self::Pairs { offsets, splits })
    }

    /// Higher scores merge first.
    pub fn from_scores(scores: &[f32]) -> Self {
        // The bits of negative floats already grow as the value falls; positive ones go in front,
        // reversed.
        let rank = |score: f32| match (score + 0.0).to_bits() {
            bits if bits >> 31 == 1 => bits,
            bits => bits ^ 0x7FFF_FFFF,
        };
        Self::Tokens(scores.iter().copied().map(rank).collect())
    }

    fn rank(&self, vocabulary: &Vocabulary, joined: &[u8], left_len: usize) -> Option<u32> {
        let id = vocabulary.find(joined)? as usize;
        match self {
            Self::Pairs { offsets, splits } => splits
                [offsets[id] as usize..offsets[id + 1] as usize]
                .iter()
                .find(|split| split.left_len as usize == left_len)
                .map(|split| split.rank),
            Self::Tokens(ranks) => Some(ranks[id]),
        }
    }
}

/// What a word is made of before any merge.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Byte,
    Char,
}

/// Working memory, reused from word to word.
pub struct Merger<'a> {
    unit: Unit,
    ranks: &'a Ranks,
    vocabulary: &'a Vocabulary,
    /// The length of each piece of the word so far. No token is too long for this type.
    pieces: Vec<u16>,
    /// Indexed by the byte at which a symbol starts.
    symbols: Vec<Symbol>,
    /// The rank, start and end of each possible merge. Entries go stale and are checked when
    /// popped.
    queue: BinaryHeap<Reverse<(u32, usize, usize)>>,
}

#[derive(Clone, Copy, Default)]
struct Symbol {
    previous: usize,
    /// Zero if no symbol starts here.
    end: usize,
}

impl<'a> Merger<'a> {
    pub fn new(unit: Unit, ranks: &'a Ranks, vocabulary: &'a Vocabulary) -> Self {
        Self {
            unit,
            ranks,
            vocabulary,
            pieces: Vec::new(),
            symbols: Vec::new(),
            queue: BinaryHeap::new(),
        }
    }

    /// The pieces that are left when the best pair (the leftmost of equals) is merged until there
    /// is none. `None` if cancelled.
    pub fn merge<'w>(
        &mut self,
        word: &'w str,
        limit: &Limit,
    ) -> Option<impl Iterator<Item = &'w [u8]>> {
        self.merge_by_windows(word, WINDOW_BYTES, limit)?;
        let mut rest = word.as_bytes();
        Some(
            self.pieces
                .iter()
                .map_while(move |&len| rest.split_off(..usize::from(len))),
        )
    }

    /// A list of pieces is the BPE result of its text if and only if each adjacent pair is the BPE
    /// result of the pair's text. So each window starts a few pieces back, and is appended if it
    /// reproduces the first of them.
    fn merge_by_windows(&mut self, word: &str, mut window: usize, limit: &Limit) -> Option<()> {
        self.pieces.clear();
        let mut done = 0;
        while done < word.len() {
            let end = word.ceil_char_boundary(done + window);
            let mut redone = 8;
            let kept = loop {
                if limit.is_cancelled() {
                    return None;
                }
                let kept = self.pieces.len().saturating_sub(redone);
                let overlap: usize = self.pieces[kept..]
                    .iter()
                    .map(|&len| usize::from(len))
                    .sum();
                self.merge_window(&word.as_bytes()[done - overlap..end]);
                if kept == 0 || self.symbols[0].end == usize::from(self.pieces[kept]) {
                    // Keeps the work of going back in proportion to the progress.
                    window = window.max(overlap);
                    break kept;
                }
                redone *= 2;
            };
            self.pieces.truncate(kept);
            let mut start = 0;
            while let Some(symbol) = self.symbols.get(start) {
                self.pieces.push((symbol.end - start) as u16);
                start = symbol.end;
            }
            done = end;
        }
        Some(())
    }

    fn merge_window(&mut self, word: &[u8]) {
        let Self {
            unit,
            ranks,
            vocabulary,
            symbols,
            queue,
            ..
        } = self;
        let continues_char = |at: usize| word.get(at).is_some_and(|byte| byte & 0xC0 == 0x80);
        let ends = (1..=word.len()).filter(|&end| *unit == Unit::Byte || !continues_char(end));
        let candidate = |start: usize, middle: usize, end: usize| {
            ranks
                .rank(vocabulary, &word[start..end], middle - start)
                .map(|rank| Reverse((rank, start, end)))
        };

        symbols.clear();
        symbols.resize(word.len(), Symbol::default());
        let (mut previous, mut start) = (0, 0);
        for end in ends {
            symbols[start] = Symbol { previous, end };
            if start > 0 {
                queue.extend(candidate(previous, start, end));
            }
            (previous, start) = (start, end);
        }

        while let Some(Reverse((_, start, end))) = queue.pop() {
            let Symbol {
                previous,
                end: middle,
            } = symbols[start];
            if middle == 0 || middle >= end || symbols[middle].end != end {
                continue;
            }
            symbols[start].end = end;
            symbols[middle].end = 0;
            if start > 0 {
                queue.extend(candidate(previous, start, end));
            }
            if let Some(next) = symbols.get_mut(end) {
                next.previous = start;
                queue.extend(candidate(start, end, next.end));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vocabulary::TokenType;

    #[test]
    fn windows_give_the_pieces_of_the_whole_word() {
        let mut state = 1u64;
        let mut below = |bound: usize| {
            state = state
                .wrapping_mul(6364136223846793005)
                .wrapping_add(1442695040888963407);
            (state >> 33) as usize % bound
        };
        for round in 0..200 {
            let mut text = |len: usize| {
                (0..len)
                    .map(|_| ['a', 'b', 'é'][below(3)])
                    .collect::<String>()
            };
            let mut tokens: Vec<String> = (0..40).map(|index| text(2 + index % 4)).collect();
            let mut word = text(300);
            let mut scores: Vec<f32> = tokens.iter().map(|_| below(12) as f32).collect();
            if round < 2 {
                // Later pairs merge first, so the word's last letter decides its first piece.
                let letters: Vec<char> = ('0'..'z').skip(round).collect();
                tokens = letters.windows(2).map(String::from_iter).collect();
                scores = (0..tokens.len()).map(|index| index as f32).collect();
                word = String::from_iter(letters);
            }
            let kinds = vec![TokenType::Normal; tokens.len()];
            let vocabulary = Vocabulary::new(
                tokens.iter().map(String::as_str),
                kinds,
                TokenEncoding::SpaceMarked,
            );
            let ranks = Ranks::from_scores(&scores);
            let mut merger = Merger::new([Unit::Byte, Unit::Char][round % 2], &ranks, &vocabulary);
            let [whole, windowed] = [word.len(), 1 + round % 7].map(|window| {
                merger
                    .merge_by_windows(&word, window, &Limit::default())
                    .unwrap();
                merger.pieces.clone()
            });
            assert_eq!(windowed, whole, "round {round}");
        }
    }
}
