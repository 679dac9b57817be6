//! Reads a text file as its author meant it, whichever system saved it.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow};

/// `-` is standard input.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut piped = vec![];
    let bytes = if path == "-" { io::stdin().read_to_end(&mut piped).map(|_| piped) } else { fs::read(path) };
    bytes.with_context(|| format!("cannot read {}", path.display()))
}

/// Takes UTF-8, or UTF-16 with a byte order mark. The mark is dropped, and CRLF becomes LF.
pub fn read(path: &Path) -> Result<String> {
    let text = decode(read_bytes(path)?).map_err(|problem| anyhow!("{} {problem}", path.display()))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(&text).replace("\r\n", "\n"))
}

fn decode(bytes: Vec<u8>) -> Result<String, String> {
    let unit = match bytes.first_chunk() {
        Some([0xff, 0xfe]) => u16::from_le_bytes,
        Some([0xfe, 0xff]) => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes).map_err(|error| {
                let offset = error.utf8_error().valid_up_to();
                format!("is not valid UTF-8 at byte {offset}; convert it to UTF-8 first")
            });
        }
    };
    let (pairs, odd) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
    text.ok().filter(|_| odd.is_empty()).ok_or_else(|| "is not valid UTF-16".into())
}
