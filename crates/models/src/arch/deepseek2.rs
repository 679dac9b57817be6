//! DeepSeek V2, V3 and R1, Kimi K2 and GLM-4.7-Flash: latent attention, and experts.

use guanaco_graph::{ExpertGroups, Gating, Pairing, Value};
use serde_json::json;

use super::Architecture;
use crate::blocks::{DeepSeekMoe, LatentAttention, LatentHeads, Rotary, deepseek_score_factor};
use crate::checkpoint::Import;
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["deepseek2"],
    model_types: &[
        "deepseek_v2",
        "deepseek_v3",
        "glm4_moe_lite",
        "kimi_k2",
        "kimi_k25",
        "kimi_vl",
    ],
    graph,
    import,
};

fn graph(net: &mut Net) -> Result<Value> {
    let x = net.embed(1.0)?;
    let x = net.layers(x, |net, _, x| {
        let heads = LatentHeads::read(net)?;
        let attention = LatentAttention {
            heads,
            rope: Some(Rotary::read(net, heads.shared_key_size, Pairing::Adjacent)?.build(net)?),
            score_factor: deepseek_score_factor(&net.keys)?,
        };
        let x = net.residual(x, "attn_norm", |net, x| attention.apply(net, x))?;
        let moe = moe(net, heads)?;
        net.residual(x, "ffn_norm", |net, x| moe.apply(net, x))
    })?;
    net.head(x, 1.0)
}

fn moe(net: &Net, heads: LatentHeads) -> Result<DeepSeekMoe> {
    // The converter names the gating only if the config does. Only the sigmoid has a choice bias.
    let has_bias = net.weights.has("exp_probs_b.bias");
    // Early files have no keys for groups, which the full-size V2, and V3 and R1, were trained with.
    let of_eight = |used, ranked_by| {
        Some(ExpertGroups {
            count: 8,
            used,
            ranked_by,
        })
    };
    let groups = match (
        net.layer_count,
        heads.count,
        net.keys.optional_count("expert_count")?,
    ) {
        (60, 128, Some(160)) => of_eight(3, 1),
        (61, 128, Some(256)) => of_eight(4, 2),
        _ => None,
    };
    Ok(DeepSeekMoe {
        gating: if has_bias {
            Gating::Sigmoid
        } else {
            Gating::Softmax
        },
        normalise: false,
        groups,
    })
}

fn import(import: &mut Import) -> Result<&'static str> {
    let model_type = import.config.model_type()?;
    let is_v2 = model_type == "deepseek_v2";
    let defaults = match model_type {
        "deepseek_v2" => json!({
            "hidden_size": 4096, "intermediate_size": 11008, "moe_intermediate_size": 1407,
            "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 2048,
            "first_k_dense_replace": 0, "n_routed_experts": 64, "n_shared_experts": 2,
            "num_experts_per_tok": null, "routed_scaling_factor": 1, "n_group": null, "topk_group": null,
        }),
        "glm4_moe_lite" => json!({
            "hidden_size": 2048, "intermediate_size": 10240, "moe_intermediate_size": 1536,
            "num_hidden_layers": 47, "num_attention_heads": 20, "max_position_embeddings": 202_752,
            "rms_norm_eps": 1e-5, "q_lora_rank": 768, "qk_nope_head_dim": 192, "v_head_dim": 256,
            "first_k_dense_replace": 1, "n_routed_experts": 64, "num_experts_per_tok": 4,
            "routed_scaling_factor": 1.8, "n_group": 1, "topk_group": 1,
        }),
        _ => json!({}),
    };
    import.config.alias(
        "n_routed_experts",
        if is_v2 {
            "num_experts"
        } else {
            "num_local_experts"
        },
    );
    import.config.default_to(defaults);
    import.config.default_to(json!({
        "hidden_size": 7168, "intermediate_size": 18432, "moe_intermediate_size": 2048,
        "num_hidden_layers": 61, "num_attention_heads": 128, "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-6, "rope_theta": 1e4, "rope_interleave": true, "q_lora_rank": 1536,
        "first_k_dense_replace": 3, "n_routed_experts": 256, "n_shared_experts": 1, "num_experts_per_tok": 8,
        "routed_scaling_factor": 2.5, "n_group": 8, "topk_group": 4, "norm_topk_prob": true,
    }));
    import.only_silu("hidden_act")?;

    let sizes = import.transformer()?;
    let heads = import.latent_heads(sizes)?;
    import.deepseek_rope(heads.shared_key_size)?;
    let pairs_halves = !import.config.flag("rope_interleave")? && !is_v2;
    let gating = if is_v2 {
        Gating::Softmax
    } else {
        Gating::Sigmoid
    };
    let experts = import.deepseek_moe_keys(sizes.layers, gating)?;

    import.discard_draft_layers(sizes.layers)?;
    import.each_layer(sizes.layers, |import, layer| {
        import.latent_attention(heads)?;
        if pairs_halves {
            import.interleave_shared_key(heads)?;
        }
        import.modules(&[("post_attention_layernorm", "ffn_norm")])?;
        import.deepseek_moe(experts[layer])
    })?;
    Ok("deepseek2")
}
