//! SentencePiece's Unigram model: of all the ways to cover a text with tokens, take the likeliest.

mod character_map;
mod spaces;

use std::borrow::Cow;

use unicode_normalization::{UnicodeNormalization, is_nfc};

pub use character_map::CharacterMap;
use spaces::SpaceFilter;
pub use spaces::Spaces;

use crate::Exceeded;
use crate::limit::Output;
use crate::prefix_set::PrefixSet;
use crate::sentencepiece::{Fallback, SpacePrefix};
use crate::vocabulary::{TokenType, Vocabulary};

/// How much less likely than the rarest token an unknown character is, as a logarithm.
const UNKNOWN_PENALTY: f64 = 10.0;

/// What is done to a text before tokens are picked, in this order.
pub struct Normalizer {
    pub nfc: bool,
    pub character_map: CharacterMap,
    pub spaces: Spaces,
    pub space_prefix: SpacePrefix,
    /// A space starts a word, and no token spans two words.
    pub splits_words: bool,
}

pub struct Unigram {
    pub normalizer: Normalizer,
    tokens: PrefixSet,
    /// The length of the longest token, or character.
    longest: usize,
    /// Log-probabilities, by id.
    scores: Vec<f32>,
    unknown_score: f64,
    fallback: Fallback,
}

impl Unigram {
    /// There must be a score for each token.
    pub fn new(
        vocabulary: &Vocabulary,
        scores: Vec<f32>,
        normalizer: Normalizer,
        unknown: Option<u32>,
    ) -> Self {
        let ids = || vocabulary.ids_of(&[TokenType::Normal]);
        let spans_words = |&id: &u32| {
            vocabulary
                .piece(id)
                .iter()
                .skip(1)
                .any(|&byte| byte == b' ')
        };
        let usable = ids().filter(|id| !(normalizer.splits_words && spans_words(id)));
        let lengths = ids().map(|id| vocabulary.piece(id).len());
        let lowest = ids().map(|id| scores[id as usize]).fold(0.0, f32::min);
        Self {
            tokens: PrefixSet::new(vocabulary, usable),
            longest: lengths.fold(char::MAX.len_utf8(), usize::max),
            scores,
            unknown_score: f64::from(lowest) - UNKNOWN_PENALTY,
            fallback: Fallback::new(vocabulary, unknown),
            normalizer,
        }
    }

    pub fn encode(
        &self,
        vocabulary: &Vocabulary,
        text: &str,
        starts_text: bool,
        output: &mut Output<'_>,
    ) -> Result<(), Exceeded> {
        let normalizer = &self.normalizer;
        let text = if normalizer.nfc && !is_nfc(text) {
            Cow::Owned(text.nfc().collect())
        } else {
            Cow::from(text)
        };
        let needs_prefix = match normalizer.space_prefix {
            SpacePrefix::Never => false,
            SpacePrefix::Always | SpacePrefix::UnlessPresent => true,
            SpacePrefix::FirstUnlessPresent => starts_text,
        };
        let mut spaces = SpaceFilter::new(normalizer.spaces, needs_prefix);
        let mut lattice = Lattice::new(self, vocabulary);
        for (offset, part) in normalizer.character_map.apply(&text) {
            output.check_pending(lattice.fewest_tokens(), text.len() - offset)?;
            part.chars().for_each(|c| spaces.push(c, &mut lattice.text));
            lattice.advance(self.longest, &mut output.ids);
        }
        lattice.advance(1, &mut output.ids);
        Ok(())
    }
}

/// The end of the best path to some offset.
#[derive(Clone, Copy)]
struct Arrival {
    score: f64,
    len: u32,
    /// `None` for an unknown character.
    token: Option<u32>,
}

/// The Viterbi search. Where no token spans an offset, every path goes through it, so the tokens
/// before it are final and are let go. Memory therefore follows the longest word, not the text.
struct Lattice<'a> {
    model: &'a Unigram,
    vocabulary: &'a Vocabulary,
    /// The normalised text from `settled` on. What lies before is dropped now and then.
    text: String,
    settled: usize,
    /// Every token that starts before this offset has been tried.
    position: usize,
    /// For each offset from `settled` to the farthest that a token has reached.
    arrivals: Vec<Option<Arrival>>,
    /// How many bytes between `settled` and `position` are in characters that have a token.
    known_bytes: usize,
    /// That of the settled part of the word, which decides how sums round, and so breaks ties.
    score: f64,
    after_unknown: bool,
    path: Vec<(usize, Arrival)>,
}

impl<'a> Lattice<'a> {
    fn new(model: &'a Unigram, vocabulary: &'a Vocabulary) -> Self {
        Self {
            model,
            vocabulary,
            text: String::new(),
            settled: 0,
            position: 0,
            arrivals: Vec::new(),
            known_bytes: 0,
            score: 0.0,
            after_unknown: false,
            path: Vec::new(),
        }
    }

    /// The unsettled text cannot have fewer.
    fn fewest_tokens(&self) -> usize {
        self.known_bytes / self.model.longest
    }

    /// Goes on while at least `lookahead` bytes are left.
    fn advance(&mut self, lookahead: usize, ids: &mut Vec<u32>) {
        while self.text.len() - self.position >= lookahead {
            self.try_tokens();
            if self.position + 1 == self.settled + self.arrivals.len() {
                self.settle(ids);
            }
        }
        if self.settled > self.text.len() / 2 {
            self.text.drain(..self.settled);
            self.position -= std::mem::take(&mut self.settled);
        }
    }

    /// Extends the best path to `position` by each token that starts there, and moves on.
    fn try_tokens(&mut self) {
        let (model, vocabulary) = (self.model, self.vocabulary);
        let (rest, start) = (&self.text[self.position..], self.position - self.settled);
        if model.normalizer.splits_words && rest.starts_with(' ') {
            (self.score, self.after_unknown) = (0.0, false);
        }
        let best = self.arrivals.get(start).copied().flatten();
        let before = best.map_or(self.score, |best| best.score);
        let mut arrive = |len: usize, token, score: f64| {
            if self.arrivals.len() <= start + len {
                self.arrivals.resize(start + len + 1, None);
            }
            let (best, score) = (&mut self.arrivals[start + len], before + score);
            if best.is_none_or(|best| score > best.score) {
                let len = len as u32;
                *best = Some(Arrival { score, len, token });
            }
        };
        let (char_len, mut is_known) = (rest.ceil_char_boundary(1), false);
        model.tokens.each_prefix(vocabulary, rest.as_bytes(), |id| {
            let len = vocabulary.piece(id).len();
            is_known |= len == char_len;
            arrive(len, Some(id), model.scores[id as usize].into());
        });
        if is_known {
            self.known_bytes += char_len;
        } else {
            arrive(char_len, None, model.unknown_score);
        }
        self.position += char_len;
    }

    /// Emits the best path from `settled` to `position`.
    fn settle(&mut self, ids: &mut Vec<u32>) {
        let mut end = self.position;
        while let Some(arrival) = self.arrivals[end - self.settled] {
            end -= arrival.len as usize;
            self.path.push((end, arrival));
        }
        for (start, Arrival { score, len, token }) in self.path.drain(..).rev() {
            self.score = score;
            if let Some(id) = token {
                ids.push(id);
                self.after_unknown = false;
            } else {
                let unknown = &self.text.as_bytes()[start..start + len as usize];
                let fallback = &self.model.fallback;
                fallback.push(unknown, &mut self.after_unknown, ids);
            }
        }
        self.arrivals.clear();
        (self.settled, self.known_bytes) = (self.position, 0);
    }
}
