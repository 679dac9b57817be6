//! `/embedding`, which has a list of vectors for each input.

use guanaco_runtime::ModelInfo;
use serde_json::{Value, json};

use crate::api::EncodeEmbeddings;
use crate::api::embedding_format::EmbeddingFormat;
use crate::api::raw_json::{fill, list, placeholder};
use crate::error::Result;
use crate::field::Field;
use crate::generation::{Embedded, Embeddings};

pub fn read(body: &Field<'_>, model: &ModelInfo) -> Result<(Embeddings, EncodeEmbeddings)> {
    let format = EmbeddingFormat::read(body, model)?;
    let embeddings = Embeddings::read(body, format.is_normalized_by_engine, model)?;
    let encode = move |Embedded { vectors, .. }| {
        let outline: Value = (0..vectors.len())
            .map(|index| json!({"index": index, "embedding": placeholder()}))
            .collect();
        fill(
            &outline,
            vectors
                .into_iter()
                .map(|rows| list(rows.into_iter().map(|row| format.write(row)))),
        )
    };
    Ok((embeddings, Box::new(encode)))
}
