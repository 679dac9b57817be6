//! RWKV-6 "Finch": a linear recurrence with data-dependent decay, fed by token shift, a lerp
//! between each token and the one before.

use guanaco_graph::{CausalConv, Gate, Matrix, Recurrence, Unary, Value, Vector, Wkv};
use guanaco_quant::Tensor;
use serde_json::json;

use super::Architecture;
use crate::checkpoint::{Import, UNLIMITED_CONTEXT};
use crate::error::{Error, Result};
use crate::net::Net;
use crate::views;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["rwkv6"],
    model_types: &["rwkv6"],
    graph,
    import,
};

/// The token-shifted inputs, in the order of their weights: decay, key, value, receptance, gate.
const LERPS: [&str; 5] = ["w", "k", "v", "r", "g"];
/// 1e-5 times the square of `head_size_divisor`, which is 8 in every published model.
const GROUP_EPSILON: f32 = 64e-5;

fn graph(net: &mut Net) -> Result<Value> {
    net.keys.only("token_shift_count", &[2.0])?;
    let halve_every = net.keys.optional_count("rescale_every_n_layers")?;
    let x = net.embed(1.0)?;
    let x = net.layer_norm(x, "token_embd_norm")?;
    let x = net.layers(x, |net, layer, x| {
        let normed = net.layer_norm(x, "attn_norm")?;
        let update = time_mix(net, normed)?;
        let x = net.ops.add(x, update);
        let normed = net.layer_norm(x, "attn_norm_2")?;
        let update = channel_mix(net, normed)?;
        let x = net.ops.add(x, update);
        // The output matrices of later layers are stored divided to match, which keeps f16 from
        // overflowing.
        let halves = halve_every.is_some_and(|period| (layer + 1).is_multiple_of(period));
        Ok(if halves { net.ops.scale(x, 0.5) } else { x })
    })?;
    let x = net.layer_norm(x, "output_norm")?;
    net.weights.require("output.weight")?;
    net.logits(x, 1.0)
}

/// The previous token's values minus this one's.
fn shift(net: &mut Net, x: Value) -> Value {
    let weight = [1.0, -1.0].repeat(net.width).into();
    net.ops.recurrent(Recurrence::CausalConv(CausalConv {
        x,
        taps: 2,
        weight,
        bias: None,
    }))
}

/// Moves `x` towards the previous token by the fixed fractions in `stem`.
fn lerp(net: &mut Net, x: Value, shift: Value, stem: &str) -> Result<Value> {
    let step = net.ops.mul_vector(
        shift,
        net.weights
            .vector(&format!("{stem}.weight"), &[net.width])?,
    );
    Ok(net.ops.add(x, step))
}

/// The five [`LERPS`], whose fractions each token corrects through a low-rank network.
fn data_dependent_lerps(net: &mut Net, x: Value) -> Result<[Value; 5]> {
    let (width, rank) = (net.width, net.keys.count("time_mix_extra_dim")?);
    let shift = shift(net, x);
    let hidden = lerp(net, x, shift, "time_mix_lerp_x")?;
    let hidden = net.linear(hidden, "time_mix_w1", LERPS.len() * rank)?;
    let hidden = net.ops.unary(hidden, Unary::Tanh);
    let mut blends = net.ops.split(hidden, [rank; 5]);

    let second = net
        .weights
        .tensor("time_mix_w2.weight", &[rank, width, LERPS.len()])?;
    let is_fused = !net.weights.has("time_mix_lerp_w.weight");
    let fused = is_fused
        .then(|| {
            net.weights
                .vector("time_mix_lerp_fused.weight", &[width, 1, 1, 5])
        })
        .transpose()?;
    for (index, lerp) in blends.iter_mut().enumerate() {
        let fixed: Vector = match &fused {
            Some(fused) => fused[index * width..][..width].into(),
            None => net
                .weights
                .vector(&format!("time_mix_lerp_{}.weight", LERPS[index]), &[width])?,
        };
        let tensor = views::rows(&second, second.name(), vec![rank, width], move |row| {
            index * width + row
        })?;
        let fractions = net.ops.matmul(
            *lerp,
            Matrix {
                tensor,
                scale: None,
                bias: Some(fixed),
            },
        );
        let step = net.ops.mul(shift, fractions);
        *lerp = net.ops.add(x, step);
    }
    Ok(blends)
}

fn time_mix(net: &mut Net, x: Value) -> Result<Value> {
    let width = net.width;
    let head_size = net
        .keys
        .divisor("wkv.head_size", width, "embedding_length")?;
    let heads = width / head_size;
    let [decay, key, value, receptance, gate] = data_dependent_lerps(net, x)?;
    let key = net.linear(key, "time_mix_key", width)?;
    let value = net.linear(value, "time_mix_value", width)?;
    let receptance = net.linear(receptance, "time_mix_receptance", width)?;
    let gate = net.linear(gate, "time_mix_gate", width)?;

    let decay = net.linear(
        decay,
        "time_mix_decay_w1",
        net.keys.count("time_decay_extra_dim")?,
    )?;
    let decay = net.ops.unary(decay, Unary::Tanh);
    let decay = net.linear(decay, "time_mix_decay_w2", width)?;
    let decay = net.ops.add_vector(
        decay,
        net.weights.vector("time_mix_decay.weight", &[width])?,
    );
    let decay = [Unary::Exp, Unary::Scale(-1.0), Unary::Exp]
        .into_iter()
        .fold(decay, |x, f| net.ops.unary(x, f));

    let bonus = net
        .weights
        .vector("time_mix_first.weight", &[head_size, heads])?;
    let y = net.ops.recurrent(Recurrence::Wkv(Wkv {
        receptance,
        key,
        value,
        decay,
        bonus,
        heads,
    }));
    let y = net.grouped_layer_norm(y, "time_mix_ln", head_size, GROUP_EPSILON)?;
    let y = net.ops.gated(gate, y, Gate::Plain(Unary::Silu));
    net.linear(y, "time_mix_output", width)
}

fn channel_mix(net: &mut Net, x: Value) -> Result<Value> {
    let shift = shift(net, x);
    let gate = lerp(net, x, shift, "channel_mix_lerp_r")?;
    let gate = net.linear(gate, "channel_mix_receptance", net.width)?;
    let hidden = lerp(net, x, shift, "channel_mix_lerp_k")?;
    let hidden = net.linear(
        hidden,
        "channel_mix_key",
        net.keys.count("feed_forward_length")?,
    )?;
    let hidden = net.ops.unary(hidden, Unary::ReluSquared);
    let y = net.linear(hidden, "channel_mix_value", net.width)?;
    Ok(net.ops.gated(gate, y, Gate::Plain(Unary::Sigmoid)))
}

fn import(import: &mut Import) -> Result<&'static str> {
    import
        .config
        .default_to(json!({ "head_size": 64, "layer_norm_epsilon": 1e-5, "rescale_every": 6 }));
    import.config.only("head_size_divisor", json!([8]))?;
    let (layers, width) = import.layers_and_width()?;
    import.set_count("context_length", UNLIMITED_CONTEXT);
    // llama.cpp wants this of every model.
    import.set_count("attention.head_count", 0);
    import.copy_count("head_size", "wkv.head_size")?;
    import.copy_numbers(&[("layer_norm_epsilon", "attention.layer_norm_epsilon")])?;
    let hidden = import.config.optional_count("intermediate_size")?;
    import.set_count(
        "feed_forward_length",
        hidden.unwrap_or(width * 7 / 2 / 32 * 32),
    );
    let halve_every = import.config.optional_count("rescale_every")?;
    import.set_count("rescale_every_n_layers", halve_every.unwrap_or(0));

    import.modules(&[
        ("embeddings", "token_embd"),
        ("layers.0.pre_ln", "token_embd_norm"),
        ("ln_out", "output_norm"),
        ("head", "output"),
    ])?;
    import.each_layer(layers, |import, layer| {
        import_layer(import, width)?;
        let Some(halvings @ 1..) = halve_every.map(|period| layer / period) else {
            return Ok(());
        };
        let factor = 0.5f32.powi(halvings as i32);
        ["time_mix_output.weight", "channel_mix_value.weight"]
            .into_iter()
            .try_for_each(|name| {
                import.edit(name, |tensor| {
                    views::map(tensor, tensor.ty(), move |x| x * factor)
                })
            })
    })?;
    Ok("rwkv6")
}

fn import_layer(import: &mut Import, width: usize) -> Result {
    import.modules(&[
        ("ln1", "attn_norm"),
        ("ln2", "attn_norm_2"),
        ("attention.ln_x", "time_mix_ln"),
    ])?;
    for role in ["key", "value", "receptance", "gate", "output"] {
        import.modules(&[
            (&format!("attention.{role}"), &format!("time_mix_{role}")),
            (
                &format!("feed_forward.{role}"),
                &format!("channel_mix_{role}"),
            ),
        ])?;
    }
    import.parameters(&[("attention.time_faaaa", "time_mix_first.weight")])?;
    for (from, to) in [
        ("attention.time_decay", "time_mix_decay.weight"),
        ("attention.time_maa_x", "time_mix_lerp_x.weight"),
        ("feed_forward.time_maa_k", "channel_mix_lerp_k.weight"),
        ("feed_forward.time_maa_r", "channel_mix_lerp_r.weight"),
    ] {
        import.parameters(&[(from, to)])?;
        import.reshape(to, |_| vec![width])?;
    }
    // No config key gives the two ranks.
    for (from, to, rank_key) in [
        ("attention.time_maa_w1", "time_mix_w1.weight", None),
        (
            "attention.time_maa_w2",
            "time_mix_w2.weight",
            Some("time_mix_extra_dim"),
        ),
        ("attention.time_decay_w1", "time_mix_decay_w1.weight", None),
        (
            "attention.time_decay_w2",
            "time_mix_decay_w2.weight",
            Some("time_decay_extra_dim"),
        ),
    ] {
        let matrix = import.require(from, to)?.transposed(&import.name(to))?;
        if let Some(key) = rank_key {
            import.set_count(key, matrix.cols());
        }
        import.add(matrix);
    }

    const FUSED: &str = "time_mix_lerp_fused.weight";
    let mut fractions = vec![];
    for lerp in LERPS {
        let part = import.require(&format!("attention.time_maa_{lerp}"), FUSED)?;
        let part = part.tensor(&part.name)?;
        if part.values() != width {
            return Err(Error::wrong_shape(part.name(), part.dims(), &[width, 1, 1]));
        }
        fractions.extend(part.to_f32());
    }
    import.add(Tensor::from_f32(
        import.name(FUSED),
        vec![width, 1, 1, LERPS.len()],
        &fractions,
    )?);
    Ok(())
}
