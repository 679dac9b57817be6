//! Kimi Linear: Kimi Delta Attention (KDA), a gated delta rule with a decay for each key channel,
//! and every few layers latent attention without RoPE.

use std::iter::repeat_n;

use guanaco_graph::{Gate, Gating, Unary, Value};
use serde_json::json;

use super::Architecture;
use crate::blocks::{
    DeepSeekMoe, LatentAttention, LatentHeads, convolve_with, delta_rule, project_qkv,
};
use crate::checkpoint::{ATTENTION, Config, Import};
use crate::error::{Error, Result};
use crate::net::Net;
use crate::views;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["kimi-linear"],
    model_types: &["kimi_linear"],
    graph,
    import,
};

fn graph(net: &mut Net) -> Result<Value> {
    let x = net.embed(1.0)?;
    let x = net.layers(x, |net, _, x| {
        let attends = net
            .optional_width("attention.head_count_kv", "attn_kv_a_mqa.weight")?
            .is_some();
        let x = net.residual(
            x,
            "attn_norm",
            if attends { attention } else { delta_attention },
        )?;
        net.residual(x, "ffn_norm", |net, x| {
            DeepSeekMoe::sigmoid(true).apply(net, x)
        })
    })?;
    net.head(x, 1.0)
}

fn attention(net: &mut Net, x: Value) -> Result<Value> {
    let heads = LatentHeads::read(net)?;
    LatentAttention {
        heads,
        rope: None,
        score_factor: 1.0,
    }
    .apply(net, x)
}

fn delta_attention(net: &mut Net, x: Value) -> Result<Value> {
    // No key gives the head count, which need not be that of latent attention.
    let heads = net.weights.outputs_of("ssm_beta.weight")?;
    let size = net.keys.count("kda.head_dim")?;
    let beta = net.linear(x, "ssm_beta", heads)?;
    let width = heads * size;
    let dt = net.linear(x, "ssm_f_a", size)?;
    let gate = net.linear(x, "ssm_g_a", size)?;
    let [query, key, value] = project_qkv(net, x, [width; 3])?;

    let beta = net.ops.unary(beta, Unary::Sigmoid);
    let dt = net.linear(dt, "ssm_f_b", width)?;
    let dt = net
        .ops
        .add_vector(dt, net.weights.vector("ssm_dt.bias", &[width])?);
    let dt = net.ops.unary(dt, Unary::Softplus);
    let rates = net.weights.vector("ssm_a", &[heads])?;
    let rates = rates.iter().flat_map(|&rate| repeat_n(rate, size));
    let log_decay = net.ops.mul_vector(dt, rates.collect());

    let query = convolve_with(net, query, "ssm_conv1d_q")?;
    let key = convolve_with(net, key, "ssm_conv1d_k")?;
    let value = convolve_with(net, value, "ssm_conv1d_v")?;
    let y = delta_rule(net, [query, key, value], size, log_decay, beta);

    let gate = net.linear(gate, "ssm_g_b", width)?;
    let y = net.head_norm(y, "ssm_norm", size)?;
    let y = net.ops.gated(gate, y, Gate::Plain(Unary::Sigmoid));
    net.linear(y, "attn_output", net.width)
}

fn import(import: &mut Import) -> Result<&'static str> {
    import.only_silu("hidden_act")?;
    let linear = read_config(&mut import.config)?;
    let sizes = import.transformer()?;
    let heads = import.latent_heads(sizes)?;
    let recurs = recurrent_layers(&import.config, &linear, sizes.layers)?;
    import.set_counts(
        "attention.head_count_kv",
        recurs.iter().map(|&recurs| usize::from(!recurs)),
    );
    let head_size = linear.count("head_dim")?;
    let width = linear.count("num_heads")? * head_size;
    import.set_count("kda.head_dim", head_size);
    import.set_count("ssm.conv_kernel", linear.count("short_conv_kernel_size")?);
    let experts = import.deepseek_moe_keys(sizes.layers, Gating::Sigmoid)?;

    import.discard_draft_layers(sizes.layers)?;
    import.each_layer(sizes.layers, |import, layer| {
        if recurs[layer] {
            delta_tensors(import, width)?;
        } else {
            import.latent_attention(heads)?;
        }
        import.modules(&[("post_attention_layernorm", "ffn_norm")])?;
        import.deepseek_moe(experts[layer])
    })?;
    Ok("kimi-linear")
}

/// Settles spellings and defaults, and returns the settings of the KDA layers.
fn read_config(config: &mut Config) -> Result<Config> {
    for (key, published) in [
        ("max_position_embeddings", "model_max_length"),
        ("n_group", "num_expert_group"),
        ("n_routed_experts", "num_experts"),
        ("n_routed_experts", "num_local_experts"),
        ("n_shared_experts", "num_shared_experts"),
        ("norm_topk_prob", "moe_renormalize"),
        ("num_experts_per_tok", "num_experts_per_token"),
    ] {
        config.alias(key, published);
    }
    config.default_to(json!({
        "hidden_size": 2304, "intermediate_size": 9216, "moe_intermediate_size": 1024, "num_hidden_layers": 27,
        "num_attention_heads": 32, "max_position_embeddings": 1_048_576, "rms_norm_eps": 1e-5,
        "linear_head_dim": 128, "linear_num_heads": 32, "linear_conv_kernel_dim": 4,
        "first_k_dense_replace": 1, "n_routed_experts": 256, "n_shared_experts": 1, "num_experts_per_tok": 8,
        "routed_scaling_factor": 2.446, "n_group": 1, "topk_group": 1, "norm_topk_prob": true,
    }));
    config.only("moe_router_activation_func", json!(["sigmoid"]))?;
    config.only("mla_use_nope", json!([true]))?;
    config.ignore("use_grouped_topk");

    let mut linear = config.section("linear_attn_config")?.unwrap_or_default();
    linear.default_to(json!({
        "head_dim": config.count("linear_head_dim")?,
        "num_heads": config.count("linear_num_heads")?,
        "short_conv_kernel_size": config.count("linear_conv_kernel_dim")?,
    }));
    // Kimi K3 has this model type too.
    for key in [
        "attn_res_block_size",
        "dsa_config",
        "mla_use_output_gate",
        "routed_expert_hidden_size",
    ] {
        config.only(key, json!([false, 0]))?;
    }
    for key in ["gate_lower_bound", "use_full_rank_gate"] {
        linear.only(key, json!([false]))?;
    }
    Ok(linear)
}

fn recurrent_layers(config: &Config, linear: &Config, layers: usize) -> Result<Vec<bool>> {
    if let Some(recurs) = config.layers_of_type(&["linear_attention"], layers)? {
        return Ok(recurs);
    } else if !linear.has("kda_layers") || !linear.has("full_attn_layers") {
        return Ok((0..layers)
            .map(|layer| layer == 0 || !layer.is_multiple_of(4))
            .collect());
    }
    // Numbered from 1.
    let numbers = linear.indices("kda_layers")?;
    Ok((1..=layers)
        .map(|number| numbers.contains(&number))
        .collect())
}

fn delta_tensors(import: &mut Import, width: usize) -> Result {
    import.modules(ATTENTION)?;
    import.modules(&[
        ("self_attn.b_proj", "ssm_beta"),
        ("self_attn.g_a_proj", "ssm_g_a"),
        ("self_attn.g_b_proj", "ssm_g_b"),
        ("self_attn.o_norm", "ssm_norm"),
    ])?;
    // transformers has a module for these, and one convolution, unless it saves in the published form.
    for module in ["self_attn", "self_attn.forget_gate"] {
        import.parameters(&[
            (&format!("{module}.f_a_proj.weight"), "ssm_f_a.weight"),
            (&format!("{module}.f_b_proj.weight"), "ssm_f_b.weight"),
            (&format!("{module}.dt_bias"), "ssm_dt.bias"),
            (&format!("{module}.A_log"), "ssm_a"),
        ])?;
    }
    import.edit_values("ssm_a", |log| -log.exp())?;
    import.reshape("ssm_a", |a| vec![1, a.values()])?;

    let joined = import.take("self_attn.conv1d.weight", "ssm_conv1d.weight");
    let joined = joined
        .map(|stored| stored.tensor(&stored.name))
        .transpose()?;
    for (index, part) in ["q", "k", "v"].into_iter().enumerate() {
        let name = format!("ssm_conv1d_{part}.weight");
        import.parameters(&[(&format!("self_attn.{part}_conv1d.weight"), &name)])?;
        if let Some(joined) = &joined {
            if joined.rows() != 3 * width {
                return Err(Error::wrong_shape(
                    joined.name(),
                    joined.dims(),
                    &[joined.cols(), 1, 3 * width],
                ));
            }
            let dims = vec![joined.cols(), width];
            import.add(views::rows(
                joined,
                &import.name(&name),
                dims,
                move |row| index * width + row,
            )?);
        }
        import.reshape(&name, |kernel| vec![kernel.cols(), 1, kernel.rows()])?;
    }
    Ok(())
}
