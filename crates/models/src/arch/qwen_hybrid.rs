//! What Qwen3-Next, Qwen3.5 and Qwen4 share: Gated DeltaNet layers, gated attention every few
//! layers, and experts beside a gated shared one.

use guanaco_graph::{Pairing, Unary, Value};
use serde_json::json;

use super::qwen;
use crate::blocks::{
    Activation, Attention, Experts, FeedForward, GatedDeltaNet, HeadOrder, Heads, OutputGate,
    QkNorm, Rotary, has_experts,
};
use crate::checkpoint::{ATTENTION, Import, MLP, PROJECTIONS, QK_NORMS, all_but_every};
use crate::error::Result;
use crate::net::Net;

/// The whole model, with plain residual connections.
pub(super) fn graph(net: &mut Net, order: HeadOrder) -> Result<Value> {
    let delta_net = GatedDeltaNet {
        order,
        output_gate: Unary::Silu,
    };
    let x = net.embed(1.0)?;
    let x = net.layers(x, |net, layer, x| {
        let x = net.residual(x, "attn_norm", |net, x| match is_recurrent(net, layer)? {
            true => delta_net.apply(net, x),
            false => attention(net)?.apply(net, x),
        })?;
        net.residual(x, "post_attention_norm", feed_forward)
    })?;
    net.head(x, 1.0)
}

pub(super) fn is_recurrent(net: &Net, layer: usize) -> Result<bool> {
    let interval = net.keys.optional_count("full_attention_interval")?;
    let stated = net.keys.flag("attention.recurrent_layers")?;
    Ok(stated.unwrap_or(!(layer + 1).is_multiple_of(interval.unwrap_or(4))))
}

pub(super) fn attention(net: &mut Net) -> Result<Attention> {
    let heads = Heads::read(net)?;
    // M-RoPE has an axis each for time, height and width. For text, all three hold the same
    // position.
    Ok(Attention {
        rope: Some(Rotary::read(net, heads.key_size, Pairing::Halves)?.build(net)?),
        scale: net.keys.factor("attention.scale")?,
        qk_norm: QkNorm::Heads,
        output_gate: OutputGate::InQuery,
        ..Attention::plain(heads)
    })
}

pub(super) fn feed_forward(net: &mut Net, x: Value) -> Result<Value> {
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

/// How one family's checkpoints differ from the others'.
pub(super) struct Hybrid {
    pub is_routed: bool,
    pub order: HeadOrder,
    /// What `layer_types` may call an attention layer, besides `full_attention`.
    pub attention_types: &'static [&'static str],
    pub has_mrope: bool,
}

impl Hybrid {
    /// `own` maps what else a layer has. Returns whether each layer is recurrent.
    pub fn import(
        &self,
        import: &mut Import,
        mut own: impl FnMut(&mut Import) -> Result,
    ) -> Result<Vec<bool>> {
        import.config.default_to(json!({
            "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256,
            "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 1e4,
            "partial_rotary_factor": 0.25, "full_attention_interval": 4,
            "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
            "linear_num_key_heads": 16, "linear_num_value_heads": 32,
            "num_experts": 512, "num_experts_per_tok": 10, "norm_topk_prob": true,
            "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
        }));
        import.only_silu("hidden_act")?;
        import.config.only("attn_output_gate", json!([true]))?;

        let sizes = import.transformer()?;
        import.partly_rotated_heads(sizes.head_size)?;
        if self.has_mrope {
            import.mrope_sections([11, 11, 10])?;
        }
        let mut experts = vec![None; sizes.layers];
        if self.is_routed {
            experts = qwen::expert_keys(import, sizes.layers)?;
            import.copy_count(
                "shared_expert_intermediate_size",
                "expert_shared_feed_forward_length",
            )?;
        }
        if experts.contains(&None) {
            import.copy_count("intermediate_size", "feed_forward_length")?;
        }
        let drafts = draft_count(import)?;
        if drafts > 0 {
            import.set_count("block_count", sizes.layers + drafts);
            import.set_count("nextn_predict_layers", drafts);
        }
        let recurs = self.recurrent_layers(import, sizes.layers, drafts)?;

        import.each_layer(sizes.layers, |import, layer| {
            own(import)?;
            import.delta_net(self.order)?;
            layer_tensors(import, experts[layer])
        })?;
        let draft_experts = experts.iter().copied().flatten().next();
        for draft in 0..drafts {
            let block = format!("blk.{}.", sizes.layers + draft);
            import.within(format!("mtp.layers.{draft}."), block.clone(), |import| {
                layer_tensors(import, draft_experts)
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
        Ok(recurs)
    }

    fn recurrent_layers(
        &self,
        import: &mut Import,
        layers: usize,
        drafts: usize,
    ) -> Result<Vec<bool>> {
        const LINEAR: &str = "linear_attention";
        let interval = import.copy_count("full_attention_interval", "full_attention_interval")?;
        let periodic = all_but_every(interval, layers);
        let known = [&[LINEAR], self.attention_types].concat();
        import.config.layers_of_type(&known, layers)?;
        let Some(kinds) = import.config.texts("layer_types")? else {
            return Ok(periodic);
        };
        let recurs: Vec<_> = kinds.into_iter().map(|kind| kind == LINEAR).collect();
        if recurs != periodic {
            let blocks = [recurs.clone(), vec![false; drafts]].concat();
            import.set("attention.recurrent_layers", blocks);
        }
        Ok(recurs)
    }
}

/// Many checkpoints keep the MTP head's config without its weights, and Qwen3-Next's do the
/// opposite.
fn draft_count(import: &Import) -> Result<usize> {
    if !import.has("mtp.fc.weight") {
        return Ok(0);
    }
    let is_stored =
        |layer: &usize| import.has(&format!("mtp.layers.{layer}.input_layernorm.weight"));
    match import.config.layer_count("mtp_num_hidden_layers")? {
        0 => Ok((0..).take_while(is_stored).count()),
        stated => Ok(stated),
    }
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
