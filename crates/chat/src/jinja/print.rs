//! Values as Python's `str` and `repr` write them.

use std::fmt::Write;

use minijinja::value::ValueKind;
use minijinja::{Error, State, Value};

use super::cost;
use crate::escape;

/// A value that minijinja prints as Python prints `value`.
pub fn printable(state: &State, value: &Value) -> Result<Value, Error> {
    if value.as_object().is_none() && (!value.is_number() || value.is_integer()) {
        return Ok(value.clone());
    }
    cost::charge_read(state, std::slice::from_ref(value), 1)?;
    let mut text = String::new();
    represent(value, &mut text)?;
    Ok(text.into())
}

pub fn text(state: &State, value: &Value) -> Result<String, Error> {
    Ok(printable(state, value)?.to_string())
}

fn represent(value: &Value, text: &mut String) -> Result<(), Error> {
    let [open, close] = match (value.as_str(), value.kind()) {
        (Some(string), _) => return quote(string, text),
        (_, ValueKind::Number) if !value.is_integer() => {
            return Ok(text.write_str(&python_float(value.clone().try_into()?))?);
        }
        _ if value.is_tuple() => ["(", if value.len() == Some(1) { ",)" } else { ")" }],
        (_, ValueKind::Seq | ValueKind::Iterable) => ["[", "]"],
        (_, ValueKind::Map) => ["{", "}"],
        _ => return Ok(write!(text, "{value}")?),
    };
    text.push_str(open);
    for (index, item) in value.try_iter()?.enumerate() {
        text.push_str(if index > 0 { ", " } else { "" });
        represent(&item, text)?;
        if value.kind() == ValueKind::Map {
            text.push_str(": ");
            represent(&value.get_item(&item)?, text)?;
        }
    }
    Ok(text.write_str(close)?)
}

fn quote(string: &str, text: &mut String) -> Result<(), Error> {
    let quote = if string.contains('\'') && !string.contains('"') {
        '"'
    } else {
        '\''
    };
    text.push(quote);
    for c in string.chars() {
        match u32::from(c) {
            _ if c == quote || "\\\n\r\t".contains(c) => write!(text, "{}", c.escape_default())?,
            _ if is_printable(c) => text.push(c),
            code @ ..=0xff => write!(text, "\\x{code:02x}")?,
            code @ ..=0xffff => write!(text, "\\u{code:04x}")?,
            code => write!(text, "\\U{code:08x}")?,
        }
    }
    text.push(quote);
    Ok(())
}

/// Rust escapes the same characters as Python, except at the start of a text.
fn is_printable(c: char) -> bool {
    (' '..='~').contains(&c) || escape::is_mark(c) || format!("a{c}").escape_debug().count() == 2
}

/// Rust switches to an exponent at the same sizes as Python, but writes it without sign or padding.
pub fn python_float(number: f64) -> String {
    let text = format!("{number:?}").replace("inf", "Infinity");
    match text
        .split_once('e')
        .map(|(digits, exponent)| (digits, exponent.parse::<i32>()))
    {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}
