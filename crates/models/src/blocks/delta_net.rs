//! The gated delta rule, and Qwen's Gated DeltaNet layer around it.

use guanaco_graph::{DeltaNet, Gate, Norm, NormKind, Recurrence, Unary, Value};

use super::convolve;
use crate::error::Result;
use crate::keys::MAX_COUNT;
use crate::net::Net;

/// Fixed by the kernels that the models were trained with.
const L2_EPSILON: f32 = 1e-6;

/// Which value heads share a key head.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HeadOrder {
    /// Value heads cycle through the key heads, as the op has them.
    Tiled,
    /// Consecutive ones do, as in checkpoints and in Qwen3-Next's GGUF files.
    Grouped,
}

#[derive(Clone, Copy)]
pub(crate) struct GatedDeltaNet {
    pub order: HeadOrder,
    pub output_gate: Unary,
}

impl GatedDeltaNet {
    pub fn apply(self, net: &mut Net, x: Value) -> Result<Value> {
        let values = net.keys.count("ssm.inner_size")?;
        let heads = net
            .keys
            .divisor("ssm.time_step_rank", values, "ssm.inner_size")?;
        let key_heads = net
            .keys
            .divisor("ssm.group_count", heads, "ssm.time_step_rank")?;
        let key_size = net.keys.count("ssm.state_size")?;
        if heads * key_size > MAX_COUNT {
            let problem = format!("is {key_size}, which is too large for {heads} heads");
            return Err(net.keys.invalid("ssm.state_size", problem));
        }
        let (keys, sharing) = (key_heads * key_size, heads / key_heads);
        let is_grouped = self.order == HeadOrder::Grouped;

        // Qwen3-Next's `ssm_ba`, and `ssm_in` in its first files, have their outputs by key head.
        let [mixed, gate] = if is_grouped && net.weights.has("ssm_in.weight") {
            let all = net.linear(x, "ssm_in", 2 * keys + 2 * values)?;
            let group = values / key_heads;
            let [query, key, value, gate] = net.ops.split(all, [key_size, key_size, group, group]);
            [net.ops.concat(&[query, key, value]), gate]
        } else {
            let parts = [("attn_qkv", 2 * keys + values), ("attn_gate", values)];
            net.linear_pair(x, "attn_qkv_gate", parts)?
        };
        let [beta, dt] = if is_grouped {
            let both = net.linear(x, "ssm_ba", 2 * heads)?;
            net.ops.split(both, [sharing; 2])
        } else {
            let parts = [("ssm_beta", heads), ("ssm_alpha", heads)];
            net.linear_pair(x, "ssm_beta_alpha", parts)?
        };

        let beta = net.ops.unary(beta, Unary::Sigmoid);
        let dt = net
            .ops
            .add_vector(dt, net.weights.vector("ssm_dt.bias", &[heads])?);
        let dt = net.ops.unary(dt, Unary::Softplus);
        let log_decay = net
            .ops
            .mul_vector(dt, net.weights.vector("ssm_a", &[heads])?);

        let mixed = convolve(net, mixed)?;
        let [query, key, value] = if is_grouped && sharing > 1 && key_heads > 1 {
            // Each value head gets a copy of its query and key. Tiling the heads instead would move
            // columns of `ssm_out` between its quantised blocks.
            let [query, key] = [0, keys].map(|start| {
                let firsts = (0..heads).map(|head| start + head / sharing * key_size);
                net.ops
                    .gather(&[mixed], firsts.flat_map(|first| first..first + key_size))
            });
            [query, key, net.ops.slice(mixed, 2 * keys, values)]
        } else {
            net.ops.split(mixed, [keys, keys, values])
        };
        let y = delta_rule(net, [query, key, value], key_size, log_decay, beta);

        let y = net.head_norm(y, "ssm_norm", values / heads)?;
        let y = net.ops.gated(gate, y, Gate::Plain(self.output_gate));
        net.linear(y, "ssm_out", net.width)
    }
}

/// The recurrence, on queries and keys that are first scaled to unit length.
pub(crate) fn delta_rule(
    net: &mut Net,
    [query, key, value]: [Value; 3],
    key_size: usize,
    log_decay: Value,
    beta: Value,
) -> Value {
    let unit = Norm {
        kind: NormKind::L2,
        group: key_size,
        epsilon: L2_EPSILON,
        weight: None,
        bias: None,
    };
    let [query, key] = [query, key].map(|x| net.ops.norm(x, unit.clone()));
    let key_heads = net.ops.width(key) / key_size;
    net.ops.recurrent(Recurrence::DeltaNet(DeltaNet {
        query,
        key,
        value,
        log_decay,
        beta,
        key_heads,
        scale: (key_size as f32).sqrt().recip(),
    }))
}
