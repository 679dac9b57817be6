//! GLM-4.5 to 4.7, and their Air and V models: partly rotated heads, and DeepSeek's experts.

use guanaco_graph::{Gating, Pairing, Value};
use serde_json::json;

use super::Architecture;
use crate::blocks::{Attention, DeepSeekMoe, Heads, QkNorm, Rotary};
use crate::checkpoint::{ATTENTION, Import, QK_NORMS};
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["glm4moe"],
    model_types: &["glm4_moe", "glm4v_moe", "glm4v_moe_text"],
    graph,
    import,
};

fn graph(net: &mut Net) -> Result<Value> {
    let x = net.embed(1.0)?;
    let x = net.layers(x, |net, _, x| {
        let heads = Heads::read(net)?;
        let has_norms =
            net.weights.has("attn_q_norm.weight") || net.weights.has("attn_k_norm.weight");
        let attention = Attention {
            rope: Some(Rotary::read(net, heads.key_size, Pairing::Halves)?.build(net)?),
            qk_norm: if has_norms {
                QkNorm::Heads
            } else {
                QkNorm::None
            },
            ..Attention::plain(heads)
        };
        let x = net.residual(x, "attn_norm", |net, x| attention.apply(net, x))?;
        net.residual(x, "post_attention_norm", |net, x| {
            DeepSeekMoe::sigmoid(false).apply(net, x)
        })
    })?;
    net.head(x, 1.0)
}

fn import(import: &mut Import) -> Result<&'static str> {
    let has_vision = import.config.model_type()? != "glm4_moe";
    import.config.alias("n_routed_experts", "num_local_experts");
    import.config.default_to(json!({
        "hidden_size": 4096, "intermediate_size": 10944, "moe_intermediate_size": 1408,
        "num_hidden_layers": 46, "num_attention_heads": 96, "num_key_value_heads": 8,
        "max_position_embeddings": if has_vision { 65_536 } else { 131_072 },
        "rms_norm_eps": 1e-5, "rope_theta": 1e4, "partial_rotary_factor": 0.5,
        "first_k_dense_replace": 1, "n_routed_experts": 128, "n_shared_experts": 1, "num_experts_per_tok": 8,
        "routed_scaling_factor": 1, "n_group": 1, "topk_group": 1, "norm_topk_prob": true,
    }));
    import.only_silu("hidden_act")?;

    let sizes = import.transformer()?;
    import.partly_rotated_heads(sizes.head_size)?;
    if has_vision {
        import.mrope_sections([8, 12, 12])?;
    }
    let has_norms = import.config.flag("use_qk_norm")?;
    let experts = import.deepseek_moe_keys(sizes.layers, Gating::Sigmoid)?;

    import.discard_draft_layers(sizes.layers)?;
    import.each_layer(sizes.layers, |import, layer| {
        import.modules(ATTENTION)?;
        if has_norms {
            import.modules(QK_NORMS)?;
        }
        import.modules(&[("post_attention_layernorm", "post_attention_norm")])?;
        import.deepseek_moe(experts[layer])
    })?;
    Ok("glm4moe")
}
