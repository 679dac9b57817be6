//! llama.cpp's own API.

pub mod completion;
pub mod embeddings;
pub mod infill;
pub mod rerank;
pub mod slots;
pub mod text;

use guanaco_runtime::{ModelInfo, Placement, Status};
use serde_json::{Value, json};

use super::extras::decimal;
use super::merged;
use crate::error::Result;
use crate::field::Field;
use crate::generation::Options;
use crate::{BUILD, Settings};

pub fn props(model: &ModelInfo, settings: &Settings, status: &Status) -> Result<Value> {
    let defaults = generation_settings(&Options::read(&Field::root(&Value::Null), model)?);
    let Placement {
        device,
        description,
        threads,
        fallbacks,
        weight_bytes,
    } = &model.description.placement;
    let token_text =
        |id: Option<u32>| String::from_utf8_lossy(id.map_or(&[], |id| model.tokenizer.piece(id)));
    let chat = model.chat().ok();
    Ok(json!({
        "default_generation_settings": {"n_ctx": model.context, "params": defaults},
        "total_slots": model.slots,
        "model_alias": model.name(),
        "model_path": model.description.path,
        "modalities": {"vision": false, "video": false, "audio": false},
        "endpoint_slots": settings.has_slots,
        "endpoint_props": false,
        "endpoint_metrics": settings.has_metrics,
        "ui": settings.has_page,
        "ui_settings": {},
        "cors_proxy_enabled": false,
        "chat_template": chat.map_or("", |chat| chat.template().source()),
        // What a request may have: all but the effort is adapted to a template that lacks it.
        "chat_template_caps": {
            "supports_tools": chat.is_some(),
            "supports_tool_calls": chat.is_some(),
            "supports_system_role": chat.is_some(),
            "supports_parallel_tool_calls": chat.is_some(),
            "supports_string_content": chat.is_some(),
            "supports_typed_content": chat.is_some(),
            "supports_object_arguments": chat.is_some(),
            "supports_reasoning_effort": chat.is_some_and(|chat| chat.template().source().contains("reasoning_effort")),
        },
        "chat_format": chat.map(|chat| chat.format().name()),
        "bos_token": token_text(model.tokenizer.bos()),
        "eos_token": token_text(model.tokenizer.eos()),
        "build_info": BUILD,
        "is_sleeping": status.is_asleep,
        "placement": {
            "device": device,
            "description": description,
            "threads": threads,
            "weight_bytes": Value::from_iter(weight_bytes.iter().cloned()),
            "fallbacks": ([&fallbacks[..], &status.fallbacks].concat()),
        },
    }))
}

/// For a server of several models, when none is named.
pub fn folder_props(max_loaded: usize, settings: &Settings) -> Value {
    json!({
        "role": "router",
        "max_instances": max_loaded,
        "models_autoload": true,
        "ui": settings.has_page,
        "build_info": BUILD,
    })
}

fn generation_settings(options: &Options) -> Value {
    let sampling = &options.generation.sampling;
    let count = |count: usize| i64::try_from(count).unwrap_or(-1);
    let limit = options.generation.max_tokens.map_or(-1, count);
    let samplers = json!({
        "seed": sampling.seed.unwrap_or(u32::MAX.into()),
        "temperature": decimal(sampling.temperature),
        "dynatemp_range": decimal(sampling.dynatemp_range),
        "dynatemp_exponent": decimal(sampling.dynatemp_exponent),
        "top_k": sampling.top_k,
        "top_p": decimal(sampling.top_p),
        "min_p": decimal(sampling.min_p),
        "typical_p": decimal(sampling.typical_p),
        "top_n_sigma": decimal(sampling.top_n_sigma),
        "min_keep": sampling.min_keep,
        "xtc_probability": decimal(sampling.xtc_probability),
        "xtc_threshold": decimal(sampling.xtc_threshold),
        "repeat_last_n": count(sampling.repeat_last_n),
        "repeat_penalty": decimal(sampling.repeat_penalty),
        "presence_penalty": decimal(sampling.presence_penalty),
        "frequency_penalty": decimal(sampling.frequency_penalty),
        "dry_multiplier": decimal(sampling.dry_multiplier),
        "dry_base": decimal(sampling.dry_base),
        "dry_allowed_length": sampling.dry_allowed_length,
        "dry_penalty_last_n": count(sampling.dry_penalty_last_n),
        "dry_sequence_breakers": *sampling.dry_sequence_breakers,
        "mirostat": sampling.mirostat,
        "mirostat_tau": decimal(sampling.mirostat_tau),
        "mirostat_eta": decimal(sampling.mirostat_eta),
        "adaptive_target": decimal(sampling.adaptive_target),
        "adaptive_decay": decimal(sampling.adaptive_decay),
        "samplers": sampling.samplers.iter().map(|kind| kind.name()).collect::<Value>(),
    });
    // JSON has no infinity, and `false` is how a request rules a token out.
    let number = |bias: f32| {
        if bias.is_finite() {
            Value::from(decimal(bias))
        } else {
            false.into()
        }
    };
    let biases = sampling
        .logit_bias
        .iter()
        .map(|&(token, bias)| json!({"token": token, "bias": number(bias)}));
    let mut others = json!({
        "stop": options.generation.stop,
        "max_tokens": limit,
        "n_predict": limit,
        "ignore_eos": options.generation.ignore_eos,
        "stream": options.generation.stream,
        "n_probs": options.generation.logprobs.unwrap_or(0),
        "post_sampling_probs": options.generation.post_sampling,
        "timings_per_token": options.timings_per_token,
        "preserved_tokens": options.generation.preserved_tokens,
        "n_indent": options.generation.line_limits.min_indent,
        "t_max_predict_ms": options.generation.line_limits.time.map_or(-1, |time| time.as_millis() as i64),
        // The context is never shifted, and a grammar is never lazy.
        "n_keep": 0,
        "n_discard": 0,
        "grammar_lazy": false,
        "grammar_triggers": [],
        "backend_sampling": false,
        "lora": [],
    });
    others["logit_bias"] = biases.collect();
    merged(samplers, others)
}
