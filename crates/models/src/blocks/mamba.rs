//! The Mamba-2 mixer, and the short convolution that it shares with Gated DeltaNet.

use guanaco_graph::{Gate, Recurrence, SsmScan, Unary, Value};

use super::short_conv::causal_conv;
use crate::error::Result;
use crate::net::Net;

/// `ssm_conv1d` over time, then SiLU.
pub(crate) fn convolve(net: &mut Net, x: Value) -> Result<Value> {
    convolve_with(net, x, "ssm_conv1d")
}

pub(crate) fn convolve_with(net: &mut Net, x: Value, stem: &str) -> Result<Value> {
    let y = causal_conv(net, x, stem, net.keys.count("ssm.conv_kernel")?)?;
    Ok(net.ops.unary(y, Unary::Silu))
}

pub(crate) fn mamba2(net: &mut Net, x: Value, output_scale: f32) -> Result<Value> {
    let inner = net.keys.count("ssm.inner_size")?;
    // The key is named for Mamba-1. Here it holds the head count.
    let heads = net
        .keys
        .divisor("ssm.time_step_rank", inner, "ssm.inner_size")?;
    let groups = net
        .keys
        .divisor("ssm.group_count", heads, "ssm.time_step_rank")?;
    let states = groups * net.keys.count("ssm.state_size")?;

    let projected = net.linear(x, "ssm_in", 2 * inner + 2 * states + heads)?;
    let [gate, mixed, dt] = net.ops.split(projected, [inner, inner + 2 * states, heads]);
    let mixed = convolve(net, mixed)?;
    let [x, b, c] = net.ops.split(mixed, [inner, states, states]);
    let dt = net
        .ops
        .add_vector(dt, net.weights.vector("ssm_dt.bias", &[heads])?);
    let dt = net.ops.unary(dt, Unary::Softplus);
    let (a, d) = (
        net.weights.vector("ssm_a", &[1, heads])?,
        net.weights.vector("ssm_d", &[1, heads])?,
    );
    let y = net.ops.recurrent(Recurrence::SsmScan(SsmScan {
        x,
        b,
        c,
        dt,
        a,
        d,
        groups,
    }));

    let y = net.ops.gated(gate, y, Gate::Plain(Unary::Silu));
    let weight = net
        .weights
        .vector("ssm_norm.weight", &[inner / groups, groups])?;
    let y = net.group_norm(y, inner / groups, Some(weight))?;
    net.scaled_linear(y, "ssm_out", net.width, output_scale)
}
