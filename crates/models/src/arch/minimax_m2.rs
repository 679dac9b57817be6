//! MiniMax M2: one norm over all heads' queries and one over their keys, and experts in every layer.

use guanaco_graph::{Pairing, Value};
use serde_json::json;

use super::Architecture;
use crate::blocks::{Attention, DeepSeekMoe, Heads, QkNorm, Rotary};
use crate::checkpoint::{ATTENTION, Import, QK_NORMS};
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["minimax-m2"],
    model_types: &["minimax_m2"],
    graph,
    import,
};

fn graph(net: &mut Net) -> Result<Value> {
    let x = net.embed(1.0)?;
    let x = net.layers(x, |net, _, x| {
        let heads = Heads::read(net)?;
        let attention = Attention {
            rope: Some(Rotary::read(net, heads.key_size, Pairing::Halves)?.build(net)?),
            qk_norm: QkNorm::Whole,
            ..Attention::plain(heads)
        };
        let x = net.residual(x, "attn_norm", |net, x| attention.apply(net, x))?;
        net.residual(x, "ffn_norm", |net, x| {
            DeepSeekMoe::sigmoid(true).apply(net, x)
        })
    })?;
    net.head(x, 1.0)
}

fn import(import: &mut Import) -> Result<&'static str> {
    import.config.alias("num_local_experts", "num_experts");
    import.config.default_to(json!({
        "hidden_size": 3072, "intermediate_size": 1536, "num_hidden_layers": 62, "num_attention_heads": 48,
        "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 196_608, "rms_norm_eps": 1e-6,
        "rope_theta": 5e6, "num_local_experts": 256, "num_experts_per_tok": 8,
    }));
    import.only_silu("hidden_act")?;
    let sizes = import.transformer()?;
    // Published configs spell out what transformers takes for granted.
    let listed = import.config.indices("attn_type_list")?.len();
    for (key, value) in [
        ("attn_type_list", json!(vec![1; listed])),
        ("layernorm_full_attention_beta", json!(1)),
        ("layernorm_linear_attention_beta", json!(1)),
        ("layernorm_mlp_beta", json!(1)),
        ("qk_norm_type", json!("per_layer")),
        ("scoring_func", json!("sigmoid")),
        ("use_routing_bias", json!(true)),
    ] {
        import.config.only(key, json!([value]))?;
    }
    import.config.ignore("mlp_intermediate_size use_mtp");

    if let Some(rotated) = import.config.optional_count("rotary_dim")? {
        if rotated > sizes.head_size {
            let problem = format!("is {rotated}, above the head size of {}", sizes.head_size);
            return Err(import.config.invalid("rotary_dim", problem));
        }
        let share = rotated as f64 / sizes.head_size as f64;
        import.config.fill("partial_rotary_factor", json!(share));
    }
    import.partly_rotated_heads(sizes.head_size)?;
    let experts = import.copy_count("num_local_experts", "expert_count")?;
    import.copy_counts(&[
        ("num_experts_per_tok", "expert_used_count"),
        ("intermediate_size", "feed_forward_length"),
        ("intermediate_size", "expert_feed_forward_length"),
    ])?;
    import.set_count("expert_gating_func", 2);

    import.each_layer(sizes.layers, |import, _| {
        import.modules(ATTENTION)?;
        import.modules(QK_NORMS)?;
        import.modules(&[("post_attention_layernorm", "ffn_norm")])?;
        import.deepseek_moe(Some(experts))
    })?;
    Ok("minimax-m2")
}
