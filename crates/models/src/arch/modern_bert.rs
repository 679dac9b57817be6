//! ModernBERT: an encoder with RoPE, gated networks, and a window in most layers.

use guanaco_graph::{Gate, Norm, NormKind, Pairing, Unary, Value};
use serde_json::json;

use super::Architecture;
use crate::blocks::embedding::{self, pooling};
use crate::blocks::{Attention, Heads, Rotary};
use crate::checkpoint::Import;
use crate::error::Result;
use crate::net::Net;
use crate::weights::unfuse;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["modern-bert"],
    model_types: &["modernbert"],
    graph,
    import,
};

/// A flag for each layer, or a period whose *first* layer has full attention.
const PATTERN: &str = "attention.sliding_window_pattern";
const PERIOD: usize = 3;
const POOLING: &str = "classifier.pooling_type";

fn graph(net: &mut Net) -> Result<Value> {
    let function = embedding::activation(net, "hidden_activation")?.unwrap_or(Unary::GeluErf);
    let x = net.embed(1.0)?;
    let x = norm(net, x, "token_embd_norm")?;
    let x = net.layers(x, |net, layer, x| {
        let (heads, window) = (Heads::read(net)?, window(net, layer)?);
        let rotary = match window {
            Some(_) => Rotary::sliding(net, heads.key_size)?,
            None => Rotary::read(net, heads.key_size, Pairing::Halves)?,
        };
        let attention = Attention {
            rope: Some(rotary.build(net)?),
            window,
            ..Attention::plain(heads)
        };
        let normed = match layer {
            0 => x,
            _ => norm(net, x, "attn_norm")?,
        };
        let attended = attention.apply(net, normed)?;
        let x = net.ops.add(x, attended);

        let normed = norm(net, x, "ffn_norm")?;
        let hidden = net.keys.count("feed_forward_length")?;
        let fused = net.matrix(normed, "ffn_up", 2 * hidden)?;
        let [gate, up] = unfuse(&fused, [hidden; 2])?.map(|part| net.ops.matmul(normed, part));
        let hidden = net.ops.gated(gate, up, Gate::Plain(function));
        let update = net.linear(hidden, "ffn_down", net.width)?;
        Ok(net.ops.add(x, update))
    })?;
    let x = norm(net, x, "output_norm")?;
    let embeddings = embedding::embeddings(net, x)?;

    // Converters write these for any model. Older files are of a reranker that takes the mean.
    let pooling = net.keys.optional_count(POOLING)?.unwrap_or(pooling::MEAN);
    let function = embedding::activation(net, "classifier.activation")?.unwrap_or(Unary::GeluErf);
    if !embedding::has_classifier(net) {
        return Ok(embeddings);
    }
    let pooled = match pooling {
        pooling::CLS => x,
        pooling::MEAN => embedding::mean(net, x),
        other => return Err(net.keys.unsupported(POOLING, other)),
    };
    let pooled = net.linear(pooled, "cls", net.width)?;
    let pooled = net.ops.unary(pooled, function);
    let pooled = norm(net, pooled, "cls.norm")?;
    embedding::classify(net, pooled)
}

fn window(net: &Net, layer: usize) -> Result<Option<usize>> {
    let slides = if net.keys.is_array(PATTERN) {
        net.keys.flag(PATTERN)? == Some(true)
    } else if net.keys.has(PATTERN) {
        let period = net.keys.optional_count(PATTERN)?;
        period.is_none_or(|period| !layer.is_multiple_of(period))
    } else {
        !layer.is_multiple_of(PERIOD)
    };
    let window = net.keys.optional_length("attention.sliding_window")?;
    Ok(window.filter(|_| slides))
}

/// A layer norm whose bias is optional.
fn norm(net: &mut Net, x: Value, stem: &str) -> Result<Value> {
    // llama.cpp's converter stores the config's `norm_eps` as that of an RMS norm. It fills the
    // usual key from `layer_norm_eps`, which transformers neither reads nor writes.
    const CONVERTED: &str = "attention.layer_norm_rms_epsilon";
    let epsilon = net.keys.number(match net.keys.has(CONVERTED) {
        true => CONVERTED,
        false => "attention.layer_norm_epsilon",
    })?;
    let (weights, dims) = (&mut net.weights, [net.width]);
    let norm = Norm {
        kind: NormKind::Layer,
        group: net.width,
        epsilon,
        weight: Some(weights.vector(&format!("{stem}.weight"), &dims)?),
        bias: weights.optional_vector(&format!("{stem}.bias"), &dims)?,
    };
    Ok(net.ops.norm(x, norm))
}

fn import(import: &mut Import) -> Result<&'static str> {
    let config = &mut import.config;
    config.default_to(json!({
        "hidden_size": 768, "intermediate_size": 1152, "num_hidden_layers": 22, "num_attention_heads": 12,
        "max_position_embeddings": 8192, "norm_eps": 1e-5, "local_attention": 128,
        "global_attn_every_n_layers": PERIOD, "global_rope_theta": 160_000, "local_rope_theta": 10_000,
    }));
    config.alias("rope_theta", "global_rope_theta");
    config.alias("rope_local_base_freq", "local_rope_theta");
    config.alias("rope_local_base_freq", "global_rope_theta");
    // It would apply to the layers with a window too.
    config.only("rope_scaling", json!([]))?;
    config.ignore(
        "deterministic_flash_attn reference_compile repad_logits_with_grad position_embedding_type
        sparse_prediction sparse_pred_ignore_index mask_token_id",
    );
    let layers = import.encoder("norm_eps")?;
    import.activation("hidden_activation", "hidden_activation", "gelu")?;
    import.activation("classifier_activation", "classifier.activation", "gelu")?;
    let config = &import.config;
    let pooling = match config.text("classifier_pooling")?.unwrap_or("cls") {
        "cls" => pooling::CLS,
        "mean" => pooling::MEAN,
        other => return Err(config.unsupported("classifier_pooling", other)),
    };
    let head_size = config.count("hidden_size")? / config.count("num_attention_heads")?;
    let period = config.count("global_attn_every_n_layers")?;
    let periodic: Vec<_> = (0..layers).map(|layer| layer % period != 0).collect();
    let rope = config.rope("full_attention")?;
    rope.only("partial_rotary_factor", json!([1]))?;
    match config.layers_of_type(&["sliding_attention"], layers)? {
        Some(slides) if slides != periodic => import.set(PATTERN, slides),
        _ => import.set_count(PATTERN, period),
    }
    import.set_count(POOLING, pooling);
    import.copy_count("local_attention", "attention.sliding_window")?;
    import.rope(&rope, head_size)?;
    import.sliding_rope()?;

    import.modules(&[
        ("embeddings.tok_embeddings", "token_embd"),
        ("embeddings.norm", "token_embd_norm"),
        ("final_norm", "output_norm"),
    ])?;
    import.classifier(&[
        ("head.dense", "cls"),
        ("head.norm", "cls.norm"),
        ("classifier", "cls.output"),
    ])?;
    import.discard("head.");
    import.discard("decoder.");
    import.each_layer(layers, |import, _| {
        import.modules(&[
            ("attn_norm", "attn_norm"),
            ("attn.Wqkv", "attn_qkv"),
            ("attn.Wo", "attn_output"),
            ("mlp_norm", "ffn_norm"),
            ("mlp.Wi", "ffn_up"),
            ("mlp.Wo", "ffn_down"),
        ])
    })?;
    Ok("modern-bert")
}
