//! BERT: an encoder for embeddings, or with a classifier a reranker.

use guanaco_graph::{Lookup, Unary, Value};
use serde_json::json;

use super::Architecture;
use crate::blocks::{Activation, Attention, FeedForward, Heads};
use crate::checkpoint::Import;
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &[NAME],
    model_types: &[NAME],
    graph,
    import,
};

pub(crate) const NAME: &str = "bert";
const CLASSIFIER: &str = "cls.output.weight";
const RANK_POOLING: u32 = 4;

fn graph(net: &mut Net) -> Result<Value> {
    let tokens = net.embed(1.0)?;
    let dims = [net.width, net.keys.length("context_length")?];
    let positions = net
        .ops
        .embed_positions(net.weights.tensor("position_embd.weight", &dims)?);
    let x = net.ops.add(tokens, positions);
    let x = add_segments(net, x)?;
    let x = net.layer_norm(x, "token_embd_norm")?;
    let x = net.layers(x, |net, _, x| {
        let bidirectional = net.keys.flag("attention.causal")? != Some(true);
        let attended = Attention {
            bidirectional,
            ..Attention::plain(Heads::read(net)?)
        }
        .apply(net, x)?;
        let x = net.ops.add(x, attended);
        let x = net.layer_norm(x, "attn_output_norm")?;
        let update = FeedForward::dense(net, Activation::Plain(Unary::GeluErf))?.apply(net, x)?;
        let x = net.ops.add(x, update);
        net.layer_norm(x, "layer_output_norm")
    })?;
    net.ops.mark_hidden(x);
    if !net.weights.has(CLASSIFIER) {
        // The pooler matters only to a reranker, and the masked-LM head is unused.
        if net.keys.optional_count("pooling_type").ok().flatten() != Some(RANK_POOLING as usize) {
            net.weights.ignore_all("cls.");
        }
        return Ok(x);
    }
    let pooled = net.linear(x, "cls", net.width)?;
    let pooled = net.ops.unary(pooled, Unary::Tanh);
    let labels = net.weights.outputs_of(CLASSIFIER)?;
    net.linear(pooled, "cls.output", labels)
}

/// A reranker tells the document from the query by its segment (token type). Any other text is all
/// segment 0.
fn add_segments(net: &mut Net, x: Value) -> Result<Value> {
    const TABLE: &str = "token_types.weight";
    let count = net.weights.outputs_of(TABLE)?;
    let table = net.weights.tensor(TABLE, &[net.width, count])?;
    let id = |name| {
        net.keys
            .metadata
            .optional::<u32>(&format!("tokenizer.ggml.{name}_token_id"))
            .ok()
            .flatten()
    };
    if let Some(separator) = id("seperator")
        .or(id("eos"))
        .filter(|_| count > 1 && net.weights.has(CLASSIFIER))
    {
        let segments = net.ops.embed_by(table, Lookup::Segment { separator });
        return Ok(net.ops.add(x, segments));
    }
    let mut first = vec![0.0; net.width];
    table.decode_rows(0, &mut first);
    Ok(net.ops.add_vector(x, first.into()))
}

fn import(import: &mut Import) -> Result<&'static str> {
    import.config.default_to(json!({
        "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
        "max_position_embeddings": 512, "layer_norm_eps": 1e-12,
    }));
    import.config.only("hidden_act", json!(["gelu"]))?;
    import
        .config
        .only("position_embedding_type", json!(["absolute"]))?;
    import.config.only("is_decoder", json!([false]))?;

    let (layers, _) = import.layers_and_width()?;
    import.copy_counts(&[
        ("max_position_embeddings", "context_length"),
        ("intermediate_size", "feed_forward_length"),
        ("num_attention_heads", "attention.head_count"),
    ])?;
    import.copy_numbers(&[("layer_norm_eps", "attention.layer_norm_epsilon")])?;
    import.set("attention.causal", false);

    import.modules(&[
        ("embeddings.word_embeddings", "token_embd"),
        ("embeddings.position_embeddings", "position_embd"),
        ("embeddings.token_type_embeddings", "token_types"),
    ])?;
    norm(import, "embeddings", "token_embd_norm")?;
    let classes = import.config.texts("architectures")?.unwrap_or_default();
    if classes.contains(&"BertForSequenceClassification") {
        import.modules(&[("pooler.dense", "cls"), ("classifier", "cls.output")])?;
        import.set("pooling_type", RANK_POOLING);
    }
    for unused in [
        "embeddings.position_ids",
        "pooler.dense.weight",
        "pooler.dense.bias",
    ] {
        import.take(unused, unused);
    }
    import.discard("cls.");
    for layer in 0..layers {
        import.within(
            format!("encoder.layer.{layer}."),
            format!("blk.{layer}."),
            |import| {
                import.modules(&[
                    ("attention.self.query", "attn_q"),
                    ("attention.self.key", "attn_k"),
                    ("attention.self.value", "attn_v"),
                    ("attention.output.dense", "attn_output"),
                    ("intermediate.dense", "ffn_up"),
                    ("output.dense", "ffn_down"),
                ])?;
                norm(import, "attention.output", "attn_output_norm")?;
                norm(import, "output", "layer_output_norm")
            },
        )?;
    }
    Ok(NAME)
}

/// The first checkpoints call a norm's weight gamma, and its bias beta.
fn norm(import: &mut Import, module: &str, to: &str) -> Result {
    import.modules(&[(&format!("{module}.LayerNorm"), to)])?;
    import.parameters(&[
        (
            &format!("{module}.LayerNorm.gamma"),
            &format!("{to}.weight"),
        ),
        (&format!("{module}.LayerNorm.beta"), &format!("{to}.bias")),
    ])
}
