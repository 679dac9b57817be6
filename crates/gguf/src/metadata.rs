//! Ordered keys and values, with typed access.

use indexmap::IndexMap;

use crate::{Array, Value};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MetadataError {
    #[error("the metadata key {key} is missing")]
    Missing { key: String },
    #[error("the metadata key {key} should be {expected}, but is {actual}")]
    WrongType { key: String, expected: String, actual: String },
}

/// Keys stay in the order in which they were first set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata(IndexMap<String, Value>);

impl Metadata {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    pub fn contains(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn set(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        self.0.insert(key.into(), value.into());
    }

    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.0.shift_remove(key)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The value of a key that must be there, as in `required::<usize>("llama.block_count")`.
    pub fn required<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T, MetadataError> {
        self.optional(key)?.ok_or_else(|| MetadataError::Missing { key: key.into() })
    }

    /// `None` if the key is absent. A value of the wrong type is still an error.
    pub fn optional<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>, MetadataError> {
        let Some(value) = self.get(key) else { return Ok(None) };
        T::from_value(value).map(Some).ok_or_else(|| MetadataError::WrongType {
            key: key.into(),
            expected: T::EXPECTED.into(),
            actual: match value.as_integer() {
                Some(integer) => format!("the {} {integer}", value.type_name()),
                None => value.type_name(),
            },
        })
    }
}

impl<K: Into<String>, V: Into<Value>> Extend<(K, V)> for Metadata {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        entries.into_iter().for_each(|(key, value)| self.set(key, value));
    }
}

impl<K: Into<String>, V: Into<Value>> FromIterator<(K, V)> for Metadata {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut metadata = Self::new();
        metadata.extend(entries);
        metadata
    }
}

/// A type that a [`Value`] can be read as: a number, `bool`, a `Vec` of those, `&str`, `&[String]`, or
/// `Vec<&[u8]>` for strings that need not be UTF-8.
///
/// Writers disagree about widths, so an integer converts to any integer type that holds it, and to floats.
pub trait FromValue<'a>: Sized {
    const EXPECTED: &'static str;

    fn from_value(value: &'a Value) -> Option<Self>;
}

macro_rules! from_scalars {
    ($($ty:ty)* => |$value:ident| $convert:expr) => {$(
        impl FromValue<'_> for $ty {
            const EXPECTED: &'static str = stringify!($ty);

            fn from_value($value: &Value) -> Option<Self> {
                $convert
            }
        }

        impl FromValue<'_> for Vec<$ty> {
            const EXPECTED: &'static str = concat!("[", stringify!($ty), "]");

            fn from_value(value: &Value) -> Option<Self> {
                let Value::Array(array) = value else { return None };
                array.iter().map(|item| <$ty>::from_value(&item)).collect()
            }
        }
    )*};
}

from_scalars!(u8 i8 u16 i16 u32 i32 u64 i64 usize => |value| value.as_integer()?.try_into().ok());
from_scalars!(f32 f64 => |value| match *value {
    Value::F32(float) => Some(float as Self),
    Value::F64(float) => Some(float as Self),
    _ => value.as_integer().map(|integer| integer as Self),
});
from_scalars!(bool => |value| match *value {
    Value::Bool(flag) => Some(flag),
    _ => value.as_integer().filter(|integer| matches!(integer, 0 | 1)).map(|integer| integer == 1),
});

impl<'a> FromValue<'a> for &'a str {
    const EXPECTED: &'static str = "string";

    fn from_value(value: &'a Value) -> Option<Self> {
        if let Value::String(text) = value { Some(text) } else { None }
    }
}

impl<'a> FromValue<'a> for &'a [String] {
    const EXPECTED: &'static str = "[string]";

    fn from_value(value: &'a Value) -> Option<Self> {
        if let Value::Array(Array::String(items)) = value { Some(items) } else { None }
    }
}

impl<'a> FromValue<'a> for Vec<&'a [u8]> {
    const EXPECTED: &'static str = "[string]";

    fn from_value(value: &'a Value) -> Option<Self> {
        match value {
            Value::Array(Array::String(items)) => Some(items.iter().map(String::as_bytes).collect()),
            Value::Array(Array::RawString(items)) => Some(items.iter().map(Vec::as_slice).collect()),
            _ => None,
        }
    }
}
