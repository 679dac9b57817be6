//! BERT, RoBERTa and XLM-R: an encoder for embeddings, or with a classifier a reranker.

use guanaco_graph::{Lookup, Rope, Unary, Value};
use serde_json::json;

use super::Architecture;
use crate::blocks::embedding::{self, CLASSIFIER};
use crate::blocks::{Activation, Attention, FeedForward, Heads};
use crate::checkpoint::Import;
use crate::error::Result;
use crate::net::Net;
use crate::views;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["bert"],
    model_types: &["bert", "camembert", "roberta", "xlm-roberta"],
    graph,
    import,
};

fn graph(net: &mut Net) -> Result<Value> {
    let tokens = net.embed(1.0)?;
    let dims = [net.width, net.keys.length("context_length")?];
    let positions = net
        .ops
        .embed_positions(net.weights.tensor("position_embd.weight", &dims)?);
    let x = net.ops.add(tokens, positions);
    let function = embedding::activation(net, "hidden_activation")?.unwrap_or(Unary::GeluErf);
    encoder(
        net,
        x,
        |_, _| Ok(None),
        |net, x| FeedForward::dense(net, Activation::Plain(function))?.apply(net, x),
    )
}

/// All that follows the token and position embeddings. Each branch has its norm after it is added.
pub(super) fn encoder(
    net: &mut Net,
    x: Value,
    rope: impl Fn(&mut Net, Heads) -> Result<Option<Rope>>,
    feed_forward: impl Fn(&mut Net, Value) -> Result<Value>,
) -> Result<Value> {
    let x = add_segments(net, x)?;
    let x = net.layer_norm(x, "token_embd_norm")?;
    let x = net.layers(x, |net, _, x| {
        let heads = Heads::read(net)?;
        let attention = Attention {
            rope: rope(net, heads)?,
            ..Attention::plain(heads)
        };
        let attended = attention.apply(net, x)?;
        let x = net.ops.add(x, attended);
        let x = net.layer_norm(x, "attn_output_norm")?;
        let update = feed_forward(net, x)?;
        let x = net.ops.add(x, update);
        net.layer_norm(x, "layer_output_norm")
    })?;
    let embeddings = embedding::embeddings(net, x)?;
    if !embedding::has_classifier(net) {
        return Ok(embeddings);
    }
    let pooled = net.linear(x, "cls", net.width)?;
    let pooled = net.ops.unary(pooled, Unary::Tanh);
    embedding::classify(net, pooled)
}

/// A reranker with BERT's tokenizer tells the document from the query by its segment (token type).
/// Any other text is all segment 0.
fn add_segments(net: &mut Net, x: Value) -> Result<Value> {
    const TABLE: &str = "token_types.weight";
    let count = net.weights.outputs_of(TABLE)?;
    let table = net.weights.tensor(TABLE, &[net.width, count])?;
    let metadata = net.keys.metadata;
    let id = |name| {
        let key = format!("tokenizer.ggml.{name}_token_id");
        metadata.optional::<u32>(&key).ok().flatten()
    };
    let has_segments = count > 1
        && net.weights.has(CLASSIFIER)
        && metadata.optional("tokenizer.ggml.model") == Ok(Some("bert"));
    if let Some(separator) = id("seperator").or(id("eos")).filter(|_| has_segments) {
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
    import
        .config
        .only("position_embedding_type", json!(["absolute"]))?;
    import.config.only("is_decoder", json!([false]))?;
    let layers = import.encoder("layer_norm_eps")?;
    import.activation("hidden_act", "hidden_activation", "gelu")?;

    import.modules(&[
        ("embeddings.word_embeddings", "token_embd"),
        ("embeddings.position_embeddings", "position_embd"),
        ("embeddings.token_type_embeddings", "token_types"),
    ])?;
    norm(import, "embeddings", "token_embd_norm")?;
    if import.config.model_type()? == "bert" {
        import.classifier(&[("pooler.dense", "cls"), ("classifier", "cls.output")])?;
    } else {
        drop_padding_positions(import)?;
        import.classifier(&[
            ("classifier.dense", "cls"),
            ("classifier.out_proj", "cls.output"),
        ])?;
    }
    for unused in ["embeddings.position_ids", "pooler.", "cls.", "lm_head."] {
        import.discard(unused);
    }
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
    Ok("bert")
}

/// RoBERTa counts positions from just after the padding token's id.
fn drop_padding_positions(import: &mut Import) -> Result {
    const PADDING: &str = "pad_token_id";
    import.config.default_to(json!({ PADDING: 1 }));
    let first = import.config.optional_count(PADDING)?.unwrap_or(0) + 1;
    let count = import.config.count("max_position_embeddings")?;
    if first >= count {
        let problem = format!("leaves none of the {count} positions");
        return Err(import.config.invalid(PADDING, problem));
    }
    import.set_count("context_length", count - first);
    import.edit("position_embd.weight", |table| match *table.dims() {
        [_, rows] if rows > first => views::outputs(table, table.name(), first..rows, 1),
        _ => Ok(table.clone()),
    })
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
