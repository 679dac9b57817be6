//! A checkpoint's `config.json`, range-checked as it is read.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::Path;
use std::rc::Rc;

use guanaco_files::{read_json_text, standardize_json};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};

use crate::error::{Error, Result};
use crate::keys::{MAX_COUNT, MAX_LAYERS, MAX_LENGTH};

/// Where a multimodal checkpoint keeps the settings of its language model.
const TEXT_SECTIONS: [&str; 3] = ["text_config", "llm_config", "language_config"];

/// A JSON object. A null counts as absent, except that it keeps a default from applying.
#[derive(Clone, Debug, Default)]
pub(crate) struct Config {
    /// Leads from the root to this object, for messages.
    path: String,
    entries: Map<String, Json>,
    /// The keys that were asked for, in this object or any other of the file.
    asked: Rc<RefCell<HashSet<String>>>,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self {
            entries: read_json(path, "object")?,
            ..Self::default()
        })
    }

    /// `path` is for messages.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        Ok(Self {
            entries: parse_json(text, path, "object")?,
            ..Self::default()
        })
    }

    /// The language model's section, if there is one.
    pub fn text_section(&self) -> Result<Option<Self>> {
        TEXT_SECTIONS
            .iter()
            .find_map(|key| self.section(key).transpose())
            .transpose()
    }

    pub fn model_type(&self) -> Result<&str> {
        self.required("model_type", self.text("model_type")?)
    }

    /// Fills in absent keys. transformers leaves out values that equal its defaults.
    pub fn default_to(&mut self, defaults: Json) {
        let Json::Object(defaults) = defaults else {
            return;
        };
        for (key, value) in defaults {
            self.entries.entry(key).or_insert(value);
        }
    }

    /// [`Self::default_to`] for a key where a null too means the default.
    pub fn fill(&mut self, key: &str, default: Json) {
        if !self.has(key) {
            self.set(key, default);
        }
    }

    pub fn set(&mut self, key: &str, value: Json) {
        self.entries.insert(key.into(), value);
    }

    /// Declares that these `keys`, which white space separates, change nothing in this model.
    pub fn ignore(&self, keys: &str) {
        let keys = keys.split_whitespace().map(String::from);
        self.asked.borrow_mut().extend(keys);
    }

    /// Lets `other`, an older or newer spelling, stand in for an absent `key`.
    pub fn alias(&mut self, key: &str, other: &str) {
        if let (None, Some(value)) = (self.get(key), self.get(other)) {
            self.entries.insert(key.into(), value.clone());
        }
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        self.asked.borrow_mut().insert(key.into());
        self.entries.get(key).filter(|value| !value.is_null())
    }

    /// The keys that have a value, and that nothing has asked for.
    pub fn unread(&self) -> Vec<&str> {
        let asked = self.asked.borrow();
        let unread = self
            .entries
            .iter()
            .filter(|(key, value)| !value.is_null() && !asked.contains(*key));
        unread.map(|(key, _)| key.as_str()).collect()
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries
            .keys()
            .map(String::as_str)
            .filter(|key| self.has(key))
    }

    pub fn count(&self, key: &str) -> Result<usize> {
        self.required(key, self.integer(key, 1, MAX_COUNT)?)
    }

    /// `None` if the key is absent or 0.
    pub fn optional_count(&self, key: &str) -> Result<Option<usize>> {
        Ok(self.integer(key, 0, MAX_COUNT)?.filter(|&count| count > 0))
    }

    /// A count of layers, where absent means none.
    pub fn layer_count(&self, key: &str) -> Result<usize> {
        Ok(self.integer(key, 0, MAX_LAYERS)?.unwrap_or(0))
    }

    /// A context or window length.
    pub fn length(&self, key: &str) -> Result<usize> {
        self.required(key, self.integer(key, 1, MAX_LENGTH)?)
    }

    pub fn number(&self, key: &str) -> Result<f32> {
        self.required(key, self.optional_number(key)?)
    }

    pub fn optional_number(&self, key: &str) -> Result<Option<f32>> {
        let positive = |number: &f32| number.is_finite() && *number > 0.0;
        self.typed(key, "a positive number", |value| {
            value.as_f64().map(|number| number as f32).filter(positive)
        })
    }

    /// [`Self::optional_number`] without rounding, for sizes that are computed from it.
    pub fn exact_number(&self, key: &str) -> Result<Option<f64>> {
        Ok(self
            .optional_number(key)?
            .and(self.get(key).and_then(Json::as_f64)))
    }

    /// `None` if the key is absent or 0.
    pub fn factor(&self, key: &str) -> Result<Option<f32>> {
        match self.get(key).and_then(Json::as_f64) {
            Some(0.0) => Ok(None),
            _ => self.optional_number(key),
        }
    }

    pub fn numbers(&self, key: &str) -> Result<Option<Vec<f32>>> {
        self.list(key, "a list of numbers that are not negative", |item| {
            let number = item.as_f64()? as f32;
            (number.is_finite() && number >= 0.0).then_some(number)
        })
    }

    /// Absent is false.
    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self
            .typed(key, "true or false", Json::as_bool)?
            .unwrap_or(false))
    }

    pub fn text(&self, key: &str) -> Result<Option<&str>> {
        self.typed(key, "a string", Json::as_str)
    }

    pub fn texts(&self, key: &str) -> Result<Option<Vec<&str>>> {
        self.list(key, "a list of strings", Json::as_str)
    }

    /// Absent is empty.
    pub fn indices(&self, key: &str) -> Result<Vec<usize>> {
        let index = |item| as_integer(item).filter(|&index| index <= MAX_COUNT);
        Ok(self
            .list(key, "a list of small whole numbers", index)?
            .unwrap_or_default())
    }

    pub fn section(&self, key: &str) -> Result<Option<Self>> {
        Ok(self
            .typed(key, "an object", Json::as_object)?
            .map(|entries| self.child(key, entries)))
    }

    pub fn sections(&self, key: &str) -> Result<Option<Vec<Self>>> {
        self.list(key, "a list of objects", |item| {
            item.as_object().map(|entries| self.child(key, entries))
        })
    }

    /// From `layer_types`, whether each layer is one of the `chosen` kinds rather than full
    /// attention.
    pub fn layers_of_type(&self, chosen: &[&str], layers: usize) -> Result<Option<Vec<bool>>> {
        let Some(kinds) = self.texts("layer_types")? else {
            return Ok(None);
        };
        self.one_per_layer("layer_types", kinds.len(), layers)?;
        let is_chosen = |kind: &str| match kind {
            "full_attention" | "attention" => Ok(false),
            _ if chosen.contains(&kind) => Ok(true),
            _ => Err(self.unsupported("layer_types", kind)),
        };
        kinds
            .into_iter()
            .map(is_chosen)
            .collect::<Result<_>>()
            .map(Some)
    }

    /// Whether each layer is of the `chosen` kind, where `key` gives each one of the `known` kinds.
    pub fn layers_that_are(&self, key: &str, chosen: &str, known: &[&str]) -> Result<Vec<bool>> {
        let kinds = self.required(key, self.texts(key)?)?;
        self.one_per_layer(key, kinds.len(), self.layer_count("num_hidden_layers")?)?;
        match kinds.iter().find(|kind| !known.contains(kind)) {
            Some(kind) => Err(self.unsupported(key, kind)),
            None => Ok(kinds.into_iter().map(|kind| kind == chosen).collect()),
        }
    }

    pub fn one_per_layer(&self, key: &str, entries: usize, layers: usize) -> Result {
        if entries != layers {
            return Err(self.invalid(
                key,
                format!("has {entries} entries, but there are {layers} layers"),
            ));
        }
        Ok(())
    }

    /// Refuses a setting that is not implemented, unless it is absent or in the JSON list
    /// `harmless`.
    pub fn only(&self, key: &str, harmless: Json) -> Result {
        let Some(value) = self.get(key) else {
            return Ok(());
        };
        let equal = |other: &Json| {
            other == value || (value.is_number() && other.as_f64() == value.as_f64())
        };
        let allowed = harmless
            .as_array()
            .is_some_and(|values| values.iter().any(equal));
        if allowed {
            Ok(())
        } else {
            Err(self.unsupported(key, value))
        }
    }

    pub fn required<T>(&self, key: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| self.invalid(key, "is missing".into()))
    }

    pub fn invalid(&self, key: &str, problem: String) -> Error {
        Error::InvalidConfig {
            key: self.name(key),
            problem,
        }
    }

    pub fn unsupported(&self, key: &str, value: impl ToString) -> Error {
        Error::Unsupported {
            key: self.name(key),
            value: value.to_string(),
        }
    }

    pub fn name(&self, key: &str) -> String {
        format!("{}{key}", self.path)
    }

    fn child(&self, key: &str, entries: &Map<String, Json>) -> Self {
        Self {
            path: format!("{}.", self.name(key)),
            entries: entries.clone(),
            asked: self.asked.clone(),
        }
    }

    fn integer(&self, key: &str, least: usize, most: usize) -> Result<Option<usize>> {
        let expected = format!("a whole number from {least} to {most}");
        self.typed(key, &expected, |value| {
            as_integer(value).filter(|count| (least..=most).contains(count))
        })
    }

    fn list<'a, T>(
        &'a self,
        key: &str,
        expected: &str,
        item: impl Fn(&'a Json) -> Option<T>,
    ) -> Result<Option<Vec<T>>> {
        self.typed(key, expected, |value| {
            value.as_array()?.iter().map(item).collect()
        })
    }

    fn typed<'a, T>(
        &'a self,
        key: &str,
        expected: &str,
        convert: impl FnOnce(&'a Json) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = |value| self.invalid(key, format!("should be {expected}, but is {value}"));
        self.get(key)
            .map(|value| convert(value).ok_or_else(|| wrong(value)))
            .transpose()
    }
}

/// `kind` is what JSON calls a `T`.
pub(super) fn read_json<T: DeserializeOwned>(path: &Path, kind: &str) -> Result<T> {
    let text = read_json_text(path);
    parse_json(
        &text.map_err(|error| Error::Checkpoint {
            path: path.into(),
            problem: error.to_string(),
        })?,
        path,
        kind,
    )
}

fn parse_json<T: DeserializeOwned>(text: &str, path: &Path, kind: &str) -> Result<T> {
    let parsed = match text.trim() {
        "" => Err("the file is empty; download it again".into()),
        _ => serde_json::from_str(&standardize_json(text))
            .map_err(|error| format!("this is not a valid JSON {kind}: {error}")),
    };
    parsed.map_err(|problem| Error::Checkpoint {
        path: path.into(),
        problem,
    })
}

fn as_integer(value: &Json) -> Option<usize> {
    value
        .as_f64()
        .filter(|number| *number >= 0.0 && number.fract() == 0.0)
        .map(|number| number as usize)
}
