//! Laguna: sigmoid-routed experts, a softplus gate on attention's output, and head counts and RoPE
//! that differ between full and sliding-window layers.

use guanaco_graph::{Gating, Pairing, Unary, Value};
use serde_json::json;

use super::Architecture;
use crate::blocks::{
    Activation, Attention, Experts, FeedForward, Heads, OutputGate, QkNorm, Rotary, has_experts,
    plus_shared_expert, sliding_window,
};
use crate::checkpoint::{ATTENTION, Import, MLP, PROJECTIONS, QK_NORMS};
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["laguna"],
    model_types: &["laguna"],
    graph,
    import,
};

/// The first of every four layers has full attention. No key in the published files says so.
const PERIOD: usize = 4;

fn graph(net: &mut Net) -> Result<Value> {
    let x = net.embed(1.0)?;
    let first = head_count(net, 0)?;
    let differs = |layer| head_count(net, layer).is_ok_and(|count| count != first);
    let full_heads = (1..net.layer_count).any(differs).then_some(first);
    let x = net.layers(x, |net, layer, x| {
        let heads = Heads::read(net)?;
        let window = window(net, layer, full_heads)?;
        let full = Rotary::read(net, heads.key_size, Pairing::Halves)?;
        let rotary = match window {
            Some(_) => Rotary {
                base: net.keys.factor("rope.freq_base_swa")?.unwrap_or(full.base),
                ..Rotary::sliding(net, heads.key_size)?
            },
            None => full,
        };
        let attention = Attention {
            rope: Some(rotary.build(net)?),
            window,
            qk_norm: QkNorm::Heads,
            output_gate: OutputGate::Projected(Unary::Softplus),
            ..Attention::plain(heads)
        };
        let x = net.residual(x, "attn_norm", |net, x| attention.apply(net, x))?;
        net.residual(x, "ffn_norm", feed_forward)
    })?;
    net.head(x, 1.0)
}

fn head_count(net: &Net, layer: usize) -> Result<usize> {
    let mut keys = net.keys;
    keys.layer = Some(layer);
    keys.count("attention.head_count")
}

/// Here a period starts with its full layer, where in other models it ends with it. `full_heads` is
/// the first layer's head count, if some layer has another.
fn window(net: &Net, layer: usize, full_heads: Option<usize>) -> Result<Option<usize>> {
    const PATTERN: &str = "attention.sliding_window_pattern";
    if !net.keys.has(PATTERN) {
        // llama.cpp's converter drops the pattern, but each kind of layer has its own head count
        // and its own RoPE.
        let window = net.keys.optional_length("attention.sliding_window")?;
        if let Some(full_heads) = full_heads {
            let slides = head_count(net, layer)? != full_heads;
            return Ok(window.filter(|_| slides));
        }
        if !net.keys.has("rope.freq_base_swa") && !net.keys.has("rope.dimension_count_swa") {
            return Ok(None);
        }
    }
    let period = match net.keys.is_array(PATTERN) {
        true => None,
        false => net.keys.optional_count(PATTERN)?,
    };
    sliding_window(net, layer + period.unwrap_or(PERIOD) - 1, PERIOD)
}

fn feed_forward(net: &mut Net, x: Value) -> Result<Value> {
    let cap = net.keys.factor("router_logit_softcapping")?;
    if !has_experts(net)? {
        return FeedForward::dense(net, Activation::SWIGLU)?.apply(net, x);
    }
    let experts = Experts::declared(net, Gating::Sigmoid)?;
    net.weights.require("exp_probs_b.bias")?;
    let logits = net.linear(x, "ffn_gate_inp", experts.count)?;
    let logits = cap.map_or(logits, |cap| net.ops.unary(logits, Unary::Softcap(cap)));
    let routed = experts.apply_routed(net, x, logits)?;
    plus_shared_expert(net, x, routed, 1.0)
}

fn import(import: &mut Import) -> Result<&'static str> {
    import.config.default_to(json!({
        "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 40, "num_attention_heads": 48,
        "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 131_072, "rms_norm_eps": 1e-6,
        "sliding_window": 512, "rope_theta": 5e5,
    }));
    import.only_silu("hidden_act")?;
    import
        .config
        .only("swa_attention_sink_enabled", json!([false]))?;
    // The gate's shape says whether it is per head or per value.
    import.config.ignore("gating gating_types");

    let sizes = import.transformer()?;
    import.copy_count("intermediate_size", "feed_forward_length")?;
    const HEADS: &str = "num_attention_heads_per_layer";
    import
        .config
        .fill(HEADS, json!(vec![sizes.heads; sizes.layers]));
    let heads = import.config.indices(HEADS)?;
    import
        .config
        .one_per_layer(HEADS, heads.len(), sizes.layers)?;
    import.set_counts("attention.head_count", heads);

    let slides = import
        .config
        .layers_of_type(&["sliding_attention"], sizes.layers)?;
    let slides = slides.filter(|slides| slides.contains(&true));
    import_rope(import, sizes.head_size, slides.is_some())?;
    if let Some(slides) = slides {
        import.listed_sliding_layers(slides)?;
    }
    import.each_layer(sizes.layers, |import, _| {
        import.modules(ATTENTION)?;
        import.modules(QK_NORMS)?;
        import.modules(&[
            ("self_attn.g_proj", "attn_gate"),
            ("post_attention_layernorm", "ffn_norm"),
        ])
    })?;
    import_feed_forward(import, sizes.layers)?;
    Ok("laguna")
}

fn import_rope(import: &mut Import, head_size: usize, slides: bool) -> Result {
    let usual = json!({
        "full_attention": { "rope_theta": 5e5, "partial_rotary_factor": 0.5 },
        "sliding_attention": { "rope_theta": 1e4, "partial_rotary_factor": 1 },
    });
    import.config.fill("rope_parameters", usual);
    // transformers hands the top-level fraction on to the sections only when it scales one.
    if import.config.rope("full_attention")?.text("rope_type")? == Some("default") {
        import.config.set("partial_rotary_factor", json!(null));
    }
    import.partly_rotated_heads(head_size)?;
    if slides {
        let dimensions = import
            .unscaled_sliding_rope()?
            .rotated_dimensions(head_size)?;
        import.set_count("rope.dimension_count_swa", dimensions);
    }
    Ok(())
}

fn import_feed_forward(import: &mut Import, layers: usize) -> Result {
    import.config.default_to(json!({
        "num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512, "moe_routed_scaling_factor": 1,
    }));
    import
        .config
        .only("moe_apply_router_weight_on_input", json!([false]))?;
    let experts = import.copy_count("num_experts", "expert_count")?;
    import.copy_counts(&[
        ("num_experts_per_tok", "expert_used_count"),
        ("moe_intermediate_size", "expert_feed_forward_length"),
        (
            "shared_expert_intermediate_size",
            "expert_shared_feed_forward_length",
        ),
    ])?;
    import.set_count("expert_gating_func", 2);
    import.set("expert_weights_norm", true);
    import.copy_numbers(&[("moe_routed_scaling_factor", "expert_weights_scale")])?;
    if let Some(cap) = import.config.factor("moe_router_logit_softcapping")? {
        import.set("router_logit_softcapping", cap);
    }

    let usual = (0..layers).map(|layer| if layer == 0 { "dense" } else { "sparse" });
    import.config.fill("mlp_layer_types", usual.collect());
    let is_dense =
        import
            .config
            .layers_that_are("mlp_layer_types", "dense", &["dense", "sparse"])?;
    let leading = is_dense.iter().take_while(|&&is_dense| is_dense).count();
    import.set_count("leading_dense_block_count", leading);
    import.each_layer(layers, |import, layer| {
        if is_dense[layer] {
            return import.modules(MLP);
        }
        import.modules(&[("mlp.gate", "ffn_gate_inp")])?;
        import.parameters(&[
            ("mlp.experts.e_score_correction_bias", "exp_probs_b.bias"),
            ("mlp.gate.e_score_correction_bias", "exp_probs_b.bias"),
        ])?;
        for module in ["mlp.shared_expert", "mlp.shared_experts"] {
            for (from, role) in PROJECTIONS {
                import.modules(&[(&format!("{module}.{from}"), &format!("ffn_{role}_shexp"))])?;
            }
        }
        import.experts("mlp.experts", experts, PROJECTIONS)
    })
}
