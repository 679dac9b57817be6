//! NVIDIA Nemotron-H. Each block has one mixer: Mamba-2, attention without RoPE, a dense network,
//! or experts.
//!
//! In Puzzle and Bolt the experts' count, width and top-k differ by layer.

use guanaco_graph::{Gating, Unary, Value};
use serde_json::json;

use super::Architecture;
use crate::blocks::{Activation, Attention, Experts, FeedForward, Heads, has_experts, mamba2};
use crate::checkpoint::{Config, Import, PROJECTIONS, UNLIMITED_CONTEXT};
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["nemotron_h", "nemotron_h_moe"],
    model_types: &["nemotron_h", "nemotron_h_puzzle"],
    graph,
    import,
};

const ACTIVATION: Activation = Activation::Plain(Unary::ReluSquared);

fn graph(net: &mut Net) -> Result<Value> {
    let x = net.embed(1.0)?;
    let x = net.layers(x, |net, _, x| net.residual(x, "attn_norm", mixer))?;
    net.head(x, 1.0)
}

fn mixer(net: &mut Net, x: Value) -> Result<Value> {
    let attends = net
        .optional_width("attention.head_count_kv", "attn_output.weight")?
        .is_some();
    let feeds = net.keys.optional_count("feed_forward_length")?.is_some();
    if attends {
        Attention {
            scale: net.keys.factor("attention.scale")?,
            ..Attention::plain(Heads::read(net)?)
        }
        .apply(net, x)
    } else if net.weights.has("ffn_gate_inp.weight") || (feeds && has_experts(net)?) {
        experts(net, x)
    } else if !feeds && net.weights.has("ffn_up.weight") {
        // llama.cpp 1.0's converter takes a dense model for one with experts, and so gives every
        // layer a width of 0.
        let dense = FeedForward {
            suffix: "",
            hidden: net.weights.outputs_of("ffn_up.weight")?,
            activation: ACTIVATION,
            output_scale: 1.0,
        };
        dense.apply(net, x)
    } else if feeds {
        FeedForward::dense(net, ACTIVATION)?.apply(net, x)
    } else {
        mamba2(net, x, 1.0)
    }
}

fn experts(net: &mut Net, x: Value) -> Result<Value> {
    // No key lists the counts. `expert_count` is only their upper bound.
    let (count, most) = (
        net.weights.outputs_of("ffn_gate_inp.weight")?,
        net.keys.count("expert_count")?,
    );
    if count > most {
        return Err(net.keys.invalid(
            "expert_count",
            format!("is {most}, but a layer has {count} experts"),
        ));
    }
    let mut experts = Experts::read(net, count, Gating::Sigmoid, ACTIVATION)?;
    experts.route.choice_bias = Some(net.weights.vector("exp_probs_b.bias", &[count])?);
    let logits = net.linear(x, "ffn_gate_inp", count)?;
    let routed = match net.optional_width("moe_latent_size", "ffn_latent_down.weight")? {
        None => experts.apply_routed(net, x, logits)?,
        Some(latent) => {
            let narrow = net.linear(x, "ffn_latent_down", latent)?;
            let narrow = experts.apply_routed(net, narrow, logits)?;
            net.linear(narrow, "ffn_latent_up", net.width)?
        }
    };
    let Some(shared) = FeedForward::shared_expert(net, ACTIVATION)? else {
        return Ok(routed);
    };
    let shared = shared.apply(net, x)?;
    Ok(net.ops.add(routed, shared))
}

#[derive(Clone, Copy, PartialEq)]
enum Block {
    Mamba,
    Attention,
    Dense {
        hidden: usize,
    },
    Routed {
        experts: usize,
        hidden: usize,
        top_k: usize,
    },
}

fn import(import: &mut Import) -> Result<&'static str> {
    let blocks = read_config(import)?;
    let sizes = import.transformer()?;
    import.set_count("context_length", UNLIMITED_CONTEXT);
    import.copy_numbers(&[
        ("layer_norm_epsilon", "attention.layer_norm_rms_epsilon"),
        ("layer_norm_epsilon", "attention.layer_norm_epsilon"),
    ])?;
    import.set("rope.scaling.finetuned", false);
    let heads = import.copy_count("mamba_num_heads", "ssm.time_step_rank")?;
    let groups = import.copy_count("n_groups", "ssm.group_count")?;
    import.set_count(
        "ssm.inner_size",
        heads * import.config.count("mamba_head_dim")?,
    );
    import.copy_counts(&[
        ("conv_kernel", "ssm.conv_kernel"),
        ("ssm_state_size", "ssm.state_size"),
    ])?;
    let kv_heads = blocks.iter().map(|&block| {
        if block == Block::Attention {
            sizes.kv_heads
        } else {
            0
        }
    });
    import.set_counts("attention.head_count_kv", kv_heads);
    let hidden = blocks.iter().map(|block| match *block {
        Block::Dense { hidden } | Block::Routed { hidden, .. } => hidden,
        _ => 0,
    });
    import.set_counts("feed_forward_length", hidden);
    let is_routed = expert_keys(import, &blocks)?;

    import.modules(&[
        ("embeddings", "token_embd"),
        ("embedding", "token_embd"),
        ("norm_f", "output_norm"),
    ])?;
    import.each_layer(sizes.layers, |import, layer| {
        import.modules(&[("norm", "attn_norm")])?;
        match blocks[layer] {
            Block::Mamba => import.mamba2("mixer", groups),
            Block::Attention => {
                import.modules(&[
                    ("mixer.q_proj", "attn_q"),
                    ("mixer.k_proj", "attn_k"),
                    ("mixer.v_proj", "attn_v"),
                    ("mixer.o_proj", "attn_output"),
                ])?;
                // Without RoPE this changes nothing, but it is how GGUF files have them.
                import.interleave_rope_pairs(sizes)
            }
            Block::Dense { .. } => {
                import.modules(&[("mixer.up_proj", "ffn_up"), ("mixer.down_proj", "ffn_down")])
            }
            Block::Routed { experts, .. } => {
                import.parameters(&[("mixer.gate.e_score_correction_bias", "exp_probs_b.bias")])?;
                import.experts("mixer.experts", experts, PROJECTIONS)?;
                import.modules(&[
                    ("mixer.gate", "ffn_gate_inp"),
                    ("mixer.fc1_latent_proj", "ffn_latent_down"),
                    ("mixer.fc2_latent_proj", "ffn_latent_up"),
                    ("mixer.shared_experts.up_proj", "ffn_up_shexp"),
                    ("mixer.shared_experts.down_proj", "ffn_down_shexp"),
                ])
            }
        }
    })?;
    Ok(if is_routed {
        "nemotron_h_moe"
    } else {
        "nemotron_h"
    })
}

/// Settles spellings and defaults, and lists the blocks.
fn read_config(import: &mut Import) -> Result<Vec<Block>> {
    import.only_silu("mamba_hidden_act")?;
    import.only_unlimited_time_step("time_step_limit")?;
    import.only_unlimited_time_step("mamba_dt_limit")?;
    let config = &mut import.config;
    config.only("mlp_hidden_act", json!(["relu2"]))?;
    config.only("sliding_window", json!([]))?;
    config.alias("head_dim", "attention_head_dim");
    config.alias("n_groups", "mamba_n_groups");
    config.alias("conv_kernel", "mamba_d_conv");
    config.alias("layers_block_type", "layer_types");
    config.default_to(json!({
        "hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128,
        "max_position_embeddings": 4096, "layer_norm_epsilon": 1e-5, "ssm_state_size": 128, "n_groups": 8,
        "mamba_num_heads": 128, "mamba_head_dim": 64, "conv_kernel": 4, "routed_scaling_factor": 1,
        "n_group": 1, "topk_group": 1, "n_shared_experts": 1, "norm_topk_prob": true,
    }));
    config.alias("rms_norm_eps", "layer_norm_epsilon");

    let (key, kinds) = match (
        config.texts("layers_block_type")?,
        config.text("hybrid_override_pattern")?,
    ) {
        (None, Some(pattern)) => (
            "hybrid_override_pattern",
            pattern.matches(|_| true).collect(),
        ),
        (kinds, _) => (
            "layers_block_type",
            config.required("layers_block_type", kinds)?,
        ),
    };
    let own = config
        .sections("block_configs")?
        .unwrap_or(vec![Config::default(); kinds.len()]);
    config.one_per_layer("block_configs", own.len(), kinds.len())?;
    let blocks = kinds
        .iter()
        .zip(&own)
        .map(|(kind, own)| read_block(config, own, key, kind));
    let blocks = blocks.collect::<Result<Vec<_>>>()?;
    config.default_to(json!({ "num_hidden_layers": blocks.len() }));
    config.one_per_layer(key, blocks.len(), config.layer_count("num_hidden_layers")?)?;
    Ok(blocks)
}

fn read_block(config: &Config, own: &Config, key: &str, kind: &str) -> Result<Block> {
    const MAY_DIFFER: [&str; 5] = [
        "block_type",
        "intermediate_size",
        "moe_intermediate_size",
        "n_routed_experts",
        "num_experts_per_tok",
    ];
    for key in own.keys().filter(|key| !MAY_DIFFER.contains(key)) {
        own.only(key, json!([config.get(key)]))?;
    }
    let count = |key| {
        if own.has(key) {
            own.count(key)
        } else {
            config.count(key)
        }
    };
    Ok(match kind {
        "M" | "mamba" | "linear_attention" => Block::Mamba,
        "*" | "attention" | "full_attention" => Block::Attention,
        "-" | "mlp" => Block::Dense {
            hidden: count("intermediate_size")?,
        },
        "E" | "moe" => Block::Routed {
            experts: count("n_routed_experts")?,
            hidden: count("moe_intermediate_size")?,
            top_k: count("num_experts_per_tok")?,
        },
        _ => return Err(config.unsupported(key, kind)),
    })
}

/// Returns whether there are any experts.
fn expert_keys(import: &mut Import, blocks: &[Block]) -> Result<bool> {
    let by_layer = blocks.iter().map(|block| match *block {
        Block::Routed {
            experts,
            hidden,
            top_k,
        } => [experts, hidden, top_k],
        _ => [0; 3],
    });
    let Some(largest @ [most, hidden, top_k]) =
        by_layer.clone().max().filter(|[experts, ..]| *experts > 0)
    else {
        return Ok(false);
    };
    import.set_count("expert_count", most);
    // Older readers know only single values.
    if by_layer
        .clone()
        .all(|layer| layer == largest || layer == [0; 3])
    {
        import.set_count("expert_feed_forward_length", hidden);
        import.set_count("expert_used_count", top_k);
    } else {
        import.set_counts(
            "expert_feed_forward_length",
            by_layer.clone().map(|[_, hidden, _]| hidden),
        );
        import.set_counts("expert_used_count", by_layer.map(|[.., top_k]| top_k));
    }
    import.set_count("expert_gating_func", 2);
    import.set("expert_weights_norm", import.config.flag("norm_topk_prob")?);
    import.copy_numbers(&[("routed_scaling_factor", "expert_weights_scale")])?;
    import.copy_counts(&[
        ("n_group", "expert_group_count"),
        ("topk_group", "expert_group_used_count"),
        ("n_shared_experts", "expert_shared_count"),
        (
            "moe_shared_expert_intermediate_size",
            "expert_shared_feed_forward_length",
        ),
    ])?;
    if import.config.has("moe_latent_size") {
        import.copy_count("moe_latent_size", "moe_latent_size")?;
    }
    Ok(true)
}
