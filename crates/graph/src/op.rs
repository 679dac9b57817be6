//! The ops. Each comment is the op's contract; `reference` holds the same as code.
//!
//! A value is one row per token. Heads, groups and chosen experts lie one after another within a
//! row.

use std::sync::Arc;

use guanaco_quant::Tensor;

use crate::{CacheId, NgramHash, StateId, Value};

/// A small parameter, such as a norm weight or a bias, held as f32.
pub type Vector = Arc<[f32]>;

/// A weight that computes `scale * (tensor . x) + bias`.
#[derive(Clone, Debug)]
pub struct Matrix {
    /// `[inputs, outputs]`, or `[inputs, outputs, experts]`.
    pub tensor: Tensor,
    /// One factor, or one per expert.
    pub scale: Option<Vector>,
    /// One per row of the tensor.
    pub bias: Option<Vector>,
}

impl Matrix {
    pub fn inputs(&self) -> usize {
        self.tensor.cols()
    }

    pub fn outputs(&self) -> usize {
        self.tensor.dims().get(1).copied().unwrap_or(1)
    }

    pub fn experts(&self) -> usize {
        self.tensor.rows() / self.outputs()
    }

    pub fn scale_of(&self, expert: usize) -> f32 {
        self.scale
            .as_ref()
            .map_or(1.0, |scale| scale[expert % scale.len()])
    }

    pub fn bias_of(&self, expert: usize) -> Option<&[f32]> {
        self.bias
            .as_ref()
            .map(|bias| &bias[expert * self.outputs()..][..self.outputs()])
    }
}

impl From<Tensor> for Matrix {
    fn from(tensor: Tensor) -> Self {
        Self {
            tensor,
            scale: None,
            bias: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NormKind {
    /// `x / sqrt(mean(x^2) + epsilon)`
    Rms,
    /// `(x - mean(x)) / sqrt(variance(x) + epsilon)`
    Layer,
    /// `x / sqrt(sum(x^2) + epsilon)`
    L2,
}

/// Normalises each run of `group` values, then applies `weight` and `bias`, which are as long as
/// either a group or the row.
#[derive(Clone, Debug)]
pub struct Norm {
    pub kind: NormKind,
    pub group: usize,
    pub epsilon: f32,
    pub weight: Option<Vector>,
    pub bias: Option<Vector>,
}

/// Which two values of a head rotate together, for `n` frequencies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// `2i` with `2i + 1`
    Adjacent,
    /// `i` with `i + n`
    Halves,
}

/// Rotates pair `i` of each head by `position * frequencies[i]`, computed in f32, and multiplies it
/// by `magnitude`. Values past the last pair are copied. Every kind of rope scaling is folded into
/// these fields.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    pub head_size: usize,
    pub pairing: Pairing,
    pub frequencies: Vector,
    pub magnitude: f32,
    /// Rotates as the row this many positions earlier would, or as the first if there is none.
    pub lag: usize,
}

/// Attention of `query` over a KV cache. Consecutive query heads share a KV head (GQA).
#[derive(Clone, Debug)]
pub struct Attention {
    pub query: Value,
    /// This step's keys and values, stored before attending. `None` reads what an earlier op
    /// stored.
    pub store: Option<[Value; 2]>,
    pub cache: CacheId,
    pub scale: f32,
    /// Scaled scores become `cap * tanh(score / cap)`.
    pub softcap: Option<f32>,
    /// One score per query head that joins the softmax and has no value.
    pub sinks: Option<Vector>,
    /// A query sees up to the end of its span, and not only up to itself. A window then reaches as
    /// far ahead as it does back.
    pub bidirectional: bool,
    /// For latent attention (MLA), whose cached value is the latent and so also most of the key. It
    /// has a value's size per query head, and a score is `query . key + latent_query . value`.
    pub latent_query: Option<Value>,
    /// For sparse attention, which is causal and has no window.
    pub picks: Option<Picks>,
}

impl Attention {
    /// Causal attention with none of the options.
    pub fn plain(query: Value, store: Option<[Value; 2]>, cache: CacheId, scale: f32) -> Self {
        Self {
            query,
            store,
            cache,
            scale,
            softcap: None,
            sinks: None,
            bidirectional: false,
            latent_query: None,
            picks: None,
        }
    }
}

/// A query sees only the picked blocks, and the positions after the last complete block.
#[derive(Clone, Copy, Debug)]
pub struct Picks {
    /// The result of [`PickBlocks`].
    pub blocks: Value,
    /// Positions per block.
    pub block: usize,
}

/// The indexer of sparse attention: chooses up to `count` blocks of `block` positions for each row.
///
/// The candidates are the `(position + 1) / block` complete blocks. A block's key is the one stored
/// at its last position, and its score is the sum over the query's heads of `max(query . key, 0)`.
/// The highest scores win, the lower index winning a tie. The result is the chosen indices in
/// ascending order, then zeros. NaN may change the choice, but not that form.
#[derive(Clone, Debug)]
pub struct PickBlocks {
    pub query: Value,
    /// This step's keys, stored before scoring.
    pub key: Value,
    /// Has one head, no values and no window.
    pub cache: CacheId,
    pub block: usize,
    pub count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gating {
    Softmax,
    Sigmoid,
    /// The logits are the weights. This makes the op a plain top-k, or a sort if it keeps the whole
    /// row.
    None,
}

/// Gates the logits and picks the `top_k` best experts, best first, the lower index winning a tie.
/// A NaN among the logits makes every weight NaN.
#[derive(Clone, Debug)]
pub struct Route {
    pub top_k: usize,
    pub gating: Gating,
    /// Added to the gated scores for the choice only; the weights stay unbiased.
    pub choice_bias: Option<Vector>,
    /// Divides the chosen weights by their sum.
    pub normalise: bool,
    /// Multiplies the weights last.
    pub scale: f32,
    pub groups: Option<ExpertGroups>,
}

/// Cuts the experts into `count` equal runs, and limits the choice to the `used` best of those, the
/// lower index winning a tie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpertGroups {
    pub count: usize,
    pub used: usize,
    /// A group ranks by the sum of this many (1 or 2) of its highest scores, choice bias included.
    pub ranked_by: usize,
}

impl Route {
    /// Joins the sum of the weights, so that scores which all round to 0 give weights of 0.
    pub const SUM_GUARD: f32 = 1e-20;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Scale(f32),
    Silu,
    /// The tanh form.
    Gelu,
    /// `x * (1 + erf(x / sqrt(2))) / 2`
    GeluErf,
    ReluSquared,
    Sigmoid,
    Tanh,
    Exp,
    Softplus,
    /// `cap * tanh(x / cap)`
    Softcap(f32),
    /// `sign(x) * sqrt(max(|x|, floor))`, with `sign(0) = 0`
    SignedSqrt(f32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Mul,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gate {
    /// `function(gate) * up`
    Plain(Unary),
    /// `g * sigmoid(alpha * g) * (u + 1)`, with `g = min(gate, limit)` and `u = clamp(up, -limit,
    /// limit)`
    Clamped { alpha: f32, limit: f32 },
}

/// Depthwise convolution over the last `taps` tokens, with zeros before the first.
#[derive(Clone, Debug)]
pub struct CausalConv {
    pub x: Value,
    pub taps: usize,
    /// `[channel][tap]`; the last tap multiplies the current token.
    pub weight: Vector,
    pub bias: Option<Vector>,
}

/// The Mamba-2 recurrence. Per head, `S = exp(dt * a) * S + (dt * x) b^T` and `y = S c + d * x`.
#[derive(Clone, Debug)]
pub struct SsmScan {
    pub x: Value,
    /// `b` and `c` hold `groups` vectors each. Consecutive heads share one.
    pub b: Value,
    pub c: Value,
    /// One step size per head, after its bias and softplus.
    pub dt: Value,
    pub a: Vector,
    pub d: Vector,
    pub groups: usize,
}

/// The gated delta rule. Per value head, `S = exp(log_decay) * S`, `S += k (beta * (v - S^T k))^T`
/// and `y = scale * S^T q`. Value head `h` uses key head `h % key_heads`.
#[derive(Clone, Debug)]
pub struct DeltaNet {
    pub query: Value,
    pub key: Value,
    pub value: Value,
    /// One number per value head, or a key's size of them: then `S = diag(exp(log_decay)) S`.
    pub log_decay: Value,
    /// One number per value head.
    pub beta: Value,
    pub key_heads: usize,
    pub scale: f32,
}

/// The RWKV-6 recurrence. Per head, `y = (S + diag(bonus) k v^T)^T r`, then `S = diag(decay) S + k
/// v^T`.
#[derive(Clone, Debug)]
pub struct Wkv {
    pub receptance: Value,
    pub key: Value,
    pub value: Value,
    pub decay: Value,
    pub bonus: Vector,
    pub heads: usize,
}

/// An op that carries a fixed amount of f32 state from one token of a sequence to the next.
#[derive(Clone, Debug)]
pub enum Recurrence {
    CausalConv(CausalConv),
    SsmScan(SsmScan),
    DeltaNet(DeltaNet),
    Wkv(Wkv),
}

/// What picks a row of an embedding table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    Token,
    Position,
    /// Row 0 up to a span's first `separator`, which is included, and row 1 after it.
    Segment {
        separator: u32,
    },
    /// Row `position / len`.
    Period {
        len: usize,
    },
}

#[derive(Clone, Debug)]
pub enum Op {
    /// A row of `table` for each token.
    Embed {
        table: Tensor,
        by: Lookup,
    },
    /// A row of `table` for each of the hash's heads. The table is far too large to copy, so this
    /// op belongs on the host.
    EmbedNgrams {
        table: Tensor,
        hash: NgramHash,
    },
    MatMul {
        x: Value,
        matrix: Matrix,
    },
    Norm {
        x: Value,
        norm: Norm,
    },
    Rope {
        x: Value,
        rope: Rope,
    },
    Attention(Attention),
    PickBlocks(PickBlocks),
    Route {
        logits: Value,
        route: Route,
    },
    /// Chooses all experts in order, with weight 1. `ExpertMatMul` then has a matrix per head.
    RouteAll {
        experts: usize,
    },
    /// One matmul per chosen expert. `x` holds one input for all of them, or one for each.
    ExpertMatMul {
        x: Value,
        routing: Value,
        matrix: Matrix,
    },
    /// The chosen experts' outputs, weighted and added in the order of choice.
    Combine {
        x: Value,
        routing: Value,
    },
    Recurrent {
        recurrence: Recurrence,
        state: StateId,
    },
    /// Values `start..start + len` of each run of `group`.
    Slice {
        x: Value,
        group: usize,
        start: usize,
        len: usize,
    },
    /// The numbers at `indices` in the rows of `from`, laid end to end.
    Gather {
        from: Vec<Value>,
        indices: Arc<[u32]>,
    },
    /// Adds each `count` consecutive runs of `len` values into one run.
    Sum {
        x: Value,
        len: usize,
        count: usize,
    },
    /// The orthonormal Walsh-Hadamard transform of each run of `block` values, a power of two:
    /// `y[i] = sum(x[j] * (-1)^popcount(i & j)) / sqrt(block)`.
    Hadamard {
        x: Value,
        block: usize,
    },
    Unary {
        x: Value,
        function: Unary,
    },
    /// `b` has one number for each of equal runs of `a`: for each value, each head or the row.
    Binary {
        a: Value,
        b: Value,
        function: Binary,
    },
    /// Broadcasts `vector`, which is as wide as a row, over the rows.
    WithVector {
        x: Value,
        vector: Vector,
        function: Binary,
    },
    Gated {
        gate: Value,
        up: Value,
        function: Gate,
    },
    /// The rows that the batch asks for. Placed by the builder, never by a model.
    SelectOutputs {
        x: Value,
    },
    /// The rows that an earlier [`Section`](crate::Section) exported. Only in a subgraph.
    Import {
        port: usize,
    },
}

impl Op {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Embed { .. } => "Embed",
            Self::EmbedNgrams { .. } => "EmbedNgrams",
            Self::MatMul { .. } => "MatMul",
            Self::Norm { .. } => "Norm",
            Self::Rope { .. } => "Rope",
            Self::Attention(_) => "Attention",
            Self::PickBlocks(_) => "PickBlocks",
            Self::Route {
                route:
                    Route {
                        gating: Gating::None,
                        ..
                    },
                ..
            } => "TopK",
            Self::Route { .. } => "Route",
            Self::RouteAll { .. } => "RouteAll",
            Self::ExpertMatMul { .. } => "ExpertMatMul",
            Self::Combine { .. } => "Combine",
            Self::Recurrent {
                recurrence: Recurrence::CausalConv(_),
                ..
            } => "CausalConv",
            Self::Recurrent {
                recurrence: Recurrence::SsmScan(_),
                ..
            } => "SsmScan",
            Self::Recurrent {
                recurrence: Recurrence::DeltaNet(_),
                ..
            } => "DeltaNet",
            Self::Recurrent {
                recurrence: Recurrence::Wkv(_),
                ..
            } => "Wkv",
            Self::Slice { .. } => "Slice",
            Self::Gather { .. } => "Gather",
            Self::Sum { .. } => "Sum",
            Self::Hadamard { .. } => "Hadamard",
            Self::Unary { .. } => "Unary",
            Self::Binary { .. } => "Binary",
            Self::WithVector { .. } => "WithVector",
            Self::Gated { .. } => "Gated",
            Self::SelectOutputs { .. } => "SelectOutputs",
            Self::Import { .. } => "Import",
        }
    }

    /// The large weight that the op reads, if any.
    pub fn tensor(&self) -> Option<&Tensor> {
        self.properties().weight
    }

    pub fn inputs(&self) -> Vec<Value> {
        self.clone()
            .inputs_mut()
            .into_iter()
            .map(|value| *value)
            .collect()
    }

    pub(crate) fn inputs_mut(&mut self) -> Vec<&mut Value> {
        match self {
            Self::Embed { .. }
            | Self::EmbedNgrams { .. }
            | Self::RouteAll { .. }
            | Self::Import { .. } => vec![],
            Self::Gather { from, .. } => from.iter_mut().collect(),
            Self::PickBlocks(op) => vec![&mut op.query, &mut op.key],
            Self::MatMul { x, .. }
            | Self::Norm { x, .. }
            | Self::Rope { x, .. }
            | Self::Route { logits: x, .. }
            | Self::Slice { x, .. }
            | Self::Sum { x, .. }
            | Self::Hadamard { x, .. }
            | Self::Unary { x, .. }
            | Self::WithVector { x, .. }
            | Self::SelectOutputs { x } => vec![x],
            Self::ExpertMatMul {
                x: a, routing: b, ..
            }
            | Self::Combine { x: a, routing: b }
            | Self::Binary { a, b, .. }
            | Self::Gated { gate: a, up: b, .. } => vec![a, b],
            Self::Attention(op) => [&mut op.query]
                .into_iter()
                .chain(op.store.iter_mut().flatten())
                .chain(&mut op.latent_query)
                .chain(op.picks.as_mut().map(|picks| &mut picks.blocks))
                .collect(),
            Self::Recurrent { recurrence, .. } => match recurrence {
                Recurrence::CausalConv(op) => vec![&mut op.x],
                Recurrence::SsmScan(op) => vec![&mut op.x, &mut op.b, &mut op.c, &mut op.dt],
                Recurrence::DeltaNet(op) => {
                    vec![
                        &mut op.query,
                        &mut op.key,
                        &mut op.value,
                        &mut op.log_decay,
                        &mut op.beta,
                    ]
                }
                Recurrence::Wkv(op) => vec![
                    &mut op.receptance,
                    &mut op.key,
                    &mut op.value,
                    &mut op.decay,
                ],
            },
        }
    }
}
