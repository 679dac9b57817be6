//! Reads a value as models write them and gives compact JSON, with numbers digit for digit.
//!
//! Beyond JSON it takes bare keys, Python's constants, raw line breaks in strings, and a
//! [`Dialect`]'s own strings.

use serde_json::Value;

use super::cursor::{Cursor, ParseError, ParseResult};

/// Leaves room for the request around the arguments when a client sends them back.
const MAX_DEPTH: usize = 64;

/// Reads a string as a format writes one, if one comes after any white space. It is told whether
/// that is a key.
#[derive(Clone, Copy)]
pub struct Dialect(pub fn(&mut Cursor<'_>, bool) -> ParseResult<Option<String>>);

pub const JSON: Dialect = Dialect(|_, _| Ok(None));

impl Dialect {
    /// The keys and JSON values of an object whose `{` has been read.
    pub fn members(self, cursor: &mut Cursor<'_>) -> ParseResult<Vec<(String, String)>> {
        self.members_at(cursor, 0)
    }

    pub fn object(self, cursor: &mut Cursor<'_>) -> ParseResult<String> {
        cursor.expect("{")?;
        Ok(join(&self.members(cursor)?))
    }

    pub fn any(self, cursor: &mut Cursor<'_>) -> ParseResult<String> {
        self.value(cursor, 0)
    }

    /// The JSON for a text that is exactly one value.
    pub fn whole(self, text: &str) -> Option<String> {
        let mut cursor = Cursor::new(text.trim(), true);
        self.any(&mut cursor).ok().filter(|_| cursor.is_at_end())
    }

    fn members_at(
        self,
        cursor: &mut Cursor<'_>,
        depth: usize,
    ) -> ParseResult<Vec<(String, String)>> {
        sequence(cursor, "}", |cursor| {
            let key = match self.string(cursor, true)? {
                Some(key) => key,
                None => cursor
                    .take_while(|c| !":,{}[]<\"\n".contains(c))?
                    .trim()
                    .into(),
            };
            cursor.expect(":")?;
            Ok((key, self.value(cursor, depth + 1)?))
        })
    }

    fn value(self, cursor: &mut Cursor<'_>, depth: usize) -> ParseResult<String> {
        if depth > MAX_DEPTH {
            Err(ParseError::Invalid)
        } else if let Some(text) = self.string(cursor, false)? {
            Ok(quoted(&text))
        } else if cursor.eat("{")? {
            Ok(join(&self.members_at(cursor, depth)?))
        } else if cursor.eat("[")? {
            let items = sequence(cursor, "]", |cursor| self.value(cursor, depth + 1))?;
            Ok(format!("[{}]", items.join(",")))
        } else {
            scalar(cursor)
        }
    }

    fn string(self, cursor: &mut Cursor<'_>, is_key: bool) -> ParseResult<Option<String>> {
        match self.0(cursor, is_key)? {
            None => json_string(cursor),
            own => Ok(own),
        }
    }
}

pub fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

pub fn join(members: &[(String, String)]) -> String {
    let members: Vec<String> = members
        .iter()
        .map(|(key, value)| format!("{}:{value}", quoted(key)))
        .collect();
    format!("{{{}}}", members.join(","))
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

fn scalar(cursor: &mut Cursor<'_>) -> ParseResult<String> {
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

fn json_string(cursor: &mut Cursor<'_>) -> ParseResult<Option<String>> {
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
