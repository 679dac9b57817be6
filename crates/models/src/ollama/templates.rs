//! Chooses a built-in chat template for a file that has none.

use super::TEMPLATE;
use super::edit::{File, has_token};

/// Laguna S has a format of its own, and only its size tells it from the others.
const LAGUNA_S_LAYERS: usize = 48;

/// A template is chosen only if the vocabulary has the token that is listed with it.
pub(super) fn choose(file: &mut File) {
    let options: &[(&str, &str)] = match file.architecture.as_str() {
        "glm4moelite" => &[("[gMASK]", "glm-4.7")],
        "laguna" if file.get("block_count") == Some(LAGUNA_S_LAYERS) => {
            &[("</assistant>", "laguna-s")]
        }
        "laguna" => &[("</assistant>", "laguna-xs")],
        "lfm2" | "lfm2moe" => &[("<|tool_call_start|>", "lfm2.5")],
        "mistral3" => &[
            ("[THINK]", "mistral-v13-tekken"),
            ("[ARGS]", "mistral-v11-tekken"),
            ("[SYSTEM_PROMPT]", "mistral-v7-tekken"),
        ],
        // Nemotron Nano v2 has the same architecture, and other tokens.
        "nemotron_h" | "nemotron_h_moe" | "nemotron_h_omni" => &[("<tool_call>", "nemotron3")],
        "qwen35" | "qwen35moe" => &[("<tool_call>", "qwen3.5")],
        "qwen3next" => &[("<tool_call>", "qwen3")],
        _ => &[],
    };
    let metadata = &mut file.contents.metadata;
    if !metadata.contains(TEMPLATE)
        && let Some((_, name)) = options.iter().find(|(token, _)| has_token(metadata, token))
    {
        metadata.set(TEMPLATE, *name);
    }
}
