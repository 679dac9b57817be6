//! LFM's gated short convolution, which takes attention's place in most of its layers.

use guanaco_graph::{CausalConv, Recurrence, Value};

use crate::error::Result;
use crate::net::Net;

/// `out_proj(c * conv(b * x))`, where `in_proj` gives `b`, `c` and `x`.
pub(crate) fn short_conv(net: &mut Net, x: Value) -> Result<Value> {
    let projected = net.linear(x, "shortconv.in_proj", 3 * net.width)?;
    let [input_gate, output_gate, x] = net.ops.split(projected, [net.width; 3]);
    let x = net.ops.mul(input_gate, x);
    let y = causal_conv(
        net,
        x,
        "shortconv.conv",
        net.keys.count("shortconv.l_cache")?,
    )?;
    let y = net.ops.mul(output_gate, y);
    net.linear(y, "shortconv.out_proj", net.width)
}

/// Convolves each channel over time with the kernel `stem`, which may have a bias.
pub(super) fn causal_conv(net: &mut Net, x: Value, stem: &str, taps: usize) -> Result<Value> {
    let channels = net.ops.width(x);
    let weight = net
        .weights
        .vector(&format!("{stem}.weight"), &[taps, channels])?;
    let bias = net
        .weights
        .optional_vector(&format!("{stem}.bias"), &[channels])?;
    Ok(net.ops.recurrent(Recurrence::CausalConv(CausalConv {
        x,
        taps,
        weight,
        bias,
    })))
}
