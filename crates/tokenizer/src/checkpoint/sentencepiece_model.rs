//! SentencePiece's tokenizer.model: the few protocol buffer fields that a BPE model needs.

use std::path::Path;

use guanaco_gguf::Metadata;

use super::settings::Settings;
use super::table::{MAX_TOKENS, Table};
use super::{invalid, read_bytes, unsupported};
use crate::vocabulary::TokenType;
use crate::{Error, keys};

const BPE_MODEL_TYPE: u64 = 2;

pub fn import(
    path: &Path,
    settings: &Settings,
    table: &mut Table,
    metadata: &mut Metadata,
) -> Result<(), Error> {
    let bytes = read_bytes(path)?.unwrap_or_default();
    let model = ModelProto::parse(&bytes)
        .ok_or_else(|| invalid(path, "it is not a whole SentencePiece model"))?;
    if !model.is_bpe {
        return Err(unsupported(path, "a SentencePiece model other than BPE"));
    }
    if model.maps_characters {
        return Err(unsupported(path, "a normalisation table"));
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
    metadata.extend([(keys::MODEL, "llama"), (keys::PRE, "default")]);
    let configured = settings.tokenizer_config["add_prefix_space"].as_bool();
    metadata.set(
        keys::ADD_SPACE_PREFIX,
        configured.unwrap_or(model.adds_space_prefix),
    );
    Ok(())
}

struct Piece {
    text: String,
    score: f32,
    kind: TokenType,
}

struct ModelProto {
    pieces: Vec<Piece>,
    is_bpe: bool,
    maps_characters: bool,
    adds_space_prefix: bool,
}

impl ModelProto {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut model = Self {
            pieces: Vec::new(),
            is_bpe: false,
            maps_characters: false,
            adds_space_prefix: true,
        };
        let mut has_trainer = false;
        for field in fields(bytes)? {
            match field {
                (1, Field::Bytes(piece)) => model.pieces.push(Piece::parse(piece)?),
                (2, Field::Bytes(trainer)) => {
                    has_trainer = true;
                    model.is_bpe = fields(trainer)?.contains(&(3, Field::Integer(BPE_MODEL_TYPE)));
                }
                (3, Field::Bytes(normalizer)) => {
                    let normalizer = fields(normalizer)?;
                    model.maps_characters = normalizer
                        .iter()
                        .any(|field| matches!(field, (2, Field::Bytes([_, ..]))));
                    model.adds_space_prefix = !normalizer.contains(&(3, Field::Integer(0)));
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

#[derive(PartialEq)]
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
