//! `/v1/rerank`, in Jina's shape or, for a request with `texts`, in that of Text Embeddings Inference.

use serde_json::{Value, json};

use crate::api::EncodeEmbeddings;
use crate::api::reports::decimal;
use crate::error::Result;
use crate::field::Field;
use crate::generation::Embeddings;
use crate::limits;
use crate::model::Model;

pub fn read(body: &Field<'_>, model: &Model) -> Result<(Embeddings, EncodeEmbeddings)> {
    let list = body.get_or("documents", &["texts"]);
    let is_bare = list.path == "texts";
    let documents: Vec<_> = (list.one_or_many(limits::EMBEDDING_INPUTS)?.into_iter())
        .map(|document| if document.value.is_object() { document.get("text") } else { document })
        .collect();
    let embeddings = Embeddings::ranking(body.get("query").or("")?, &documents, model)?;
    body.get("query").text()?;
    if documents.is_empty() {
        return Err(list.error("must have at least one text"));
    }
    let count = body.get("top_n").or(documents.len())?;
    let (name, tokens) = (model.name().to_owned(), embeddings.token_count());
    let encode = move |outputs: Vec<Vec<Vec<f32>>>| {
        let scores =
            outputs.iter().map(|vectors| vectors.iter().flatten().copied().next().unwrap_or_default());
        let mut ranked: Vec<_> = scores.enumerate().collect();
        ranked.sort_by(|(_, first), (_, second)| second.total_cmp(first));
        let key = if is_bare { "score" } else { "relevance_score" };
        let best = ranked.into_iter().take(count);
        let results: Value =
            best.map(|(index, score)| json!({"index": index, key: decimal(score)})).collect();
        let usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
        if is_bare {
            results
        } else {
            json!({"model": name, "object": "list", "usage": usage, "results": results})
        }
    };
    Ok((embeddings, Box::new(encode)))
}
