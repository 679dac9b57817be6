//! A lower bound on a text's token count, computed without merging.

use crate::vocabulary::{TokenType, Vocabulary};

/// Bounds the length of the token that can start at any offset of a text.
pub struct LengthBound {
    /// The length of the longest token that starts with each two bytes, or one.
    longest: Vec<u16>,
    /// Whether each byte always ends up in a token that spells it.
    kept: [bool; 256],
}

impl LengthBound {
    pub fn new(vocabulary: &Vocabulary, is_kept: impl Fn(u8) -> bool) -> Self {
        let mut longest = vec![1u16; 1 << 16];
        for piece in vocabulary
            .ids_of(&[TokenType::Normal])
            .map(|id| vocabulary.piece(id))
        {
            if let &[first, second, ..] = piece {
                let entry = &mut longest[index(first, second)];
                *entry = (*entry).max(piece.len() as u16);
            }
        }
        Self {
            longest,
            kept: std::array::from_fn(|byte| is_kept(byte as u8)),
        }
    }

    /// No encoding of a text that starts with `bytes` has fewer tokens. Stops counting at `enough`.
    pub fn fewest_tokens(&self, mut bytes: impl Iterator<Item = u8>, enough: usize) -> usize {
        let Some(mut byte) = bytes.next() else {
            return 0;
        };
        let (mut tokens, mut covered, mut farthest) = (0, 0, 0);
        for (position, next) in bytes.enumerate() {
            farthest = farthest.max(position + usize::from(self.longest[index(byte, next)]));
            if position >= covered && self.kept[usize::from(byte)] {
                (tokens, covered) = (tokens + 1, farthest);
                if tokens >= enough {
                    break;
                }
            }
            byte = next;
        }
        tokens
    }
}

fn index(first: u8, second: u8) -> usize {
    usize::from(u16::from_be_bytes([first, second]))
}

/// The UTF-8 of `chars`.
pub fn utf8(chars: impl Iterator<Item = char>) -> impl Iterator<Item = u8> {
    chars.flat_map(|c| {
        let mut bytes = [0; 4];
        let len = c.encode_utf8(&mut bytes).len();
        bytes.into_iter().take(len)
    })
}
