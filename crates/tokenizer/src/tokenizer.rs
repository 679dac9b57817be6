use std::fmt;

use crate::bpe::ByteLevelBpe;
use crate::limit::Output;
use crate::pair::PairFormat;
use crate::rwkv::Rwkv;
use crate::sentencepiece::{SentencePiece, SpacePrefix};
use crate::special::{Fragment, SpecialTokens};
use crate::unigram::Unigram;
use crate::vocabulary::{TokenType, Vocabulary};
use crate::wordpiece::WordPiece;
use crate::{Exceeded, FillIn, Limit};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EncodeOptions {
    /// Surround the text with BOS and EOS, as far as the model asks for them.
    pub add_special: bool,
    /// Read the spelling of a control token as that token instead of as text.
    pub parse_special: bool,
}

/// The algorithm that encodes the text between special tokens.
pub(crate) enum Algorithm {
    ByteLevelBpe(ByteLevelBpe),
    SentencePiece(SentencePiece),
    Rwkv(Rwkv),
    Unigram(Unigram),
    WordPiece(WordPiece),
}

/// A model's vocabulary with the rules for encoding text in it.
pub struct Tokenizer {
    pub(crate) vocabulary: Vocabulary,
    pub(crate) algorithm: Algorithm,
    pub(crate) special: SpecialTokens,
    pub(crate) bos: Option<u32>,
    pub(crate) eos: Option<u32>,
    pub(crate) unknown: Option<u32>,
    pub(crate) padding: Option<u32>,
    pub(crate) pair_format: PairFormat,
    pub(crate) fill_in: FillIn,
    pub(crate) add_bos: bool,
    pub(crate) add_eos: bool,
    pub(crate) warning: Option<&'static str>,
}

impl Tokenizer {
    pub fn encode(&self, text: &str, options: EncodeOptions) -> Vec<u32> {
        unlimited(|limit| self.encode_within(text, options, limit))
    }

    /// Encodes `text` with its control tokens, except those that start at one of the ascending byte
    /// offsets in `literals`: they stay text. Adds no BOS or EOS.
    pub fn encode_with_literals(&self, text: &str, literals: &[usize]) -> Vec<u32> {
        unlimited(|limit| self.encode_with_literals_within(text, literals, limit))
    }

    /// [`Self::encode`], which refuses a text that is far too long without encoding all of it.
    pub fn encode_within(
        &self,
        text: &str,
        options: EncodeOptions,
        limit: &Limit,
    ) -> Result<Vec<u32>, Exceeded> {
        let mut output = Output::new(limit);
        output
            .ids
            .extend(self.bos.filter(|_| options.add_special && self.add_bos));
        self.append_ids(text, |_| options.parse_special, &mut output)?;
        output
            .ids
            .extend(self.eos.filter(|_| options.add_special && self.add_eos));
        output.finish()
    }

    /// [`Self::encode_with_literals`] within a limit.
    pub fn encode_with_literals_within(
        &self,
        text: &str,
        literals: &[usize],
        limit: &Limit,
    ) -> Result<Vec<u32>, Exceeded> {
        let mut output = Output::new(limit);
        self.append_ids(
            text,
            |offset| literals.binary_search(&offset).is_err(),
            &mut output,
        )?;
        output.finish()
    }

    /// Whether `text` starts with the spelling of a control token, or could with more text
    /// appended.
    pub fn may_start_control(&self, text: &str) -> bool {
        self.special.may_start_control(&self.vocabulary, text)
    }

    pub(crate) fn append_ids(
        &self,
        text: &str,
        allows_control: impl Fn(usize) -> bool,
        output: &mut Output<'_>,
    ) -> Result<(), Exceeded> {
        let vocabulary = &self.vocabulary;
        self.special
            .split(vocabulary, text, allows_control, |fragment, end| {
                output.bytes_after = text.len() - end;
                match fragment {
                    Fragment::Token(id) => output.ids.push(id),
                    Fragment::Text { text, starts_text } => match &self.algorithm {
                        Algorithm::ByteLevelBpe(algorithm) => {
                            algorithm.encode(vocabulary, text, output)?
                        }
                        Algorithm::SentencePiece(algorithm) => {
                            algorithm.encode(vocabulary, text, starts_text, output)?
                        }
                        Algorithm::Rwkv(algorithm) => algorithm.encode(vocabulary, text, output)?,
                        Algorithm::Unigram(algorithm) => {
                            algorithm.encode(vocabulary, text, starts_text, output)?
                        }
                        Algorithm::WordPiece(algorithm) => {
                            algorithm.encode(vocabulary, text, output)?
                        }
                    },
                }
                output.check(0)
            })
    }

    /// The text of a whole sequence, control tokens spelled out, without the space that encoding
    /// puts in front. Bytes that are not UTF-8 become U+FFFD. To continue a text, use a
    /// [`StreamDecoder`](crate::StreamDecoder).
    pub fn decode(&self, ids: &[u32]) -> String {
        let bytes: Vec<u8> = ids.iter().flat_map(|&id| self.piece(id)).copied().collect();
        let prefixed = match &self.algorithm {
            Algorithm::SentencePiece(algorithm) => algorithm.space_prefix != SpacePrefix::Never,
            Algorithm::Unigram(algorithm) => {
                algorithm.normalizer.space_prefix != SpacePrefix::Never
            }
            Algorithm::WordPiece(_) => true,
            Algorithm::ByteLevelBpe(_) | Algorithm::Rwkv(_) => false,
        };
        String::from_utf8_lossy(
            bytes
                .strip_prefix(b" ")
                .filter(|_| prefixed)
                .unwrap_or(&bytes),
        )
        .into_owned()
    }

    /// The bytes that a token stands for, which may be part of a character. A control token gives
    /// its spelling; an unused or out-of-range id gives nothing.
    pub fn piece(&self, id: u32) -> &[u8] {
        self.vocabulary.piece(id)
    }

    /// Whether this is a control token that a reply's text leaves out. The tokens that mark
    /// reasoning and tool calls within a reply, such as gpt-oss's `<|channel|>`, are not.
    pub fn is_control(&self, id: u32) -> bool {
        self.is_special(id) && !self.special.markup.contains(&id)
    }

    /// Whether text that spells this token stays text, unless it is
    /// [parsed](EncodeOptions::parse_special).
    pub fn is_special(&self, id: u32) -> bool {
        matches!(
            self.vocabulary.kind(id),
            TokenType::Control | TokenType::Unknown
        )
    }

    /// Whether this is an end-of-generation (EOG) token, such as EOS or end-of-turn.
    pub fn is_end_of_generation(&self, id: u32) -> bool {
        self.special.ends.contains(&id)
    }

    pub fn len(&self) -> usize {
        self.vocabulary.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn bos(&self) -> Option<u32> {
        self.bos
    }

    pub fn eos(&self) -> Option<u32> {
        self.eos
    }

    pub fn unknown(&self) -> Option<u32> {
        self.unknown
    }

    pub fn padding(&self) -> Option<u32> {
        self.padding
    }

    pub fn fill_in(&self) -> FillIn {
        self.fill_in
    }

    /// Whether [`EncodeOptions::add_special`] puts BOS in front.
    pub fn adds_bos(&self) -> bool {
        self.add_bos && self.bos.is_some()
    }

    /// What to tell the user if loading had to guess.
    pub fn warning(&self) -> Option<&'static str> {
        self.warning
    }
}

pub(crate) fn unlimited(encode: impl FnOnce(&Limit) -> Result<Vec<u32>, Exceeded>) -> Vec<u32> {
    encode(&Limit::default()).expect("nothing exceeds the default limit")
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
