//! How each kind of vocabulary writes a token's bytes as text.

/// SentencePiece's visible space. GGUF also starts WordPiece's word-initial tokens with it.
pub const SPACE_MARK: &str = "▁";

#[derive(Clone, Copy, PartialEq)]
pub enum TokenEncoding {
    /// Every byte is one printable character, as in GPT-2.
    ByteLevel,
    /// Plain text with [`SPACE_MARK`] for a space.
    SpaceMarked,
    /// The inside of a Python bytes literal.
    Escaped,
}

impl TokenEncoding {
    /// Appends the bytes that `text` stands for. Returns false if `text` is not in this encoding,
    /// in which case no text encodes to the token.
    pub fn append_bytes(self, text: &str, bytes: &mut Vec<u8>) -> bool {
        let start = bytes.len();
        let well_formed = match self {
            Self::ByteLevel => text
                .chars()
                .try_for_each(|c| byte_level_byte(c).map(|byte| bytes.push(byte))),
            Self::SpaceMarked => append_unmarked(text, bytes),
            Self::Escaped => append_unescaped(text, true, bytes),
        };
        if well_formed.is_none() {
            bytes.truncate(start);
            bytes.extend_from_slice(text.as_bytes());
        }
        well_formed.is_some()
    }
}

/// Printable Latin-1 characters stand for themselves; the other 68 bytes count up from U+0100.
fn byte_level_byte(c: char) -> Option<u8> {
    let byte = match u32::from(c) {
        code @ (0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF) => code,
        code @ 0x100..=0x120 => code - 0x100,
        code @ 0x121..=0x142 => code - 0x121 + 0x7F,
        0x143 => 0xAD,
        _ => return None,
    };
    Some(byte as u8)
}

/// `bytes` as a byte-level vocabulary writes them.
pub fn byte_level_text(bytes: &[u8]) -> String {
    let written = |&byte: &u8| match u32::from(byte) {
        code @ 0..=0x20 => code + 0x100,
        code @ 0x7F..=0xA0 => code - 0x7F + 0x121,
        0xAD => 0x143,
        code => code,
    };
    bytes
        .iter()
        .map(written)
        .filter_map(char::from_u32)
        .collect()
}

fn append_unmarked(text: &str, bytes: &mut Vec<u8>) -> Option<()> {
    let mut rest = text.as_bytes();
    loop {
        rest = match rest {
            [] => return Some(()),
            [b' ', ..] => return None,
            [0xE2, 0x96, 0x81, after @ ..] => {
                bytes.push(b' ');
                after
            }
            [byte, after @ ..] => {
                bytes.push(*byte);
                after
            }
        };
    }
}

/// Decodes the inside of a Python literal. `\xNN` is a byte in a bytes literal and a character in a
/// string.
pub fn append_unescaped(text: &str, is_bytes: bool, bytes: &mut Vec<u8>) -> Option<()> {
    let mut rest = text;
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend_from_slice(plain.as_bytes());
        let (letter, after) = escape.split_at_checked(1)?;
        let digits = match letter {
            "x" => 2,
            "u" => 4,
            "U" => 8,
            _ => 0,
        };
        let (hex, after) = after.split_at_checked(digits)?;
        match letter {
            "t" => bytes.push(b'\t'),
            "n" => bytes.push(b'\n'),
            "r" => bytes.push(b'\r'),
            "\\" | "'" | "\"" => bytes.extend_from_slice(letter.as_bytes()),
            "x" if is_bytes => bytes.push(u8::from_str_radix(hex, 16).ok()?),
            _ => {
                let c = char::from_u32(u32::from_str_radix(hex, 16).ok()?)?;
                bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
            }
        }
        rest = after;
    }
    bytes.extend_from_slice(rest.as_bytes());
    Some(())
}

/// The byte of a fallback token such as `<0x0A>`.
pub fn fallback_byte(text: &str) -> Option<u8> {
    let hex = text
        .strip_prefix("<0x")?
        .strip_suffix('>')
        .filter(|hex| hex.len() == 2)?;
    u8::from_str_radix(hex, 16).ok()
}
