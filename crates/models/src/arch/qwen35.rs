//! Qwen3.5 and its successors: Gated DeltaNet layers, with gated attention every few layers.

use guanaco_graph::{DeltaNet, Gate, Norm, NormKind, Pairing, Recurrence, Unary, Value};
use serde_json::json;

use super::Architecture;
use crate::blocks::{
    Activation, Attention, Experts, FeedForward, Heads, OutputGate, QkNorm, Rotary, convolve,
    has_experts,
};
use crate::checkpoint::{ATTENTION, Import, MLP, PROJECTIONS, QK_NORMS, all_but_every};
use crate::error::Result;
use crate::net::Net;
use crate::weights::unfuse;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["qwen35", "qwen35moe"],
    model_types: &["qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text"],
    graph,
    import,
};

/// Fixed by the DeltaNet kernels that the models were trained with.
const L2_EPSILON: f32 = 1e-6;

fn graph(net: &mut Net) -> Result<Value> {
    let interval = net
        .keys
        .optional_count("full_attention_interval")?
        .unwrap_or(4);
    let x = net.embed(1.0)?;
    let x = net.layers(x, |net, layer, x| {
        let recurs = net
            .keys
            .flag("attention.recurrent_layers")?
            .unwrap_or(!(layer + 1).is_multiple_of(interval));
        let x = net.residual(x, "attn_norm", if recurs { delta_net } else { attention })?;
        net.residual(x, "post_attention_norm", feed_forward)
    })?;
    net.head(x, 1.0)
}

fn attention(net: &mut Net, x: Value) -> Result<Value> {
    let heads = Heads::read(net)?;
    // M-RoPE has an axis each for time, height and width. For text, all three hold the same
    // position.
    let attention = Attention {
        rope: Some(Rotary::read(net, heads.key_size, Pairing::Halves)?.build(net)?),
        scale: net.keys.factor("attention.scale")?,
        qk_norm: QkNorm::Heads,
        output_gate: OutputGate::InQuery,
        ..Attention::plain(heads)
    };
    attention.apply(net, x)
}

fn delta_net(net: &mut Net, x: Value) -> Result<Value> {
    let values = net.keys.count("ssm.inner_size")?;
    let heads = net
        .keys
        .divisor("ssm.time_step_rank", values, "ssm.inner_size")?;
    let key_heads = net
        .keys
        .divisor("ssm.group_count", heads, "ssm.time_step_rank")?;
    let key_size = net.keys.count("ssm.state_size")?;
    let keys = key_heads * key_size;

    let [mixed, gate] = project(
        net,
        x,
        "attn_qkv_gate",
        [("attn_qkv", 2 * keys + values), ("attn_gate", values)],
    )?;
    let [beta, dt] = project(
        net,
        x,
        "ssm_beta_alpha",
        [("ssm_beta", heads), ("ssm_alpha", heads)],
    )?;

    let beta = net.ops.unary(beta, Unary::Sigmoid);
    let dt = net
        .ops
        .add_vector(dt, net.weights.vector("ssm_dt.bias", &[heads])?);
    let dt = net.ops.unary(dt, Unary::Softplus);
    let log_decay = net
        .ops
        .mul_vector(dt, net.weights.vector("ssm_a", &[heads])?);

    let mixed = convolve(net, mixed)?;
    let [query, key, value] = net.ops.split(mixed, [keys, keys, values]);
    let unit = Norm {
        kind: NormKind::L2,
        group: key_size,
        epsilon: L2_EPSILON,
        weight: None,
        bias: None,
    };
    let [query, key] = [query, key].map(|x| net.ops.norm(x, unit.clone()));
    let scale = (key_size as f32).sqrt().recip();
    let y = net.ops.recurrent(Recurrence::DeltaNet(DeltaNet {
        query,
        key,
        value,
        log_decay,
        beta,
        key_heads,
        scale,
    }));

    let y = net.head_norm(y, "ssm_norm", values / heads)?;
    let y = net.ops.gated(gate, y, Gate::Plain(Unary::Silu));
    net.linear(y, "ssm_out", net.width)
}

/// Two projections of `x`, each with its stem and outputs, which may be stored as one `fused`
/// matrix.
fn project(net: &mut Net, x: Value, fused: &str, parts: [(&str, usize); 2]) -> Result<[Value; 2]> {
    let [(first, first_outputs), (second, second_outputs)] = parts;
    if !net.weights.has(&format!("{fused}.weight")) {
        return Ok([
            net.linear(x, first, first_outputs)?,
            net.linear(x, second, second_outputs)?,
        ]);
    }
    let matrix = net.matrix(x, fused, first_outputs + second_outputs)?;
    Ok(unfuse(&matrix, [first_outputs, second_outputs])?.map(|part| net.ops.matmul(x, part)))
}

fn feed_forward(net: &mut Net, x: Value) -> Result<Value> {
    if !has_experts(net)? {
        return FeedForward::dense(net, Activation::SWIGLU)?.apply(net, x);
    }
    let routed = Experts::softmax(net, Activation::SWIGLU)?.apply(net, x)?;
    let Some(shared) = FeedForward::shared_expert(net, Activation::SWIGLU)? else {
        return Ok(routed);
    };
    let gate = net.linear(x, "ffn_gate_inp_shexp", 1)?;
    let shared = shared.apply(net, x)?;
    let gate = net.ops.unary(gate, Unary::Sigmoid);
    let shared = net.ops.mul(shared, gate);
    Ok(net.ops.add(routed, shared))
}

fn import(import: &mut Import) -> Result<&'static str> {
    let is_routed = import.config.model_type()?.starts_with("qwen3_5_moe");
    import.config.default_to(json!({
        "num_attention_heads": 16, "num_key_value_heads": if is_routed { 2 } else { 4 }, "head_dim": 256,
        "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 1e4,
        "partial_rotary_factor": 0.25,
        "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
        "linear_num_key_heads": 16, "linear_num_value_heads": 32, "full_attention_interval": 4,
        "num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
    }));
    import.only_silu("hidden_act")?;
    import.only_silu("output_gate_type")?;
    import.config.only("attn_output_gate", json!([true]))?;
    import.config.only("norm_topk_prob", json!([true]))?;

    let sizes = import.transformer()?;
    rope_keys(import, sizes.head_size)?;
    let experts = is_routed
        .then(|| import.copy_count("num_experts", "expert_count"))
        .transpose()?;
    import.copy_counts(match experts {
        None => &[("intermediate_size", "feed_forward_length")],
        Some(_) => &[
            ("num_experts_per_tok", "expert_used_count"),
            ("moe_intermediate_size", "expert_feed_forward_length"),
            (
                "shared_expert_intermediate_size",
                "expert_shared_feed_forward_length",
            ),
        ],
    })?;
    // Many checkpoints keep the draft head's config without its weights.
    let drafts = if import.has("mtp.fc.weight") {
        import.config.layer_count("mtp_num_hidden_layers")?
    } else {
        0
    };
    if drafts > 0 {
        import.set_count("block_count", sizes.layers + drafts);
        import.set_count("nextn_predict_layers", drafts);
    }
    let periodic = all_but_every(
        import.copy_count("full_attention_interval", "full_attention_interval")?,
        sizes.layers,
    );
    if let Some(recurs) = import
        .config
        .layers_of_type(&["linear_attention"], sizes.layers)?
        && recurs != periodic
    {
        import.set(
            "attention.recurrent_layers",
            [recurs, vec![false; drafts]].concat(),
        );
    }

    import.each_layer(sizes.layers, |import, _| {
        delta_net_tensors(import)?;
        layer_tensors(import, experts)
    })?;
    for draft in 0..drafts {
        let block = format!("blk.{}.", sizes.layers + draft);
        import.within(format!("mtp.layers.{draft}."), block.clone(), |import| {
            layer_tensors(import, experts)
        })?;
        import.within("mtp.".into(), block + "nextn.", |import| {
            import.modules(&[
                ("fc", "eh_proj"),
                ("pre_fc_norm_embedding", "enorm"),
                ("pre_fc_norm_hidden", "hnorm"),
                ("norm", "shared_head_norm"),
            ])
        })?;
    }
    import.add_one_to_norms(&["ssm_norm.weight"])?;
    Ok(if is_routed { "qwen35moe" } else { "qwen35" })
}

fn rope_keys(import: &mut Import, head_size: usize) -> Result {
    let rope = import.config.rope("full_attention")?;
    let dimensions = (head_size as f32 * rope.number("partial_rotary_factor")?.min(1.0)) as usize;
    import.set_count("rope.dimension_count", dimensions);
    let mut sections = if rope.has("mrope_section") {
        rope.indices("mrope_section")?
    } else {
        vec![11, 11, 10]
    };
    sections.resize(4, 0);
    import.set_counts("rope.dimension_sections", sections);
    import.rope(&rope, dimensions)
}

fn layer_tensors(import: &mut Import, experts: Option<usize>) -> Result {
    import.modules(ATTENTION)?;
    import.modules(QK_NORMS)?;
    import.modules(&[("post_attention_layernorm", "post_attention_norm")])?;
    let Some(experts) = experts else {
        return import.modules(MLP);
    };
    import.experts("mlp.experts", experts, PROJECTIONS)?;
    import.modules(&[
        ("mlp.gate", "ffn_gate_inp"),
        ("mlp.shared_expert_gate", "ffn_gate_inp_shexp"),
        ("mlp.shared_expert.gate_proj", "ffn_gate_shexp"),
        ("mlp.shared_expert.up_proj", "ffn_up_shexp"),
        ("mlp.shared_expert.down_proj", "ffn_down_shexp"),
    ])
}

fn delta_net_tensors(import: &mut Import) -> Result {
    let heads = import.copy_count("linear_num_value_heads", "ssm.time_step_rank")?;
    let key_heads = import.copy_count("linear_num_key_heads", "ssm.group_count")?;
    let key_size = import.copy_count("linear_key_head_dim", "ssm.state_size")?;
    let value_size = import.config.count("linear_value_head_dim")?;
    import.copy_count("linear_conv_kernel_dim", "ssm.conv_kernel")?;
    import.set_count("ssm.inner_size", heads * value_size);

    import.modules(&[
        ("linear_attn.in_proj_qkv", "attn_qkv"),
        ("linear_attn.in_proj_z", "attn_gate"),
        ("linear_attn.in_proj_a", "ssm_alpha"),
        ("linear_attn.in_proj_b", "ssm_beta"),
        ("linear_attn.conv1d", "ssm_conv1d"),
        ("linear_attn.norm", "ssm_norm"),
        ("linear_attn.out_proj", "ssm_out"),
    ])?;
    import.parameters(&[
        ("linear_attn.A_log", "ssm_a"),
        ("linear_attn.dt_bias", "ssm_dt.bias"),
    ])?;
    import.edit_values("ssm_a", |log| -log.exp())?;
    import.flatten_convolution()?;
    if heads == key_heads || !heads.is_multiple_of(key_heads) {
        return Ok(());
    }

    // A checkpoint keeps the value heads of one key head together. GGUF cycles through the key
    // heads.
    let source_of = move |start: usize, size: usize| {
        move |index: usize| {
            let Some(offset) = index.checked_sub(start) else {
                return index;
            };
            let head = offset / size;
            start
                + (head % key_heads * (heads / key_heads) + head / key_heads) * size
                + offset % size
        }
    };
    let keys = 2 * key_heads * key_size;
    for (stem, start, size) in [
        ("attn_qkv", keys, value_size),
        ("ssm_conv1d", keys, value_size),
        ("attn_gate", 0, value_size),
        ("ssm_alpha", 0, 1),
        ("ssm_beta", 0, 1),
        ("ssm_dt", 0, 1),
    ] {
        for part in ["weight", "bias"] {
            import.reorder_outputs(
                &format!("{stem}.{part}"),
                start + heads * size,
                source_of(start, size),
            )?;
        }
    }
    import.reorder_outputs("ssm_a", heads, source_of(0, 1))?;
    import.reorder_inputs(
        "ssm_out.weight",
        heads * value_size,
        source_of(0, value_size),
    )
}
