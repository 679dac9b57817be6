//! What turns final hidden states into embeddings or a reranker's scores.
//!
//! The engine pools the rows that a graph returns. So a projection, which its model applies after
//! pooling, is applied here to every row. That gives the same vector if it is linear or if pooling
//! picks one row. Otherwise the graph takes the [`mean`] first.

use guanaco_graph::{self as graph, KvCache, Unary, Value};

use crate::error::Result;
use crate::net::Net;

/// The values of `pooling_type`.
pub(crate) mod pooling {
    pub const MEAN: usize = 1;
    pub const CLS: usize = 2;
    pub const LAST: usize = 3;
    pub const RANK: usize = 4;
}

/// They are applied in this order, and named after sentence-transformers' folders.
pub(crate) const PROJECTIONS: [&str; 2] = ["dense_2", "dense_3"];
pub(crate) const CLASSIFIER: &str = "cls.output.weight";
/// Set for a decoder whose checkpoint had no LM head, and did not tie it to its token embeddings.
pub(crate) const EMBEDDING_ONLY: &str = "embedding_only";

/// An activation by its name in transformers.
pub(crate) fn activation_named(name: &str) -> Option<Unary> {
    Some(match name {
        "gelu" | "gelu_python" => Unary::GeluErf,
        "gelu_new" | "gelu_pytorch_tanh" | "gelu_fast" | "geglu" => Unary::Gelu,
        "silu" | "swish" | "swiglu" => Unary::Silu,
        "relu2" => Unary::ReluSquared,
        "sigmoid" => Unary::Sigmoid,
        "tanh" => Unary::Tanh,
        _ => return None,
    })
}

/// The activation that `key` names, if the file has it.
pub(crate) fn activation(net: &Net, key: &str) -> Result<Option<Unary>> {
    let named = |name| activation_named(name).ok_or_else(|| net.keys.unsupported(key, name));
    net.keys.text(key)?.map(named).transpose()
}

/// Applies the projections that the model has, and marks the result as its embeddings.
pub(crate) fn embeddings(net: &mut Net, mut x: Value) -> Result<Value> {
    let mut needs_mean = None;
    for stem in PROJECTIONS {
        let weight = format!("{stem}.weight");
        if !net.weights.has(&weight) {
            continue;
        }
        let (inputs, outputs) = (net.ops.width(x), net.weights.outputs_of(&weight)?);
        expect_width(net, &format!("{stem}_feat_in"), inputs)?;
        expect_width(net, &format!("{stem}_feat_out"), outputs)?;
        let key = format!("{stem}_activation");
        let function = activation(net, &key)?;
        let pools_mean = net.keys.optional_count("pooling_type")? == Some(pooling::MEAN);
        if function.is_some() && *needs_mean.get_or_insert(pools_mean) {
            if net.is_causal {
                let problem = "needs an encoder, or another pooling than the mean".into();
                return Err(net.keys.invalid(&key, problem));
            }
            (x, needs_mean) = (mean(net, x), Some(false));
        }
        x = net.linear(x, stem, outputs)?;
        x = function.map_or(x, |function| net.ops.unary(x, function));
    }
    expect_width(net, "embedding_length_out", net.ops.width(x))?;
    net.ops.mark_hidden(x);
    Ok(x)
}

fn expect_width(net: &Net, key: &str, width: usize) -> Result {
    match net.keys.optional_count(key)? {
        Some(stated) if stated != width => {
            let problem = format!("is {stated}, but the tensors make it {width}");
            Err(net.keys.invalid(key, problem))
        }
        _ => Ok(()),
    }
}

/// Gives each row the mean of its sequence's rows. That is bidirectional attention in which all
/// scores are equal, so every backend has it.
pub(crate) fn mean(net: &mut Net, x: Value) -> Value {
    const MAX_HEAD_SIZE: usize = 128;
    let width = net.ops.width(x);
    let mut sizes = (1..=MAX_HEAD_SIZE).rev();
    let size = sizes.find(|&size| width.is_multiple_of(size)).unwrap_or(1);
    let zeros = net.ops.scale(x, 0.0);
    let cache = net.ops.cache(KvCache {
        heads: width / size,
        key_size: size,
        value_size: size,
        window: None,
    });
    net.ops.attention(graph::Attention {
        bidirectional: true,
        ..graph::Attention::plain(zeros, Some([zeros, x]), cache, 1.0)
    })
}

/// Whether an encoder is a reranker. If not, its `cls.*` tensors are left from pre-training.
pub(crate) fn has_classifier(net: &mut Net) -> bool {
    let ranks = net.keys.optional_count("pooling_type").ok().flatten() == Some(pooling::RANK);
    let has_classifier = net.weights.has(CLASSIFIER);
    if !has_classifier && !ranks {
        net.weights.ignore_all("cls.");
    }
    has_classifier
}

/// A logit for each label.
pub(crate) fn classify(net: &mut Net, x: Value) -> Result<Value> {
    let labels = net.weights.outputs_of(CLASSIFIER)?;
    net.linear(x, "cls.output", labels)
}

/// The one score of a decoder that reranks. Of a choice between "yes" and "no" that is the
/// difference of their logits, whose sigmoid is the probability of "yes".
pub(crate) fn relevance(net: &mut Net, x: Value) -> Result<Value> {
    const LABELS: &str = "classifier.output_labels";
    let logits = classify(net, x)?;
    let labels = net.keys.texts(LABELS)?.unwrap_or_default();
    match net.ops.width(logits) {
        1 => Ok(logits),
        2 if labels == ["yes", "no"] => {
            let [yes, no] = net.ops.split(logits, [1, 1]);
            let against = net.ops.scale(no, -1.0);
            Ok(net.ops.add(yes, against))
        }
        count => {
            let problem = format!("must be yes and no, or one score, but {CLASSIFIER} has {count}");
            Err(net.keys.invalid(LABELS, problem))
        }
    }
}
