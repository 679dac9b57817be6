//! Changes one value of a JSON text, and mostly leaves it JSON.

use serde_json::{Value, json};

use super::{Picker, bytes};

pub fn mutate(text: &mut Vec<u8>, picker: &mut Picker<'_>) {
    match serde_json::from_slice(text) {
        Ok(mut json) if !picker.one_in(16) => {
            descend(&mut json, picker);
            *text = json.to_string().into();
        }
        _ => bytes::text(text, picker),
    }
}

fn descend(json: &mut Value, picker: &mut Picker<'_>) {
    let goes_on = !picker.one_in(4);
    match json {
        Value::Array(items) if goes_on && !items.is_empty() => {
            let at = picker.below(items.len());
            descend(&mut items[at], picker);
        }
        Value::Object(fields) if goes_on && !fields.is_empty() => {
            let at = picker.below(fields.len());
            descend(fields.values_mut().nth(at).unwrap(), picker);
        }
        _ if picker.one_in(6) => *json = any(picker),
        _ => change(json, picker),
    }
}

/// Keeps the type.
fn change(json: &mut Value, picker: &mut Picker<'_>) {
    match json {
        Value::Null => *json = any(picker),
        Value::Bool(flag) => *flag = !*flag,
        Value::Number(old) => *json = number(old.as_u64().unwrap_or(1), picker),
        Value::String(text) if picker.one_in(2) => *text = picker.word().into(),
        Value::String(text) => {
            let mut changed = text.clone().into_bytes();
            bytes::text(&mut changed, picker);
            *text = String::from_utf8_lossy(&changed).into();
        }
        Value::Array(items) => match (picker.below(items.len()), picker.below(5)) {
            (at, 0) => items.truncate(at),
            (at, 1) if at < items.len() => drop(items.remove(at)),
            (at, 2) if at < items.len() => items.push(items[at].clone()),
            (_, 3) => items.reverse(),
            (at, _) => items.insert(at, any(picker)),
        },
        Value::Object(fields) => {
            let old = fields
                .keys()
                .nth(picker.below(fields.len()))
                .cloned()
                .filter(|_| picker.one_in(3));
            let old = old.and_then(|key| fields.shift_remove(&key));
            match (old, picker.below(3)) {
                (Some(_), 0 | 1) => None,
                (Some(value), _) => fields.insert(picker.word().into(), value),
                (None, 0) => fields.insert(picker.word().into(), any(picker)),
                (None, _) => field(picker).and_then(|(key, value)| fields.insert(key, value)),
            };
        }
    }
}

fn field(picker: &mut Picker<'_>) -> Option<(String, Value)> {
    picker
        .mutator
        .fields
        .get(picker.below(picker.mutator.fields.len()))
        .cloned()
}

fn number(old: u64, picker: &mut Picker<'_>) -> Value {
    match picker.below(8) {
        0 => json!(picker.float()),
        1 => json!(picker.pick(&[-1.0, 0.999, 1e-300, 1e300, -1e300])),
        2 => json!(picker.number(old) as i64),
        _ => json!(picker.number(old)),
    }
}

fn any(picker: &mut Picker<'_>) -> Value {
    match picker.below(10) {
        0 => picker
            .pick(&[json!(null), json!(""), json!([]), json!({})])
            .clone(),
        1 => json!(picker.one_in(2)),
        2..5 => number(1, picker),
        5 | 6 => json!(picker.word()),
        7 => json!([any(picker)]),
        _ => field(picker).map_or(Value::Null, |(_, value)| value),
    }
}
