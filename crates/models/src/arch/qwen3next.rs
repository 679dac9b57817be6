//! Qwen3-Next and Qwen3-Coder-Next.

use guanaco_graph::Value;
use serde_json::{Value as Json, json};

use super::Architecture;
use super::qwen_hybrid::{self, Hybrid};
use crate::blocks::HeadOrder;
use crate::checkpoint::Import;
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["qwen3next"],
    model_types: &["qwen3_next"],
    graph,
    import,
};

fn graph(net: &mut Net) -> Result<Value> {
    qwen_hybrid::graph(net, HeadOrder::Grouped)
}

fn import(import: &mut Import) -> Result<&'static str> {
    import.config.default_to(json!({
        "hidden_size": 2048, "num_hidden_layers": 48, "intermediate_size": 5632,
    }));
    let hybrid = Hybrid {
        is_routed: import.config.get("num_experts").and_then(Json::as_u64) != Some(0),
        order: HeadOrder::Grouped,
        attention_types: &[],
        has_mrope: false,
    };
    hybrid.import(import, |_| Ok(()))?;
    Ok("qwen3next")
}
