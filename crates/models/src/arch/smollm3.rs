//! SmolLM3: Llama, with no RoPE in some layers.

use guanaco_graph::Value;
use serde_json::json;

use super::{Architecture, llama};
use crate::blocks::Attention;
use crate::checkpoint::{Import, all_but_every};
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["smollm3"],
    model_types: &["smollm3"],
    graph,
    import,
};

/// Every fourth layer has no RoPE. Older files have no key that says so.
const PERIOD: usize = 4;

fn graph(net: &mut Net) -> Result<Value> {
    let x = net.embed(1.0)?;
    llama::decoder(net, x, |net, layer| {
        let rotates = net.keys.flag("attention.rope_pattern")?;
        let rotates = rotates.unwrap_or(!(layer + 1).is_multiple_of(PERIOD));
        let usual = llama::attention(net, layer)?;
        Ok(Attention {
            rope: usual.rope.filter(|_| rotates),
            ..usual
        })
    })
}

fn import(import: &mut Import) -> Result<&'static str> {
    import.config.default_to(json!({
        "hidden_size": 2048, "intermediate_size": 11008, "num_hidden_layers": 36, "num_attention_heads": 16,
        "num_key_value_heads": 4, "max_position_embeddings": 32768, "rope_theta": 2e6, "sliding_window": null,
        "no_rope_layer_interval": PERIOD,
    }));
    let layers = import.config.layer_count("num_hidden_layers")?;
    let mut rotates = all_but_every(import.config.count("no_rope_layer_interval")?, layers);
    // Despite its name, this has a 1 for each layer with RoPE.
    if let Some(listed) = import.config.numbers("no_rope_layers")? {
        rotates = listed
            .iter()
            .take(layers)
            .map(|&flag| flag != 0.0)
            .collect();
        import
            .config
            .one_per_layer("no_rope_layers", rotates.len(), layers)?;
    }
    let may_slide = import.config.flag("use_sliding_window")?;
    let kinds = rotates.iter().map(|&rotates| match may_slide && !rotates {
        true => "sliding_attention",
        false => "full_attention",
    });
    import.config.fill("layer_types", kinds.collect());

    llama::import(import)?;
    import.set("attention.rope_pattern", rotates);
    Ok("smollm3")
}
