//! Feed-forward networks, dense and mixture-of-experts (MoE).

use guanaco_graph::{Builder, ExpertGroups, Gate, Gating, Matrix, Route, Unary, Value};

use crate::error::Result;
use crate::keys::Keys;
use crate::net::Net;
use crate::weights::unfuse;

#[derive(Clone, Copy)]
pub(crate) enum Activation {
    /// Combines `ffn_gate` and `ffn_up`.
    Gated(Gate),
    /// Applies to `ffn_up`; there is no gate.
    Plain(Unary),
}

impl Activation {
    pub const SWIGLU: Self = Self::Gated(Gate::Plain(Unary::Silu));
    pub const GEGLU: Self = Self::Gated(Gate::Plain(Unary::Gelu));

    /// The hidden values, from the weights whose names end in `suffix`.
    fn hidden(
        self,
        net: &mut Net,
        suffix: &str,
        dims: &[usize],
        matmul: impl Fn(&mut Builder, Matrix) -> Value,
    ) -> Result<Value> {
        let [gate, up, fused] =
            ["ffn_gate", "ffn_up", "ffn_gate_up"].map(|stem| format!("{stem}{suffix}"));
        match self {
            Self::Plain(function) => {
                let up = matmul(&mut net.ops, net.weights.matrix(&up, dims)?);
                Ok(net.ops.unary(up, function))
            }
            Self::Gated(function) => {
                let matrices = if net.weights.has(&format!("{fused}.weight")) {
                    let mut both = dims.to_vec();
                    both[1] *= 2;
                    unfuse(&net.weights.matrix(&fused, &both)?, [dims[1]; 2])?
                } else {
                    [
                        net.weights.matrix(&gate, dims)?,
                        net.weights.matrix(&up, dims)?,
                    ]
                };
                let [gate, up] = matrices.map(|matrix| matmul(&mut net.ops, matrix));
                Ok(net.ops.gated(gate, up, function))
            }
        }
    }
}

pub(crate) struct FeedForward {
    /// Ends the names of the weights.
    pub suffix: &'static str,
    pub hidden: usize,
    pub activation: Activation,
    pub output_scale: f32,
}

impl FeedForward {
    pub fn dense(net: &Net, activation: Activation) -> Result<Self> {
        Ok(Self {
            suffix: "",
            hidden: net.keys.count("feed_forward_length")?,
            activation,
            output_scale: 1.0,
        })
    }

    /// The shared expert, which runs on every token, if the model has one.
    pub fn shared_expert(net: &Net, activation: Activation) -> Result<Option<Self>> {
        let hidden =
            net.optional_width("expert_shared_feed_forward_length", "ffn_down_shexp.weight")?;
        Ok(hidden.map(|hidden| Self {
            suffix: "_shexp",
            hidden,
            activation,
            output_scale: 1.0,
        }))
    }

    pub fn apply(&self, net: &mut Net, x: Value) -> Result<Value> {
        let dims = [net.width, self.hidden];
        let hidden = self
            .activation
            .hidden(net, self.suffix, &dims, |ops, matrix| ops.matmul(x, matrix))?;
        net.scaled_linear(
            hidden,
            &format!("ffn_down{}", self.suffix),
            net.width,
            self.output_scale,
        )
    }
}

/// Whether this is an MoE layer. A model with experts may have dense layers too.
pub(crate) fn has_experts(net: &Net) -> Result<bool> {
    let declared = net.keys.optional_count("expert_count")?.is_some();
    let is_dense = net.weights.has("ffn_up.weight") || net.weights.has("ffn_down.weight");
    Ok(net.weights.has("ffn_gate_inp.weight") || (declared && !is_dense))
}

pub(crate) struct Experts {
    pub count: usize,
    pub hidden: usize,
    pub activation: Activation,
    pub route: Route,
}

impl Experts {
    /// `expert_count` experts behind a softmax router.
    pub fn softmax(net: &Net, activation: Activation) -> Result<Self> {
        Self::read(
            net,
            net.keys.count("expert_count")?,
            Gating::Softmax,
            activation,
        )
    }

    /// `expert_count` SwiGLU experts, behind the router that the file declares, with its choice
    /// bias if it has one.
    pub fn declared(net: &mut Net, default: Gating) -> Result<Self> {
        let gating = match net.keys.optional_count("expert_gating_func")? {
            Some(1) => Gating::Softmax,
            Some(2) => Gating::Sigmoid,
            _ => default,
        };
        let count = net.keys.count("expert_count")?;
        let mut experts = Self::read(net, count, gating, Activation::SWIGLU)?;
        experts.route.choice_bias = net.weights.optional_vector("exp_probs_b.bias", &[count])?;
        Ok(experts)
    }

    pub fn read(net: &Net, count: usize, gating: Gating, activation: Activation) -> Result<Self> {
        let keys = &net.keys;
        let top_k = keys.count("expert_used_count")?;
        if top_k > count {
            let problem = format!("is {top_k}, above the layer's expert count of {count}");
            return Err(keys.invalid("expert_used_count", problem));
        }
        let gating_id = if gating == Gating::Softmax { 1.0 } else { 2.0 };
        keys.only("expert_gating_func", &[0.0, gating_id])?;
        let own_width = keys.has("expert_feed_forward_length");
        let hidden = keys.count(if own_width {
            "expert_feed_forward_length"
        } else {
            "feed_forward_length"
        })?;
        let route = Route {
            top_k,
            gating,
            choice_bias: None,
            normalise: keys
                .flag("expert_weights_norm")?
                .unwrap_or(gating == Gating::Softmax),
            scale: keys.factor("expert_weights_scale")?.unwrap_or(1.0),
            groups: expert_groups(keys, count, top_k, gating)?,
        };
        Ok(Self {
            count,
            hidden,
            activation,
            route,
        })
    }

    pub fn apply(&self, net: &mut Net, x: Value) -> Result<Value> {
        let logits = net.linear(x, "ffn_gate_inp", self.count)?;
        self.apply_routed(net, x, logits)
    }

    /// For a router that does not read the experts' input.
    pub fn apply_routed(&self, net: &mut Net, x: Value, logits: Value) -> Result<Value> {
        let width = net.ops.width(x);
        let routing = net.ops.route(logits, self.route.clone());
        let matmul = |ops: &mut Builder, matrix| ops.expert_matmul(x, routing, matrix);
        let hidden =
            self.activation
                .hidden(net, "_exps", &[width, self.hidden, self.count], matmul)?;
        let down = net
            .weights
            .matrix("ffn_down_exps", &[self.hidden, width, self.count])?;
        let outputs = net.ops.expert_matmul(hidden, routing, down);
        Ok(net.ops.combine(outputs, routing))
    }
}

/// The groups that limit the router's choice, unless every one is in use.
fn expert_groups(
    keys: &Keys,
    experts: usize,
    top_k: usize,
    gating: Gating,
) -> Result<Option<ExpertGroups>> {
    let Some(count @ 2..) = keys.optional_count("expert_group_count")? else {
        return Ok(None);
    };
    let (used, size) = (keys.count("expert_group_used_count")?, experts / count);
    // As DeepSeek V2 and V3 do, which no key records.
    let ranked_by = if gating == Gating::Softmax { 1 } else { 2 };
    if used == count {
        return Ok(None);
    } else if !experts.is_multiple_of(count)
        || used > count
        || used * size < top_k
        || size < ranked_by
    {
        let problem = format!(
            "is {count}, but {top_k} of {experts} experts cannot be chosen from {used} such equal groups"
        );
        return Err(keys.invalid("expert_group_count", problem));
    }
    Ok(Some(ExpertGroups {
        count,
        used,
        ranked_by,
    }))
}

/// A SwiGLU network, dense or routed as the layer is, with the shared expert if there is one.
pub(crate) fn swiglu(net: &mut Net, x: Value, output_scale: f32) -> Result<Value> {
    if !has_experts(net)? {
        return FeedForward {
            output_scale,
            ..FeedForward::dense(net, Activation::SWIGLU)?
        }
        .apply(net, x);
    }
    let mut experts = Experts::softmax(net, Activation::SWIGLU)?;
    experts.route.scale *= output_scale;
    let routed = experts.apply(net, x)?;
    plus_shared_expert(net, x, routed, output_scale)
}

/// Adds the output of the shared SwiGLU expert, if there is one, to that of the `routed` ones.
pub(crate) fn plus_shared_expert(
    net: &mut Net,
    x: Value,
    routed: Value,
    output_scale: f32,
) -> Result<Value> {
    let Some(shared) = FeedForward::shared_expert(net, Activation::SWIGLU)? else {
        return Ok(routed);
    };
    let shared = FeedForward {
        output_scale,
        ..shared
    }
    .apply(net, x)?;
    Ok(net.ops.add(routed, shared))
}
