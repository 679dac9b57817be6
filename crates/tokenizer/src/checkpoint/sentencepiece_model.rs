//! SentencePiece's model file: the few protocol buffer fields that BPE and Unigram need.

use std::path::Path;

use guanaco_gguf::Metadata;

use super::settings::Settings;
use super::table::{MAX_TOKENS, Table};
use super::{invalid, read_bytes, unsupported};
use crate::vocabulary::TokenType;
use crate::{Error, keys};

pub const FILE_NAMES: [&str; 3] = ["tokenizer.model", FAIRSEQ_FILE_NAME, "spiece.model"];
/// Despite its name, it holds a Unigram model.
const FAIRSEQ_FILE_NAME: &str = "sentencepiece.bpe.model";

const UNIGRAM_MODEL_TYPE: u64 = 1;
const BPE_MODEL_TYPE: u64 = 2;

pub fn import(
    path: &Path,
    settings: &Settings,
    table: &mut Table,
    metadata: &mut Metadata,
) -> Result<(), Error> {
    let bytes = read_bytes(path)?.unwrap_or_default();
    let mut model = ModelProto::parse(&bytes)
        .ok_or_else(|| invalid(path, "it is not a whole SentencePiece model"))?;
    let kind = match model.model_type {
        BPE_MODEL_TYPE if model.character_map.is_empty() => "llama",
        BPE_MODEL_TYPE => return Err(unsupported(path, "a normalisation table in BPE")),
        UNIGRAM_MODEL_TYPE => {
            let map = model.character_map;
            metadata.extend((!map.is_empty()).then_some((keys::CHARACTER_MAP, map)));
            metadata.set(keys::COLLAPSE_SPACES, model.collapses_spaces);
            "t5"
        }
        _ => return Err(unsupported(path, "a model other than BPE or Unigram")),
    };
    if path.ends_with(FAIRSEQ_FILE_NAME) {
        // How the ids are renumbered is up to the tokenizer's class.
        let by_model = (settings.model_type() == "xlm-roberta").then_some("XLMRobertaTokenizer");
        if settings.tokenizer_class().or(by_model) != Some("XLMRobertaTokenizer") {
            let feature = "a class other than XLMRobertaTokenizer without a tokenizer.json";
            return Err(unsupported(path, feature));
        }
        renumber_as_xlm_roberta(&mut model.pieces);
        metadata.extend([(keys::BOS, 0u32), (keys::PADDING, 1), (keys::EOS, 2)]);
        metadata.extend([keys::ADD_BOS, keys::ADD_EOS, keys::ADD_SEPARATOR].map(|key| (key, true)));
    }

    for (id, piece) in model.pieces.into_iter().enumerate() {
        if let Some(score) = table.scores_mut().get_mut(id) {
            *score = piece.score;
        }
        let text = if piece.kind == TokenType::UserDefined {
            table.as_matched(piece.text)
        } else {
            piece.text
        };
        table.set(id, text, piece.kind)?;
    }
    metadata.extend([(keys::MODEL, kind), (keys::PRE, "default")]);
    let configured = settings.tokenizer_config["add_prefix_space"].as_bool();
    metadata.set(
        keys::ADD_SPACE_PREFIX,
        configured.unwrap_or(model.adds_space_prefix),
    );
    Ok(())
}

/// XLM-R has its own four tokens in place of SentencePiece's first three, and a mask at the end.
fn renumber_as_xlm_roberta(pieces: &mut Vec<Piece>) {
    let special = |text: &str| Piece {
        text: text.into(),
        score: 0.0,
        kind: match text {
            "<unk>" => TokenType::Unknown,
            _ => TokenType::Control,
        },
    };
    let first = ["<s>", "<pad>", "</s>", "<unk>"].map(special);
    pieces.splice(..pieces.len().min(3), first);
    pieces.push(special("<mask>"));
}

struct Piece {
    text: String,
    score: f32,
    kind: TokenType,
}

struct ModelProto {
    pieces: Vec<Piece>,
    model_type: u64,
    character_map: Vec<u8>,
    collapses_spaces: bool,
    adds_space_prefix: bool,
}

impl ModelProto {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut model = Self {
            pieces: Vec::new(),
            model_type: UNIGRAM_MODEL_TYPE,
            character_map: Vec::new(),
            collapses_spaces: true,
            adds_space_prefix: true,
        };
        let mut has_trainer = false;
        for field in fields(bytes)? {
            match field {
                (1, Field::Bytes(piece)) => model.pieces.push(Piece::parse(piece)?),
                (2, Field::Bytes(trainer)) => {
                    has_trainer = true;
                    for field in fields(trainer)? {
                        if let (3, Field::Integer(model_type)) = field {
                            model.model_type = model_type;
                        }
                    }
                }
                (3, Field::Bytes(normalizer)) => {
                    for field in fields(normalizer)? {
                        match field {
                            (2, Field::Bytes(map)) => model.character_map = map.into(),
                            (3, Field::Integer(flag)) => model.adds_space_prefix = flag != 0,
                            (4, Field::Integer(flag)) => model.collapses_spaces = flag != 0,
                            _ => {}
                        }
                    }
                }
                _ => {}
            }
        }
        // The trainer's settings follow the pieces, so a file without them was cut short.
        has_trainer.then_some(model)
    }
}

impl Piece {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut piece = Self {
            text: String::new(),
            score: 0.0,
            kind: TokenType::Normal,
        };
        for field in fields(bytes)? {
            match field {
                (1, Field::Bytes(text)) => piece.text = str::from_utf8(text).ok()?.into(),
                (2, Field::Bytes(score)) => {
                    piece.score = f32::from_le_bytes(score.try_into().ok()?)
                }
                (3, Field::Integer(code)) => {
                    piece.kind = TokenType::from_code(code.try_into().ok()?)?
                }
                _ => {}
            }
        }
        Some(piece)
    }
}

enum Field<'a> {
    Integer(u64),
    /// Text, a nested message or a fixed-width number.
    Bytes(&'a [u8]),
}

/// A message's fields with their numbers.
fn fields(mut bytes: &[u8]) -> Option<Vec<(u64, Field<'_>)>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let tag = varint(&mut bytes)?;
        let field = match tag & 7 {
            0 => Field::Integer(varint(&mut bytes)?),
            1 => Field::Bytes(bytes.split_off(..8)?),
            2 => {
                let len = usize::try_from(varint(&mut bytes)?).ok()?;
                Field::Bytes(bytes.split_off(..len)?)
            }
            5 => Field::Bytes(bytes.split_off(..4)?),
            _ => return None,
        };
        fields.push((tag >> 3, field));
        // A model has a field for each token, and a few more.
        if fields.len() > 2 * MAX_TOKENS {
            return None;
        }
    }
    Some(fields)
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = bytes.split_off_first()?;
        value |= u64::from(byte & 0x7F) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}
