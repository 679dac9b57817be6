//! Self-attention, from the input projections to the output projection.

use guanaco_graph::{self as graph, CacheId, Gate, KvCache, Picks, Rope, Unary, Value};

use crate::error::Result;
use crate::net::Net;
use crate::weights::unfuse;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Heads {
    pub queries: usize,
    pub keys: usize,
    pub key_size: usize,
    pub value_size: usize,
}

impl Heads {
    pub fn read(net: &Net) -> Result<Self> {
        Self::read_with_suffix(net, "")
    }

    /// For models whose kinds of layer have their own size keys, such as
    /// `attention.key_length_swa`.
    pub fn read_with_suffix(net: &Net, suffix: &str) -> Result<Self> {
        let queries = net.keys.count("attention.head_count")?;
        let keys = if net.keys.has("attention.head_count_kv") {
            net.keys
                .divisor("attention.head_count_kv", queries, "attention.head_count")?
        } else {
            queries
        };
        let size = |key: String| match net.keys.has(&key) {
            true => net.keys.count(&key),
            // Rounded down, as in transformers.
            false if queries <= net.width => Ok(net.width / queries),
            false => Err(net.keys.missing(&key)),
        };
        let key_size = size(format!("attention.key_length{suffix}"))?;
        Ok(Self {
            queries,
            keys,
            key_size,
            value_size: size(format!("attention.value_length{suffix}"))?,
        })
    }
}

/// The window of a sliding layer. The pattern is a flag per layer, or a period whose last layer has
/// full attention; with a period of 0 every layer has the window.
pub(crate) fn sliding_window(
    net: &Net,
    layer: usize,
    default_period: usize,
) -> Result<Option<usize>> {
    const PATTERN: &str = "attention.sliding_window_pattern";
    if net.keys.is_array(PATTERN) {
        let slides = net.keys.flag(PATTERN)? == Some(true);
        return slides
            .then(|| net.keys.length("attention.sliding_window"))
            .transpose();
    }
    let period = if net.keys.has(PATTERN) {
        net.keys.optional_count(PATTERN)?.unwrap_or(0)
    } else {
        default_period
    };
    Ok(net
        .keys
        .optional_length("attention.sliding_window")?
        .filter(|_| !(layer + 1).is_multiple_of(period)))
}

#[derive(Clone, Copy)]
pub(crate) enum KeySource {
    /// `attn_k` and `attn_v`
    Projected,
    /// `attn_k` gives the values too.
    KeysAsValues,
    /// An earlier layer's KV cache.
    Shared(CacheId),
}

/// The RMS norm of queries and keys. All but one come before RoPE.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum QkNorm {
    None,
    /// Of each head, with one weight for all of them.
    Heads,
    /// The same, after RoPE.
    HeadsAfterRope,
    /// Of all heads as one.
    Whole,
}

/// What multiplies the heads' outputs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OutputGate {
    None,
    /// The sigmoid of what follows each head's query in `attn_q`.
    InQuery,
    /// This function of `attn_gate`, which has an output for each head or for each value.
    Projected(Unary),
}

pub(crate) struct Attention {
    pub heads: Heads,
    pub source: KeySource,
    pub rope: Option<Rope>,
    pub window: Option<usize>,
    /// `None` is the inverse square root of the key size.
    pub scale: Option<f32>,
    pub softcap: Option<f32>,
    /// Multiplies a row's queries: one number, which may depend on its position.
    pub query_factor: Option<Value>,
    /// The blocks that sparse attention is limited to.
    pub picks: Option<Picks>,
    pub qk_norm: QkNorm,
    /// Values get an RMS norm per head, without a weight.
    pub value_norm: bool,
    pub output_gate: OutputGate,
    pub sinks: bool,
    pub output_scale: f32,
}

impl Attention {
    /// Full attention, without RoPE. It is causal if the model is.
    pub fn plain(heads: Heads) -> Self {
        Self {
            heads,
            source: KeySource::Projected,
            rope: None,
            window: None,
            scale: None,
            softcap: None,
            query_factor: None,
            picks: None,
            qk_norm: QkNorm::None,
            value_norm: false,
            output_gate: OutputGate::None,
            sinks: false,
            output_scale: 1.0,
        }
    }

    pub fn apply(&self, net: &mut Net, x: Value) -> Result<Value> {
        Ok(self.apply_with_cache(net, x)?.0)
    }

    /// Also says where the keys and values are, for later layers to share.
    pub fn apply_with_cache(&self, net: &mut Net, x: Value) -> Result<(Value, CacheId)> {
        let Heads {
            queries,
            keys,
            key_size,
            value_size,
        } = self.heads;
        let (mut query, mut store) = self.project(net, x)?;
        let gate = match self.output_gate {
            OutputGate::None => None,
            OutputGate::InQuery => {
                let parts = net.ops.split(query, [key_size, value_size]);
                query = parts[0];
                Some((parts[1], Unary::Sigmoid))
            }
            OutputGate::Projected(function) => {
                let is_per_head = net.weights.outputs_of("attn_gate.weight")? == queries;
                let width = queries * if is_per_head { 1 } else { value_size };
                Some((net.linear(x, "attn_gate", width)?, function))
            }
        };
        query = self.position(net, query, "attn_q_norm")?;
        if let Some(factor) = self.query_factor {
            query = net.ops.mul(query, factor);
        }
        if let Some([key, value]) = &mut store {
            *key = self.position(net, *key, "attn_k_norm")?;
            if self.value_norm {
                *value = net.group_norm(*value, value_size, None)?;
            }
        }
        // An encoder's window is centred on the query, and reaches half its length to each side.
        let window = (self.window).map(|len| if net.is_causal { len } else { len / 2 + 1 });
        let cache = match self.source {
            KeySource::Shared(cache) => cache,
            _ => net.ops.cache(KvCache {
                heads: keys,
                key_size,
                value_size,
                window,
            }),
        };
        let scale = self.scale.unwrap_or((key_size as f32).sqrt().recip());
        let sinks = self
            .sinks
            .then(|| net.weights.vector("attn_sinks.weight", &[queries]))
            .transpose()?;
        let mut y = net.ops.attention(graph::Attention {
            softcap: self.softcap,
            sinks,
            bidirectional: !net.is_causal,
            picks: self.picks,
            ..graph::Attention::plain(query, store, cache, scale)
        });
        if let Some((gate, function)) = gate {
            y = if net.ops.width(gate) == net.ops.width(y) {
                net.ops.gated(gate, y, Gate::Plain(function))
            } else {
                let gate = net.ops.unary(gate, function);
                net.ops.mul(y, gate)
            };
        }
        Ok((
            net.scaled_linear(y, "attn_output", net.width, self.output_scale)?,
            cache,
        ))
    }

    /// The queries, and the keys and values if this layer has its own.
    fn project(&self, net: &mut Net, x: Value) -> Result<(Value, Option<[Value; 2]>)> {
        let Heads {
            queries,
            keys,
            key_size,
            value_size,
        } = self.heads;
        let gate_size = if self.output_gate == OutputGate::InQuery {
            value_size
        } else {
            0
        };
        let widths = [
            queries * (key_size + gate_size),
            keys * key_size,
            keys * value_size,
        ];
        match self.source {
            KeySource::Projected => {
                let [query, key, value] = project_qkv(net, x, widths)?;
                Ok((query, Some([key, value])))
            }
            KeySource::KeysAsValues => {
                let query = net.linear(x, "attn_q", widths[0])?;
                Ok((query, Some([net.linear(x, "attn_k", widths[1])?; 2])))
            }
            KeySource::Shared(_) => {
                ["attn_k.", "attn_k_norm.", "attn_v."]
                    .iter()
                    .for_each(|stem| net.weights.ignore_all(stem));
                if !net.weights.has("attn_qkv.weight") {
                    return Ok((net.linear(x, "attn_q", widths[0])?, None));
                }
                // A layer that shares another's cache may still store keys and values of its own.
                let fused = net.matrix(x, "attn_qkv", widths.iter().sum())?;
                let [query, ..] = unfuse(&fused, widths)?;
                Ok((net.ops.matmul(x, query), None))
            }
        }
    }

    fn position(&self, net: &mut Net, x: Value, norm: &str) -> Result<Value> {
        let x = match self.qk_norm {
            QkNorm::None | QkNorm::HeadsAfterRope => x,
            QkNorm::Heads => net.head_norm(x, norm, self.heads.key_size)?,
            QkNorm::Whole => net.rms_norm(x, norm)?,
        };
        let x = self.rope.clone().map_or(x, |rope| net.ops.rope(x, rope));
        match self.qk_norm {
            QkNorm::HeadsAfterRope => net.head_norm(x, norm, self.heads.key_size),
            _ => Ok(x),
        }
    }
}

/// Queries, keys and values of these `widths`, from three matrices or a fused one.
pub(crate) fn project_qkv(net: &mut Net, x: Value, widths: [usize; 3]) -> Result<[Value; 3]> {
    if net.weights.has("attn_qkv.weight") {
        let fused = net.matrix(x, "attn_qkv", widths.iter().sum())?;
        return Ok(unfuse(&fused, widths)?.map(|matrix| net.ops.matmul(x, matrix)));
    }
    Ok([
        net.linear(x, "attn_q", widths[0])?,
        net.linear(x, "attn_k", widths[1])?,
        net.linear(x, "attn_v", widths[2])?,
    ])
}
