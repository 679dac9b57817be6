//! Builds a tokenizer from GGUF metadata.

use foldhash::HashSet;
use guanaco_gguf::{Metadata, Value};

use crate::bpe::ByteLevelBpe;
use crate::length_bound::LengthBound;
use crate::merge::Ranks;
use crate::pair::PairFormat;
use crate::pretokenizer::{PreTokenizer, Preset};
use crate::rwkv::Rwkv;
use crate::sentencepiece::{SentencePiece, SpacePrefix};
use crate::special::{SpecialTokens, corrected_type};
use crate::token_encoding::{TokenEncoding, fallback_byte};
use crate::tokenizer::Algorithm;
use crate::unigram::{CharacterMap, Normalizer, Spaces, Unigram};
use crate::vocabulary::{TokenType, Vocabulary};
use crate::wordpiece::WordPiece;
use crate::{Error, FillIn, Tokenizer, keys, stripping};

/// A pre-tokenizer's name promises only its patterns. Its publisher's normalisation is assumed for
/// a vocabulary this large, as all the published ones are, and not for a small one that borrows the
/// name.
const PUBLISHED_VOCABULARY_LEN: usize = 50_000;

/// Matching a token at each place in a text takes time in proportion to its length.
const MAX_TOKEN_BYTES: usize = 8 << 10;

/// With these pre-tokenizers, a vocabulary of the kind `gpt2` is not byte-level but like Gemma's.
const SPACE_MARKED: &[&str] = &["gemma4", "granite-embed-multi-311m", MMBERT];
const MMBERT: &str = "mmbert";

const NO_PRE_TOKENIZER: &str = "the model file does not name its pre-tokenizer, so a generic one is used and \
     replies may suffer; convert the model again, or download a newer file";

const NO_SPACE_PREFIX: &str =
    "tokenizer.ggml.add_space_prefix is not used by a byte-level tokenizer";

#[derive(Clone, Copy, PartialEq)]
enum Family {
    ByteLevel,
    SentencePiece,
    Gemma4,
    Rwkv,
    WordPiece,
    Unigram,
}

impl Tokenizer {
    pub fn from_metadata(metadata: &Metadata) -> Result<Self, Error> {
        // From a clone, since a key that some kinds ignore must not count as read.
        let hints = metadata.clone();
        let hint = |key| hints.optional::<&str>(key).ok().flatten().unwrap_or("");
        let pre = hint(keys::PRE);
        let (family, encoding) = match metadata.required::<&str>(keys::MODEL)? {
            "gpt2" if SPACE_MARKED.contains(&metadata.optional(keys::PRE)?.unwrap_or("")) => {
                (Family::Gemma4, TokenEncoding::SpaceMarked)
            }
            "gpt2" => (Family::ByteLevel, TokenEncoding::ByteLevel),
            "llama" => (Family::SentencePiece, TokenEncoding::SpaceMarked),
            "gemma4" => (Family::Gemma4, TokenEncoding::SpaceMarked),
            "rwkv" => (Family::Rwkv, TokenEncoding::Escaped),
            "bert" => (Family::WordPiece, TokenEncoding::SpaceMarked),
            "t5" => (Family::Unigram, TokenEncoding::SpaceMarked),
            other => return Err(Error::UnsupportedKind(other.into())),
        };
        let texts = metadata.required::<&[String]>(keys::TOKENS)?;
        if let Some(id) = texts.iter().position(|text| text.len() > MAX_TOKEN_BYTES) {
            let problem = format!("has token {id} over the limit of {MAX_TOKEN_BYTES} bytes");
            return Err(Error::InvalidKey {
                key: keys::TOKENS,
                problem,
            });
        }
        refuse_other_steps(metadata, family)?;
        let mut kinds = read_types(metadata, texts)?;
        if matches!(family, Family::SentencePiece | Family::Gemma4) {
            correct_sentencepiece_types(texts, &mut kinds);
        }
        promote_ends(metadata, &mut kinds)?;
        let vocabulary = Vocabulary::new(texts.iter().map(String::as_str), kinds, encoding);
        let loader = Loader {
            metadata,
            vocabulary: &vocabulary,
            encoding,
        };

        let unknown = loader
            .id(keys::UNKNOWN)?
            .or_else(|| vocabulary.ids_of(&[TokenType::Unknown]).next());
        let mut bos = loader.checked_id(keys::BOS)?;
        let mut eos = loader.checked_id(keys::EOS)?;
        let mut add_bos = metadata.optional(keys::ADD_BOS)?;
        let mut add_eos = metadata.optional(keys::ADD_EOS)?;
        let (mut warning, mut doubles_separator) = (None, false);
        let algorithm = match family {
            Family::ByteLevel => {
                let name = metadata
                    .optional::<&str>(keys::PRE)?
                    .filter(|name| !name.is_empty());
                warning = name.is_none().then_some(NO_PRE_TOKENIZER);
                if hints.optional(keys::ADD_SPACE_PREFIX)? == Some(true) {
                    warning = warning.or(Some(NO_SPACE_PREFIX));
                }
                let name = name.unwrap_or("default");
                let preset = loader.preset(name)?;
                add_bos = add_bos.or(Some(preset.add_bos));
                doubles_separator = name == "roberta-bpe";
                Algorithm::ByteLevelBpe(loader.byte_level(name, preset)?)
            }
            Family::SentencePiece => {
                let by_convention = |id| (vocabulary.kind(id) == TokenType::Control).then_some(id);
                bos = bos.or(by_convention(1));
                eos = eos.or(by_convention(2));
                add_bos = add_bos.or(Some(true));
                let (ranks, space_prefix) = (loader.merges_or_scores()?, loader.space_prefix()?);
                let mut algorithm = SentencePiece::new(&vocabulary, ranks, space_prefix, unknown);
                algorithm.splits_words = metadata.optional(keys::SPLIT_WORDS)?.unwrap_or(false);
                Algorithm::SentencePiece(algorithm)
            }
            Family::Gemma4 => {
                // Early files say false, but the model does not work without it.
                add_bos = Some(true);
                let (ranks, space_prefix) =
                    (loader.merges()?, loader.scheme(keys::METASPACE_SCHEME)?);
                let space_prefix = space_prefix.unwrap_or(match pre {
                    MMBERT => SpacePrefix::UnlessPresent,
                    _ => SpacePrefix::Never,
                });
                let mut algorithm = SentencePiece::new(&vocabulary, ranks, space_prefix, unknown);
                algorithm.splits_words = pre == MMBERT;
                Algorithm::SentencePiece(algorithm)
            }
            Family::Unigram => {
                // XLM-R has a BOS and T5 has none. Older files say no more than that.
                bos = bos.or_else(|| loader.control_token("<s>"));
                eos = eos.or_else(|| loader.control_token("</s>"));
                (add_bos, add_eos) = (add_bos.or(Some(true)), add_eos.or(Some(true)));
                doubles_separator = bos.is_some();
                Algorithm::Unigram(loader.unigram(unknown)?)
            }
            Family::Rwkv => Algorithm::Rwkv(Rwkv::new(&vocabulary)?),
            Family::WordPiece => {
                bos = loader
                    .id(keys::CLS)?
                    .or(bos)
                    .or_else(|| loader.control_token("[CLS]"));
                eos = loader
                    .id(keys::SEPARATOR)?
                    .or(eos)
                    .or_else(|| loader.control_token("[SEP]"));
                (add_bos, add_eos) = (Some(true), Some(true));
                let lowercase = metadata.optional(keys::LOWERCASE)?.unwrap_or(true);
                let strip_accents = metadata.optional(keys::STRIP_ACCENTS)?.unwrap_or(lowercase);
                let mut algorithm = WordPiece::new(&vocabulary, lowercase, strip_accents, unknown);
                algorithm.nfc = metadata.optional(keys::NORMALIZER_NFC)?.unwrap_or(false);
                Algorithm::WordPiece(algorithm)
            }
        };

        let mut special = SpecialTokens::new(&vocabulary);
        special.ends.extend(
            [eos, loader.id(keys::EOT)?, loader.id(keys::EOM)?]
                .into_iter()
                .flatten(),
        );
        special.ends.extend(loader.ids(keys::END_IDS)?);
        special.ends.extend(loader.ids(keys::EOS_LIST)?);
        [special.lstrip, special.rstrip] =
            if metadata.contains(keys::LSTRIP_IDS) || metadata.contains(keys::RSTRIP_IDS) {
                [loader.ids(keys::LSTRIP_IDS)?, loader.ids(keys::RSTRIP_IDS)?]
            } else {
                let mask = hints.optional(keys::MASK).ok().flatten();
                stripping::as_published(&vocabulary, hint("general.architecture"), pre, mask)
            };
        let padding = loader.id(keys::PADDING)?;
        let fill_in = FillIn::read(metadata, &vocabulary)?;
        let file_ends = [fill_in.pad, fill_in.repository, fill_in.separator]
            .into_iter()
            .flatten();
        special
            .ends
            .extend(file_ends.filter(|&id| vocabulary.kind(id) == TokenType::Control));
        // WordPiece's EOS is its separator already.
        let separates = family != Family::WordPiece
            && metadata
                .optional(keys::ADD_SEPARATOR)?
                .unwrap_or(doubles_separator);
        let pair_format = match metadata.optional(keys::RERANK_TEMPLATE)? {
            Some(template) => PairFormat::from_template(template)?,
            None if separates => PairFormat::Tokens {
                separator: loader.id(keys::SEPARATOR)?.or(eos),
            },
            None => PairFormat::Tokens { separator: None },
        };
        let (add_bos, add_eos) = (add_bos.unwrap_or(false), add_eos.unwrap_or(false));
        Ok(Self {
            vocabulary,
            algorithm,
            special,
            bos,
            eos,
            unknown,
            padding,
            pair_format,
            fill_in,
            add_bos,
            add_eos,
            warning,
        })
    }
}

/// Refuses the normalising steps that this kind of tokenizer lacks.
fn refuse_other_steps(metadata: &Metadata, family: Family) -> Result<(), Error> {
    use Family::{ByteLevel, Gemma4, SentencePiece, Unigram, WordPiece};
    let steps: [(&'static str, &[Family]); 7] = [
        (keys::NORMALIZER_NFC, &[ByteLevel, WordPiece, Unigram]),
        (keys::LOWERCASE, &[WordPiece]),
        (keys::STRIP_ACCENTS, &[WordPiece]),
        (keys::COLLAPSE_SPACES, &[WordPiece, Unigram]),
        (keys::METASPACE_SCHEME, &[SentencePiece, Gemma4, Unigram]),
        (keys::CHARACTER_MAP, &[Unigram]),
        (keys::DNA_TAGS, &[]),
    ];
    for (key, _) in steps
        .into_iter()
        .filter(|(_, families)| !families.contains(&family))
    {
        let is_on = match metadata.get(key) {
            None => false,
            Some(Value::Array(array)) => !array.is_empty(),
            Some(Value::String(scheme)) => scheme != "never",
            Some(_) => metadata.required(key)?,
        };
        if is_on {
            return Err(Error::UnsupportedKey {
                key,
                kind: metadata.required::<&str>(keys::MODEL)?.into(),
            });
        }
    }
    Ok(())
}

/// Files made from a tokenizer.json may type the fallback bytes, and Gemma's first tokens, as text.
fn correct_sentencepiece_types(texts: &[String], kinds: &mut [TokenType]) {
    let has_bytes = kinds.contains(&TokenType::Byte);
    for (id, (text, kind)) in texts
        .iter()
        .zip(kinds)
        .enumerate()
        .filter(|(_, (_, kind))| **kind == TokenType::Normal)
    {
        if matches!(
            (id, text.as_str()),
            (0, "<pad>") | (1, "<eos>") | (2, "<bos>")
        ) {
            *kind = TokenType::Control;
        } else if !has_bytes && fallback_byte(text).is_some() {
            *kind = TokenType::Byte;
        }
    }
}

/// Any text can spell a user-defined token, such as Laguna's `</assistant>`, but only a template or
/// the model may end a turn.
fn promote_ends(metadata: &Metadata, kinds: &mut [TokenType]) -> Result<(), Error> {
    let mut ends = Vec::new();
    for key in [keys::EOS, keys::EOT, keys::EOM] {
        ends.extend(metadata.optional::<i64>(key)?);
    }
    for key in [keys::END_IDS, keys::EOS_LIST] {
        ends.extend(metadata.optional::<Vec<i64>>(key)?.unwrap_or_default());
    }
    for id in ends.into_iter().flat_map(usize::try_from) {
        if let Some(kind @ TokenType::UserDefined) = kinds.get_mut(id) {
            *kind = TokenType::Control;
        }
    }
    Ok(())
}

fn read_types(metadata: &Metadata, texts: &[String]) -> Result<Vec<TokenType>, Error> {
    let codes = metadata.optional::<Vec<i64>>(keys::TOKEN_TYPES)?;
    let codes = codes.unwrap_or_else(|| vec![TokenType::Normal as i64; texts.len()]);
    check_len(keys::TOKEN_TYPES, codes.len(), texts.len())?;
    let kind = |(text, code): (&String, i64)| match TokenType::from_code(code) {
        Some(kind) => Ok(corrected_type(text, kind)),
        None => Err(Error::InvalidKey {
            key: keys::TOKEN_TYPES,
            problem: format!("has the unknown type {code}"),
        }),
    };
    texts.iter().zip(codes).map(kind).collect()
}

fn check_len(key: &'static str, len: usize, tokens: usize) -> Result<(), Error> {
    if len == tokens {
        return Ok(());
    }
    Err(Error::InvalidKey {
        key,
        problem: format!("has {len} entries for {tokens} tokens"),
    })
}

struct Loader<'a> {
    metadata: &'a Metadata,
    vocabulary: &'a Vocabulary,
    encoding: TokenEncoding,
}

impl Loader<'_> {
    /// Converters write these ids without checking them, so one that is out of range counts as
    /// absent.
    fn id(&self, key: &str) -> Result<Option<u32>, Error> {
        let id = self
            .metadata
            .optional::<i64>(key)?
            .and_then(|id| u32::try_from(id).ok());
        Ok(id.filter(|&id| (id as usize) < self.vocabulary.len()))
    }

    /// An id that the model cannot do without. Only -1, signed or not, means that there is none.
    fn checked_id(&self, key: &'static str) -> Result<Option<u32>, Error> {
        match (self.id(key)?, self.metadata.optional::<i64>(key)?) {
            (None, Some(stored)) if stored != -1 && stored != i64::from(u32::MAX) => {
                let problem = format!(
                    "is {stored}, but there are {} tokens",
                    self.vocabulary.len()
                );
                Err(Error::InvalidKey { key, problem })
            }
            (id, _) => Ok(id),
        }
    }

    fn ids(&self, key: &str) -> Result<HashSet<u32>, Error> {
        Ok(self
            .metadata
            .optional::<Vec<i64>>(key)?
            .into_iter()
            .flatten()
            .flat_map(u32::try_from)
            .collect())
    }

    fn control_token(&self, text: &str) -> Option<u32> {
        self.vocabulary
            .ids_of(&[TokenType::Control])
            .find(|&id| self.vocabulary.piece(id) == text.as_bytes())
    }

    fn preset(&self, name: &str) -> Result<&'static Preset, Error> {
        // Granite 3 shares Refact's merges and so is given its name, but does not split digits
        // first.
        let is_granite = name == "refact" && self.control_token("<|start_of_role|>").is_some();
        Preset::named(if is_granite { "gpt-2" } else { name })
            .ok_or_else(|| Error::UnknownPreTokenizer(name.into()))
    }

    fn byte_level(&self, name: &str, preset: &Preset) -> Result<ByteLevelBpe, Error> {
        // Kimi's first files have no merges. Their ids are tiktoken's ranks.
        let ranks = if name == "kimi-k2" && !self.has_merges()? {
            Ranks::Tokens((0..self.vocabulary.len() as u32).collect())
        } else {
            self.merges()?
        };
        let is_published = self.vocabulary.len() >= PUBLISHED_VOCABULARY_LEN;
        let nfc_key = if self.metadata.contains(keys::NORMALIZER_NFC) {
            keys::NORMALIZER_NFC
        } else {
            keys::NFC
        };
        Ok(ByteLevelBpe {
            pre_tokenizer: PreTokenizer::new(preset),
            ranks,
            unescapes_brackets: preset.unescapes_brackets,
            length_bound: LengthBound::new(self.vocabulary, |byte| {
                self.vocabulary.find(&[byte]).is_some()
            }),
            nfc: self
                .metadata
                .optional(nfc_key)?
                .unwrap_or(preset.nfc && is_published),
            ignore_merges: self
                .metadata
                .optional(keys::IGNORE_MERGES)?
                .unwrap_or(preset.ignore_merges),
        })
    }

    fn unigram(&self, unknown: Option<u32>) -> Result<Unigram, Error> {
        let metadata = self.metadata;
        let invalid = |key, problem: &str| Error::InvalidKey {
            key,
            problem: problem.into(),
        };
        // Stored as bytes, signed or not.
        let map = metadata.optional::<Vec<i64>>(keys::CHARACTER_MAP)?;
        let map: Vec<u8> = map.iter().flatten().map(|&byte| byte as u8).collect();
        let character_map = CharacterMap::parse(&map)
            .ok_or_else(|| invalid(keys::CHARACTER_MAP, "is not a SentencePiece character map"))?;
        let spaces = match metadata.optional(keys::SPACES)? {
            Some(name) => {
                Spaces::named(name).ok_or_else(|| invalid(keys::SPACES, "is no known rule"))?
            }
            None if metadata.optional(keys::COLLAPSE_SPACES)? == Some(true) => Spaces::Separate,
            None => Spaces::Keep,
        };
        let normalizer = Normalizer {
            nfc: metadata.optional(keys::NORMALIZER_NFC)?.unwrap_or(false),
            character_map,
            spaces,
            space_prefix: self.space_prefix()?,
            splits_words: metadata.optional(keys::SPLIT_WORDS)?.unwrap_or(true),
        };
        Ok(Unigram::new(
            self.vocabulary,
            self.scores()?,
            normalizer,
            unknown,
        ))
    }

    fn merges(&self) -> Result<Ranks, Error> {
        let merges = self.metadata.required::<&[String]>(keys::MERGES)?;
        Ranks::from_merges(
            merges.iter().map(String::as_str),
            self.vocabulary,
            self.encoding,
        )
    }

    fn has_merges(&self) -> Result<bool, Error> {
        let merges = self.metadata.optional::<&[String]>(keys::MERGES)?;
        Ok(merges.is_some_and(|merges| !merges.is_empty()))
    }

    fn merges_or_scores(&self) -> Result<Ranks, Error> {
        if self.has_merges()? {
            return self.merges();
        }
        Ok(Ranks::from_scores(&self.scores()?))
    }

    fn scores(&self) -> Result<Vec<f32>, Error> {
        let scores = self.metadata.required::<Vec<f32>>(keys::SCORES)?;
        check_len(keys::SCORES, scores.len(), self.vocabulary.len())?;
        Ok(scores)
    }

    fn space_prefix(&self) -> Result<SpacePrefix, Error> {
        if !self.metadata.contains(keys::METASPACE_SCHEME)
            && self.metadata.optional(keys::ADD_SPACE_PREFIX)? == Some(false)
        {
            return Ok(SpacePrefix::Never);
        }
        let key = if self.metadata.contains(keys::METASPACE_SCHEME) {
            keys::METASPACE_SCHEME
        } else {
            keys::PREPEND_SCHEME
        };
        Ok(self.scheme(key)?.unwrap_or(SpacePrefix::Always))
    }

    fn scheme(&self, key: &'static str) -> Result<Option<SpacePrefix>, Error> {
        match self.metadata.optional::<&str>(key)? {
            None => Ok(None),
            Some("always") => Ok(Some(SpacePrefix::UnlessPresent)),
            Some("first") => Ok(Some(SpacePrefix::FirstUnlessPresent)),
            Some("never") => Ok(Some(SpacePrefix::Never)),
            Some(other) => Err(Error::InvalidKey {
                key,
                problem: format!("is `{other}`, not `always`, `first` or `never`"),
            }),
        }
    }
}
