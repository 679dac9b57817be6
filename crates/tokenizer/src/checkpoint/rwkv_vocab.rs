//! RWKV World's vocabulary file. Each line has an id, a Python literal and its length in bytes.

use std::path::Path;

use guanaco_gguf::Metadata;

use super::table::Table;
use super::{invalid, read_text};
use crate::token_encoding::append_unescaped;
use crate::vocabulary::TokenType;
use crate::{Error, keys};

pub fn import(path: &Path, table: &mut Table, metadata: &mut Metadata) -> Result<(), Error> {
    table.set(0, "<s>".into(), TokenType::Control)?;
    let text = read_text(path)?.unwrap_or_default();
    for (number, line) in (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.trim().is_empty())
    {
        let (id, bytes) = parse_line(line).ok_or_else(|| {
            invalid(
                path,
                format!("line {number} is not an id, a literal and its length"),
            )
        })?;
        table.set(id, escape(&bytes), TokenType::Normal)?;
    }

    metadata.set(keys::MODEL, "rwkv");
    metadata.extend([(keys::BOS, 0u32), (keys::EOS, 0)]);
    // The World models end a turn with a blank line.
    metadata.extend(table.find(r"\n\n").map(|id| (keys::EOT, id as u32)));
    metadata.set(keys::CHAT_TEMPLATE, "rwkv-world");
    Ok(())
}

fn parse_line(line: &str) -> Option<(usize, Vec<u8>)> {
    let (id, rest) = line.split_once(' ')?;
    let (literal, len) = rest.rsplit_once(' ')?;
    let quoted = literal.strip_prefix('b').unwrap_or(literal);
    let inside = ['\'', '"']
        .into_iter()
        .find_map(|quote| quoted.strip_prefix(quote)?.strip_suffix(quote))?;
    let mut bytes = Vec::new();
    append_unescaped(inside, literal.starts_with('b'), &mut bytes)?;
    (len.parse() == Ok(bytes.len())).then_some((id.parse().ok()?, bytes))
}

/// As Python's `repr` does: it escapes a quote only if the text has both kinds.
fn escape(bytes: &[u8]) -> String {
    let mut text = String::new();
    for &byte in bytes {
        if byte == b'"' || byte == b'\'' && !bytes.contains(&b'"') {
            text.push(byte.into());
        } else {
            text.extend(byte.escape_ascii().map(char::from));
        }
    }
    text
}
