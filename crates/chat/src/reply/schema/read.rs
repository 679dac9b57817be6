//! Checks a client's schema and keeps only what constrains a value.

use std::collections::HashMap;

use regex_syntax::ast::ErrorKind;
use serde_json::{Map, Value, json};

use super::{DEFINITIONS, Purpose, Schema, Type};
use crate::reply::request::RequestError;

/// Counts references too, since llguidance follows them on the stack.
const MAX_DEPTH: usize = 64;
/// llguidance spends a rule on each item of a bounded array.
const MAX_ITEMS: u64 = 1024;
/// It spends lexer states on each character of a bounded string, and would run out within a long one.
const MAX_COUNTED_LENGTH: u64 = 8192;

const FORMATS: &[&str] =
    &["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"];
const OUTLINE: &[&str] =
    &["$ref", "type", "const", "enum", "properties", "required", "items", "anyOf", "oneOf"];
const UNENFORCEABLE: &[&str] = &[
    "not",
    "if",
    "contains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "unevaluatedItems",
    "unevaluatedProperties",
    "$dynamicRef",
    "$recursiveRef",
];

impl Schema {
    pub fn read(source: &Value, purpose: Purpose, path: &str) -> Result<Self, RequestError> {
        let mut reader = Reader {
            source,
            path,
            is_lenient: matches!(purpose, Purpose::Arguments { strict: false } | Purpose::Outline),
            is_outline: purpose == Purpose::Outline,
            may_close: !extends_objects(source),
            numbers: HashMap::new(),
            definitions: Map::new(),
        };
        let mut root = reader.schema(source, path, 0)?;
        if purpose != Purpose::Response && root == true {
            root = json!({});
        }
        let mut schema = Self { root, is_lenient: reader.is_lenient, definitions: reader.definitions };
        if schema.branches(&schema.root).is_empty() {
            return Err(RequestError::new(path, "no value fits this schema"));
        }
        if purpose != Purpose::Response {
            if schema.objects().next().is_none() {
                return Err(RequestError::new(path, "must be the schema of an object"));
            }
            // A tool that names no parameters takes none.
            if schema
                .root
                .as_object()
                .is_some_and(|root| root.iter().all(|(key, value)| key == "type" || is_empty(value)))
            {
                schema.root["additionalProperties"] = false.into();
            }
            schema.root["type"] = "object".into();
        }
        Ok(schema)
    }
}

fn is_empty(value: &Value) -> bool {
    *value == json!({}) || *value == json!([])
}

/// Whether one object's properties may be spread over several schemas, none of which may then be closed.
fn extends_objects(json: &Value) -> bool {
    match json {
        Value::Object(fields) => {
            let combines = ["$ref", "anyOf", "oneOf", "allOf"].iter().any(|key| fields.contains_key(*key));
            (combines && (fields.contains_key("properties") || fields.contains_key("required")))
                || json["allOf"].as_array().is_some_and(|parts| parts.len() > 1)
                || fields.values().any(extends_objects)
        }
        Value::Array(items) => items.iter().any(extends_objects),
        _ => false,
    }
}

struct Reader<'a> {
    source: &'a Value,
    path: &'a str,
    is_lenient: bool,
    is_outline: bool,
    may_close: bool,
    numbers: HashMap<String, usize>,
    definitions: Map<String, Value>,
}

/// A keyword's value, or nothing if the keyword is left out.
type Kept = Result<Option<Value>, RequestError>;

impl Reader<'_> {
    fn unenforceable(&self, path: &str, problem: impl ToString) -> Kept {
        if self.is_lenient { Ok(None) } else { Err(RequestError::new(path, problem)) }
    }

    fn schema(&mut self, json: &Value, path: &str, depth: usize) -> Result<Value, RequestError> {
        if depth > MAX_DEPTH {
            return Err(RequestError::new(self.path, format!("is nested more than {MAX_DEPTH} deep")));
        }
        let fields = match json {
            Value::Object(fields) => fields,
            Value::Bool(_) => return Ok(json.clone()),
            _ if self.is_lenient && depth > 0 => return Ok(true.into()),
            _ => return Err(RequestError::new(path, "must be a JSON schema")),
        };
        let mut kept = Map::new();
        for (key, value) in fields.iter().filter(|(key, value)| !value.is_null() || *key == "const") {
            let name = match key.as_str() {
                "items" if value.is_array() => "prefixItems",
                "additionalItems" if json["items"].is_array() => "items",
                key => key,
            };
            if let Some(value) = self.keyword(name, value, &format!("{path}.{key}"), depth + 1)? {
                kept.insert(name.into(), value);
            }
        }
        if self.may_close && lists_all_properties(&kept) {
            kept.entry("additionalProperties").or_insert(false.into());
        }
        Ok(if json["nullable"] == true { json!({"anyOf": [kept, {"type": "null"}]}) } else { kept.into() })
    }

    fn keyword(&mut self, key: &str, value: &Value, path: &str, depth: usize) -> Kept {
        let kept = match (key, value) {
            _ if self.is_outline && !OUTLINE.contains(&key) => return Ok(None),
            ("$ref", Value::String(reference)) => return self.reference(reference, path, depth),
            ("type", _) => return self.types(value, path),
            ("pattern", Value::String(pattern)) => return self.pattern(pattern, path),
            ("items" | "additionalProperties", _) => self.schema(value, path, depth)?,
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(parts)) if !parts.is_empty() => {
                let read = |(index, part)| self.schema(part, &format!("{path}[{index}]"), depth);
                parts.iter().enumerate().map(read).collect::<Result<_, _>>()?
            }
            ("properties" | "patternProperties", Value::Object(parts)) => {
                let mut read = Map::new();
                for (name, part) in parts {
                    if key == "properties" || self.pattern(name, path)?.is_some() {
                        read.insert(name.clone(), self.schema(part, &format!("{path}.{name}"), depth)?);
                    }
                }
                read.into()
            }
            ("const", _) => value.clone(),
            ("enum", Value::Array(values)) if !values.is_empty() => value.clone(),
            ("required", Value::Array(names)) if names.iter().all(Value::is_string) => value.clone(),
            ("minimum" | "maximum" | "multipleOf", Value::Number(_))
            | ("exclusiveMinimum" | "exclusiveMaximum", Value::Number(_) | Value::Bool(_)) => value.clone(),
            ("minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties", _) => {
                return self.count(key, value, path);
            }
            ("format", Value::String(format)) if FORMATS.contains(&format.as_str()) => value.clone(),
            ("uniqueItems", Value::Bool(true)) => return self.unenforceable(path, "cannot be enforced"),
            ("propertyNames", _) if *value != json!({"type": "string"}) => {
                return self.unenforceable(path, "cannot be enforced");
            }
            _ if UNENFORCEABLE.contains(&key) => return self.unenforceable(path, "cannot be enforced"),
            (
                "$ref" | "pattern" | "anyOf" | "oneOf" | "allOf" | "properties" | "patternProperties"
                | "enum" | "required" | "minimum" | "maximum" | "multipleOf" | "exclusiveMinimum"
                | "exclusiveMaximum",
                _,
            ) => return self.unenforceable(path, "does not have the form that JSON Schema gives it"),
            _ => return Ok(None),
        };
        Ok(Some(kept))
    }

    fn count(&self, key: &str, value: &Value, path: &str) -> Kept {
        let Some(count) = value.as_f64().filter(|count| *count >= 0.0).map(|count| count as u64) else {
            return self.unenforceable(path, "must be a count");
        };
        let kept = match key {
            "maxLength" if self.is_lenient && count > MAX_COUNTED_LENGTH => return Ok(None),
            "maxLength" => count.min(i32::MAX as u64 / 2),
            "maxItems" => count.min(MAX_ITEMS),
            "minItems" if count > MAX_ITEMS => {
                return self.unenforceable(path, format!("is over {MAX_ITEMS}"));
            }
            "minLength" if count > MAX_COUNTED_LENGTH => {
                return self.unenforceable(path, format!("is over {MAX_COUNTED_LENGTH}"));
            }
            _ => count,
        };
        Ok(Some(kept.into()))
    }

    fn types(&self, value: &Value, path: &str) -> Kept {
        let known = |name: &Value| {
            let name = name.as_str()?;
            Type::NAMED.iter().map(|&(_, known)| known).find(|known| known.eq_ignore_ascii_case(name))
        };
        let names = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        match names.iter().map(known).collect::<Option<Vec<_>>>().as_deref() {
            Some([]) | None => self.unenforceable(path, format!("{value} is not a JSON type")),
            Some(&[name]) => Ok(Some(name.into())),
            Some(names) => Ok(Some(names.into())),
        }
    }

    fn pattern(&self, pattern: &str, path: &str) -> Kept {
        let unsupported = |why: &dyn ToString| {
            self.unenforceable(
                path,
                format!("the pattern `{pattern}` cannot be enforced: {}", why.to_string()),
            )
        };
        match regex_syntax::parse(pattern) {
            Ok(regex) if regex.properties().look_set().contains_word() => {
                unsupported(&"it has a word boundary")
            }
            Ok(_) => Ok(Some(pattern.into())),
            Err(regex_syntax::Error::Parse(error)) => match error.kind() {
                ErrorKind::ClassUnclosed | ErrorKind::GroupUnclosed | ErrorKind::GroupUnopened
                    if !self.is_lenient =>
                {
                    Err(RequestError::new(
                        path,
                        format!("the pattern `{pattern}` is not valid: {}", error.kind()),
                    ))
                }
                kind => unsupported(kind),
            },
            Err(error) => unsupported(&error),
        }
    }

    fn reference(&mut self, reference: &str, path: &str, depth: usize) -> Kept {
        let source = self.source;
        let Some(target) = reference.strip_prefix('#').and_then(|pointer| source.pointer(&unescape(pointer)))
        else {
            return self.unenforceable(path, format!("`{reference}` is not in this schema"));
        };
        let next = self.numbers.len();
        let number = *self.numbers.entry(reference.into()).or_insert(next);
        if number == next {
            let path = format!("{}{}", self.path, reference[1..].replace('/', "."));
            let definition = self.schema(target, &path, depth)?;
            self.definitions.insert(number.to_string(), definition);
        }
        Ok(Some(format!("{DEFINITIONS}{number}").into()))
    }
}

/// An object that lists its properties is held to them: a model that may invent keys seldom stops.
fn lists_all_properties(schema: &Map<String, Value>) -> bool {
    let Some(listed) =
        schema.get("properties").and_then(Value::as_object).filter(|listed| !listed.is_empty())
    else {
        return false;
    };
    let mut required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    !schema.contains_key("minProperties")
        && required.all(|name| name.as_str().is_some_and(|name| listed.contains_key(name)))
}

/// A reference is a URI, so it may have percent escapes.
fn unescape(pointer: &str) -> String {
    let mut parts = pointer.split('%');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        match part.split_at_checked(2).and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest)))
        {
            Some((byte, rest)) => bytes.extend([byte].into_iter().chain(rest.bytes())),
            None => bytes.extend("%".bytes().chain(part.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
