//! Qwen2 and Qwen2.5, and Qwen3, which adds norms on queries and keys and may have experts.

use guanaco_graph::{Pairing, Value};
use serde_json::json;

use super::Architecture;
use crate::blocks::{Attention, Heads, QkNorm, Rotary, sliding_window, swiglu};
use crate::checkpoint::{ATTENTION, Import, MLP, PROJECTIONS, QK_NORMS};
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["qwen2", "qwen3", "qwen3moe"],
    model_types: &["qwen2", "qwen3", "qwen3_moe"],
    graph,
    import,
};

fn graph(net: &mut Net) -> Result<Value> {
    let x = net.embed(1.0)?;
    let x = net.layers(x, |net, layer, x| {
        let heads = Heads::read(net)?;
        let attention = Attention {
            rope: Some(Rotary::read(net, heads.key_size, Pairing::Halves)?.build(net)?),
            window: sliding_window(net, layer, 0)?,
            scale: net.keys.factor("attention.scale")?,
            qk_norm: if net.keys.architecture == "qwen2" {
                QkNorm::None
            } else {
                QkNorm::Heads
            },
            ..Attention::plain(heads)
        };
        let x = net.residual(x, "attn_norm", |net, x| attention.apply(net, x))?;
        net.residual(x, "ffn_norm", |net, x| swiglu(net, x, 1.0))
    })?;
    net.head(x, 1.0)
}

fn import(import: &mut Import) -> Result<&'static str> {
    let (name, defaults) = match import.config.model_type()? {
        "qwen2" => ("qwen2", json!({})),
        "qwen3" => ("qwen3", json!({ "head_dim": 128 })),
        _ => (
            "qwen3moe",
            json!({ "num_key_value_heads": 4, "intermediate_size": 6144 }),
        ),
    };
    import.config.default_to(defaults);
    import.config.default_to(json!({
        "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32, "num_attention_heads": 32,
        "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "sliding_window": 4096,
        "max_window_layers": 28,
    }));
    import.only_silu("hidden_act")?;

    let sizes = import.transformer()?;
    import.copy_count("intermediate_size", "feed_forward_length")?;
    import.whole_head_rope(sizes.head_size)?;
    if name == "qwen3" {
        import.classifier(&[("score", "cls.output")])?;
        import.own_projection("linear")?;
    }
    if import.config.flag("use_sliding_window")? && import.config.has("sliding_window") {
        // The models with experts have a sliding window in every layer or in none.
        let first = if name == "qwen3moe" {
            0
        } else {
            import.config.layer_count("max_window_layers")?
        };
        let slides = import
            .config
            .layers_of_type(&["sliding_attention"], sizes.layers)?;
        import.sliding_layers(
            slides.unwrap_or((0..sizes.layers).map(|layer| layer >= first).collect()),
            0,
        )?;
    }
    let routed = if name == "qwen3moe" {
        expert_keys(import, sizes.layers)?
    } else {
        vec![None; sizes.layers]
    };

    import.each_layer(sizes.layers, |import, layer| {
        import.modules(ATTENTION)?;
        if name != "qwen2" {
            import.modules(QK_NORMS)?;
        }
        import.modules(&[("post_attention_layernorm", "ffn_norm")])?;
        let Some(experts) = routed[layer] else {
            return import.modules(MLP);
        };
        import.modules(&[("mlp.gate", "ffn_gate_inp")])?;
        import.experts("mlp.experts", experts, PROJECTIONS)
    })?;
    Ok(name)
}

/// Returns the expert count of each layer that is not dense.
pub(super) fn expert_keys(import: &mut Import, layers: usize) -> Result<Vec<Option<usize>>> {
    import.config.alias("num_experts", "num_local_experts");
    import.config.default_to(json!({
        "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "decoder_sparse_step": 1,
    }));
    let experts = import.copy_count("num_experts", "expert_count")?;
    import.copy_counts(&[
        ("num_experts_per_tok", "expert_used_count"),
        ("moe_intermediate_size", "expert_feed_forward_length"),
    ])?;
    if !import.config.flag("norm_topk_prob")? {
        import.set("expert_weights_norm", false);
    }
    let (step, dense) = (
        import.config.count("decoder_sparse_step")?,
        import.config.indices("mlp_only_layers")?,
    );
    let is_routed = |layer: usize| (layer + 1).is_multiple_of(step) && !dense.contains(&layer);
    Ok((0..layers)
        .map(|layer| is_routed(layer).then_some(experts))
        .collect())
}
