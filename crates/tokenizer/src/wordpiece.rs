//! BERT's WordPiece: clean the text, split it into words, and cover each with the longest tokens.

use unicode_normalization::UnicodeNormalization;
use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

use crate::prefix_set::PrefixSet;
use crate::vocabulary::{Kind, Vocabulary};

/// A longer word is unknown.
const MAX_WORD_CHARS: usize = 100;

pub struct WordPiece {
    /// Those that start a word start with a space.
    tokens: PrefixSet,
    lowercase: bool,
    strip_accents: bool,
    unknown: Option<u32>,
}

impl WordPiece {
    pub fn new(vocabulary: &Vocabulary, lowercase: bool, strip_accents: bool, unknown: Option<u32>) -> Self {
        let tokens = PrefixSet::new(vocabulary, vocabulary.ids_of(&[Kind::Normal]));
        Self { tokens, lowercase, strip_accents, unknown }
    }

    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, ids: &mut Vec<u32>) {
        for word in self.normalize(text).split_whitespace() {
            let word_start = ids.len();
            if word.chars().count() > MAX_WORD_CHARS || !self.cover(vocabulary, &format!(" {word}"), ids) {
                ids.truncate(word_start);
                ids.extend(self.unknown);
            }
        }
    }

    /// Also puts spaces around the characters that are words by themselves.
    fn normalize(&self, text: &str) -> String {
        let mut cleaned: String = text.chars().filter(|&c| !is_dropped(c)).collect();
        if self.strip_accents {
            cleaned =
                cleaned.nfd().filter(|c| c.general_category() != GeneralCategory::NonspacingMark).collect();
        }
        let mut spaced = String::with_capacity(cleaned.len());
        for c in cleaned.chars() {
            if is_punctuation(c) || is_ideograph(c) {
                spaced.extend([' ', c, ' ']);
            } else if self.lowercase {
                spaced.extend(c.to_lowercase());
            } else {
                spaced.push(c);
            }
        }
        spaced
    }

    fn cover(&self, vocabulary: &Vocabulary, word: &str, ids: &mut Vec<u32>) -> bool {
        let mut rest = word.as_bytes();
        while let Some(id) = self.tokens.lookup(vocabulary, rest).longest {
            ids.push(id);
            rest = &rest[vocabulary.piece(id).len()..];
        }
        rest.is_empty()
    }
}

fn is_dropped(c: char) -> bool {
    use GeneralCategory::{Control, Format, PrivateUse};
    let invisible = matches!(c.general_category(), Control | Format | PrivateUse);
    c == char::REPLACEMENT_CHARACTER || (invisible && !matches!(c, '\t' | '\n' | '\r'))
}

fn is_punctuation(c: char) -> bool {
    c.is_ascii_punctuation() || c.general_category_group() == GeneralCategoryGroup::Punctuation
}

/// The ranges that Hugging Face's BERT normaliser treats as Chinese.
fn is_ideograph(c: char) -> bool {
    matches!(
        u32::from(c),
        0x3400..=0x4DBF
            | 0x4E00..=0x9FFF
            | 0xF900..=0xFAFF
            | 0x20000..=0x2A6DF
            | 0x2A700..=0x2B81F
            | 0x2B920..=0x2CEAF
            | 0x2F800..=0x2FA1F
    )
}
