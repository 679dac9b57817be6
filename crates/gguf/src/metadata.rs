//! Ordered keys and values, with typed access.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use indexmap::IndexMap;

use crate::{Array, Value};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MetadataError {
    #[error("the metadata key {key} is missing")]
    Missing { key: String },
    #[error("the metadata key {key} should be {expected}, but is {actual}")]
    WrongType {
        key: String,
        expected: String,
        actual: String,
    },
}

/// Keys stay in the order in which they were first set. A clone shares the values, and starts with
/// none read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata(IndexMap<String, Entry>);

struct Entry {
    value: Arc<Value>,
    was_read: AtomicBool,
}

impl Entry {
    fn new(value: Arc<Value>) -> Self {
        Self {
            value,
            was_read: AtomicBool::new(false),
        }
    }
}

impl Clone for Entry {
    fn clone(&self) -> Self {
        Self::new(self.value.clone())
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

impl Metadata {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        let entry = self.0.get(key)?;
        entry.was_read.store(true, Ordering::Relaxed);
        Some(&entry.value)
    }

    pub fn contains(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn set(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        self.0
            .insert(key.into(), Entry::new(Arc::new(value.into())));
    }

    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.0
            .shift_remove(key)
            .map(|entry| Arc::unwrap_or_clone(entry.value))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.0
            .iter()
            .map(|(key, entry)| (key.as_str(), &*entry.value))
    }

    /// The keys that have not been read.
    pub fn unread(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(|(_, entry)| !entry.was_read.load(Ordering::Relaxed))
            .map(|(key, _)| key.as_str())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The value of a key that must be there, as in `required::<usize>("llama.block_count")`.
    pub fn required<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T, MetadataError> {
        self.optional(key)?
            .ok_or_else(|| MetadataError::Missing { key: key.into() })
    }

    /// `None` if the key is absent. A value of the wrong type is still an error.
    pub fn optional<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>, MetadataError> {
        let Some(value) = self.get(key) else {
            return Ok(None);
        };
        T::from_value(value)
            .map(Some)
            .ok_or_else(|| MetadataError::WrongType {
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
        entries
            .into_iter()
            .for_each(|(key, value)| self.set(key, value));
    }
}

impl<K: Into<String>, V: Into<Value>> FromIterator<(K, V)> for Metadata {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut metadata = Self::new();
        metadata.extend(entries);
        metadata
    }
}

/// A type that a [`Value`] can be read as: a number, `bool`, a `Vec` of those, `&str`, `&[String]`,
/// or `Vec<&[u8]>` for strings that need not be UTF-8.
///
/// Writers disagree about widths, so an integer converts to any integer type that holds it, and to
/// floats.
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
        if let Value::String(text) = value {
            Some(text)
        } else {
            None
        }
    }
}

impl<'a> FromValue<'a> for &'a [String] {
    const EXPECTED: &'static str = "[string]";

    fn from_value(value: &'a Value) -> Option<Self> {
        if let Value::Array(Array::String(items)) = value {
            Some(items)
        } else {
            None
        }
    }
}

impl<'a> FromValue<'a> for Vec<&'a [u8]> {
    const EXPECTED: &'static str = "[string]";

    fn from_value(value: &'a Value) -> Option<Self> {
        match value {
            Value::Array(Array::String(items)) => {
                Some(items.iter().map(String::as_bytes).collect())
            }
            Value::Array(Array::RawString(items)) => {
                Some(items.iter().map(Vec::as_slice).collect())
            }
            _ => None,
        }
    }
}
