//! Muse Glimmer: RoPE only in the sliding-window layers, a gate on attention's output, and a norm
//! after each branch as well as before it.

use guanaco_graph::{Unary, Value};
use guanaco_quant::Tensor;
use serde_json::json;

use super::{Architecture, gemma3, llama};
use crate::blocks::{Activation, Attention, FeedForward, OutputGate, QkNorm, sliding_window};
use crate::checkpoint::{ATTENTION, Import, MLP};
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["muse-glimmer"],
    model_types: &["muse_glimmer", "muse_glimmer_text"],
    graph,
    import,
};

/// Every fourth layer has full attention.
const PERIOD: usize = 4;
/// No key in the published files has it.
const POST_NORM_EPSILON: f32 = 1e-8;

fn graph(net: &mut Net) -> Result<Value> {
    let x = net.embed(1.0)?;
    let x = net.group_norm(x, net.width, None)?;
    let x = net.layers(x, |net, layer, x| {
        let usual = llama::attention(net, layer)?;
        let window = sliding_window(net, layer, PERIOD)?;
        let rotates = net
            .keys
            .flag("attention.rope_pattern")?
            .unwrap_or(window.is_some());
        let attention = Attention {
            rope: usual.rope.filter(|_| rotates),
            window,
            qk_norm: QkNorm::Heads,
            output_gate: OutputGate::Projected(Unary::Sigmoid),
            ..usual
        };
        let x = net.residual(x, "attn_norm", |net, x| {
            let y = attention.apply(net, x)?;
            post_norm(net, y, "post_attention_norm.weight")
        })?;
        net.residual(x, "ffn_norm", |net, x| {
            let y = FeedForward::dense(net, Activation::SWIGLU)?.apply(net, x)?;
            post_norm(net, y, "post_ffw_norm.weight")
        })
    })?;
    net.head(x, net.keys.number("logit_scale")?)
}

fn post_norm(net: &mut Net, x: Value, weight: &str) -> Result<Value> {
    let epsilon = net.keys.factor("post_norm_epsilon")?;
    net.rms_norm_with(x, weight, epsilon.unwrap_or(POST_NORM_EPSILON))
}

fn import(import: &mut Import) -> Result<&'static str> {
    import.config.default_to(json!({
        "hidden_size": 6656, "intermediate_size": 19968, "num_hidden_layers": 52, "num_attention_heads": 32,
        "num_key_value_heads": 2, "head_dim": 128, "max_position_embeddings": 131_072, "rms_norm_eps": 1e-5,
        "post_norm_eps": POST_NORM_EPSILON, "rope_theta": 1e4, "sliding_window": 2048, "qk_scale_factor": 3.87,
        "final_logit_softcapping": 20, "output_multiplier": 26f64.sqrt().recip(),
    }));
    import.only_silu("hidden_activation")?;

    let sizes = import.transformer()?;
    import.copy_count("intermediate_size", "feed_forward_length")?;
    import.copy_numbers(&[
        ("final_logit_softcapping", "final_logit_softcapping"),
        ("output_multiplier", "logit_scale"),
    ])?;
    if import.config.number("post_norm_eps")? != POST_NORM_EPSILON {
        import.copy_numbers(&[("post_norm_eps", "post_norm_epsilon")])?;
    }
    import.whole_head_rope(sizes.head_size)?;
    import_patterns(import, sizes.layers)?;

    let query_scale = import.config.number("qk_scale_factor")?;
    import.each_layer(sizes.layers, |import, _| {
        [ATTENTION, MLP, gemma3::SANDWICH_NORMS]
            .into_iter()
            .try_for_each(|names| import.modules(names))?;
        import.modules(&[("self_attn.gate_proj", "attn_gate")])?;
        import.interleave_rope_pairs(sizes)?;
        // The checkpoint's norms of queries and keys have no weights, and a factor follows one.
        if import.made("attn_q.weight") {
            for (name, weight) in [
                ("attn_q_norm.weight", query_scale),
                ("attn_k_norm.weight", 1.0),
            ] {
                let weights = vec![weight; sizes.head_size];
                import.add(Tensor::from_f32(
                    import.name(name),
                    vec![weights.len()],
                    &weights,
                )?);
            }
        }
        Ok(())
    })?;
    import.add_one_to_norms(&[
        "output_norm.weight",
        "attn_q_norm.weight",
        "attn_k_norm.weight",
    ])?;
    Ok("muse-glimmer")
}

/// Which layers slide and which have RoPE. Both count their periods back from the last layer.
fn import_patterns(import: &mut Import, layers: usize) -> Result {
    let usual: Vec<_> = (0..layers)
        .rev()
        .map(|after| !after.is_multiple_of(PERIOD))
        .collect();
    let slides = import
        .config
        .layers_of_type(&["sliding_attention"], layers)?;
    let slides = slides.unwrap_or(usual.clone());
    // transformers only asks whether a layer's base is 0.
    let bases = import.config.numbers("layer_rope_theta")?;
    let rotates = bases.map_or(usual, |bases| {
        bases.iter().map(|&base| base != 0.0).collect()
    });
    import
        .config
        .one_per_layer("layer_rope_theta", rotates.len(), layers)?;
    if rotates != slides {
        import.set("attention.rope_pattern", rotates);
    }
    import.listed_sliding_layers(slides)
}
