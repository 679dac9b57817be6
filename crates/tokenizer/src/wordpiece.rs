//! BERT's WordPiece: clean the text, split it into words, and cover each with the longest tokens.

use std::cell::Cell;

use unicode_normalization::UnicodeNormalization;
use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

use crate::Exceeded;
use crate::limit::Output;
use crate::prefix_set::PrefixSet;
use crate::vocabulary::{TokenType, Vocabulary};

/// A longer word is unknown.
pub const MAX_WORD_CHARS: usize = 100;

pub struct WordPiece {
    /// Those that start a word start with a space.
    tokens: PrefixSet,
    lowercase: bool,
    strip_accents: bool,
    pub nfc: bool,
    unknown: Option<u32>,
}

impl WordPiece {
    pub fn new(
        vocabulary: &Vocabulary,
        lowercase: bool,
        strip_accents: bool,
        unknown: Option<u32>,
    ) -> Self {
        let tokens = PrefixSet::new(vocabulary, vocabulary.ids_of(&[TokenType::Normal]));
        Self {
            tokens,
            lowercase,
            strip_accents,
            nfc: false,
            unknown,
        }
    }

    pub fn encode(
        &self,
        vocabulary: &Vocabulary,
        text: &str,
        output: &mut Output<'_>,
    ) -> Result<(), Exceeded> {
        let (limit, position) = (output.limit, Cell::new(0));
        let chars = text
            .char_indices()
            .take_while(|_| !limit.is_cancelled())
            .filter_map(|(offset, c)| {
                position.set(offset);
                (!is_dropped(c)).then_some(c)
            });
        let chars: Box<dyn Iterator<Item = char>> = if self.strip_accents {
            Box::new(
                chars
                    .nfd()
                    .filter(|c| c.general_category() != GeneralCategory::NonspacingMark),
            )
        } else if self.nfc {
            Box::new(chars.nfc())
        } else {
            Box::new(chars)
        };

        let mut word = String::from(" ");
        for c in chars.chain([' ']) {
            let stands_alone = is_punctuation(c) || is_ideograph(c);
            if stands_alone || c.is_whitespace() {
                output.check(text.len() - position.get())?;
                self.end_word(vocabulary, &mut word, &mut output.ids);
                if stands_alone {
                    word.push(c);
                    self.end_word(vocabulary, &mut word, &mut output.ids);
                }
            } else if word.len() > 1 + MAX_WORD_CHARS * 4 {
                // The word is unknown, whatever follows.
            } else if self.lowercase {
                word.extend(c.to_lowercase());
            } else {
                word.push(c);
            }
        }
        Ok(())
    }

    /// Encodes `word`, and leaves only the space that it starts with.
    fn end_word(&self, vocabulary: &Vocabulary, word: &mut String, ids: &mut Vec<u32>) {
        let (word_start, chars) = (ids.len(), word.chars().count() - 1);
        if chars > MAX_WORD_CHARS || (chars > 0 && !self.cover(vocabulary, word, ids)) {
            ids.truncate(word_start);
            ids.extend(self.unknown);
        }
        word.truncate(1);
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
