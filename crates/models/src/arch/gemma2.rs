//! Gemma 2: a sliding window in every other layer, and soft caps on attention scores and logits.

use guanaco_graph::{Pairing, Unary, Value};
use serde_json::json;

use super::{Architecture, gemma3};
use crate::blocks::{Attention, Heads, Rotary, sliding_window};
use crate::checkpoint::{ATTENTION, Import, MLP, all_but_every};
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["gemma2"],
    model_types: &["gemma2"],
    graph,
    import,
};

// The first GGUF files have keys for none of these.
const PERIOD: usize = 2;
const WINDOW: usize = 4096;
const ATTENTION_CAP: (&str, f32) = ("attn_logit_softcapping", 50.0);
const FINAL_CAP: (&str, f32) = ("final_logit_softcapping", 30.0);

/// `query_pre_attn_scalar`, which is in no key. The 46-layer 27B differs from the rest.
fn usual_query_scalar(layers: usize, width: usize, heads: usize, head_size: usize) -> f32 {
    (if layers == 46 {
        width / heads
    } else {
        head_size
    }) as f32
}

fn graph(net: &mut Net) -> Result<Value> {
    let x = net.embed((net.width as f32).sqrt())?;
    let x = net.layers(x, |net, layer, x| {
        let heads = Heads::read(net)?;
        let scalar = usual_query_scalar(net.layer_count, net.width, heads.queries, heads.key_size);
        let attention = Attention {
            rope: Some(Rotary::read(net, heads.key_size, Pairing::Halves)?.build(net)?),
            window: match net.keys.has("attention.sliding_window") {
                true => sliding_window(net, layer, PERIOD)?,
                false => layer.is_multiple_of(PERIOD).then_some(WINDOW),
            },
            scale: net
                .keys
                .factor("attention.scale")?
                .or(Some(scalar.sqrt().recip())),
            softcap: match net.keys.has(ATTENTION_CAP.0) {
                true => net.keys.factor(ATTENTION_CAP.0)?,
                false => Some(ATTENTION_CAP.1),
            },
            ..Attention::plain(heads)
        };
        gemma3::sandwich(net, x, &attention)
    })?;
    let logits = net.head(x, 1.0)?;
    Ok(match net.keys.has(FINAL_CAP.0) {
        true => logits,
        false => net.ops.unary(logits, Unary::Softcap(FINAL_CAP.1)),
    })
}

fn import(import: &mut Import) -> Result<&'static str> {
    import.config.default_to(json!({
        "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
        "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 8192, "rms_norm_eps": 1e-6,
        "rope_theta": 1e4, "query_pre_attn_scalar": 256, "sliding_window": WINDOW,
    }));
    import.config.only(
        "hidden_activation",
        json!(["gelu_pytorch_tanh", "gelu_new"]),
    )?;

    let sizes = import.transformer()?;
    import.copy_count("intermediate_size", "feed_forward_length")?;
    import.whole_head_rope(sizes.head_size)?;
    // 0 turns off what an absent key would leave on.
    for (key, usual) in [ATTENTION_CAP, FINAL_CAP] {
        import.config.default_to(json!({ key: usual }));
        import.set(key, import.config.optional_number(key)?.unwrap_or(0.0));
    }
    import.set_count("attention.sliding_window", 0);
    let slides = import
        .config
        .layers_of_type(&["sliding_attention"], sizes.layers)?;
    import.sliding_layers(
        slides.unwrap_or(all_but_every(PERIOD, sizes.layers)),
        PERIOD,
    )?;
    let scalar = import.config.number("query_pre_attn_scalar")?;
    if scalar != usual_query_scalar(sizes.layers, sizes.width, sizes.heads, sizes.head_size) {
        import.set("attention.scale", scalar.sqrt().recip());
    }

    import.each_layer(sizes.layers, |import, _| {
        [ATTENTION, MLP, gemma3::SANDWICH_NORMS]
            .into_iter()
            .try_for_each(|names| import.modules(names))
    })?;
    import.add_one_to_norms(&[])?;
    Ok("gemma2")
}
