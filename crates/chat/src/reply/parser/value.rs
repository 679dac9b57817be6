//! Reads a value as models write them and gives compact JSON, with numbers digit for digit.
//!
//! Beyond JSON it takes Gemma's quotes and bare keys, Python's constants, and raw line breaks in
//! strings.

use serde_json::Value;

use super::cursor::{Cursor, ParseError, ParseResult};
use crate::reply::format::{GEMMA_QUOTE, GEMMA_STRING_ENDS};

/// Leaves room for the request around the arguments when a client sends them back.
const MAX_DEPTH: usize = 64;

pub fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

/// The keys and JSON values of an object whose `{` has been read.
pub fn members(cursor: &mut Cursor<'_>) -> ParseResult<Vec<(String, String)>> {
    members_at(cursor, 0)
}

pub fn object(cursor: &mut Cursor<'_>) -> ParseResult<String> {
    cursor.expect("{")?;
    Ok(join(&members(cursor)?))
}

pub fn join(members: &[(String, String)]) -> String {
    let members: Vec<String> = members
        .iter()
        .map(|(key, value)| format!("{}:{value}", quoted(key)))
        .collect();
    format!("{{{}}}", members.join(","))
}

pub fn any(cursor: &mut Cursor<'_>) -> ParseResult<String> {
    value(cursor, 0)
}

/// The JSON for a text that is exactly one value.
pub fn whole(text: &str) -> Option<String> {
    let mut cursor = Cursor::new(text.trim(), true);
    value(&mut cursor, 0).ok().filter(|_| cursor.is_at_end())
}

fn members_at(cursor: &mut Cursor<'_>, depth: usize) -> ParseResult<Vec<(String, String)>> {
    sequence(cursor, "}", |cursor| {
        let key = match string(cursor)? {
            None if cursor.eat(GEMMA_QUOTE)? => cursor.until(GEMMA_QUOTE)?.into(),
            Some(key) => key,
            None => cursor
                .take_while(|c| !":,{}[]<\"\n".contains(c))?
                .trim()
                .into(),
        };
        cursor.expect(":")?;
        Ok((key, value(cursor, depth + 1)?))
    })
}

/// Items with commas between them, up to `close`.
pub fn sequence<T>(
    cursor: &mut Cursor<'_>,
    close: &str,
    mut item: impl FnMut(&mut Cursor<'_>) -> ParseResult<T>,
) -> ParseResult<Vec<T>> {
    let mut items = Vec::new();
    while !cursor.eat_spaced(close)? {
        if !items.is_empty() {
            cursor.expect(",")?;
        }
        items.push(item(cursor)?);
    }
    Ok(items)
}

fn value(cursor: &mut Cursor<'_>, depth: usize) -> ParseResult<String> {
    if depth > MAX_DEPTH {
        return Err(ParseError::Invalid);
    }
    if let Some(text) = string(cursor)? {
        return Ok(quoted(&text));
    }
    if cursor.eat(GEMMA_QUOTE)? {
        return gemma_string(cursor).map(quoted);
    }
    if cursor.eat("{")? {
        return Ok(join(&members_at(cursor, depth)?));
    }
    if cursor.eat("[")? {
        return Ok(format!(
            "[{}]",
            sequence(cursor, "]", |cursor| value(cursor, depth + 1))?.join(",")
        ));
    }
    match cursor.take_while(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))? {
        "true" | "True" => Ok("true".into()),
        "false" | "False" => Ok("false".into()),
        "null" | "None" => Ok("null".into()),
        // Most readers of JSON refuse a number that is too large for a float.
        word if is_number(word) => Ok(match word.parse::<f64>() {
            Ok(number) if number.is_infinite() => format!("{:e}", 1e308f64.copysign(number)),
            _ => word.into(),
        }),
        _ => Err(ParseError::Invalid),
    }
}

fn is_number(word: &str) -> bool {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = word.strip_prefix('-').unwrap_or(word);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
    let exponent = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
    [whole, fraction, exponent].into_iter().all(is_digits)
        && (whole == "0" || !whole.starts_with('0'))
}

/// From after the opening marker. A string may contain the marker, unless what follows would end
/// the value.
fn gemma_string<'a>(cursor: &mut Cursor<'a>) -> ParseResult<&'a str> {
    let start = cursor.clone();
    loop {
        cursor.until(GEMMA_QUOTE)?;
        let mut ends = GEMMA_STRING_ENDS.iter();
        if cursor.is_at_end()
            || ends.try_fold(false, |found, end| Ok(found || cursor.clone().eat(end)?))?
        {
            let text = cursor.since(&start);
            return Ok(&text[..text.len() - GEMMA_QUOTE.len()]);
        }
    }
}

fn string(cursor: &mut Cursor<'_>) -> ParseResult<Option<String>> {
    if !cursor.eat_spaced("\"")? {
        return Ok(None);
    }
    let mut json = String::from('"');
    loop {
        match cursor.next_char()? {
            '"' => return serde_json::from_str(&(json + "\"")).map_err(|_| ParseError::Invalid),
            '\\' => json.extend(['\\', cursor.next_char()?]),
            c if c < ' ' => json += &format!("\\u{:04x}", u32::from(c)),
            c => json.push(c),
        }
    }
}
