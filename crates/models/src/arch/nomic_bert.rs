//! Nomic's BERT: RoPE in place of learned positions, and either gated networks or experts.

use guanaco_graph::{Gate, Pairing, Unary, Value};
use serde_json::json;

use super::{Architecture, bert};
use crate::blocks::{Activation, Experts, FeedForward, Rotary, embedding};
use crate::checkpoint::{ATTENTION, Import, MLP};
use crate::error::{Error, Result};
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &[DENSE, MOE],
    model_types: &["nomic_bert"],
    graph,
    import,
};

const DENSE: &str = "nomic-bert";
const MOE: &str = "nomic-bert-moe";
const PERIOD: &str = "moe_every_n_layers";
/// Added to the experts' weighted sum. llama.cpp's converter drops it.
const EXPERTS_BIAS: &str = "ffn_moe_output.bias";

fn graph(net: &mut Net) -> Result<Value> {
    let x = net.embed(1.0)?;
    let stated = embedding::activation(net, "hidden_activation")?;
    let (activation, period) = match net.keys.architecture {
        MOE => (
            Activation::Plain(stated.unwrap_or(Unary::GeluErf)),
            net.keys.optional_count(PERIOD)?,
        ),
        _ => (
            Activation::Gated(Gate::Plain(stated.unwrap_or(Unary::Silu))),
            None,
        ),
    };
    let feed_forward = |net: &mut Net, x| {
        if net
            .keys
            .layer
            .zip(period)
            .is_none_or(|(layer, period)| layer % period != 1)
        {
            return FeedForward::dense(net, activation)?.apply(net, x);
        }
        let mut experts = Experts::softmax(net, activation)?;
        experts.route.normalise = net.keys.flag("expert_weights_norm")?.unwrap_or(false);
        let sum = experts.apply(net, x)?;
        let bias = net.weights.optional_vector(EXPERTS_BIAS, &[net.width])?;
        Ok(bias.map_or(sum, |bias| net.ops.add_vector(sum, bias)))
    };
    bert::encoder(
        net,
        x,
        |net, heads| {
            Rotary::read(net, heads.key_size, Pairing::Halves)?
                .build(net)
                .map(Some)
        },
        feed_forward,
    )
}

fn import(import: &mut Import) -> Result<&'static str> {
    read_publishers_names(import)?;
    import.config.default_to(json!({
        "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
        "max_position_embeddings": 2048, "layer_norm_eps": 1e-12, "rope_theta": 1000,
    }));
    let layers = import.encoder("layer_norm_eps")?;
    let config = &import.config;
    let mut head_size = config.count("hidden_size")? / config.count("num_attention_heads")?;
    if config.has("head_dim") {
        import.copy_count("head_dim", "attention.key_length")?;
        head_size = import.copy_count("head_dim", "attention.value_length")?;
    }
    let rope = import.config.rope("full_attention")?;
    if rope.text("rope_type")? == Some("dynamic") {
        // It changes nothing within the context.
        import.set("rope.freq_base", rope.number("rope_theta")?);
    } else {
        import.whole_head_rope(head_size)?;
    }

    let name = if import.config.optional_count(PERIOD)?.is_some() {
        import.config.only("activation_function", json!(["gelu"]))?;
        import.copy_counts(&[
            (PERIOD, PERIOD),
            ("num_experts", "expert_count"),
            ("moe_top_k", "expert_used_count"),
        ])?;
        if import.config.flag("moe_normalize_expert_weights")? {
            import.set("expert_weights_norm", true);
        }
        MOE
    } else {
        import
            .config
            .only("activation_function", json!(["swiglu"]))?;
        import.activation("hidden_act", "hidden_activation", "silu")?;
        DENSE
    };

    import.modules(&[
        ("embeddings.word_embeddings", "token_embd"),
        ("embeddings.token_type_embeddings", "token_types"),
        ("embeddings.LayerNorm", "token_embd_norm"),
        ("emb_ln", "token_embd_norm"),
    ])?;
    import.classifier(&[("pooler.dense", "cls"), ("classifier", "cls.output")])?;
    import.discard("pooler.");
    import.discard("cls.");
    import.each_layer(layers, |import, _| {
        import.modules(&ATTENTION[1..])?;
        import.modules(MLP)?;
        import.modules(&[
            ("post_attention_layernorm", "attn_output_norm"),
            ("post_mlp_layernorm", "layer_output_norm"),
        ])
    })?;
    for layer in 0..layers {
        let (from, to) = (format!("encoder.layers.{layer}."), format!("blk.{layer}."));
        import.within(from, to, |import| {
            import.modules(&[
                ("attn.Wqkv", "attn_qkv"),
                ("attn.out_proj", "attn_output"),
                ("norm1", "attn_output_norm"),
                ("mlp.fc1", "ffn_up"),
                ("mlp.fc11", "ffn_up"),
                ("mlp.fc12", "ffn_gate"),
                ("mlp.fc2", "ffn_down"),
                ("mlp.router.layer", "ffn_gate_inp"),
                ("norm2", "layer_output_norm"),
            ])?;
            experts(import)
        })?;
    }
    Ok(name)
}

/// The published configs are for Nomic's own code, which has GPT-2's names and more settings.
fn read_publishers_names(import: &mut Import) -> Result {
    let config = &mut import.config;
    for (key, other) in [
        ("hidden_size", "n_embd"),
        ("intermediate_size", "n_inner"),
        ("num_hidden_layers", "n_layer"),
        ("num_attention_heads", "n_head"),
        ("layer_norm_eps", "layer_norm_epsilon"),
        ("rope_theta", "rotary_emb_base"),
        ("max_position_embeddings", "max_trained_positions"),
        ("max_position_embeddings", "n_positions"),
    ] {
        config.alias(key, other);
    }
    let off = "causal prenorm parallel_block use_rms_norm norm_mlp rotary_emb_interleaved
        rotary_emb_scale_base scale_attn_by_inverse_layer_idx expert_choice_router num_shared_experts";
    for key in off.split_whitespace() {
        config.only(key, json!([false, 0]))?;
    }
    for key in ["rotary_emb_fraction", "scale_attn_weights", "ffn_div"] {
        config.only(key, json!([true, 1]))?;
    }
    // Nomic's code scales RoPE only past the trained length.
    let trained = config.optional_count("max_trained_positions")?;
    if trained < config.optional_count("max_position_embeddings")? {
        config.only("rotary_scaling_factor", json!([1]))?;
    }
    config.ignore(
        "rotary_scaling_factor add_pooling_layer dense_seq_output fused_bias_fc use_xentropy
        pad_vocab_size_multiple parallel_block_tied_norm reorder_and_upcast_attn summary_activation
        summary_proj_to_labels summary_type summary_use_proj",
    );
    Ok(())
}

/// Each projection has the rows of all experts end to end, and the second is transposed.
fn experts(import: &mut Import) -> Result {
    for (from, to) in [("w1", "ffn_up_exps.weight"), ("w2", "ffn_down_exps.weight")] {
        let Some(mut stored) = import.take(&format!("mlp.experts.mlp.{from}"), to) else {
            continue;
        };
        let [width, hidden, count] =
            ["hidden_size", "intermediate_size", "num_experts"].map(|key| import.config.count(key));
        let dims = vec![width?, hidden?, count?];
        let expected = [dims[0], dims[1] * dims[2]];
        if stored.dims != expected {
            return Err(Error::wrong_shape(
                &import.name(to),
                &stored.dims,
                &expected,
            ));
        }
        stored.dims = dims;
        let name = import.name(to);
        import.add(match from {
            "w1" => stored.tensor(&name)?,
            _ => stored.transposed(&name)?,
        });
    }
    import.parameters(&[("mlp.experts.bias", EXPERTS_BIAS)])
}
