//! Ollama's Gemma 3, EmbeddingGemma and Gemma 4.

use guanaco_gguf::{Array, Metadata, Value};

use super::edit::{File, default_to, has_token, text};
use super::{MODEL, PRE, TEMPLATE, TOKENS};

const SPACE_PREFIX: &str = "tokenizer.ggml.add_space_prefix";
const EPSILON: &str = "attention.layer_norm_rms_epsilon";

pub(super) fn gemma3(file: &mut File) {
    const MARKS: [&str; 5] = [
        "gemma3.rope.global.freq_base",
        "gemma3.rope.local.freq_base",
        "gemma3.mm.tokens_per_image",
        "tokenizer.ggml.add_padding_token",
        "tokenizer.ggml.add_unknown_token",
    ];
    let is_encoder = file.contents.tensor("dense.0.weight").is_some();
    let is_marked = MARKS.iter().any(|key| file.contents.metadata.contains(key));
    if !(is_marked || is_encoder || file.has_vision() || !file.has(EPSILON)) {
        return;
    }
    file.default_to(EPSILON, 1e-6f32);
    if !file.has("rope.global.freq_base") {
        file.default_to("rope.freq_base", 1e6f32);
    }
    // The sizes above 1B have linear RoPE scaling by 8.
    if file.get("context_length") >= Some(131_072usize) && !file.has("rope.scaling.type") {
        file.set("rope.scaling.type", "linear");
        file.default_to("rope.scaling.factor", 8f32);
    }
    // The 1B got Gemma 2's logit softcap as a default. The model has none.
    if file.get("block_count") == Some(26usize) {
        file.remove_if("final_logit_softcapping", 30f32);
    }
    if is_encoder {
        embedding_gemma(file);
    }

    let table = file.contents.tensor("token_embd.weight");
    let rows = table.map(|table| table.rows());
    let metadata = &mut file.contents.metadata;
    if text(metadata, MODEL) == Some("llama") {
        default_to(metadata, SPACE_PREFIX, false);
    }
    if !is_encoder && has_token(metadata, "<start_of_turn>") {
        default_to(metadata, TEMPLATE, "gemma");
    }
    if let Some(rows) = rows {
        drop_image_token(metadata, rows);
    }
}

/// Called `gemma3`, and told apart by the projections that follow its pooling.
fn embedding_gemma(file: &mut File) {
    const MEAN_POOLING: u32 = 1;
    file.rename_architecture("gemma-embedding");
    file.remove("attention.causal");
    file.default_to("pooling_type", MEAN_POOLING);
    file.rename("norm.weight", "output_norm.weight");
    for (own, usual) in [("dense.0", "dense_2"), ("dense.1", "dense_3")] {
        let name = format!("{usual}.weight");
        file.rename(&format!("{own}.weight"), &name);
        let tensor = file.contents.tensor(&name);
        if let Some((inputs, outputs)) = tensor.map(|tensor| (tensor.cols(), tensor.rows())) {
            file.set_count(&format!("{usual}_feat_in"), inputs);
            file.set_count(&format!("{usual}_feat_out"), outputs);
        }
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

pub(super) fn gemma4(file: &mut File) {
    gemma4_tokenizer(&mut file.contents.metadata);
    file.rename_in_layers("ffn_gate_inp.per_expert_scale", "ffn_down_exps.scale");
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
