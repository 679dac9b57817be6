//! `/v1/models`.

use guanaco_runtime::{Description, ModelInfo};
use serde_json::{Value, json};

pub enum ListedModel<'a> {
    Loaded(&'a ModelInfo),
    /// Only its name is known.
    Unloaded {
        name: &'a str,
        is_loading: bool,
    },
}

/// `models` is Ollama's form of the list, which llama.cpp adds too.
pub fn list(models: &[ListedModel]) -> Value {
    json!({"object": "list", "data": Value::from_iter(models.iter().map(entry)), "models": Value::from_iter(models.iter().map(short))})
}

fn short(listed: &ListedModel) -> Value {
    match *listed {
        ListedModel::Unloaded { name, .. } => json!({"name": name, "model": name, "type": "model"}),
        ListedModel::Loaded(model) => {
            let offers = [
                ("completion", model.generates),
                ("embedding", model.pooling.is_some()),
            ];
            let capabilities = offers
                .into_iter()
                .filter_map(|(name, is_on)| is_on.then_some(name));
            json!({
                "name": model.name(),
                "model": model.name(),
                "type": "model",
                "capabilities": Value::from_iter(capabilities),
                "details": {"format": "gguf", "family": model.description.architecture},
            })
        }
    }
}

pub fn entry(listed: &ListedModel) -> Value {
    let common_fields = |name: &str, aliases: &[String], created: u64, status: &str| {
        json!({
            "id": name,
            "aliases": aliases,
            "tags": [],
            "object": "model",
            "created": created,
            "owned_by": "guanaco",
            "status": {"value": status},
        })
    };
    match *listed {
        ListedModel::Unloaded { name, is_loading } => common_fields(
            name,
            &[],
            0,
            if is_loading { "loading" } else { "unloaded" },
        ),
        ListedModel::Loaded(model) => {
            let Description {
                aliases,
                trained_context,
                parameters,
                bytes,
                ..
            } = &model.description;
            let mut entry = common_fields(model.name(), aliases, model.loaded_at, "loaded");
            entry["architecture"] =
                json!({"input_modalities": ["text"], "output_modalities": ["text"]});
            entry["meta"] = json!({
                "n_vocab": model.tokenizer.len(),
                "n_ctx": model.context,
                "n_ctx_train": trained_context,
                "n_embd": model.embedding_size,
                "n_params": parameters,
                "size": bytes,
            });
            entry
        }
    }
}
