//! LFM2 and LFM2.5, dense or with experts: gated short convolutions, and attention in a few layers.

use guanaco_graph::{Gating, Pairing, Value};
use guanaco_quant::Tensor;
use serde_json::json;

use super::Architecture;
use crate::blocks::{
    Activation, Attention, Experts, FeedForward, Heads, QkNorm, Rotary, has_experts, short_conv,
    sliding_window,
};
use crate::checkpoint::{Config, Import, Sizes};
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["lfm2", "lfm2moe"],
    model_types: &["lfm2", "lfm2_moe"],
    graph,
    import,
};

fn graph(net: &mut Net) -> Result<Value> {
    let x = net.embed(1.0)?;
    let x = net.layers(x, |net, layer, x| {
        let x = net.residual(x, "attn_norm", |net, x| {
            if is_convolution(net)? {
                return short_conv(net, x);
            }
            let heads = Heads::read(net)?;
            let attention = Attention {
                rope: Some(Rotary::read(net, heads.key_size, Pairing::Halves)?.build(net)?),
                window: sliding_window(net, layer, 0)?,
                qk_norm: QkNorm::Heads,
                ..Attention::plain(heads)
            };
            attention.apply(net, x)
        })?;
        net.residual(x, "ffn_norm", feed_forward)
    })?;
    if net.weights.has("output_norm.weight") {
        return net.head(x, 1.0);
    }
    // llama.cpp names the final norm as though it followed the embedding.
    let x = net.rms_norm(x, "token_embd_norm")?;
    net.logits(x, 1.0)
}

/// Such a layer is marked by having no KV heads.
pub(super) fn is_convolution(net: &Net) -> Result<bool> {
    const KEY: &str = "attention.head_count_kv";
    Ok(net.keys.has(KEY) && net.keys.optional_count(KEY)?.is_none())
}

fn feed_forward(net: &mut Net, x: Value) -> Result<Value> {
    if !has_experts(net)? {
        return FeedForward::dense(net, Activation::SWIGLU)?.apply(net, x);
    }
    let mut experts = Experts::declared(net, Gating::Sigmoid)?;
    experts.route.normalise = net.keys.flag("expert_weights_norm")?.unwrap_or(true);
    experts.apply(net, x)
}

fn import(import: &mut Import) -> Result<&'static str> {
    let is_dense = import.config.model_type()? == "lfm2";
    import.config.default_to(if is_dense {
        json!({
            "hidden_size": 2560, "intermediate_size": 12288, "block_auto_adjust_ff_dim": true,
            "block_ffn_dim_multiplier": 1, "block_multiple_of": 256,
        })
    } else {
        json!({ "hidden_size": 2048, "intermediate_size": 7168 })
    });
    import.config.default_to(json!({
        "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "conv_L_cache": 3,
    }));
    import.config.ignore(
        "block_dim block_mlp_init_scale block_out_init_scale block_norm_eps block_use_xavier_init conv_dim
        conv_dim_out conv_use_xavier_init num_heads full_attn_idxs model_name",
    );
    import.config.only("block_use_swiglu", json!([true]))?;
    import.config.only("use_pos_enc", json!([true]))?;

    let layers = import.config.layer_count("num_hidden_layers")?;
    let convolves = match import.config.layers_of_type(&["conv"], layers)? {
        Some(convolves) => convolves,
        None if import.config.has("full_attn_idxs") => {
            let attends = import.config.indices("full_attn_idxs")?;
            (0..layers).map(|layer| !attends.contains(&layer)).collect()
        }
        None => vec![false; layers],
    };
    let sizes = import_common(import, &convolves)?;
    import.whole_head_rope(sizes.head_size)?;
    import.modules(&[("embedding_norm", "token_embd_norm")])?;
    import.each_layer(layers, |import, _| {
        import.modules(&[
            ("self_attn.out_proj", "attn_output"),
            ("self_attn.q_layernorm", "attn_q_norm"),
            ("self_attn.k_layernorm", "attn_k_norm"),
        ])
    })?;
    if is_dense {
        import.set_count("feed_forward_length", dense_width(&import.config)?);
        return Ok("lfm2");
    }
    import_experts(import, layers)?;
    Ok("lfm2moe")
}

/// The config states the width that an MLP without a gate would have.
fn dense_width(config: &Config) -> Result<usize> {
    let stated = match config.optional_count("block_ff_dim")? {
        Some(stated) => stated,
        None => config.count("intermediate_size")?,
    };
    let multiplier = config.exact_number("block_ffn_dim_multiplier")?;
    let multiple = config.count("block_multiple_of")?;
    if !config.flag("block_auto_adjust_ff_dim")? {
        return Ok(stated);
    }
    let width = 2 * stated / 3;
    Ok(multiplier.map_or(width, |multiplier| {
        ((multiplier * width as f64) as u32 as usize).next_multiple_of(multiple)
    }))
}

fn import_experts(import: &mut Import, layers: usize) -> Result {
    import.config.default_to(json!({
        "num_experts": 32, "num_experts_per_tok": 4, "moe_intermediate_size": 1792, "num_dense_layers": 2,
        "use_expert_bias": true, "norm_topk_prob": true, "routed_scaling_factor": 1,
    }));
    let experts = import.copy_count("num_experts", "expert_count")?;
    import.copy_counts(&[
        ("num_experts_per_tok", "expert_used_count"),
        ("moe_intermediate_size", "expert_feed_forward_length"),
    ])?;
    let dense = import.config.layer_count("num_dense_layers")?;
    import.set_count("leading_dense_block_count", dense);
    import.set_count("expert_gating_func", 2);
    if !import.config.flag("norm_topk_prob")? {
        import.set("expert_weights_norm", false);
    }
    if import.config.number("routed_scaling_factor")? != 1.0 {
        import.copy_numbers(&[("routed_scaling_factor", "expert_weights_scale")])?;
    }
    let is_biased = import.config.flag("use_expert_bias")?;
    import.each_layer(layers, |import, layer| {
        const BIAS: &str = "exp_probs_b.bias";
        if layer < dense {
            return Ok(());
        }
        let has_router = import.has("feed_forward.gate.weight");
        import.modules(&[("feed_forward.gate", "ffn_gate_inp")])?;
        let projections = [("w1", "gate"), ("w3", "up"), ("w2", "down")];
        import.experts("feed_forward.experts", experts, &projections)?;
        if is_biased {
            return import.required_parameters(&[("feed_forward.expert_bias", BIAS)]);
        }
        // llama.cpp insists on a bias. Without a router, the count may be anything.
        if !has_router {
            return Ok(());
        }
        let zeros = Tensor::from_f32(import.name(BIAS), vec![experts], &vec![0.0; experts])?;
        import.add(zeros);
        Ok(())
    })
}

/// The keys and tensors that LFM3 has too.
pub(super) fn import_common(import: &mut Import, convolves: &[bool]) -> Result<Sizes> {
    import.config.default_to(json!({
        "max_position_embeddings": 128_000, "norm_eps": 1e-5, "rope_theta": 1e6,
    }));
    let epsilon = import.config.number("norm_eps")?;
    import.config.set("rms_norm_eps", json!(epsilon));
    let sizes = import.transformer()?;
    import.copy_counts(&[
        ("intermediate_size", "feed_forward_length"),
        ("conv_L_cache", "shortconv.l_cache"),
    ])?;
    let kv_heads = |&convolves: &bool| if convolves { 0 } else { sizes.kv_heads };
    import.set_counts("attention.head_count_kv", convolves.iter().map(kv_heads));
    import.each_layer(sizes.layers, |import, _| {
        import.modules(&[
            ("operator_norm", "attn_norm"),
            ("conv.in_proj", "shortconv.in_proj"),
            ("conv.conv", "shortconv.conv"),
            ("conv.out_proj", "shortconv.out_proj"),
            ("self_attn.q_proj", "attn_q"),
            ("self_attn.k_proj", "attn_k"),
            ("self_attn.v_proj", "attn_v"),
            ("ffn_norm", "ffn_norm"),
            ("feed_forward.w1", "ffn_gate"),
            ("feed_forward.w3", "ffn_up"),
            ("feed_forward.w2", "ffn_down"),
        ])?;
        import.reshape("shortconv.conv.weight", |kernel| {
            vec![kernel.cols(), kernel.rows()]
        })
    })?;
    Ok(sizes)
}
