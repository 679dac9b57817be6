//! `/v1/rerank`, in Jina's shape or, for a request with `texts`, in that of Text Embeddings
//! Inference.

use guanaco_runtime::ModelInfo;
use serde_json::{Value, json};

use crate::api::EncodeEmbeddings;
use crate::api::extras::{decimal, timings};
use crate::error::Result;
use crate::field::Field;
use crate::generation::{Embedded, Embeddings};
use crate::limits;

pub fn read(body: &Field<'_>, model: &ModelInfo) -> Result<(Embeddings, EncodeEmbeddings)> {
    let list = body.get_or("documents", &["texts"]);
    let is_bare = list.path == "texts";
    let documents: Vec<_> = (list.one_or_many(limits::EMBEDDING_INPUTS)?.into_iter())
        .map(|document| {
            if document.value.is_object() {
                document.get("text")
            } else {
                document
            }
        })
        .collect();
    let embeddings = Embeddings::ranking(&body.get("query"), &documents, model)?;
    if documents.is_empty() {
        return Err(list.error("must have at least one text"));
    }
    let count = body.get("top_n").or(documents.len())?;
    // A decoder's score is the probability that it answers "yes".
    let is_raw = body.get("raw_scores").or(model.is_encoder)?;
    let mut texts = Vec::new();
    if body
        .get_or("return_documents", &["return_text"])
        .or(false)?
    {
        texts = documents
            .iter()
            .map(|document| document.value.clone())
            .collect();
    }
    let name = model.name().to_owned();
    let encode = move |Embedded { vectors, usage }| {
        let scores = vectors
            .iter()
            .map(|rows| rows.iter().flatten().copied().next().unwrap_or_default());
        let mut ranked: Vec<_> = scores.enumerate().collect();
        ranked.sort_by(|(_, first), (_, second)| second.total_cmp(first));
        let entry = |(index, score): (usize, f32)| {
            let score = decimal(if is_raw {
                score
            } else {
                1.0 / (1.0 + (-score).exp())
            });
            match (is_bare, texts.get(index)) {
                (true, None) => json!({"index": index, "score": score}),
                (true, Some(text)) => json!({"index": index, "score": score, "text": text}),
                (false, None) => json!({"index": index, "relevance_score": score}),
                (false, Some(text)) => {
                    json!({"index": index, "relevance_score": score, "document": {"text": text}})
                }
            }
        };
        let results: Value = ranked.into_iter().take(count).map(entry).collect();
        if is_bare {
            return results.to_string();
        }
        let mut answer = json!({
            "model": name,
            "object": "list",
            "usage": {"prompt_tokens": usage.prompt, "total_tokens": usage.prompt},
            "timings": timings(&usage),
        });
        answer["results"] = results;
        answer.to_string()
    };
    Ok((embeddings, Box::new(encode)))
}
