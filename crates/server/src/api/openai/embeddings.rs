//! `/v1/embeddings`.

use guanaco_engine::Pooling;
use guanaco_runtime::ModelInfo;
use serde_json::{Value, json};

use crate::api::EncodeEmbeddings;
use crate::api::embedding_format::EmbeddingFormat;
use crate::api::extras::timings;
use crate::api::raw_json::{fill, placeholder};
use crate::error::{ApiError, Kind, Result};
use crate::field::Field;
use crate::generation::{Embedded, Embeddings};

pub fn read(body: &Field<'_>, model: &ModelInfo) -> Result<(Embeddings, EncodeEmbeddings)> {
    if model.pooling == Some(Pooling::None) {
        let problem =
            "--pooling none gives a vector for each token, which only /embeddings can return";
        return Err(ApiError::new(Kind::Invalid, problem));
    }
    let format = EmbeddingFormat::read(body, model)?;
    let embeddings = Embeddings::read(body, format.is_normalized_by_engine, model)?;
    let name = model.name().to_owned();
    let encode = move |Embedded { vectors, usage }| {
        let entry =
            |index| json!({"object": "embedding", "index": index, "embedding": placeholder()});
        let outline = json!({
            "object": "list",
            "model": name,
            "usage": {"prompt_tokens": usage.prompt, "total_tokens": usage.prompt},
            "timings": timings(&usage),
            "data": (0..vectors.len()).map(entry).collect::<Value>(),
        });
        fill(
            &outline,
            vectors
                .into_iter()
                .flatten()
                .map(|vector| format.write(vector)),
        )
    };
    Ok((embeddings, Box::new(encode)))
}
