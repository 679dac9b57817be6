//! Qwen4 and Qwen3.8-Flash-Next: Qwen3.5's layers between hyper-connections, with sparse attention
//! and embeddings of n-grams.

use guanaco_graph::{Unary, Value};
use serde_json::json;

use super::Architecture;
use super::qwen_hybrid::{self, Hybrid, feed_forward, is_recurrent};
use crate::blocks::{GatedDeltaNet, HeadOrder, HyperConnections, Indexer, Ngrams};
use crate::checkpoint::Import;
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["qwen4", "qwen4exp"],
    model_types: &[
        "qwen4",
        "qwen4_text",
        "qwen4_exp",
        "qwen4_exp_text",
        "qwen4_moe",
        "qwen4_moe_text",
    ],
    graph,
    import,
};

/// llama.cpp has no such key, and always uses the sigmoid.
const OUTPUT_GATE: &str = "ssm.output_gate";

fn graph(net: &mut Net) -> Result<Value> {
    let delta_net = GatedDeltaNet {
        order: HeadOrder::Tiled,
        output_gate: match net.keys.text(OUTPUT_GATE)? {
            None | Some("sigmoid") => Unary::Sigmoid,
            Some("silu") => Unary::Silu,
            Some(other) => return Err(net.keys.unsupported(OUTPUT_GATE, other)),
        },
    };
    let indexer = Indexer::read(net)?;
    let ngrams = Ngrams::embed(net)?;
    let x = net.embed(1.0)?;
    let connections = HyperConnections::read(net)?;
    let streams = connections.expand(net, x);
    let streams = net.layers(streams, |net, layer, streams| {
        let streams = ngrams.inject(net, layer, streams)?;
        let streams = connections.residual(net, streams, "hc_attn", |net, x| {
            if is_recurrent(net, layer)? {
                return delta_net.apply(net, x);
            }
            let mut attention = qwen_hybrid::attention(net)?;
            attention.picks = indexer.pick(net, x, attention.rope.as_ref())?;
            attention.apply(net, x)
        })?;
        connections.residual(net, streams, "hc_ffn", feed_forward)
    })?;
    let x = connections.collapse(net, streams)?;
    net.logits(x, 1.0)
}

fn import(import: &mut Import) -> Result<&'static str> {
    let model_type = import.config.model_type()?;
    let is_routed = !["qwen4", "qwen4_text"].contains(&model_type);
    if !model_type.starts_with("qwen4_exp") {
        import.config.default_to(json!({
            "indexer_n_heads": if is_routed { 4 } else { 16 }, "indexer_head_dim": 256,
            "indexer_budget": 2048, "indexer_compress_ratio": 4,
        }));
    }
    import.config.default_to(json!({
        "hidden_size": 2048, "num_hidden_layers": 40, "intermediate_size": 12288,
        "partial_rotary_factor": 1.0, "hc_count": 4, "hc_lowrank": 320,
    }));
    match import.config.text("output_gate_type")? {
        Some("sigmoid") => {}
        _ => {
            import.only_silu("output_gate_type")?;
            import.set(OUTPUT_GATE, "silu");
        }
    }
    // The settings of the MTP layer, which is dropped.
    import.config.ignore("mtp");
    import.copy_counts(&[
        ("hc_count", "hyper_connection.count"),
        ("hc_lowrank", "hyper_connection.low_rank"),
    ])?;
    hyper_connection(import, "hyper_connection_mixer", "output_hc")?;

    let hybrid = Hybrid {
        is_routed,
        order: HeadOrder::Tiled,
        attention_types: &["indexed_attention", "qwen_sparse_attention"],
        has_mrope: true,
    };
    let recurs = hybrid.import(import, |import| {
        hyper_connection(import, "attn_hyper_connection", "hc_attn")?;
        hyper_connection(import, "mlp_hyper_connection", "hc_ffn")?;
        indexer(import)
    })?;
    if import.config.has("indexer_compress_ratio") || recurs.contains(&false) {
        let block = import.copy_count("indexer_compress_ratio", "attention.compress_ratios")?;
        let blocks = recurs.iter().map(|&recurs| if recurs { 0 } else { block });
        import.set_counts("attention.compress_ratios", blocks);
    }
    if is_routed {
        import.ngrams(recurs.len())?;
    }
    Ok(if is_routed { "qwen4exp" } else { "qwen4" })
}

fn hyper_connection(import: &mut Import, from: &str, to: &str) -> Result {
    let parts = [
        ("hc_norm", "norm"),
        ("input_mix_weight_down", "down"),
        ("input_mix_weight_up", "up"),
        ("block_inject_weight", "inject"),
    ];
    parts.iter().try_for_each(|(module, part)| {
        let names = [
            format!("{from}.{module}.weight"),
            format!("{to}_{part}.weight"),
        ];
        import.parameters(&[(&names[0], &names[1])])
    })
}

fn indexer(import: &mut Import) -> Result {
    if !import.config.has("indexer_n_heads") && !import.config.has("indexer_compress_ratio") {
        return Ok(());
    }
    import.config.only("indexer_kv_heads", json!([1]))?;
    let heads = import.copy_count("indexer_n_heads", "attention.indexer.head_count")?;
    let size = import.copy_count("indexer_head_dim", "attention.indexer.key_length")?;
    import.copy_count("indexer_budget", "attention.indexer.top_k")?;
    let parts = [
        ("indexer.q_proj.weight", heads * size),
        ("indexer.k_proj.weight", size),
    ];
    import.split_outputs("self_attn.indexer.index_qk_proj.weight", &parts, |row| row)?;
    import.modules(&[
        ("self_attn.indexer.q_layernorm", "indexer.q_norm"),
        ("self_attn.indexer.k_layernorm", "indexer.k_norm"),
    ])
}
