//! Sets of values that a grammar can be written for directly.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::{Numbers, Strings};

/// Identifies a schema or subschema, which is a set of values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SchemaId(pub(super) usize);

impl SchemaId {
    pub const ANY: Self = Self(0);
    pub const NEVER: Self = Self(1);
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Literals(Literals),
    Number(Numbers),
    String(Strings),
    Array(Array),
    Object(Object),
}

impl Shape {
    /// The work of copying or comparing it.
    pub(super) fn size(&self) -> usize {
        12 + match self {
            Self::Literals(literals) => literals.size(),
            Self::Number(numbers) => numbers.size(),
            Self::String(strings) => strings.size(),
            Self::Array(array) => array.prefix.len(),
            Self::Object(object) => {
                let names = object
                    .properties
                    .iter()
                    .map(|property| 3 + property.name.len() / 8);
                names
                    .chain(object.others.iter().map(|(keys, _)| 8 + keys.size()))
                    .sum()
            }
        }
    }

    pub(super) fn children(&self) -> Vec<SchemaId> {
        match self {
            Self::Array(array) => array.prefix.iter().copied().chain([array.rest]).collect(),
            Self::Object(object) => {
                let named = object.properties.iter().map(|property| property.value);
                named
                    .chain(object.others.iter().map(|&(_, value)| value))
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether any value fits it, given which of its children are satisfiable.
    pub(super) fn is_satisfiable(&self, mut is_satisfiable: impl FnMut(SchemaId) -> bool) -> bool {
        match self {
            Self::Array(array) => {
                let needed = array.count.min.min(array.prefix.len() + 1);
                !array.count.is_empty()
                    && (0..needed).all(|index| is_satisfiable(array.item(index)))
            }
            Self::Object(object) => {
                let Count { min, max } = object.count;
                let required = object.required().count();
                !object.count.is_empty()
                    && max.is_none_or(|max| required <= max)
                    && object
                        .required()
                        .all(|property| is_satisfiable(property.value))
                    && (min <= required
                        || object
                            .others
                            .iter()
                            .any(|&(_, value)| is_satisfiable(value))
                        || object
                            .properties
                            .iter()
                            .filter(|named| is_satisfiable(named.value))
                            .count()
                            >= min)
            }
            _ => true,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Count {
    pub min: usize,
    pub max: Option<usize>,
}

impl Count {
    pub fn at_least(min: usize) -> Self {
        Self { min, max: None }
    }

    pub fn at_most(max: usize) -> Self {
        Self {
            min: 0,
            max: Some(max),
        }
    }

    pub fn intersect(&mut self, other: Self) {
        self.min = self.min.max(other.min);
        self.max = self.max.into_iter().chain(other.max).min();
    }

    pub fn contains(self, count: usize) -> bool {
        self.min <= count && self.max.is_none_or(|max| count <= max)
    }

    pub fn is_empty(self) -> bool {
        !self.contains(self.min)
    }

    pub fn complement(self) -> impl Iterator<Item = Self> {
        let below = self.min.checked_sub(1).map(Self::at_most);
        below
            .into_iter()
            .chain(self.max.map(|max| Self::at_least(max + 1)))
    }
}

/// The scalars of an `enum` or `const`, as canonical JSON: equal values have equal text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Literals(pub Arc<BTreeSet<String>>);

impl Literals {
    pub fn text(scalar: &Value) -> String {
        match scalar.as_f64() {
            Some(float) if scalar.is_f64() && float.fract() == 0.0 && float.abs() < 1e19 => {
                (float as i128).to_string()
            }
            _ => scalar.to_string(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &String> + Clone {
        self.0.iter()
    }

    pub fn strings(&self) -> impl Iterator<Item = String> {
        self.iter()
            .filter(|json| json.starts_with('"'))
            .filter_map(|json| serde_json::from_str(json).ok())
    }

    pub(super) fn size(&self) -> usize {
        self.iter().map(|json| 1 + json.len() / 8).sum()
    }
}

impl FromIterator<String> for Literals {
    fn from_iter<I: IntoIterator<Item = String>>(texts: I) -> Self {
        Self(Arc::new(texts.into_iter().collect()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Array {
    pub prefix: Vec<SchemaId>,
    pub rest: SchemaId,
    pub count: Count,
}

impl Array {
    pub fn item(&self, index: usize) -> SchemaId {
        self.prefix.get(index).copied().unwrap_or(self.rest)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Property {
    pub name: Arc<str>,
    pub value: SchemaId,
    pub is_required: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Object {
    pub properties: Vec<Property>,
    /// For the keys that `properties` does not name: sets that do not overlap, each with its
    /// values.
    pub others: Vec<(Strings, SchemaId)>,
    pub count: Count,
    /// The properties come from several schemas, so they have no one order.
    pub is_merged: bool,
}

impl Object {
    pub fn property(&self, name: &str) -> Option<&Property> {
        self.properties
            .iter()
            .find(|property| *property.name == *name)
    }

    pub fn required(&self) -> impl Iterator<Item = &Property> {
        self.properties
            .iter()
            .filter(|property| property.is_required)
    }

    /// `keys` without those that it names.
    pub fn unnamed(&self, keys: &Strings) -> Strings {
        let names = self
            .properties
            .iter()
            .map(|property| Value::from(&*property.name).to_string());
        let mut keys = keys.clone();
        keys.except_literals
            .extend((!self.properties.is_empty()).then(|| names.collect()));
        keys
    }
}
