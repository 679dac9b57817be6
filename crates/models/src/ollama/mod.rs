//! Translates the keys and tensor names of Ollama's converter to llama.cpp's.
//!
//! Ollama's engine holds some settings in its code, and its chat templates are stored beside the
//! file. No tensor's values are read here, so a header alone can be translated.

mod edit;
mod families;
mod gemma;
mod templates;

use guanaco_gguf::Contents;

use self::edit::{File, text};
use crate::error::Result;

const ARCHITECTURE: &str = "general.architecture";
const MODEL: &str = "tokenizer.ggml.model";
const PRE: &str = "tokenizer.ggml.pre";
const TOKENS: &str = "tokenizer.ggml.tokens";
const TEMPLATE: &str = "tokenizer.chat_template";

/// Other names for a key, after the architecture's.
const KEYS: [(&str, &str); 9] = [
    ("rope.global.freq_base", "rope.freq_base"),
    ("rope.local.freq_base", "rope.freq_base_swa"),
    ("rope.swa.freq_base", "rope.freq_base_swa"),
    ("rope.swa.dimension_count", "rope.dimension_count_swa"),
    ("rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"),
    ("rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"),
    (
        "rope.scaling.extrapolation_factor",
        "rope.scaling.yarn_ext_factor",
    ),
    ("rope.scaling_beta", "attention.temperature_scale"),
    ("norm_top_k_prob", "expert_weights_norm"),
];

pub(crate) fn standardise(contents: &mut Contents) -> Result {
    let Some(architecture) = text(&contents.metadata, ARCHITECTURE).map(str::to_owned) else {
        return Ok(());
    };
    let file = &mut File {
        contents,
        architecture,
    };
    templates::choose(file);
    match file.architecture.as_str() {
        "bert" => families::character_map(file),
        "gemma3" => gemma::gemma3(file),
        "gemma4" => gemma::gemma4(file),
        "glm4moelite" => families::glm4_moe_lite(file),
        "gptoss" => families::gpt_oss(file)?,
        "laguna" => families::laguna(file),
        "lfm2" | "lfm2moe" => families::lfm2(file),
        "llama" => families::llama3(file),
        "mistral3" => families::mistral3(file),
        "nemotron_h_moe" | "nemotron_h_omni" => families::nemotron(file),
        "qwen35" | "qwen35moe" | "qwen3next" => file.rename_in_layers("ssm_dt", "ssm_dt.bias"),
        _ => {}
    }
    for (own, usual) in KEYS {
        file.rename_key(own, usual);
    }
    // The converter copies a config's `rope_type` as it stands.
    const SCALING: &str = "rope.scaling.type";
    if matches!(
        text(&file.contents.metadata, &file.key(SCALING)),
        Some("" | "default")
    ) {
        file.remove(SCALING);
    }
    Ok(())
}
