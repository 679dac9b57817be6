//! Llama, and the models that GGUF stores under its name: Mistral, Mixtral, SmolLM2 and more.

use guanaco_graph::{Pairing, Value};
use serde_json::json;

use super::Architecture;
use crate::blocks::{Attention, Heads, Rotary, sliding_window, swiglu};
use crate::checkpoint::{ATTENTION, Import, MLP, PROJECTIONS};
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["llama"],
    model_types: &["llama", "ministral", "mistral", "mixtral"],
    graph,
    import,
};

fn graph(net: &mut Net) -> Result<Value> {
    let x = net.embed(1.0)?;
    decoder(net, x, attention)
}

/// Llama's layers and head, which other families use with an attention of their own.
pub(super) fn decoder(
    net: &mut Net,
    x: Value,
    attention: impl Fn(&mut Net, usize) -> Result<Attention>,
) -> Result<Value> {
    let x = net.layers(x, |net, layer, x| {
        let attention = attention(net, layer)?;
        let x = net.residual(x, "attn_norm", |net, x| attention.apply(net, x))?;
        net.residual(x, "ffn_norm", |net, x| swiglu(net, x, 1.0))
    })?;
    net.head(x, 1.0)
}

pub(super) fn attention(net: &mut Net, layer: usize) -> Result<Attention> {
    let heads = Heads::read(net)?;
    Ok(Attention {
        rope: Some(Rotary::read(net, heads.key_size, Pairing::Adjacent)?.build(net)?),
        window: sliding_window(net, layer, 0)?,
        scale: net.keys.factor("attention.scale")?,
        ..Attention::plain(heads)
    })
}

pub(super) fn import(import: &mut Import) -> Result<&'static str> {
    let is_llama = import.config.model_type()? == "llama";
    let is_mixtral = import.config.model_type()? == "mixtral";
    if is_mixtral {
        import.config.alias("num_local_experts", "num_experts");
        import.config.default_to(json!({
            "num_local_experts": 8, "num_experts_per_tok": 2, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
            "sliding_window": null,
        }));
    }
    if !is_llama {
        import.config.default_to(json!({
            "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131_072,
            "sliding_window": 4096,
        }));
    }
    import.config.default_to(json!({
        "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32,
        "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 1e4,
    }));
    import.only_silu("hidden_act")?;

    let sizes = import.transformer()?;
    import.copy_count("intermediate_size", "feed_forward_length")?;
    import.set_count("rope.dimension_count", sizes.head_size);
    import.whole_head_rope(sizes.head_size)?;
    // Llama itself has no window, whatever its config says.
    if !is_llama && import.config.has("sliding_window") {
        let slides = import
            .config
            .layers_of_type(&["sliding_attention"], sizes.layers)?;
        import.sliding_layers(slides.unwrap_or(vec![true; sizes.layers]), 0)?;
    }
    let mut experts = 0;
    if is_mixtral {
        experts = import.copy_count("num_local_experts", "expert_count")?;
        import.copy_count("num_experts_per_tok", "expert_used_count")?;
    }

    import.each_layer(sizes.layers, |import, _| {
        import.modules(ATTENTION)?;
        import.interleave_rope_pairs(sizes)?;
        import.modules(&[("post_attention_layernorm", "ffn_norm")])?;
        if !is_mixtral {
            return import.modules(MLP);
        }
        import.modules(&[
            ("block_sparse_moe.gate", "ffn_gate_inp"),
            ("mlp.gate", "ffn_gate_inp"),
        ])?;
        import.experts(
            "block_sparse_moe.experts",
            experts,
            &[("w1", "gate"), ("w3", "up"), ("w2", "down")],
        )?;
        import.experts("mlp.experts", experts, PROJECTIONS)
    })?;
    Ok("llama")
}
