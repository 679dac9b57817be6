//! `/v1/models`.

use serde_json::{Value, json};

use crate::model::{Description, Model};

/// `models` is Ollama's form of the list, which llama.cpp adds too.
pub fn list(model: &Model) -> Value {
    let offers = [("completion", model.generates), ("embedding", model.pooling.is_some())];
    let capabilities: Vec<_> = offers.into_iter().filter_map(|(name, is_on)| is_on.then_some(name)).collect();
    let details = json!({"format": "gguf", "family": model.description.architecture});
    let (name, data) = (model.name(), [entry(model)]);
    let short = json!({"name": name, "model": name, "type": "model", "capabilities": capabilities, "details": details});
    json!({"object": "list", "data": data, "models": [short]})
}

pub fn entry(model: &Model) -> Value {
    let Description { aliases, trained_context, parameters, bytes, .. } = &model.description;
    json!({
        "id": model.name(),
        "aliases": aliases,
        "object": "model",
        "created": model.loaded_at,
        "owned_by": "guanaco",
        "status": {"value": "loaded"},
        "meta": {
            "n_vocab": model.tokenizer.len(),
            "n_ctx": model.context,
            "n_ctx_train": trained_context,
            "n_embd": model.width,
            "n_params": parameters,
            "size": bytes,
        },
    })
}
