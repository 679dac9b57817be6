//! What a checkpoint says besides its architecture: its name, its type, and how to sample from it.

use std::path::{self, Path};

use guanaco_gguf::{FileType, Metadata};
use guanaco_quant::Tensor;

use super::config::Config;
use crate::error::Result;

pub(super) fn describe(architecture: &str, folder: &Path, tensors: &[Tensor]) -> Result<Metadata> {
    let mut metadata = Metadata::new();
    metadata.set("general.architecture", architecture);
    metadata.set("general.type", "model");
    if let Some(name) = model_name(folder) {
        metadata.set("general.name", name);
    }
    FileType::as_published(tensors).record(&mut metadata);

    let generation = folder.join("generation_config.json");
    if generation.exists() {
        let config = Config::read(&generation)?;
        let number = |key| config.get(key).and_then(|value| value.as_f64());
        if let Some(top_k) = number("top_k") {
            metadata.set("general.sampling.top_k", top_k as i32);
        }
        for (from, key) in [
            ("top_p", "top_p"),
            ("min_p", "min_p"),
            ("temperature", "temp"),
        ] {
            if let Some(value) = number(from) {
                metadata.set(format!("general.sampling.{key}"), value as f32);
            }
        }
        let suppressed = config
            .get("suppress_tokens")
            .and_then(|list| list.as_array())
            .into_iter()
            .flatten();
        let ids: Vec<i32> = suppressed
            .filter_map(|id| id.as_i64()?.try_into().ok())
            .collect();
        if !ids.is_empty() {
            metadata.set("tokenizer.ggml.suppress_tokens", ids);
        }
    }
    Ok(metadata)
}

/// The folder's name, or in the Hugging Face cache (`models--OWNER--NAME/snapshots/HASH`) the
/// repository's.
pub(super) fn model_name(folder: &Path) -> Option<String> {
    let folder = path::absolute(folder).ok()?;
    let names: Vec<_> = folder.iter().map(|name| name.to_string_lossy()).collect();
    match &names[..] {
        [.., repository, snapshots, _] if snapshots == "snapshots" => {
            repository.rsplit("--").next().map(Into::into)
        }
        _ => names.last().map(|name| name.to_string()),
    }
}
