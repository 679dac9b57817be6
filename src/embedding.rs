//! Texts as vectors.

use guanaco_engine::EmbeddingRequest;
use guanaco_runtime::{Runtime, block_on};
use guanaco_tokenizer::EncodeOptions;

use crate::error::Error;

/// How the vectors of a text's tokens become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// Their mean.
    Mean,
    /// The first token's.
    Cls,
    /// The last token's.
    Last,
}

/// How to [embed](crate::Model::embed) texts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EmbedOptions {
    /// `None` takes the one that the model's file names, or else the mean for an encoder such as
    /// BERT, and the last token for a model that generates text.
    pub pooling: Option<Pooling>,
    /// Scales each vector to a length of 1, so that a dot product is a cosine. On by default.
    pub normalize: bool,
}

impl Default for EmbedOptions {
    fn default() -> Self {
        Self {
            pooling: None,
            normalize: true,
        }
    }
}

pub(crate) fn embed<'a>(
    runtime: &Runtime,
    texts: impl Iterator<Item = &'a str>,
    options: &EmbedOptions,
) -> Result<Vec<Vec<f32>>, Error> {
    use guanaco_engine::Pooling::{Cls, Last, Mean};
    let model = runtime.model();
    let pooling = match (options.pooling, model.pooling) {
        (Some(Pooling::Mean), _) => Mean,
        (Some(Pooling::Cls), _) => Cls,
        (Some(Pooling::Last), _) => Last,
        (None, Some(named @ (Mean | Cls | Last))) => named,
        _ if model.is_encoder => Mean,
        _ => Last,
    };
    let request = |text| {
        let tokens = model.tokenizer.encode(
            text,
            EncodeOptions {
                add_special: true,
                parse_special: true,
            },
        );
        model
            .check_length(tokens.len(), 0, "texts")
            .map_err(Error::request)?;
        Ok(EmbeddingRequest {
            tokens,
            pooling,
            normalize: options.normalize,
        })
    };
    let requests = texts.map(request).collect::<Result<_, Error>>()?;
    let embedded = block_on(runtime.embed(requests)).map_err(Error::request)?;
    Ok(embedded
        .vectors
        .into_iter()
        .map(|pooled| pooled.concat())
        .collect())
}
