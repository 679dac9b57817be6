//! Gemma 4. To Gemma 3 it adds a second head size, layers that share a KV cache, per-layer
//! embeddings, and experts beside the dense network.

use guanaco_graph::{CacheId, Gate, Pairing, Unary, Value};
use serde_json::json;

use super::{Architecture, gemma3};
use crate::blocks::{
    Activation, Attention, Experts, FeedForward, Heads, KeySource, QkNorm, Rotary, sliding_window,
};
use crate::checkpoint::{Config, Import, PROJECTIONS, Sizes, all_but_every};
use crate::error::{Error, Result};
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["gemma4"],
    model_types: &[
        "gemma4",
        "gemma4_text",
        "gemma4_unified",
        "gemma4_unified_text",
    ],
    graph,
    import,
};

const SHARED_LAYERS: &str = "attention.shared_kv_layers";
const PATTERN: &str = "attention.sliding_window_pattern";

fn graph(net: &mut Net) -> Result<Value> {
    if let Some(key) = [PATTERN, "attention.sliding_window"]
        .into_iter()
        .find(|key| !net.keys.has(key))
    {
        return Err(net.keys.missing(key));
    }
    let first_shared = net
        .layer_count
        .saturating_sub(net.keys.optional_count(SHARED_LAYERS)?.unwrap_or(0));
    let x = net.embed((net.width as f32).sqrt())?;
    let input_size = net.optional_width(
        "embedding_length_per_layer_input",
        "per_layer_token_embd.weight",
    )?;
    let inputs = input_size
        .map(|size| layer_inputs(net, x, size))
        .transpose()?;
    // The latest caches of a full layer and of a sliding one.
    let mut latest: [Option<CacheId>; 2] = [None; 2];

    let x = net.layers(x, |net, layer, x| {
        let mut attention = attention(net, layer)?;
        let latest = &mut latest[usize::from(attention.window.is_some())];
        if layer >= first_shared {
            let problem =
                || format!("leaves layer {layer} no earlier layer of its kind to share with");
            attention.source = KeySource::Shared(
                latest.ok_or_else(|| net.keys.invalid(SHARED_LAYERS, problem()))?,
            );
        }
        let x = net.residual(x, "attn_norm", |net, x| {
            let (y, cache) = attention.apply_with_cache(net, x)?;
            *latest = Some(cache);
            net.rms_norm(y, "post_attention_norm")
        })?;

        let update = feed_forward(net, x)?;
        let mut x = net.ops.add(x, update);
        if let Some((inputs, size)) = inputs.zip(input_size) {
            let input = net.ops.slice(inputs, layer * size, size);
            let gate = net.linear(x, "inp_gate", size)?;
            let y = net.ops.gated(gate, input, Gate::Plain(Unary::Gelu));
            let y = net.linear(y, "proj", net.width)?;
            let y = net.rms_norm(y, "post_norm")?;
            x = net.ops.add(x, y);
        }
        let scale = net
            .weights
            .optional_vector("layer_output_scale.weight", &[1])?;
        Ok(net.ops.scale(x, scale.map_or(1.0, |scale| scale[0])))
    })?;
    net.head(x, 1.0)
}

/// `size` values for each layer, blended from a table of their own and from the embedding `x`.
fn layer_inputs(net: &mut Net, x: Value, size: usize) -> Result<Value> {
    let width = size * net.layer_count;
    let looked_up = net.lookup("per_layer_token_embd", width, (size as f32).sqrt())?;
    let projected = net.scaled_linear(
        x,
        "per_layer_model_proj",
        width,
        (net.width as f32).sqrt().recip(),
    )?;
    let projected = net.head_norm(projected, "per_layer_proj_norm", size)?;
    let sum = net.ops.add(projected, looked_up);
    Ok(net.ops.scale(sum, std::f32::consts::FRAC_1_SQRT_2))
}

fn attention(net: &mut Net, layer: usize) -> Result<Attention> {
    let window = sliding_window(net, layer, gemma3::PERIOD)?;
    let heads = Heads::read_with_suffix(net, if window.is_some() { "_swa" } else { "" })?;
    let (rotary, source) = if window.is_some() {
        (Rotary::sliding(net, heads.key_size)?, KeySource::Projected)
    } else {
        // Only this tensor says which pairs RoPE rotates.
        net.weights
            .shared(|weights| weights.require("rope_freqs.weight"))?;
        let source = if net.weights.has("attn_v.weight") || net.weights.has("attn_qkv.weight") {
            KeySource::Projected
        } else {
            KeySource::KeysAsValues
        };
        (Rotary::read(net, heads.key_size, Pairing::Halves)?, source)
    };
    let rope = Some(rotary.build(net)?);
    Ok(Attention {
        source,
        rope,
        window,
        scale: Some(1.0),
        qk_norm: QkNorm::Heads,
        value_norm: true,
        ..Attention::plain(heads)
    })
}

fn feed_forward(net: &mut Net, x: Value) -> Result<Value> {
    let normed = net.rms_norm(x, "ffn_norm")?;
    let mut y = FeedForward::dense(net, Activation::GEGLU)?.apply(net, normed)?;
    if net.weights.has("ffn_gate_inp.weight") || net.weights.has("ffn_down_exps.weight") {
        let dense = net.rms_norm(y, "post_ffw_norm_1")?;
        let experts = Experts::softmax(net, Activation::GEGLU)?;
        // Fused is the usual form here, and so the one to report as missing.
        if !net.weights.has("ffn_gate_exps.weight") && !net.weights.has("ffn_up_exps.weight") {
            net.weights.require("ffn_gate_up_exps.weight")?;
        }
        // This `.scale` is the weight of the router's own norm, not a companion of its matrix.
        let root = (net.width as f32).sqrt();
        let weight = net
            .weights
            .vector("ffn_gate_inp.scale", &[net.width])?
            .iter()
            .map(|weight| weight / root)
            .collect();
        let router_input = net.group_norm(x, net.width, Some(weight))?;
        let router = net
            .weights
            .tensor("ffn_gate_inp.weight", &[net.width, experts.count])?;
        let logits = net.ops.matmul(router_input, router.into());
        let normed = net.rms_norm(x, "pre_ffw_norm_2")?;
        let routed = experts.apply_routed(net, normed, logits)?;
        let routed = net.rms_norm(routed, "post_ffw_norm_2")?;
        y = net.ops.add(dense, routed);
    }
    net.rms_norm(y, "post_ffw_norm")
}

fn import(import: &mut Import) -> Result<&'static str> {
    if import.config.model_type()?.starts_with("gemma4_unified") {
        import.config.default_to(json!({
            "sliding_window": 1024, "max_position_embeddings": 262_144, "hidden_size_per_layer_input": 0,
        }));
    }
    import
        .config
        .alias("moe_intermediate_size", "expert_intermediate_size");
    import.config.default_to(json!({
        "num_hidden_layers": 30, "sliding_window": 512, "hidden_size_per_layer_input": 256,
        "global_head_dim": 512,
        "rope_parameters":
            { "full_attention": { "rope_type": "proportional", "partial_rotary_factor": 0.25 } },
    }));
    import
        .config
        .only("use_bidirectional_attention", json!([false, "vision"]))?;
    let sizes = gemma3::import_common(import)?;
    let slides = attention_keys(import, sizes)?;

    let shared = import.config.layer_count("num_kv_shared_layers")?;
    import.set_count(SHARED_LAYERS, shared);
    let is_shared = |layer: usize| layer + shared >= sizes.layers;
    if import.config.flag("use_double_wide_mlp")? {
        let hidden = import.config.count("intermediate_size")?;
        let widths =
            (0..sizes.layers).map(|layer| if is_shared(layer) { 2 * hidden } else { hidden });
        import.set_counts("feed_forward_length", widths);
    }
    let input_size = import
        .config
        .optional_count("hidden_size_per_layer_input")?;
    import.set_count("embedding_length_per_layer_input", input_size.unwrap_or(0));
    import.modules(&[
        ("embed_tokens_per_layer", "per_layer_token_embd"),
        ("per_layer_model_projection", "per_layer_model_proj"),
        ("per_layer_projection_norm", "per_layer_proj_norm"),
    ])?;

    let keys_are_values = import.config.flag("attention_k_eq_v")?;
    import.each_layer(sizes.layers, |import, layer| {
        if !(slides[layer] || is_shared(layer) || keys_are_values || import.made("attn_v.weight")) {
            return Err(Error::MissingTensor {
                name: import.name("attn_v.weight"),
            });
        }
        import.parameters(&[("layer_scalar", "layer_output_scale.weight")])?;
        import.modules(&[
            ("per_layer_input_gate", "inp_gate"),
            ("per_layer_projection", "proj"),
            ("post_per_layer_input_norm", "post_norm"),
        ])?;
        if import.config.flag("enable_moe_block")? {
            import_experts(import)
        } else {
            Ok(())
        }
    })?;
    Ok("gemma4")
}

/// Returns which layers have a sliding window.
fn attention_keys(import: &mut Import, sizes: Sizes) -> Result<Vec<bool>> {
    let slides = import
        .config
        .layers_of_type(&["sliding_attention"], sizes.layers)?;
    let mut slides = slides.unwrap_or(all_but_every(gemma3::PERIOD, sizes.layers));
    // transformers insists on this, whatever the config says.
    slides[sizes.layers - 1] = false;
    import.set(PATTERN, slides.clone());
    import.set_count(
        "attention.sliding_window",
        import.config.length("sliding_window")?,
    );

    let (full_size, full_kv_heads) = full_heads(&import.config, sizes)?;
    for key in [
        "attention.key_length",
        "attention.value_length",
        "rope.dimension_count",
    ] {
        import.set_count(key, full_size);
        import.set_count(&format!("{key}_swa"), sizes.head_size);
    }
    if full_kv_heads != sizes.kv_heads {
        let kv_heads = slides.iter().map(|&slides| {
            if slides {
                sizes.kv_heads
            } else {
                full_kv_heads
            }
        });
        import.set_counts("attention.head_count_kv", kv_heads);
    }
    let rope = import.config.rope("full_attention")?;
    rope.only("rope_type", json!(["proportional"]))?;
    import.rope(&rope, full_size)?;
    Ok(slides)
}

/// The head size and KV head count of the full-attention layers, which newer configs list layer by
/// layer.
fn full_heads(config: &Config, sizes: Sizes) -> Result<(usize, usize)> {
    let Some(by_layer) = config.section("per_layer_config")? else {
        let kv_heads = config.optional_count("num_global_key_value_heads")?;
        let kv_heads = if config.flag("attention_k_eq_v")? {
            kv_heads
        } else {
            None
        };
        return Ok((
            config.count("global_head_dim")?,
            kv_heads.unwrap_or(sizes.kv_heads),
        ));
    };
    let mut heads = vec![(sizes.head_size, sizes.kv_heads); sizes.layers];
    for index in by_layer.keys() {
        let own = by_layer.section(index)?.unwrap_or_default();
        let layer = index
            .parse()
            .ok()
            .and_then(|layer: usize| heads.get_mut(layer));
        let (size, kv_heads) =
            layer.ok_or_else(|| by_layer.invalid(index, "is not a layer".into()))?;
        for key in own.keys() {
            match key {
                "head_dim" => *size = own.count(key)?,
                "num_key_value_heads" => *kv_heads = own.count(key)?,
                _ => own.only(key, json!([config.get(key)]))?,
            }
        }
    }
    // The last layer is a full one. A layer that differs from its kind fails its tensors' shape
    // checks.
    Ok(heads[sizes.layers - 1])
}

fn import_experts(import: &mut Import) -> Result {
    let experts = import.copy_count("num_experts", "expert_count")?;
    import.copy_counts(&[
        ("top_k_experts", "expert_used_count"),
        ("moe_intermediate_size", "expert_feed_forward_length"),
    ])?;
    import.parameters(&[
        ("experts.gate_up_proj", "ffn_gate_up_exps.weight"),
        ("router.scale", "ffn_gate_inp.scale"),
    ])?;
    let scale = import.require("router.per_expert_scale", "ffn_down_exps.scale")?;
    import.add(scale.tensor(&import.name("ffn_down_exps.scale"))?);
    import.experts("experts", experts, PROJECTIONS)?;
    import.modules(&[
        ("router.proj", "ffn_gate_inp"),
        ("pre_feedforward_layernorm_2", "pre_ffw_norm_2"),
        ("post_feedforward_layernorm_1", "post_ffw_norm_1"),
        ("post_feedforward_layernorm_2", "post_ffw_norm_2"),
    ])
}
