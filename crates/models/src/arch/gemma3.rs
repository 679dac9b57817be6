//! Gemma 3: mostly sliding-window layers, and a norm after each branch as well as before it.
//! EmbeddingGemma is the same as an encoder.

use guanaco_graph::{Pairing, Value};
use serde_json::json;

use super::Architecture;
use crate::blocks::{Activation, Attention, FeedForward, Heads, QkNorm, Rotary, sliding_window};
use crate::checkpoint::{ATTENTION, Import, MLP, Names, QK_NORMS, Sizes, all_but_every};
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["gemma3", "gemma-embedding"],
    model_types: &["gemma3", "gemma3_text"],
    graph,
    import,
};

/// Every sixth layer has full attention. No key in the published files says so.
pub(super) const PERIOD: usize = 6;

pub(super) const SANDWICH_NORMS: Names = &[
    ("post_attention_layernorm", "post_attention_norm"),
    ("pre_feedforward_layernorm", "ffn_norm"),
    ("post_feedforward_layernorm", "post_ffw_norm"),
];

/// `query_pre_attn_scalar`: scores are divided by its square root. It is in no key either, and the
/// 62-layer 27B differs from the rest.
fn usual_query_scalar(layers: usize, width: usize, heads: usize, head_size: usize) -> f32 {
    if layers == 62 {
        (width / heads) as f32
    } else {
        head_size as f32
    }
}

fn graph(net: &mut Net) -> Result<Value> {
    let x = net.embed((net.width as f32).sqrt())?;
    let x = net.layers(x, |net, layer, x| {
        let heads = Heads::read(net)?;
        let window = sliding_window(net, layer, PERIOD)?;
        let rotary = match window {
            Some(_) => Rotary::sliding(net, heads.key_size)?,
            None => Rotary::read(net, heads.key_size, Pairing::Halves)?,
        };
        let scalar = usual_query_scalar(net.layer_count, net.width, heads.queries, heads.key_size);
        let attention = Attention {
            rope: Some(rotary.build(net)?),
            window,
            scale: net
                .keys
                .factor("attention.scale")?
                .or(Some(scalar.sqrt().recip())),
            qk_norm: QkNorm::Heads,
            ..Attention::plain(heads)
        };
        sandwich(net, x, &attention)
    })?;
    net.head(x, 1.0)
}

/// A layer with a norm on both sides of each branch.
pub(super) fn sandwich(net: &mut Net, x: Value, attention: &Attention) -> Result<Value> {
    let x = net.residual(x, "attn_norm", |net, x| {
        let y = attention.apply(net, x)?;
        net.rms_norm(y, "post_attention_norm")
    })?;
    net.residual(x, "ffn_norm", |net, x| {
        let y = FeedForward::dense(net, Activation::GEGLU)?.apply(net, x)?;
        net.rms_norm(y, "post_ffw_norm")
    })
}

fn import(import: &mut Import) -> Result<&'static str> {
    import
        .config
        .alias("sliding_window_pattern", "_sliding_window_pattern");
    import.config.default_to(json!({
        "num_hidden_layers": 26, "query_pre_attn_scalar": 256, "sliding_window": 4096,
        "sliding_window_pattern": PERIOD,
    }));
    let sizes = import_common(import)?;

    let rope = import.config.rope("full_attention")?;
    rope.only("partial_rotary_factor", json!([1]))?;
    import.rope(&rope, sizes.head_size)?;
    let periodic = all_but_every(import.config.count("sliding_window_pattern")?, sizes.layers);
    let slides = import
        .config
        .layers_of_type(&["sliding_attention"], sizes.layers)?;
    import.sliding_layers(slides.unwrap_or(periodic), PERIOD)?;
    let scalar = import.config.number("query_pre_attn_scalar")?;
    if scalar != usual_query_scalar(sizes.layers, sizes.width, sizes.heads, sizes.head_size) {
        import.set("attention.scale", scalar.sqrt().recip());
    }
    import.add_one_to_norms(&[])?;
    if import.config.flag("use_bidirectional_attention")? {
        import.set("attention.causal", false);
        return Ok("gemma-embedding");
    }
    Ok("gemma3")
}

/// The keys and tensors that Gemma 4 has too.
pub(super) fn import_common(import: &mut Import) -> Result<Sizes> {
    import.config.default_to(json!({
        "hidden_size": 2304, "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "max_position_embeddings": 131_072, "rms_norm_eps": 1e-6, "rope_theta": 1e6,
    }));
    import.config.only(
        "hidden_activation",
        json!(["gelu_pytorch_tanh", "gelu_new"]),
    )?;
    import.config.only("attn_logit_softcapping", json!([]))?;

    let sizes = import.transformer()?;
    import.copy_count("intermediate_size", "feed_forward_length")?;
    import.sliding_rope()?;
    if import.config.has("final_logit_softcapping") {
        import.copy_numbers(&[("final_logit_softcapping", "final_logit_softcapping")])?;
    }
    import.each_layer(sizes.layers, |import, _| {
        [ATTENTION, QK_NORMS, MLP, SANDWICH_NORMS]
            .into_iter()
            .try_for_each(|names| import.modules(names))
    })?;
    Ok(sizes)
}
