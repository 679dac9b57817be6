//! What Ollama's files have of their own, for each family but Gemma.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::edit::{File, default_to, has_token, layer_of};
use super::{PRE, TEMPLATE};
use crate::error::Result;
use crate::views;

/// Snowflake Arctic Embed 2 has its normaliser in base64, a character to a string.
pub(super) fn character_map(file: &mut File) {
    const KEY: &str = "tokenizer.ggml.precompiled_charsmap";
    let metadata = &mut file.contents.metadata;
    let characters = metadata.required::<&[String]>(KEY).ok();
    if let Some(bytes) = characters.and_then(|all| STANDARD.decode(all.concat()).ok()) {
        metadata.set(KEY, bytes);
    }
}

/// GLM-4.7-Flash. Its plain length keys describe a head and its `_mla` keys the latent, where
/// llama.cpp has them the other way round.
pub(super) fn glm4_moe_lite(file: &mut File) {
    file.rename_architecture("deepseek2");
    let [latent, rotated, key_size, value_size] = [
        "attention.kv_lora_rank",
        "rope.dimension_count",
        "attention.key_length",
        "attention.value_length",
    ]
    .map(|name| file.get::<usize>(name));
    if let (Some(latent), Some(rotated), Some(key_size)) = (latent, rotated, key_size) {
        file.set_count("attention.head_count_kv", 1);
        file.set_count("attention.key_length", latent.saturating_add(rotated));
        file.set_count("attention.value_length", latent);
        file.set_count("attention.key_length_mla", key_size);
        file.set_count("attention.value_length_mla", value_size.unwrap_or(key_size));
    }
    const SIGMOID: u32 = 2;
    file.default_to("expert_gating_func", SIGMOID);
    file.contents.metadata.set(PRE, "glm4");
}

pub(super) fn gpt_oss(file: &mut File) -> Result {
    file.rename_architecture("gpt-oss");
    file.default_to("rope.scaling.type", "yarn");
    file.rename_module("attn_out", "attn_output");
    file.rename_module("ffn_norm", "post_attention_norm");
    file.rename_in_layers("attn_sinks", "attn_sinks.weight");
    split_alternating_experts(file)?;
    if let Some(hidden) = file.outputs_of("ffn_gate_exps.weight") {
        file.set_count("expert_feed_forward_length", hidden);
    }
    file.default_pre_tokenizer("gpt-4o");
    let metadata = &mut file.contents.metadata;
    if has_token(metadata, "<|channel|>") {
        default_to(metadata, TEMPLATE, "gpt-oss");
    }
    Ok(())
}

/// The first gpt-oss files alternate a gate output with an up output, as the checkpoint does. In
/// llama.cpp a tensor of that name has all the gate outputs first.
fn split_alternating_experts(file: &mut File) -> Result {
    let mut tensors = vec![];
    for tensor in &file.contents.tensors {
        let fused = ["weight", "bias"].into_iter().find_map(|part| {
            layer_of(tensor, &format!("ffn_gate_up_exps.{part}")).map(|layer| (layer, part))
        });
        let Some((layer, part)) = fused else {
            tensors.push(tensor.clone());
            continue;
        };
        for (first, role) in ["gate", "up"].into_iter().enumerate() {
            let name = format!("{layer}ffn_{role}_exps.{part}");
            tensors.push(match part {
                "weight" => {
                    let outputs = tensor.dims().get(1).copied().unwrap_or(1);
                    views::outputs(tensor, &name, first..outputs, 2)?
                }
                _ => views::alternate_columns(tensor, &name, first)?,
            });
        }
    }
    file.contents.tensors = tensors;
    Ok(())
}

pub(super) fn laguna(file: &mut File) {
    if !file.has("rope.swa.freq_base") && file.outputs_of("attn_g.weight").is_none() {
        return;
    }
    file.rename_module("attn_g", "attn_gate");
    // This is the whole of YaRN's magnitude, where llama.cpp's key of that name multiplies it.
    file.rename_key("rope.scaling.attn_factor", "rope.scaling.yarn_attn_factor");
    if let Some(kinds) = file.get::<Vec<bool>>("attention.layer_types") {
        file.default_to("attention.sliding_window_pattern", kinds);
        file.remove("attention.layer_types");
    }
    // The tensors and the dimension counts say the same.
    for name in [
        "attention.gating_type",
        "attention.qk_norm",
        "dense_layers",
        "rope.partial_rotary_factor",
        "rope.swa.partial_rotary_factor",
    ] {
        file.remove(name);
    }
    file.remove_if("attention.sink_enabled", false);
    file.remove_if("decoder_sparse_step", 1u32);
    if file
        .get::<f32>("rope.swa.scaling.factor")
        .is_none_or(|factor| factor == 1.0)
    {
        file.remove("rope.swa.scaling.type");
        file.remove("rope.swa.scaling.factor");
    }
}

pub(super) fn lfm2(file: &mut File) {
    const USUAL_NORM: &str = "token_embd_norm.weight";
    let has = |name| file.contents.tensor(name).is_some();
    if has(USUAL_NORM) || !has("output_norm.weight") {
        return;
    }
    file.rename("output_norm.weight", USUAL_NORM);
    file.default_pre_tokenizer("lfm2");
    // The key is the config's width, from before the model adjusts it.
    if let Some(hidden) = file.outputs_of("ffn_gate.weight") {
        file.set_count("feed_forward_length", hidden);
    }
}

/// The first Llama 3 files are older than the names of pre-tokenizers.
pub(super) fn llama3(file: &mut File) {
    let is_there = |token: &&str| has_token(&file.contents.metadata, token);
    if ["<|start_header_id|>", "<|eot_id|>"].iter().all(is_there)
        && file.default_pre_tokenizer("llama-bpe")
    {
        default_to(&mut file.contents.metadata, TEMPLATE, "llama3");
    }
}

pub(super) fn mistral3(file: &mut File) {
    file.default_pre_tokenizer("tekken");
    file.rename_key(
        "rope.scaling.mscale_all_dim",
        "rope.scaling.yarn_log_multiplier",
    );
    file.remove_if("rope.scaling.mscale", 1f32);
    file.rename_key("image_token_index", "image_token_id");
    file.rename_key("spatial_merge_size", "vision.spatial_merge_size");
}

/// Nemotron 3 Super, and the text part of Omni.
pub(super) fn nemotron(file: &mut File) {
    if file.architecture == "nemotron_h_omni" {
        let has_experts = file.get("expert_count") > Some(0usize);
        file.rename_architecture(if has_experts {
            "nemotron_h_moe"
        } else {
            "nemotron_h"
        });
    }
    if let Some(latent) = file.outputs_of("ffn_latent_in.weight") {
        file.set_count("moe_latent_size", latent);
        file.rename_module("ffn_latent_in", "ffn_latent_down");
        file.rename_module("ffn_latent_out", "ffn_latent_up");
    }
}
