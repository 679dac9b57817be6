//! Mamba-2 on its own: no attention and no feed-forward networks.

use guanaco_graph::Value;
use serde_json::json;

use super::Architecture;
use crate::blocks::mamba2;
use crate::checkpoint::{Import, UNLIMITED_CONTEXT};
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["mamba2"],
    model_types: &["mamba2"],
    graph,
    import,
};

fn graph(net: &mut Net) -> Result<Value> {
    let x = net.embed(1.0)?;
    let x = net.layers(x, |net, _, x| {
        net.residual(x, "attn_norm", |net, x| mamba2(net, x, 1.0))
    })?;
    net.head(x, 1.0)
}

fn import(import: &mut Import) -> Result<&'static str> {
    import.config.default_to(json!({
        "hidden_size": 4096, "num_hidden_layers": 64, "num_heads": 128, "expand": 2, "state_size": 128,
        "conv_kernel": 4, "n_groups": 8, "layer_norm_epsilon": 1e-5,
    }));
    import.only_silu("hidden_act")?;
    import.only_unlimited_time_step("time_step_limit")?;
    import.config.only("rms_norm", json!([true]))?;

    let (layers, width) = import.layers_and_width()?;
    import.set_count("context_length", UNLIMITED_CONTEXT);
    // llama.cpp wants these two of every model.
    import.set_count("feed_forward_length", 0);
    import.set_count("attention.head_count", 0);
    import.set_count("ssm.inner_size", import.config.count("expand")? * width);
    import.copy_counts(&[
        ("conv_kernel", "ssm.conv_kernel"),
        ("state_size", "ssm.state_size"),
        ("num_heads", "ssm.time_step_rank"),
    ])?;
    let groups = import.copy_count("n_groups", "ssm.group_count")?;
    import.copy_numbers(&[("layer_norm_epsilon", "attention.layer_norm_rms_epsilon")])?;

    import.modules(&[
        ("embeddings", "token_embd"),
        ("embedding", "token_embd"),
        ("norm_f", "output_norm"),
        ("lm_head", "output"),
    ])?;
    import.each_layer(layers, |import, _| {
        import.modules(&[("norm", "attn_norm")])?;
        import.mamba2("mixer", groups)
    })?;
    Ok("mamba2")
}
