//! Python's methods: those that minijinja's pycompat lacks, then its own.

use minijinja::value::{ValueKind, from_args};
use minijinja::{Error, State, Value};

use super::invalid_operation;

pub fn call(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value, Error> {
    match (value.as_str(), method) {
        (Some(text), "removeprefix") => Ok(text.strip_prefix(only_text(args)?).unwrap_or(text).into()),
        (Some(text), "removesuffix") => Ok(text.strip_suffix(only_text(args)?).unwrap_or(text).into()),
        (Some(text), "partition") => {
            let separator = only_text(args)?;
            let parts = text.split_once(separator).map_or([text, "", ""], |(a, b)| [a, separator, b]);
            Ok(parts.into_iter().map(Value::from).collect())
        }
        (Some(text), "rpartition") => {
            let separator = only_text(args)?;
            let parts = text.rsplit_once(separator).map_or(["", "", text], |(a, b)| [a, separator, b]);
            Ok(parts.into_iter().map(Value::from).collect())
        }
        (Some(text), "rsplit") => {
            let (separator, max_splits): (&str, Option<i64>) = from_args(args)?;
            let max_parts = max_splits
                .and_then(|max| usize::try_from(max).ok())
                .map_or(usize::MAX, |max| max.saturating_add(1));
            let mut parts: Vec<Value> = text.rsplitn(max_parts, separator).map(Value::from).collect();
            parts.reverse();
            Ok(parts.into())
        }
        (Some(text), "index") => {
            let offset =
                text.find(only_text(args)?).ok_or_else(|| invalid_operation("substring not found"))?;
            Ok(text[..offset].chars().count().into())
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

fn only_text(args: &[Value]) -> Result<&str, Error> {
    from_args(args).map(|(text,)| text)
}

fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}
