//! Qwen3.5 to 3.8, dense and MoE.

use guanaco_graph::Value;
use serde_json::json;

use super::Architecture;
use super::qwen_hybrid::{self, Hybrid};
use crate::blocks::HeadOrder;
use crate::checkpoint::Import;
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["qwen35", "qwen35moe"],
    model_types: &["qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text"],
    graph,
    import,
};

fn graph(net: &mut Net) -> Result<Value> {
    qwen_hybrid::graph(net, HeadOrder::Tiled)
}

fn import(import: &mut Import) -> Result<&'static str> {
    let is_routed = import.config.model_type()?.starts_with("qwen3_5_moe");
    import.config.default_to(match is_routed {
        true => json!({ "num_experts": 256, "num_experts_per_tok": 8 }),
        false => json!({ "num_key_value_heads": 4 }),
    });
    import.only_silu("output_gate_type")?;
    import.config.only("norm_topk_prob", json!([true]))?;
    let hybrid = Hybrid {
        is_routed,
        order: HeadOrder::Tiled,
        attention_types: &[],
        has_mrope: true,
    };
    hybrid.import(import, |_| Ok(()))?;
    Ok(if is_routed { "qwen35moe" } else { "qwen35" })
}
