//! `/embedding`, which has a list of vectors for each input.

use serde_json::{Value, json};

use crate::api::EncodeEmbeddings;
use crate::api::reports::decimals;
use crate::error::Result;
use crate::field::Field;
use crate::generation::Embeddings;
use crate::model::Model;

pub fn read(body: &Field<'_>, model: &Model) -> Result<(Embeddings, EncodeEmbeddings)> {
    let entry = |(index, vectors): (usize, Vec<Vec<f32>>)| json!({"index": index, "embedding": vectors.iter().map(|vector| decimals(vector)).collect::<Value>()});
    Ok((
        Embeddings::read(body, model)?,
        Box::new(move |inputs| inputs.into_iter().enumerate().map(entry).collect()),
    ))
}
