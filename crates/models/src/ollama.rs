//! Translates the keys and tensor names of Ollama's converter to llama.cpp's.
//!
//! Ollama's engine holds some settings in its code, and its chat templates are stored beside the
//! file.

use std::collections::HashSet;

use guanaco_gguf::{Array, Contents, Metadata, Value};

use crate::error::Result;
use crate::views;

const ARCHITECTURE: &str = "general.architecture";
const MODEL: &str = "tokenizer.ggml.model";
const PRE: &str = "tokenizer.ggml.pre";
const TOKENS: &str = "tokenizer.ggml.tokens";
const SPACE_PREFIX: &str = "tokenizer.ggml.add_space_prefix";
const TEMPLATE: &str = "tokenizer.chat_template";

/// Other names for a key, after the architecture's.
const KEYS: [(&str, &str); 6] = [
    ("rope.global.freq_base", "rope.freq_base"),
    ("rope.local.freq_base", "rope.freq_base_swa"),
    ("rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"),
    ("rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"),
    (
        "rope.scaling.extrapolation_factor",
        "rope.scaling.yarn_ext_factor",
    ),
    ("norm_top_k_prob", "expert_weights_norm"),
];

pub(crate) fn standardise(contents: &mut Contents) -> Result {
    let Some(architecture) = text(&contents.metadata, ARCHITECTURE).map(str::to_owned) else {
        return Ok(());
    };
    match architecture.as_str() {
        "gemma3" => gemma3(contents),
        "gemma4" => {
            gemma4_tokenizer(&mut contents.metadata);
            rename(
                contents,
                "ffn_gate_inp.per_expert_scale",
                "ffn_down_exps.scale",
            )?;
        }
        "llama" => llama3_tokenizer(&mut contents.metadata),
        "qwen35" | "qwen35moe" => rename(contents, "ssm_dt", "ssm_dt.bias")?,
        _ => {}
    }
    for (own, usual) in KEYS.map(|(own, usual)| {
        (
            format!("{architecture}.{own}"),
            format!("{architecture}.{usual}"),
        )
    }) {
        if !contents.metadata.contains(&usual)
            && let Some(value) = contents.metadata.remove(&own)
        {
            contents.metadata.set(usual, value);
        }
    }
    Ok(())
}

fn gemma3(contents: &mut Contents) {
    const MARKS: [&str; 5] = [
        "gemma3.rope.global.freq_base",
        "gemma3.rope.local.freq_base",
        "gemma3.mm.tokens_per_image",
        "tokenizer.ggml.add_padding_token",
        "tokenizer.ggml.add_unknown_token",
    ];
    if !MARKS.iter().any(|key| contents.metadata.contains(key)) {
        return;
    }
    let rows = contents
        .tensor("token_embd.weight")
        .map(|table| table.rows());
    let metadata = &mut contents.metadata;
    let count = |name| {
        metadata
            .required::<usize>(&format!("gemma3.{name}"))
            .unwrap_or(0)
    };
    let (layers, context) = (count("block_count"), count("context_length"));

    default_to(metadata, "gemma3.attention.layer_norm_rms_epsilon", 1e-6f32);
    if !metadata.contains(MARKS[0]) {
        default_to(metadata, "gemma3.rope.freq_base", 1e6f32);
    }
    // The sizes above 1B have linear RoPE scaling by 8.
    if context >= 131_072 && !metadata.contains("gemma3.rope.scaling.type") {
        metadata.set("gemma3.rope.scaling.type", "linear");
        default_to(metadata, "gemma3.rope.scaling.factor", 8f32);
    }
    // The 1B got Gemma 2's logit softcap as a default. The model has none.
    const CAP: &str = "gemma3.final_logit_softcapping";
    if layers == 26 && metadata.required(CAP) == Ok(30f32) {
        metadata.remove(CAP);
    }
    if text(metadata, MODEL) == Some("llama") {
        default_to(metadata, SPACE_PREFIX, false);
    }
    if has_token(metadata, "<start_of_turn>") {
        default_to(metadata, TEMPLATE, "gemma");
    }
    if let Some(rows) = rows {
        drop_image_token(metadata, rows);
    }
}

/// The placeholder for images comes last, and has no row in the embedding table.
fn drop_image_token(metadata: &mut Metadata, rows: usize) {
    const TYPES: &str = "tokenizer.ggml.token_type";
    const SCORES: &str = "tokenizer.ggml.scores";
    let Some(Value::Array(Array::String(tokens))) = metadata.get(TOKENS) else {
        return;
    };
    if tokens
        .get(rows..)
        .is_none_or(|extra| extra != ["<image_soft_token>"])
    {
        return;
    }
    metadata.set(TOKENS, tokens[..rows].to_vec());
    if let Ok(mut types) = metadata.required::<Vec<i32>>(TYPES) {
        types.truncate(rows);
        metadata.set(TYPES, types);
    }
    if let Ok(mut scores) = metadata.required::<Vec<f32>>(SCORES) {
        scores.truncate(rows);
        metadata.set(SCORES, scores);
    }
}

/// Called SentencePiece, which would put a space in front and, as the file says, no BOS.
fn gemma4_tokenizer(metadata: &mut Metadata) {
    let has_turns = has_token(metadata, "<|turn>");
    if text(metadata, MODEL) != Some("llama")
        || !(has_turns || text(metadata, PRE) == Some("gemma4"))
    {
        return;
    }
    if metadata.contains("tokenizer.ggml.merges") {
        metadata.set(MODEL, "gemma4");
    }
    metadata.set("tokenizer.ggml.add_bos_token", true);
    default_to(metadata, SPACE_PREFIX, false);
    if has_turns {
        let is_small = metadata
            .required::<usize>("gemma4.embedding_length_per_layer_input")
            .is_ok_and(|size| size > 0);
        default_to(
            metadata,
            TEMPLATE,
            if is_small { "gemma4-small" } else { "gemma4" },
        );
    }
}

/// The first Llama 3 files are older than the names of pre-tokenizers.
fn llama3_tokenizer(metadata: &mut Metadata) {
    if text(metadata, MODEL) == Some("gpt2")
        && matches!(text(metadata, PRE), None | Some("" | "default"))
        && ["<|start_header_id|>", "<|eot_id|>"]
            .iter()
            .all(|token| has_token(metadata, token))
    {
        metadata.set(PRE, "llama-bpe");
        default_to(metadata, TEMPLATE, "llama3");
    }
}

/// Renames a tensor in every layer that lacks one of the new name.
fn rename(contents: &mut Contents, own: &str, usual: &str) -> Result {
    let names: HashSet<String> = contents
        .tensors
        .iter()
        .map(|tensor| tensor.name().into())
        .collect();
    for tensor in &mut contents.tensors {
        let layer = tensor
            .name()
            .strip_suffix(own)
            .filter(|layer| layer.starts_with("blk.") && layer.ends_with('.'));
        if let Some(name) = layer
            .map(|layer| format!("{layer}{usual}"))
            .filter(|name| !names.contains(name))
        {
            *tensor = views::rows(tensor, &name, tensor.dims().into(), |row| row)?;
        }
    }
    Ok(())
}

fn text<'a>(metadata: &'a Metadata, key: &str) -> Option<&'a str> {
    metadata.required(key).ok()
}

fn has_token(metadata: &Metadata, token: &str) -> bool {
    metadata
        .required::<&[String]>(TOKENS)
        .is_ok_and(|tokens| tokens.iter().any(|text| text == token))
}

fn default_to(metadata: &mut Metadata, key: &str, value: impl Into<Value>) {
    if !metadata.contains(key) {
        metadata.set(key, value);
    }
}
