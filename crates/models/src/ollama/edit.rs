//! The edits that translations are made of.

use std::collections::HashSet;

use guanaco_gguf::{Contents, FromValue, Metadata, Value};
use guanaco_quant::Tensor;

use super::{ARCHITECTURE, MODEL, PRE, TOKENS};

/// Keys are given without the architecture's prefix.
pub(super) struct File<'a> {
    pub contents: &'a mut Contents,
    pub architecture: String,
}

impl File<'_> {
    pub fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.architecture)
    }

    pub fn has(&self, name: &str) -> bool {
        self.contents.metadata.contains(&self.key(name))
    }

    /// `None` for a value of another type too, which is left for the graph to report.
    pub fn get<T: for<'v> FromValue<'v>>(&self, name: &str) -> Option<T> {
        self.contents.metadata.required(&self.key(name)).ok()
    }

    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.contents.metadata.set(self.key(name), value);
    }

    pub fn set_count(&mut self, name: &str, count: usize) {
        self.set(name, u32::try_from(count).unwrap_or(u32::MAX));
    }

    pub fn default_to(&mut self, name: &str, value: impl Into<Value>) {
        let key = self.key(name);
        default_to(&mut self.contents.metadata, &key, value);
    }

    pub fn remove(&mut self, name: &str) -> Option<Value> {
        self.contents.metadata.remove(&self.key(name))
    }

    /// Drops a key at the one value that means nothing. Any other value stays, and is reported.
    pub fn remove_if<T: for<'v> FromValue<'v> + PartialEq>(&mut self, name: &str, value: T) {
        if self.get(name) == Some(value) {
            self.remove(name);
        }
    }

    pub fn rename_key(&mut self, own: &str, usual: &str) {
        if !self.has(usual)
            && let Some(value) = self.remove(own)
        {
            self.set(usual, value);
        }
    }

    pub fn rename_architecture(&mut self, usual: &str) {
        let prefix = self.key("");
        let renamed = self.contents.metadata.iter().map(|(key, value)| {
            let key = match key.strip_prefix(&prefix) {
                Some(name) => format!("{usual}.{name}"),
                None => key.into(),
            };
            (key, value.clone())
        });
        self.contents.metadata = renamed.collect();
        self.contents.metadata.set(ARCHITECTURE, usual);
        self.architecture = usual.into();
    }

    /// Names the pre-tokenizer of a byte-level vocabulary that leaves it out.
    pub fn default_pre_tokenizer(&mut self, name: &str) -> bool {
        let metadata = &mut self.contents.metadata;
        let is_unnamed = text(metadata, MODEL) == Some("gpt2")
            && matches!(text(metadata, PRE), None | Some("" | "default"));
        if is_unnamed {
            metadata.set(PRE, name);
        }
        is_unnamed
    }

    /// Whether the vision tower is inside, where llama.cpp has a separate file.
    pub fn has_vision(&self) -> bool {
        let mut names = self.contents.tensors.iter().map(Tensor::name);
        names.any(|name| name.starts_with("v.") || name.starts_with("mm."))
    }

    /// The second dimension of this tensor, in the first layer that has it.
    pub fn outputs_of(&self, name: &str) -> Option<usize> {
        let mut tensors = self.contents.tensors.iter();
        let tensor = tensors.find(|tensor| layer_of(tensor, name).is_some())?;
        tensor.dims().get(1).copied()
    }

    /// Renames a tensor outside the layers, unless the new name is taken.
    pub fn rename(&mut self, own: &str, usual: &str) {
        self.rename_by(|tensor| (tensor.name() == own).then(|| usual.into()))
    }

    /// Renames a tensor in every layer that lacks one of the new name.
    pub fn rename_in_layers(&mut self, own: &str, usual: &str) {
        self.rename_by(|tensor| layer_of(tensor, own).map(|layer| format!("{layer}{usual}")))
    }

    /// Renames a layer's weight with its companions.
    pub fn rename_module(&mut self, own: &str, usual: &str) {
        for part in ["weight", "bias", "scale"] {
            self.rename_in_layers(&format!("{own}.{part}"), &format!("{usual}.{part}"));
        }
    }

    fn rename_by(&mut self, new_name: impl Fn(&Tensor) -> Option<String>) {
        let tensors = &mut self.contents.tensors;
        let names: HashSet<String> = tensors.iter().map(|tensor| tensor.name().into()).collect();
        for tensor in tensors {
            if let Some(name) = new_name(tensor).filter(|name| !names.contains(name)) {
                *tensor = tensor.renamed(name);
            }
        }
    }
}

/// The `blk.N.` of a tensor that is some layer's `name`.
pub(super) fn layer_of<'a>(tensor: &'a Tensor, name: &str) -> Option<&'a str> {
    let layer = tensor.name().strip_suffix(name)?;
    let number = layer.strip_prefix("blk.")?.strip_suffix('.')?;
    number.parse::<usize>().is_ok().then_some(layer)
}

pub(super) fn text<'a>(metadata: &'a Metadata, key: &str) -> Option<&'a str> {
    metadata.required(key).ok()
}

pub(super) fn has_token(metadata: &Metadata, token: &str) -> bool {
    metadata
        .required::<&[String]>(TOKENS)
        .is_ok_and(|tokens| tokens.iter().any(|text| text == token))
}

pub(super) fn default_to(metadata: &mut Metadata, key: &str, value: impl Into<Value>) {
    if !metadata.contains(key) {
        metadata.set(key, value);
    }
}
