//! Reads a request's JSON so that every error names the field at fault.

use std::fmt::Display;
use std::ops::RangeInclusive;

use guanaco_runtime::RequestContext;
use serde_json::{Map, Value};

use crate::error::{ApiError, Result};
use crate::limits;

/// A value and its path. A null is the same as a field that is absent.
#[derive(Clone)]
pub struct Field<'a> {
    pub value: &'a Value,
    pub path: String,
    /// That of the request, if the value is from one.
    pub context: Option<&'a RequestContext>,
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self {
            value,
            path: String::new(),
            context: None,
        }
    }

    pub fn get(&self, key: &str) -> Self {
        let path = if self.path.is_empty() {
            key.into()
        } else {
            format!("{}.{key}", self.path)
        };
        Self {
            value: &self.value[key],
            path,
            ..*self
        }
    }

    /// The field `key` or, without it, the first of its other names that is there.
    pub fn get_or(&self, key: &str, others: &[&str]) -> Self {
        let present = [key]
            .into_iter()
            .chain(others.iter().copied())
            .find(|&key| !self.value[key].is_null());
        self.get(present.unwrap_or(key))
    }

    pub fn is_present(&self) -> bool {
        !self.value.is_null()
    }

    pub fn error(&self, problem: impl Display) -> ApiError {
        ApiError::invalid(&self.path, problem)
    }

    pub fn optional<T: FromJson<'a>>(&self) -> Result<Option<T>> {
        self.is_present().then(|| self.required()).transpose()
    }

    pub fn required<T: FromJson<'a>>(&self) -> Result<T> {
        let verb = if self.is_present() {
            "must be"
        } else {
            "is required, and must be"
        };
        T::from_json(self.value).ok_or_else(|| self.error(format_args!("{verb} {}", T::EXPECTED)))
    }

    pub fn or<T: FromJson<'a>>(&self, default: T) -> Result<T> {
        Ok(self.optional()?.unwrap_or(default))
    }

    pub fn text(&self) -> Result<&'a str> {
        self.required()
    }

    /// Checks that this is an object or absent, before its fields are read.
    pub fn object(self) -> Result<Self> {
        self.optional::<&Map<String, Value>>().map(|_| self)
    }

    pub fn within(&self, range: RangeInclusive<usize>) -> Result<Option<usize>> {
        let count = usize::from_json(self.value).filter(|count| range.contains(count));
        if count.is_none() && self.is_present() {
            let (low, high) = range.into_inner();
            return Err(self.error(format_args!("must be a whole number from {low} to {high}")));
        }
        Ok(count)
    }

    /// A count for which llama.cpp takes -1 to mean no limit.
    pub fn limit(&self, default: Option<usize>) -> Result<Option<usize>> {
        match self.optional::<i64>()? {
            None | Some(-1) => Ok(default),
            Some(_) => self.required().map(Some),
        }
    }

    /// The entries of a list; none if it is absent.
    pub fn items(&self) -> Result<impl ExactSizeIterator<Item = Self> + use<'a>> {
        let (path, context) = (self.path.clone(), self.context);
        let items = self.or::<&[Value]>(&[])?.iter().enumerate();
        Ok(items.map(move |(index, value)| Self {
            value,
            path: format!("{path}[{index}]"),
            context,
        }))
    }

    /// The entries of a list, or else the value itself; at most `limit` of them.
    pub fn one_or_many(&self, limit: usize) -> Result<Vec<Self>> {
        match self.value {
            Value::Array(items) if items.len() > limit => Err(self.error(format_args!(
                "has {} entries; the limit is {limit}",
                items.len()
            ))),
            Value::Array(_) | Value::Null => Ok(self.items()?.collect()),
            _ => Ok(vec![self.clone()]),
        }
    }

    /// A string, or a list of a few.
    pub fn short_texts(&self) -> Result<Vec<String>> {
        let read = |item: &Self| match item.text()? {
            text if text.len() <= limits::SHORT_TEXT_BYTES => Ok(text.into()),
            _ => Err(item.error(format_args!(
                "is longer than {} bytes",
                limits::SHORT_TEXT_BYTES
            ))),
        };
        self.one_or_many(limits::SHORT_TEXTS)?
            .iter()
            .map(read)
            .collect()
    }

    pub fn not_one_of(&self, choices: &str) -> ApiError {
        match self.value.as_str() {
            Some(given) => self.error(format_args!(
                "`{given:.80}` is not supported; use {choices}"
            )),
            None => self.error(format_args!("must be {choices}")),
        }
    }

    /// Refuses a feature, unless the value asks for nothing.
    pub fn refuse(&self, reason: &str) -> Result<()> {
        let is_idle = match self.value {
            Value::Null | Value::Bool(false) => true,
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            _ => false,
        };
        if is_idle {
            Ok(())
        } else {
            Err(self.error(format_args!("is not supported: {reason}")))
        }
    }
}

pub trait FromJson<'a>: Sized {
    const EXPECTED: &'static str;

    fn from_json(value: &'a Value) -> Option<Self>;
}

macro_rules! from_json {
    ($($ty:ty, $expected:literal, $read:expr;)*) => {$(
        impl<'a> FromJson<'a> for $ty {
            const EXPECTED: &'static str = $expected;

            fn from_json(value: &'a Value) -> Option<Self> {
                $read(value)
            }
        }
    )*};
}

from_json! {
    bool, "true or false", Value::as_bool;
    &'a str, "a string", Value::as_str;
    &'a [Value], "a list", |value: &'a Value| value.as_array().map(Vec::as_slice);
    &'a Map<String, Value>, "an object", Value::as_object;
    f32, "a number", |value: &Value| value.as_f64().map(|number| number as f32);
    i64, "a whole number", whole_number;
    usize, "a whole number, 0 or more", |value| whole_number(value)?.try_into().ok();
    u32, "a token id", |value| whole_number(value)?.try_into().ok();
}

/// Some clients have only floating-point numbers.
fn whole_number(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| {
        value
            .as_f64()
            .filter(|number| number.fract() == 0.0)
            .map(|number| number as i64)
    })
}
