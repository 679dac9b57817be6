//! `/v1/embeddings`.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use guanaco_engine::Pooling;
use serde_json::{Value, json};

use crate::api::EncodeEmbeddings;
use crate::api::reports::decimals;
use crate::error::{ApiError, Kind, Result};
use crate::field::Field;
use crate::generation::Embeddings;
use crate::model::Model;

pub fn read(body: &Field<'_>, model: &Model) -> Result<(Embeddings, EncodeEmbeddings)> {
    let embeddings = Embeddings::read(body, model)?;
    if model.pooling == Some(Pooling::None) {
        let problem = "--pooling none gives a vector for each token, which only /embeddings can return";
        return Err(ApiError::new(Kind::Invalid, problem));
    }
    let format = body.get("encoding_format");
    let encode_vector: fn(&[f32]) -> Value = match format.or("float")? {
        "float" => decimals,
        "base64" => {
            |vector| STANDARD.encode(vector.iter().flat_map(|x| x.to_le_bytes()).collect::<Vec<_>>()).into()
        }
        _ => return Err(format.not_one_of("float or base64")),
    };
    let (name, tokens) = (model.name().to_owned(), embeddings.token_count());
    let encode = move |inputs: Vec<Vec<Vec<f32>>>| {
        let entry = |(index, vector): (usize, &Vec<f32>)| json!({"object": "embedding", "index": index, "embedding": encode_vector(vector)});
        let usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
        let mut list = json!({"object": "list", "model": name, "usage": usage});
        list["data"] = inputs.iter().flatten().enumerate().map(entry).collect();
        list
    };
    Ok((embeddings, Box::new(encode)))
}
