//! DeepSeek's mixture of experts, which GLM, Kimi and MiniMax use too: dense layers first, then
//! routed experts beside shared ones.

use guanaco_graph::{ExpertGroups, Gating, Value};

use super::{Activation, Experts, FeedForward, has_experts};
use crate::error::Result;
use crate::net::Net;

/// What a family's router does where its file has no key to say.
#[derive(Clone, Copy)]
pub(crate) struct DeepSeekMoe {
    pub gating: Gating,
    pub normalise: bool,
    pub groups: Option<ExpertGroups>,
}

impl DeepSeekMoe {
    pub const fn sigmoid(normalise: bool) -> Self {
        Self {
            gating: Gating::Sigmoid,
            normalise,
            groups: None,
        }
    }

    /// The layer's network, dense or routed as its tensors are.
    pub fn apply(self, net: &mut Net, x: Value) -> Result<Value> {
        if !has_experts(net)? {
            return FeedForward::dense(net, Activation::SWIGLU)?.apply(net, x);
        }
        let experts = self.experts(net)?;
        let routed = experts.apply(net, x)?;
        let Some(count) = net.optional_width("expert_shared_count", "ffn_down_shexp.weight")?
        else {
            return Ok(routed);
        };
        // The shared experts are stored as one.
        let shared = FeedForward {
            suffix: "_shexp",
            hidden: count * experts.hidden,
            activation: Activation::SWIGLU,
            output_scale: 1.0,
        };
        let shared = shared.apply(net, x)?;
        Ok(net.ops.add(routed, shared))
    }

    fn experts(self, net: &mut Net) -> Result<Experts> {
        let mut experts = Experts::declared(net, self.gating)?;
        let (keys, route) = (net.keys, &mut experts.route);
        if route.gating == Gating::Sigmoid {
            net.weights.require("exp_probs_b.bias")?;
        }
        // transformers' DeepSeek V2 ignores `norm_topk_prob`, which the converter copies. Its files
        // are the only ones with a softmax that no key declares.
        let may_normalise = route.gating == Gating::Sigmoid || keys.has("expert_gating_func");
        route.normalise =
            may_normalise && keys.flag("expert_weights_norm")?.unwrap_or(self.normalise);
        if !keys.has("expert_group_count") {
            // The converter drops the count of a config that spells it as Kimi Linear does.
            if keys.optional_count("expert_group_used_count")? > Some(1) {
                return Err(keys.missing("expert_group_count"));
            }
            route.groups = self.groups;
        }
        Ok(experts)
    }
}
