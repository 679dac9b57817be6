//! OpenAI gpt-oss: alternating sliding and full attention with sinks, and experts with a clamped
//! SwiGLU.

use guanaco_graph::{Gate, Pairing, Value};
use guanaco_quant::Tensor;
use serde_json::json;

use super::Architecture;
use crate::blocks::{Activation, Attention, Experts, Heads, Rotary, sliding_window};
use crate::checkpoint::{ATTENTION, Import, all_but_every};
use crate::error::Result;
use crate::net::Net;
use crate::views;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["gpt-oss"],
    model_types: &["gpt_oss"],
    graph,
    import,
};

const PERIOD: usize = 2;
const ALPHA: f32 = 1.702;
const LIMIT: f32 = 7.0;

fn graph(net: &mut Net) -> Result<Value> {
    if !net.keys.has("attention.sliding_window") {
        return Err(net.keys.missing("attention.sliding_window"));
    }
    let activation = Activation::Gated(Gate::Clamped {
        alpha: net.keys.factor("swiglu_alpha")?.unwrap_or(ALPHA),
        limit: net.keys.factor("swiglu_limit")?.unwrap_or(LIMIT),
    });
    let x = net.embed(1.0)?;
    let x = net.layers(x, |net, layer, x| {
        let heads = Heads::read(net)?;
        let window = sliding_window(net, layer, PERIOD)?;
        let mut rotary = Rotary::read(net, heads.key_size, Pairing::Halves)?;
        if window.is_some() {
            rotary.base = net
                .keys
                .factor("rope.freq_base_swa")?
                .unwrap_or(rotary.base);
        }
        let attention = Attention {
            rope: Some(rotary.build(net)?),
            window,
            sinks: true,
            ..Attention::plain(heads)
        };
        let x = net.residual(x, "attn_norm", |net, x| attention.apply(net, x))?;

        for stem in [
            "ffn_gate_inp",
            "ffn_gate_exps",
            "ffn_up_exps",
            "ffn_down_exps",
        ] {
            net.weights.require(&format!("{stem}.bias"))?;
        }
        // A softmax over the chosen experts equals one over all of them, renormalised.
        net.residual(x, "post_attention_norm", |net, x| {
            Experts::softmax(net, activation)?.apply(net, x)
        })
    })?;
    net.head(x, 1.0)
}

fn import(import: &mut Import) -> Result<&'static str> {
    import.config.alias("num_local_experts", "num_experts");
    import
        .config
        .alias("num_experts_per_tok", "experts_per_token");
    import.config.default_to(json!({
        "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36, "num_attention_heads": 64,
        "num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131_072, "rms_norm_eps": 1e-5,
        "num_local_experts": 128, "num_experts_per_tok": 4, "sliding_window": 128, "rope_theta": 150_000,
        "rope_parameters":
            { "rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096 },
    }));

    let sizes = import.transformer()?;
    import.whole_head_rope(sizes.head_size)?;
    import.copy_counts(&[
        ("intermediate_size", "feed_forward_length"),
        ("intermediate_size", "expert_feed_forward_length"),
        ("num_local_experts", "expert_count"),
        ("num_experts_per_tok", "expert_used_count"),
    ])?;
    for (key, usual) in [("swiglu_alpha", ALPHA), ("swiglu_limit", LIMIT)] {
        if let Some(value) = import
            .config
            .optional_number(key)?
            .filter(|&value| value != usual)
        {
            import.set(key, value);
        }
    }
    // Readers want the window even if no layer uses it.
    import.set_count(
        "attention.sliding_window",
        import.config.length("sliding_window")?,
    );
    let slides = import
        .config
        .layers_of_type(&["sliding_attention"], sizes.layers)?;
    import.sliding_layers(
        slides.unwrap_or(all_but_every(PERIOD, sizes.layers)),
        PERIOD,
    )?;

    import.each_layer(sizes.layers, |import, _| {
        import.modules(ATTENTION)?;
        import.modules(&[
            ("post_attention_layernorm", "post_attention_norm"),
            ("mlp.router", "ffn_gate_inp"),
        ])?;
        import.parameters(&[
            ("self_attn.sinks", "attn_sinks.weight"),
            ("mlp.experts.down_proj_bias", "ffn_down_exps.bias"),
        ])?;
        let down = expert_matrices(import, "mlp.experts.down_proj", "ffn_down_exps.weight")?;
        import.add(down);

        // Gate and up alternate, output by output.
        let both = expert_matrices(import, "mlp.experts.gate_up_proj", "ffn_gate_exps.weight")?;
        let biases = import.require("mlp.experts.gate_up_proj_bias", "ffn_gate_exps.bias")?;
        let biases = biases.tensor(&biases.name)?;
        let outputs = both.dims().get(1).copied().unwrap_or(1);
        for (first, stem) in ["ffn_gate_exps", "ffn_up_exps"].into_iter().enumerate() {
            let stem = import.name(stem);
            import.add(views::outputs(
                &both,
                &format!("{stem}.weight"),
                first..outputs,
                2,
            )?);
            import.add(views::columns(
                &biases,
                &format!("{stem}.bias"),
                (first..biases.cols()).step_by(2).collect(),
            )?);
        }
        Ok(())
    })?;
    Ok("gpt-oss")
}

/// They are stored either as MXFP4, or as floats with inputs and outputs swapped.
fn expert_matrices(import: &mut Import, from: &str, to: &str) -> Result<Tensor> {
    let name = import.name(to);
    if let Some(floats) = import.take(from, to) {
        return floats.transposed(&name);
    }
    let scales = import.require(&format!("{from}_scales"), to)?;
    import
        .require(&format!("{from}_blocks"), to)?
        .mxfp4(&scales, &name)
}
