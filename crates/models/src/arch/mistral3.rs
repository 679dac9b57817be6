//! Mistral Small 3.x, and Ministral 3 and Devstral 2, whose queries grow with their position.

use guanaco_graph::{Lookup, Value};
use guanaco_quant::Tensor;
use serde_json::json;

use super::{Architecture, llama};
use crate::blocks::Attention;
use crate::checkpoint::Import;
use crate::error::Result;
use crate::keys::MAX_COUNT;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["mistral3"],
    model_types: &["ministral3", "mistral3"],
    graph,
    import,
};

const ORIGINAL_CONTEXT: &str = "rope.scaling.original_context_length";
/// Leaves room for a context far longer than the model's own.
const MIN_PERIODS: usize = 4096;

fn graph(net: &mut Net) -> Result<Value> {
    let x = net.embed(1.0)?;
    let query_factor = query_factor(net)?;
    llama::decoder(net, x, |net, layer| {
        Ok(Attention {
            query_factor,
            ..llama::attention(net, layer)?
        })
    })
}

/// `1 + beta * ln(1 + floor(position / original context))`, from a table of the periods.
fn query_factor(net: &mut Net) -> Result<Option<Value>> {
    let Some(beta) = net.keys.factor("attention.temperature_scale")? else {
        return Ok(None);
    };
    let context = net.keys.length("context_length")?;
    let len = net
        .keys
        .optional_length(ORIGINAL_CONTEXT)?
        .unwrap_or(context);
    let factors: Vec<_> = (1..=context.div_ceil(len).clamp(MIN_PERIODS, MAX_COUNT))
        // In f64, since `ln` in f32 differs between C libraries.
        .map(|number| 1.0 + beta * (number as f64).ln() as f32)
        .collect();
    let table = Tensor::from_f32("query_factors", vec![1, factors.len()], &factors)?;
    Ok(Some(net.ops.embed_by(table, Lookup::Period { len })))
}

fn import(import: &mut Import) -> Result<&'static str> {
    if import.config.model_type()? == "ministral3" {
        import_ministral(import)?;
    }
    llama::import(import)?;
    Ok("mistral3")
}

fn import_ministral(import: &mut Import) -> Result {
    import.config.default_to(json!({
        "num_hidden_layers": 34, "head_dim": 128, "max_position_embeddings": 262_144, "rms_norm_eps": 1e-5,
        "sliding_window": null,
    }));
    // A window is in every layer, whatever this says.
    import.config.ignore("layer_types");
    import.config.set("layer_types", json!(null));
    if !import.config.has("rope_scaling") {
        let usual = json!({
            "rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
            "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1,
        });
        import.config.fill("rope_parameters", usual);
    }
    let rope = import.config.rope("full_attention")?;
    if let Some(beta) = rope.factor("llama_4_scaling_beta")? {
        import.set("attention.temperature_scale", beta);
        import.set_count(
            ORIGINAL_CONTEXT,
            rope.length("original_max_position_embeddings")?,
        );
    }
    Ok(())
}
