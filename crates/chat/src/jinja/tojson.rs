//! The `tojson` filter, which in transformers is Python's `json.dumps`.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

use super::print::python_float;
use super::{MAX_PROMPT_BYTES, MAX_VALUE_DEPTH, invalid_operation};
use crate::escape;

const MAX_INDENT: usize = 1024;

pub fn tojson(
    state: &State,
    value: &Value,
    ensure_ascii: Option<&Value>,
    kwargs: Kwargs,
) -> Result<String, Error> {
    let flag = |name| {
        kwargs
            .get::<Option<Value>>(name)
            .map(|value| value.is_some_and(|value| value.is_true()))
    };
    let indent = match kwargs.get::<Option<Value>>("indent")? {
        None => None,
        Some(indent) => Some(match indent.as_str() {
            Some(text) => text.to_owned(),
            None => " ".repeat(
                usize::try_from(i64::try_from(indent)?)
                    .unwrap_or(0)
                    .min(MAX_INDENT),
            ),
        }),
    };
    let (item_separator, key_separator) = match kwargs.get::<Option<Value>>("separators")? {
        Some(pair) => (
            pair.get_item_by_index(0)?.to_string(),
            pair.get_item_by_index(1)?.to_string(),
        ),
        None => (
            if indent.is_some() { "," } else { ", " }.to_owned(),
            ": ".to_owned(),
        ),
    };
    let mut writer = Writer {
        state,
        ensure_ascii: flag("ensure_ascii")? || ensure_ascii.is_some_and(Value::is_true),
        sort_keys: flag("sort_keys")?,
        indent,
        item_separator,
        key_separator,
        json: String::new(),
    };
    kwargs.assert_all_used()?;
    writer.value(value, 0)?;
    Ok(writer.json)
}

struct Writer<'a, 'template, 'env> {
    state: &'a State<'template, 'env>,
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    item_separator: String,
    key_separator: String,
    json: String,
}

impl Writer<'_, '_, '_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        self.state.consume_fuel(1)?;
        self.check_size()?;
        if depth > MAX_VALUE_DEPTH {
            return Err(invalid_operation("tojson: the value is nested too deeply"));
        }
        match (value.as_str(), value.kind()) {
            (Some(text), _) => self.string(text),
            (_, ValueKind::Seq | ValueKind::Iterable) => {
                self.container(
                    ['[', ']'],
                    value.try_iter()?.map(|item| (None, item)),
                    depth,
                )?;
            }
            (_, ValueKind::Map) => {
                let mut keys: Vec<Value> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                let entries = keys
                    .iter()
                    .map(|key| (Some(key), value.get_item(key).unwrap_or_default()));
                self.container(['{', '}'], entries, depth)?;
            }
            _ => self.json += &scalar(value)?,
        }
        Ok(())
    }

    fn container<'k>(
        &mut self,
        [open, close]: [char; 2],
        entries: impl Iterator<Item = (Option<&'k Value>, Value)>,
        depth: usize,
    ) -> Result<(), Error> {
        self.json.push(open);
        let mut is_empty = true;
        for (key, value) in entries {
            if !std::mem::take(&mut is_empty) {
                self.json += &self.item_separator;
            }
            self.new_line(depth + 1)?;
            if let Some(key) = key {
                self.string(
                    &key.as_str()
                        .map_or_else(|| scalar(key), |text| Ok(text.to_owned()))?,
                );
                self.json += &self.key_separator;
            }
            self.value(&value, depth + 1)?;
        }
        if !is_empty {
            self.new_line(depth)?;
        }
        self.json.push(close);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) -> Result<(), Error> {
        let Some(indent) = &self.indent else {
            return Ok(());
        };
        self.json.push('\n');
        for _ in 0..depth {
            self.json += indent;
            self.check_size()?;
        }
        Ok(())
    }

    fn string(&mut self, text: &str) {
        for c in serde_json::Value::from(text).to_string().chars() {
            // The marks that escape control tokens must pass through unchanged.
            if self.ensure_ascii && c > '~' && !escape::is_mark(c) {
                self.json.extend(
                    c.encode_utf16(&mut [0; 2])
                        .iter()
                        .map(|unit| format!("\\u{unit:04x}")),
                );
            } else {
                self.json.push(c);
            }
        }
    }

    fn check_size(&self) -> Result<(), Error> {
        if self.json.len() > MAX_PROMPT_BYTES {
            Err(ErrorKind::OutOfFuel.into())
        } else {
            Ok(())
        }
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::None => Ok("null".into()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number if value.is_integer() => Ok(value.to_string()),
        ValueKind::Number => f64::try_from(value.clone()).map(python_float),
        kind => Err(invalid_operation(format!(
            "tojson: a value of the kind {kind} has no JSON form"
        ))),
    }
}
