//! An architecture's metadata keys, range-checked as they are read.

use guanaco_gguf::{FromValue, Metadata, MetadataError, Value};

use crate::error::{Error, Result};

/// The bound on widths and head counts. A product of three still fits in 64 bits.
pub(crate) const MAX_COUNT: usize = 1 << 20;
/// The bound on context and window lengths.
pub(crate) const MAX_LENGTH: usize = u32::MAX as usize;
pub(crate) const MAX_LAYERS: usize = 4096;

/// Names are given without the architecture's prefix. Within a layer, any key may be one value or
/// an array with a value for each block.
#[derive(Clone, Copy)]
pub(crate) struct Keys<'a> {
    pub metadata: &'a Metadata,
    pub layer: Option<usize>,
    /// MTP draft layers included.
    pub block_count: usize,
    pub architecture: &'a str,
}

impl<'a> Keys<'a> {
    pub fn new(metadata: &'a Metadata, architecture: &'a str) -> Result<Self> {
        let keys = Self {
            metadata,
            architecture,
            layer: None,
            block_count: 0,
        };
        let block_count = keys.nonzero("block_count", keys.bounded("block_count", MAX_LAYERS)?)?;
        Ok(Self {
            block_count,
            ..keys
        })
    }

    pub fn count(&self, name: &str) -> Result<usize> {
        self.nonzero(name, self.optional_count(name)?)
    }

    /// `None` if the key is absent or 0.
    pub fn optional_count(&self, name: &str) -> Result<Option<usize>> {
        self.bounded(name, MAX_COUNT)
    }

    /// A count that must divide `whole`.
    pub fn divisor(&self, name: &str, whole: usize, what: &str) -> Result<usize> {
        let count = self.count(name)?;
        if !whole.is_multiple_of(count) {
            return Err(self.invalid(
                name,
                format!("is {count}, which does not divide {what} ({whole})"),
            ));
        }
        Ok(count)
    }

    /// A context or window length.
    pub fn length(&self, name: &str) -> Result<usize> {
        self.nonzero(name, self.optional_length(name)?)
    }

    pub fn optional_length(&self, name: &str) -> Result<Option<usize>> {
        self.bounded(name, MAX_LENGTH)
    }

    /// A finite number that is not negative.
    pub fn number(&self, name: &str) -> Result<f32> {
        match self.read::<f32>(name)? {
            Some(number) if number.is_finite() && number >= 0.0 => Ok(number),
            Some(number) => Err(self.invalid(
                name,
                format!("is {number}, but must be finite and not negative"),
            )),
            None => Err(self.missing(name)),
        }
    }

    /// `None` if the key is absent or 0, which is how GGUF files switch a factor off.
    pub fn factor(&self, name: &str) -> Result<Option<f32>> {
        let number = self.has(name).then(|| self.number(name)).transpose()?;
        Ok(number.filter(|&number| number != 0.0))
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        self.read(name)
    }

    pub fn text(&self, name: &str) -> Result<Option<&'a str>> {
        Ok(self.metadata.optional(&self.key(name))?)
    }

    pub fn texts(&self, name: &str) -> Result<Option<&'a [String]>> {
        Ok(self.metadata.optional(&self.key(name))?)
    }

    /// A value that is the same for all layers, even if it is an array.
    pub fn required<T: for<'v> FromValue<'v>>(&self, name: &str) -> Result<T> {
        Ok(self.metadata.required(&self.key(name))?)
    }

    pub fn has(&self, name: &str) -> bool {
        self.metadata.contains(&self.key(name))
    }

    pub fn is_array(&self, name: &str) -> bool {
        matches!(self.metadata.get(&self.key(name)), Some(Value::Array(_)))
    }

    /// Refuses a setting that is not implemented, unless it is absent or has one of the `harmless`
    /// values.
    pub fn only(&self, name: &str, harmless: &[f32]) -> Result {
        match self.read::<f32>(name)? {
            Some(value) if !harmless.contains(&value) => Err(self.unsupported(name, value)),
            _ => Ok(()),
        }
    }

    pub fn invalid(&self, name: &str, problem: String) -> Error {
        let problem = match self.layer {
            Some(layer) if self.is_array(name) => format!("in layer {layer} {problem}"),
            _ => problem,
        };
        Error::InvalidKey {
            key: self.key(name),
            problem,
        }
    }

    pub fn unsupported(&self, name: &str, value: impl ToString) -> Error {
        Error::Unsupported {
            key: self.key(name),
            value: value.to_string(),
        }
    }

    pub fn missing(&self, name: &str) -> Error {
        MetadataError::Missing {
            key: self.key(name),
        }
        .into()
    }

    fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.architecture)
    }

    fn bounded(&self, name: &str, most: usize) -> Result<Option<usize>> {
        match self.read::<usize>(name)? {
            Some(count) if count > most => {
                Err(self.invalid(name, format!("is {count}, above the limit of {most}")))
            }
            count => Ok(count.filter(|&count| count > 0)),
        }
    }

    fn nonzero(&self, name: &str, count: Option<usize>) -> Result<usize> {
        match count {
            Some(count) => Ok(count),
            None if self.has(name) => {
                Err(self.invalid(name, "is 0, but must be at least 1".into()))
            }
            None => Err(self.missing(name)),
        }
    }

    fn read<T: for<'v> FromValue<'v>>(&self, name: &str) -> Result<Option<T>> {
        let key = self.key(name);
        let (Some(Value::Array(array)), Some(layer)) = (self.metadata.get(&key), self.layer) else {
            return Ok(self.metadata.optional(&key)?);
        };
        if array.len() != self.block_count {
            let problem = format!(
                "has {} entries, but block_count is {}",
                array.len(),
                self.block_count
            );
            return Err(Error::InvalidKey { key, problem });
        }
        match array.iter().nth(layer).as_ref().and_then(T::from_value) {
            Some(value) => Ok(Some(value)),
            None => Err(self.invalid(
                name,
                format!("is not a valid {}", <T as FromValue>::EXPECTED),
            )),
        }
    }
}
