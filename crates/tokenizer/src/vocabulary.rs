//! The vocabulary: each id's bytes and token type, and the lookup from bytes to an id.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::token_encoding::{TokenEncoding, fallback_byte};

/// A token's type, numbered as in `tokenizer.ggml.token_type` and in SentencePiece's files.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenType {
    Normal = 1,
    Unknown = 2,
    Control = 3,
    /// Matched whole wherever the text spells it.
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

impl TokenType {
    pub fn from_code(code: i64) -> Option<Self> {
        Some(match code {
            1 => Self::Normal,
            2 => Self::Unknown,
            3 => Self::Control,
            4 => Self::UserDefined,
            0 | 5 => Self::Unused,
            6 => Self::Byte,
            _ => return None,
        })
    }
}

pub struct Vocabulary {
    bytes: Vec<u8>,
    /// Token `id` is `bytes[offsets[id]..offsets[id + 1]]`.
    offsets: Vec<usize>,
    kinds: Vec<TokenType>,
    /// The tokens that ordinary text can encode to, by their bytes.
    ordinary: HashTable<u32>,
    hasher: RandomState,
}

impl Vocabulary {
    pub fn new<'a>(
        texts: impl Iterator<Item = &'a str>,
        kinds: Vec<TokenType>,
        encoding: TokenEncoding,
    ) -> Self {
        let mut bytes = Vec::new();
        let mut offsets = Vec::with_capacity(kinds.len() + 1);
        let mut ordinary_ids = Vec::with_capacity(kinds.len());
        offsets.push(0);
        for (id, (text, kind)) in (0u32..).zip(texts.zip(&kinds)) {
            match kind {
                TokenType::Normal => {
                    if encoding.append_bytes(text, &mut bytes) {
                        ordinary_ids.push(id);
                    }
                }
                TokenType::Byte => bytes.extend(fallback_byte(text)),
                TokenType::Unused => {}
                TokenType::Unknown | TokenType::Control | TokenType::UserDefined => {
                    bytes.extend_from_slice(text.as_bytes())
                }
            }
            offsets.push(bytes.len());
        }

        let hasher = RandomState::default();
        let piece = |id: u32| &bytes[offsets[id as usize]..offsets[id as usize + 1]];
        let hash = |&id: &u32| hasher.hash_one(piece(id));
        let mut ordinary = HashTable::with_capacity(ordinary_ids.len());
        for id in ordinary_ids {
            // Only the first of equal tokens, or each would have to probe past all the others.
            ordinary
                .entry(hash(&id), |&other| piece(other) == piece(id), hash)
                .or_insert(id);
        }
        Self {
            bytes,
            offsets,
            kinds,
            ordinary,
            hasher,
        }
    }

    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    /// Empty for an unused or out-of-range id.
    pub fn piece(&self, id: u32) -> &[u8] {
        match self.offsets.get(id as usize..) {
            Some(&[start, end, ..]) => &self.bytes[start..end],
            _ => &[],
        }
    }

    pub fn kind(&self, id: u32) -> TokenType {
        self.kinds
            .get(id as usize)
            .copied()
            .unwrap_or(TokenType::Unused)
    }

    pub fn ids_of<'a>(&'a self, kinds: &'a [TokenType]) -> impl Iterator<Item = u32> + 'a {
        (0..)
            .zip(&self.kinds)
            .filter(|(_, kind)| kinds.contains(kind))
            .map(|(id, _)| id)
    }

    /// The ordinary token with these bytes.
    pub fn find(&self, piece: &[u8]) -> Option<u32> {
        self.ordinary
            .find(self.hasher.hash_one(piece), |&id| self.piece(id) == piece)
            .copied()
    }
}
