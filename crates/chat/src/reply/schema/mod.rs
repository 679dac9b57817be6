//! JSON schemas, reduced to the keywords that llguidance enforces.

mod read;

use serde_json::{Map, Value, json};

/// Bounds on unfolding `anyOf` and `$ref`. Past them, branches are left out, which only narrows a schema.
const MAX_UNFOLD_DEPTH: usize = 16;
const MAX_UNFOLD_STEPS: usize = 256;
const DEFINITIONS: &str = "#/$defs/";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// What cannot be enforced is refused.
    Response,
    /// Unless `strict`, what cannot be enforced is left to the model: clients pass on schemas of every origin.
    Arguments { strict: bool },
    /// Of a tool's arguments, only the names, types and listed values.
    Outline,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    String,
    Number,
    Integer,
    Boolean,
    Null,
    Array,
    Object,
}

impl Type {
    const NAMED: [(Self, &str); 7] = [
        (Self::String, "string"),
        (Self::Number, "number"),
        (Self::Integer, "integer"),
        (Self::Boolean, "boolean"),
        (Self::Null, "null"),
        (Self::Array, "array"),
        (Self::Object, "object"),
    ];

    /// The type of a valid JSON text.
    pub fn of_json(json: &str) -> Self {
        match json.bytes().next() {
            Some(b'"') => Self::String,
            Some(b't' | b'f') => Self::Boolean,
            Some(b'n') => Self::Null,
            Some(b'[') => Self::Array,
            Some(b'{') => Self::Object,
            _ if json.contains(['.', 'e', 'E']) => Self::Number,
            _ => Self::Integer,
        }
    }

    fn admits(self, value: &Value) -> bool {
        match Self::of_json(&value.to_string()) {
            Self::Integer => matches!(self, Self::Integer | Self::Number),
            found => found == self,
        }
    }
}

/// A schema of one type, without `$ref`, `anyOf` or `allOf` at its top. Its `enum` holds only that type.
pub struct Branch {
    pub kind: Type,
    pub schema: Value,
}

#[derive(Clone, Debug)]
pub struct Schema {
    pub root: Value,
    /// What cannot be enforced is left to the model.
    pub is_lenient: bool,
    /// The target of every `$ref`, under a number.
    definitions: Map<String, Value>,
}

impl Schema {
    /// A part of this schema with all that it refers to.
    pub fn standalone(&self, part: &Value) -> Map<String, Value> {
        let mut schema = part.as_object().cloned().unwrap_or_default();
        if part.to_string().contains(DEFINITIONS) {
            schema.insert("$defs".into(), self.definitions.clone().into());
        }
        schema
    }

    /// The simple schemas that together make up a part of this one.
    pub fn branches(&self, part: &Value) -> Vec<Branch> {
        let (mut flat, mut steps) = (Vec::new(), 0);
        self.unfold(part.clone(), 0, &mut steps, &mut flat);
        flat.iter().flat_map(split_by_type).collect()
    }

    /// The forms that a tool's arguments may take.
    pub fn objects(&self) -> impl Iterator<Item = Value> {
        self.branches(&self.root)
            .into_iter()
            .filter(|branch| branch.kind == Type::Object)
            .map(|branch| branch.schema)
    }

    /// The types that one of a tool's arguments may have.
    pub fn types_of(&self, key: &str) -> Vec<Type> {
        let types = |object: Value| {
            let schema = object["properties"].get(key).unwrap_or(&object["additionalProperties"]);
            self.branches(schema).into_iter().map(|branch| branch.kind)
        };
        let types: Vec<Type> = self.objects().flat_map(types).collect();
        if types.is_empty() { Type::NAMED.map(|(kind, _)| kind).into() } else { types }
    }

    fn unfold(&self, schema: Value, depth: usize, steps: &mut usize, flat: &mut Vec<Map<String, Value>>) {
        *steps += 1;
        if schema == false || depth > MAX_UNFOLD_DEPTH || *steps > MAX_UNFOLD_STEPS {
            return;
        }
        let mut schema = if let Value::Object(schema) = schema { schema } else { Map::new() };
        let options = if let Some(Value::String(reference)) = schema.shift_remove("$ref") {
            self.definitions.get(reference.trim_start_matches(DEFINITIONS)).into_iter().cloned().collect()
        } else if let Some(Value::Array(options)) =
            schema.shift_remove("anyOf").or_else(|| schema.shift_remove("oneOf"))
        {
            options
        } else if let Some(part) = schema.get_mut("allOf").and_then(Value::as_array_mut).and_then(Vec::pop) {
            vec![part]
        } else {
            schema.shift_remove("allOf");
            return flat.push(schema);
        };
        for option in options {
            self.unfold(merge(schema.clone(), option), depth + 1, steps, flat);
        }
    }
}

/// Both schemas at once. Of two bounds on the same thing, the second is kept.
fn merge(mut schema: Map<String, Value>, other: Value) -> Value {
    let Value::Object(other) = other else {
        return if other == false { other } else { schema.into() };
    };
    for (key, value) in other {
        match (key.as_str(), schema.get_mut(&key), value) {
            ("required" | "allOf", Some(Value::Array(all)), Value::Array(more)) => all.extend(more),
            ("properties", Some(Value::Object(all)), Value::Object(more)) => {
                for (name, part) in more {
                    let both = all.get(&name).map(|first| json!({"allOf": [first, part]}));
                    all.insert(name, both.unwrap_or(part));
                }
            }
            (_, _, value) => drop(schema.insert(key, value)),
        }
    }
    schema.into()
}

fn split_by_type(schema: &Map<String, Value>) -> impl Iterator<Item = Branch> {
    let allows = |name: &str| match schema.get("type") {
        Some(Value::Array(names)) => names.iter().any(|allowed| allowed == name),
        Some(allowed) => allowed == name,
        None => true,
    };
    let listed = schema
        .get("const")
        .map(std::slice::from_ref)
        .or(schema.get("enum").and_then(Value::as_array).map(Vec::as_slice));
    Type::NAMED.into_iter().filter(move |(_, name)| allows(name)).filter_map(move |(kind, name)| {
        let mut schema = schema.clone();
        schema.insert("type".into(), name.into());
        if let Some(listed) = listed {
            let values: Vec<Value> = listed.iter().filter(|value| kind.admits(value)).cloned().collect();
            if values.is_empty() {
                return None;
            }
            schema.shift_remove("const");
            schema.insert("enum".into(), values.into());
        }
        Some(Branch { kind, schema: schema.into() })
    })
}
