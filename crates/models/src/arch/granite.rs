//! IBM Granite: Llama with four scale factors, and optionally experts and Mamba-2 layers.

use guanaco_graph::{Pairing, Value};
use serde_json::json;

use super::Architecture;
use crate::blocks::{Attention, Heads, Rotary, mamba2, swiglu};
use crate::checkpoint::{ATTENTION, Import, MLP, PROJECTIONS, Sizes, UNLIMITED_CONTEXT};
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["granite", "granitehybrid", "granitemoe"],
    model_types: &[
        "granite",
        "granitemoe",
        "granitemoehybrid",
        "granitemoeshared",
    ],
    graph,
    import,
};

fn graph(net: &mut Net) -> Result<Value> {
    let output_scale = net.keys.factor("residual_scale")?.unwrap_or(1.0);
    let is_hybrid = net.keys.has("ssm.inner_size");
    let x = net.embed(net.keys.factor("embedding_scale")?.unwrap_or(1.0))?;
    let x = net.layers(x, |net, _, x| {
        let x = net.residual(x, "attn_norm", |net, x| {
            let may_recur = is_hybrid || net.weights.has("ssm_in.weight");
            if may_recur
                && net
                    .keys
                    .optional_count("attention.head_count_kv")?
                    .is_none()
            {
                mamba2(net, x, output_scale)
            } else {
                attention(net, output_scale)?.apply(net, x)
            }
        })?;
        net.residual(x, "ffn_norm", |net, x| swiglu(net, x, output_scale))
    })?;
    net.head(x, net.keys.factor("logit_scale")?.map_or(1.0, f32::recip))
}

fn attention(net: &mut Net, output_scale: f32) -> Result<Attention> {
    let heads = Heads::read(net)?;
    // Granite files use this key, otherwise about YaRN, to switch RoPE off.
    let has_rope = net.keys.flag("rope.scaling.finetuned")?.unwrap_or(true);
    Ok(Attention {
        rope: has_rope
            .then(|| Rotary::read(net, heads.key_size, Pairing::Adjacent)?.build(net))
            .transpose()?,
        scale: net.keys.factor("attention.scale")?,
        output_scale,
        ..Attention::plain(heads)
    })
}

fn import(import: &mut Import) -> Result<&'static str> {
    let is_dense = import.config.model_type()? == "granite";
    let is_hybrid = import.config.model_type()? == "granitemoehybrid";
    import.config.default_to(json!({
        "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32,
        "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 1e4,
        "attention_multiplier": 1, "embedding_multiplier": 1, "residual_multiplier": 1, "logits_scaling": 1,
        "num_local_experts": 8, "num_experts_per_tok": 2,
        "shared_intermediate_size": if is_hybrid { 1024 } else { 0 },
    }));
    import.only_silu("hidden_act")?;

    let sizes = import.transformer()?;
    import.copy_numbers(&[
        ("attention_multiplier", "attention.scale"),
        ("embedding_multiplier", "embedding_scale"),
        ("residual_multiplier", "residual_scale"),
        ("logits_scaling", "logit_scale"),
    ])?;
    import.set_count("rope.dimension_count", sizes.head_size);
    import.whole_head_rope(sizes.head_size)?;

    let experts = import
        .config
        .optional_count("num_local_experts")?
        .filter(|_| !is_dense);
    let has_shared = import
        .config
        .optional_count("shared_intermediate_size")?
        .is_some();
    import.copy_count("intermediate_size", "feed_forward_length")?;
    if experts.is_some() {
        import.copy_counts(&[
            ("num_local_experts", "expert_count"),
            ("num_experts_per_tok", "expert_used_count"),
        ])?;
    }
    // Without routed experts, the shared one is the layer's plain feed-forward network.
    let (shared_key, suffix) = match experts {
        Some(_) => ("expert_shared_feed_forward_length", "_shexp"),
        None => ("feed_forward_length", ""),
    };
    if has_shared {
        import.copy_count("shared_intermediate_size", shared_key)?;
    }
    let recurs = if is_hybrid {
        hybrid_keys(import, sizes)?
    } else {
        vec![false; sizes.layers]
    };

    import.each_layer(sizes.layers, |import, layer| {
        import.modules(ATTENTION)?;
        import.interleave_rope_pairs(sizes)?;
        if recurs[layer] {
            import.mamba2("mamba", import.config.count("mamba_n_groups")?)?;
        }
        import.modules(&[("post_attention_layernorm", "ffn_norm")])?;
        if has_shared {
            let [gate, up, down] =
                ["gate", "up", "down"].map(|role| format!("ffn_{role}{suffix}.weight"));
            import.halves("shared_mlp.input_linear.weight", [&gate, &up])?;
            import.parameters(&[("shared_mlp.output_linear.weight", &down)])?;
        }
        let Some(experts) = experts else {
            return import.modules(MLP);
        };
        import.halves(
            "block_sparse_moe.input_linear.weight",
            ["ffn_gate_exps.weight", "ffn_up_exps.weight"],
        )?;
        import.modules(&[
            ("block_sparse_moe.output_linear", "ffn_down_exps"),
            ("block_sparse_moe.router.layer", "ffn_gate_inp"),
            ("block_sparse_moe.router", "ffn_gate_inp"),
        ])?;
        import.experts("block_sparse_moe.experts", experts, PROJECTIONS)
    })?;
    Ok(match experts {
        _ if recurs.contains(&true) => "granitehybrid",
        Some(_) => "granitemoe",
        None => "granite",
    })
}

/// Returns which layers are Mamba-2.
fn hybrid_keys(import: &mut Import, sizes: Sizes) -> Result<Vec<bool>> {
    import.config.alias("layer_types", "layers_block_type");
    import.config.default_to(json!({
        "mamba_n_heads": 128, "mamba_n_groups": 1, "mamba_d_state": 256, "mamba_d_conv": 4, "mamba_expand": 2,
    }));
    import
        .config
        .only("position_embedding_type", json!(["rope", "nope"]))?;
    import
        .config
        .only("normalization_function", json!(["rmsnorm"]))?;
    import.only_unlimited_time_step("time_step_limit")?;
    let has_rope = import.config.text("position_embedding_type")? == Some("rope");
    import.set("rope.scaling.finetuned", has_rope);
    if !has_rope {
        import.set_count("context_length", UNLIMITED_CONTEXT);
    }

    let recurs = import
        .config
        .layers_of_type(&["mamba", "linear_attention"], sizes.layers)?;
    let recurs = recurs.unwrap_or(vec![true; sizes.layers]);
    if recurs.contains(&true) {
        let kv_heads = recurs
            .iter()
            .map(|&recurs| if recurs { 0 } else { sizes.kv_heads });
        import.set_counts("attention.head_count_kv", kv_heads);
        import.set_count(
            "ssm.inner_size",
            import.config.count("mamba_expand")? * sizes.width,
        );
        import.copy_counts(&[
            ("mamba_d_conv", "ssm.conv_kernel"),
            ("mamba_d_state", "ssm.state_size"),
            ("mamba_n_groups", "ssm.group_count"),
            ("mamba_n_heads", "ssm.time_step_rank"),
        ])?;
    }
    Ok(recurs)
}
