//! Python's methods: those that minijinja's pycompat lacks, then its own.

use minijinja::value::{Kwargs, ValueKind, from_args};
use minijinja::{Error, ErrorKind, State, Value};

use super::{cost, invalid_operation};

/// minijinja charges for a list only once it is made.
const MAX_PARTS: usize = 1 << 20;
const LINE_ENDS: [char; 10] = [
    '\n', '\r', '\x0b', '\x0c', '\x1c', '\x1d', '\x1e', '\u{85}', '\u{2028}', '\u{2029}',
];

pub fn call(
    state: &mut State,
    value: &Value,
    method: &str,
    args: &[Value],
) -> Result<Value, Error> {
    match (value.as_str(), method) {
        (Some(text), "removeprefix") => {
            Ok(text.strip_prefix(only_text(args)?).unwrap_or(text).into())
        }
        (Some(text), "removesuffix") => {
            Ok(text.strip_suffix(only_text(args)?).unwrap_or(text).into())
        }
        (Some(text), "partition") => {
            let separator = only_text(args)?;
            let parts = text
                .split_once(separator)
                .map_or([text, "", ""], |(a, b)| [a, separator, b]);
            Ok(parts.into_iter().map(Value::from).collect())
        }
        (Some(text), "rpartition") => {
            let separator = only_text(args)?;
            let parts = text
                .rsplit_once(separator)
                .map_or(["", "", text], |(a, b)| [a, separator, b]);
            Ok(parts.into_iter().map(Value::from).collect())
        }
        (Some(text), "split" | "rsplit") => split(text, method == "rsplit", args),
        (Some(text), "find" | "rfind" | "index" | "rindex") => {
            match find(text, method.starts_with('r'), args)? {
                Some(index) => Ok(index.into()),
                None if method.ends_with("find") => Ok((-1).into()),
                None => Err(invalid_operation("substring not found")),
            }
        }
        (Some(text), "ljust" | "rjust" | "center") => {
            let (width, fill): (i64, Option<char>) = from_args(args)?;
            pad(state, text, method, width, fill.unwrap_or(' ')).map(Value::from)
        }
        (Some(text), "strip" | "lstrip" | "rstrip") => {
            let (chars,): (Option<&str>,) = from_args(args)?;
            Ok(strip(text, method, chars).into())
        }
        (Some(text), "splitlines") => {
            let (keep_ends,): (Option<bool>,) = from_args(args)?;
            state.consume_fuel(text.matches(LINE_ENDS).count() as u64)?;
            Ok(lines(text, keep_ends == Some(true))
                .map(Value::from)
                .collect())
        }
        (Some(text), "title") => {
            let mut follows_letter = false;
            let recase = |c: char| match std::mem::replace(
                &mut follows_letter,
                c.is_lowercase() || c.is_uppercase(),
            ) {
                true => c.to_lowercase().to_string(),
                false => c.to_uppercase().to_string(),
            };
            Ok(text.chars().map(recase).collect::<String>().into())
        }
        (Some(_), "casefold") => call(state, value, "lower", args),
        (Some(_), "isdecimal") => call(state, value, "isdigit", args),
        (Some(text), "zfill") => {
            let (width,): (i64,) = from_args(args)?;
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
            let digits = pad(
                state,
                digits,
                "rjust",
                width.saturating_sub(sign.len() as i64),
                '0',
            )?;
            Ok([sign, &digits].concat().into())
        }
        (None, "index") if is_list(value) => {
            let (wanted,): (&Value,) = from_args(args)?;
            for (index, item) in value.try_iter()?.enumerate() {
                state.consume_fuel(1)?;
                if item == *wanted {
                    return Ok(index.into());
                }
            }
            Err(invalid_operation("the item is not in the list"))
        }
        // Templates cannot change either, so a copy is the thing itself.
        (None, "copy") if is_list(value) || value.kind() == ValueKind::Map => Ok(value.clone()),
        _ => minijinja_contrib::pycompat::unknown_method_callback(state, value, method, args),
    }
}

fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}

pub fn strip<'a>(text: &'a str, method: &str, chars: Option<&str>) -> &'a str {
    let goes = |c| chars.map_or_else(|| is_space(c), |chars| chars.contains(c));
    match method {
        "lstrip" => text.trim_start_matches(goes),
        "rstrip" => text.trim_end_matches(goes),
        _ => text.trim_matches(goes),
    }
}

pub fn lines(mut text: &str, keep_ends: bool) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (len, end) = text
            .match_indices(LINE_ENDS)
            .next()
            .unwrap_or((text.len(), ""));
        let end_len = if text[len..].starts_with("\r\n") {
            2
        } else {
            end.len()
        };
        let (line, rest) = text.split_at(len + end_len);
        text = rest;
        (!line.is_empty()).then(|| if keep_ends { line } else { &line[..len] })
    })
}

fn split(text: &str, from_end: bool, args: &[Value]) -> Result<Value, Error> {
    let (separator, max_splits, kwargs): (Option<&str>, Option<i64>, Kwargs) = from_args(args)?;
    let (separator, max_splits) = (
        separator.or(kwargs.get("sep")?),
        max_splits.or(kwargs.get("maxsplit")?),
    );
    kwargs.assert_all_used()?;
    let max_splits = max_splits
        .and_then(|max| usize::try_from(max).ok())
        .unwrap_or(usize::MAX);
    if separator == Some("") {
        return Err(invalid_operation("empty separator"));
    }
    let mut parts = Vec::new();
    let mut rest = text;
    loop {
        if separator.is_none() {
            rest = if from_end {
                rest.trim_end_matches(is_space)
            } else {
                rest.trim_start_matches(is_space)
            };
        }
        let halves = match (separator, from_end) {
            _ if parts.len() == max_splits => None,
            (Some(separator), false) => rest.split_once(separator),
            (None, false) => rest.split_once(is_space),
            (Some(separator), true) => rest.rsplit_once(separator).map(|(rest, part)| (part, rest)),
            (None, true) => rest.rsplit_once(is_space).map(|(rest, part)| (part, rest)),
        };
        let Some((part, after)) = halves else { break };
        if parts.len() == MAX_PARTS {
            return Err(ErrorKind::OutOfFuel.into());
        }
        parts.push(Value::from(part));
        rest = after;
    }
    parts.extend((separator.is_some() || !rest.is_empty()).then(|| Value::from(rest)));
    if from_end {
        parts.reverse();
    }
    Ok(parts.into())
}

/// Python counts characters, and from the end if an index is negative.
fn find(text: &str, from_end: bool, args: &[Value]) -> Result<Option<usize>, Error> {
    let (wanted, start, end): (&str, Option<i64>, Option<i64>) = from_args(args)?;
    let offset = |index: i64| {
        let mut offsets = text.char_indices().map(|(offset, _)| offset);
        match usize::try_from(index) {
            Ok(index) => offsets.nth(index).unwrap_or(text.len()),
            Err(_) => offsets.nth_back(!index as usize).unwrap_or(0),
        }
    };
    let (start, end) = (start.map_or(0, offset), end.map_or(text.len(), offset));
    let found = text.get(start..end).and_then(|part| {
        if from_end {
            part.rfind(wanted)
        } else {
            part.find(wanted)
        }
    });
    Ok(found.map(|offset| text[..start + offset].chars().count()))
}

pub fn pad(
    state: &State,
    text: &str,
    method: &str,
    width: i64,
    fill: char,
) -> Result<String, Error> {
    let width = usize::try_from(width).unwrap_or(0);
    cost::charge_bytes(state, width)?;
    let missing = width.saturating_sub(text.chars().count());
    let before = match method {
        "ljust" => 0,
        "rjust" => missing,
        _ => missing / 2 + (missing & width & 1),
    };
    let fill = fill.to_string();
    Ok([&fill.repeat(before), text, &fill.repeat(missing - before)].concat())
}

fn only_text(args: &[Value]) -> Result<&str, Error> {
    from_args(args).map(|(text,)| text)
}

fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}
