//! Phi-3, Phi-3.5 and Phi-4: fused projections, partial RoPE and LongRoPE.

use guanaco_graph::{Gate, Pairing, Rope, Unary, Value};
use guanaco_quant::Tensor;
use serde_json::json;

use super::Architecture;
use crate::blocks::{Attention, Heads, Rotary, sliding_window};
use crate::checkpoint::{Config, Import};
use crate::error::Result;
use crate::net::Net;
use crate::weights::unfuse;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["phi3"],
    model_types: &["phi3"],
    graph,
    import,
};

const ORIGINAL_CONTEXT: &str = "rope.scaling.original_context_length";
/// LongRoPE's two lists of divisors, by their names in a config and in GGUF.
const FACTORS: [(&str, &str); 2] = [
    ("short_factor", "rope_factors_short.weight"),
    ("long_factor", "rope_factors_long.weight"),
];

fn graph(net: &mut Net) -> Result<Value> {
    let context = net.keys.length("context_length")?;
    let x = net.embed(1.0)?;
    let x = net.layers(x, |net, layer, x| {
        // So that an error names the tensor that these files usually have.
        if !net.weights.has("attn_q.weight") {
            net.weights.require("attn_qkv.weight")?;
        }
        let heads = Heads::read(net)?;
        let attention = Attention {
            rope: Some(long_rope(net, heads.key_size)?),
            // Some models state a window of twice their context to mean none. Keeping it would
            // make the prompt cache depend on snapshots.
            window: sliding_window(net, layer, 0)?.filter(|&window| window < 2 * context),
            ..Attention::plain(heads)
        };
        let x = net.residual(x, "attn_norm", |net, x| attention.apply(net, x))?;
        net.residual(x, "ffn_norm", feed_forward)
    })?;
    net.head(x, 1.0)
}

/// Divides each frequency by its short factor in a run that stays within the original context, and
/// by its long one in any other.
fn long_rope(net: &mut Net, head_size: usize) -> Result<Rope> {
    let rope = Rotary::read(net, head_size, Pairing::Halves)?.build(net)?;
    let names = FACTORS.map(|(_, name)| name);
    if !net
        .weights
        .shared(|weights| names.iter().any(|name| weights.has(name)))
    {
        return Ok(rope);
    }
    let dims = [rope.frequencies.len()];
    let [short, long] = names.map(|name| net.weights.shared(|weights| weights.vector(name, &dims)));
    let (short, long) = (short?, long?);
    let original = net.keys.length(ORIGINAL_CONTEXT)?;
    let factors = if net.stays_within(original) {
        short
    } else {
        long
    };
    let pairs = rope.frequencies.iter().zip(factors.iter());
    Ok(Rope {
        frequencies: pairs
            .map(|(frequency, factor)| frequency / factor)
            .collect(),
        ..rope
    })
}

/// SwiGLU, where `ffn_up` holds the gate's outputs and then its own.
fn feed_forward(net: &mut Net, x: Value) -> Result<Value> {
    let hidden = net.keys.count("feed_forward_length")?;
    let fused = net.matrix(x, "ffn_up", 2 * hidden)?;
    let [gate, up] = unfuse(&fused, [hidden; 2])?.map(|matrix| net.ops.matmul(x, matrix));
    let y = net.ops.gated(gate, up, Gate::Plain(Unary::Silu));
    net.linear(y, "ffn_down", net.width)
}

fn import(import: &mut Import) -> Result<&'static str> {
    import.config.default_to(json!({
        "hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 32, "num_attention_heads": 32,
        "max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
        "rope_theta": 1e4,
    }));
    import.only_silu("hidden_act")?;
    import.config.only("full_attn_mod", json!([1]))?;
    import.config.only("interpolate_factor", json!([1]))?;

    let sizes = import.transformer()?;
    import.copy_count("intermediate_size", "feed_forward_length")?;
    if import.config.has("sliding_window") {
        import.sliding_layers(vec![true; sizes.layers], 0)?;
    }
    let original = import.config.length("original_max_position_embeddings")?;
    import.set_count(ORIGINAL_CONTEXT, original);
    let rope = import.config.rope("full_attention")?;
    let dimensions = rope.rotated_dimensions(sizes.head_size)?;
    import.set_count("rope.dimension_count", dimensions);
    import.set("rope.freq_base", rope.number("rope_theta")?);
    match rope.text("rope_type")?.unwrap_or("default") {
        "default" => {}
        // The first releases have the other names.
        "longrope" | "su" | "yarn" => import_long_rope(import, &rope, dimensions / 2, original)?,
        other => return Err(rope.unsupported("rope_type", other)),
    }

    import.each_layer(sizes.layers, |import, _| {
        import.modules(&[
            ("input_layernorm", "attn_norm"),
            ("self_attn.qkv_proj", "attn_qkv"),
            ("self_attn.o_proj", "attn_output"),
            ("post_attention_layernorm", "ffn_norm"),
            ("mlp.gate_up_proj", "ffn_up"),
            ("mlp.down_proj", "ffn_down"),
        ])
    })?;
    Ok("phi3")
}

fn import_long_rope(import: &mut Import, rope: &Config, pairs: usize, original: usize) -> Result {
    for (field, name) in FACTORS {
        let factors = rope.required(field, rope.numbers(field)?)?;
        if factors.len() != pairs || factors.contains(&0.0) {
            return Err(rope.invalid(field, format!("should be {pairs} positive numbers")));
        }
        import.add(Tensor::from_f32(name, vec![pairs], &factors)?);
    }
    let (context, original) = (
        import.config.length("max_position_embeddings")?,
        original as f64,
    );
    let factor = rope
        .exact_number("factor")?
        .unwrap_or(context as f64 / original);
    let usual = (1.0 + factor.max(1.0).ln() / original.ln()).sqrt() as f32;
    let magnitude = rope.optional_number("attention_factor")?.unwrap_or(usual);
    import.set("rope.scaling.attn_factor", magnitude);
    Ok(())
}
