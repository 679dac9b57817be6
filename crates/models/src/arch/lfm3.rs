//! LFM3: LFM2 with sliding windows, a gate on each head, and a norm after each branch.

use guanaco_graph::{Pairing, Unary, Value};
use guanaco_quant::Tensor;
use serde_json::json;

use super::{Architecture, lfm2};
use crate::blocks::{
    Activation, Attention, FeedForward, Heads, OutputGate, QkNorm, Rotary, short_conv,
    sliding_window,
};
use crate::checkpoint::{Import, QK_NORMS};
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["lfm3"],
    model_types: &["lfm3"],
    graph,
    import,
};

fn graph(net: &mut Net) -> Result<Value> {
    // No key says whether the model has these.
    let in_any_layer = |stem: &str| {
        (0..net.layer_count).any(|layer| net.weights.has(&format!("blk.{layer}.{stem}.weight")))
    };
    let output_gate = match in_any_layer("attn_gate") {
        true => OutputGate::Projected(Unary::Sigmoid),
        false => OutputGate::None,
    };
    let has_post_norms = in_any_layer("post_attention_norm");
    let post_norm = |net: &mut Net, y, stem| match has_post_norms {
        true => net.rms_norm(y, stem),
        false => Ok(y),
    };

    let x = net.embed(1.0)?;
    let x = net.layers(x, |net, layer, x| {
        let x = net.residual(x, "attn_norm", |net, x| {
            let y = if lfm2::is_convolution(net)? {
                short_conv(net, x)?
            } else {
                attention(net, layer, output_gate)?.apply(net, x)?
            };
            post_norm(net, y, "post_attention_norm")
        })?;
        net.residual(x, "ffn_norm", |net, x| {
            let y = FeedForward::dense(net, Activation::SWIGLU)?.apply(net, x)?;
            post_norm(net, y, "post_ffw_norm")
        })
    })?;
    net.head(x, 1.0)
}

fn attention(net: &mut Net, layer: usize, output_gate: OutputGate) -> Result<Attention> {
    let heads = Heads::read(net)?;
    let window = sliding_window(net, layer, 0)?;
    let rotary = match window {
        Some(_) => Rotary::sliding(net, heads.key_size)?,
        None => Rotary::read(net, heads.key_size, Pairing::Halves)?,
    };
    Ok(Attention {
        rope: Some(rotary.build(net)?),
        window,
        qk_norm: QkNorm::Heads,
        output_gate,
        ..Attention::plain(heads)
    })
}

fn import(import: &mut Import) -> Result<&'static str> {
    import.config.alias("norm_eps", "rms_norm_eps");
    import.config.default_to(json!({
        "hidden_size": 2048, "intermediate_size": 7680, "num_hidden_layers": 24, "num_attention_heads": 16,
        "num_key_value_heads": 4, "head_dim": 128, "conv_L_cache": 7, "sliding_window": 256,
        "use_sandwich_norm": true, "use_attention_gate": true,
    }));
    let layers = import.config.layer_count("num_hidden_layers")?;
    let usual = (0..layers).map(|layer| match layer % 4 {
        2 => "full_attention",
        0 if layer > 0 => "sliding_attention",
        _ => "conv",
    });
    import.config.fill("layer_types", usual.collect());
    let kinds = ["conv", "sliding_attention", "full_attention"];
    let convolves = import
        .config
        .layers_that_are("layer_types", kinds[0], &kinds)?;
    let slides = import
        .config
        .layers_that_are("layer_types", kinds[1], &kinds)?;

    let sizes = lfm2::import_common(import, &convolves)?;
    import_rope(import, sizes.head_size, slides.contains(&true))?;
    import.listed_sliding_layers(slides)?;
    import.modules(&[("embedding_norm", "output_norm")])?;
    // LFM3-Omni's speech output.
    import.discard("depth_decoder.");
    import.discard("codebook_embedding.");

    let has_gates = import.config.flag("use_attention_gate")?;
    let has_post_norms = import.config.flag("use_sandwich_norm")?;
    import.each_layer(layers, |import, layer| {
        import.modules(QK_NORMS)?;
        import.modules(&[("self_attn.o_proj", "attn_output")])?;
        if has_gates && !convolves[layer] {
            import.modules(&[("self_attn.gate_proj", "attn_gate")])?;
            import.required_parameters(&[("self_attn.g_proj.weight", "attn_gate.weight")])?;
        }
        if !has_post_norms {
            return Ok(());
        }
        import.required_parameters(&[
            ("post_operator_norm.weight", "post_attention_norm.weight"),
            ("post_ffn_norm.weight", "post_ffw_norm.weight"),
        ])
    })?;
    Ok("lfm3")
}

fn import_rope(import: &mut Import, head_size: usize, slides: bool) -> Result {
    let usual = json!({
        "full_attention": { "rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.5 },
        "sliding_attention": { "rope_theta": 1e4 },
    });
    import.config.fill("rope_parameters", usual);
    import.set_count("rope.dimension_count", head_size);
    let mut rope = import.config.rope("full_attention")?;
    match rope.text("rope_type")? {
        // The first releases say "default", which their own code and llama.cpp take to mean this.
        None | Some("default" | "proportional") => rope.set("rope_type", json!("proportional")),
        Some(_) => rope.only("partial_rotary_factor", json!([1]))?,
    }
    import.rope(&rope, head_size)?;
    // llama.cpp insists on divisors.
    if !import.made("rope_freqs.weight") {
        let ones = vec![1.0; head_size / 2];
        import.add(Tensor::from_f32(
            "rope_freqs.weight",
            vec![ones.len()],
            &ones,
        )?);
    }
    if slides {
        let rope = import.unscaled_sliding_rope()?;
        rope.only("partial_rotary_factor", json!([1]))?;
    }
    Ok(())
}
