//! Texts as vectors.

use guanaco_engine::{EmbeddingRequest, TextEngine, TextEvent};
use guanaco_tokenizer::EncodeOptions;

use crate::Error;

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
    /// `None` takes the one that the model's file names, or else the mean for an encoder such as BERT, and
    /// the last token for a model that generates text.
    pub pooling: Option<Pooling>,
    /// Scales each vector to a length of 1, so that a dot product is a cosine. On by default.
    pub normalize: bool,
}

impl Default for EmbedOptions {
    fn default() -> Self {
        Self { pooling: None, normalize: true }
    }
}

/// `named` is the pooling in the model's file.
pub(crate) fn embed<'a>(
    engine: &mut TextEngine,
    texts: impl Iterator<Item = &'a str>,
    options: &EmbedOptions,
    named: Option<guanaco_engine::Pooling>,
) -> Result<Vec<Vec<f32>>, Error> {
    use guanaco_engine::Pooling::{Cls, Last, Mean};
    let pooling = match (options.pooling, named) {
        (Some(Pooling::Mean), _) => Mean,
        (Some(Pooling::Cls), _) => Cls,
        (Some(Pooling::Last), _) => Last,
        (None, Some(named @ (Mean | Cls | Last))) => named,
        _ if engine.engine().is_encoder() => Mean,
        _ => Last,
    };
    let (mut ids, mut result) = (vec![], Ok(()));
    for text in texts {
        let tokens =
            engine.tokenizer().encode(text, EncodeOptions { add_special: true, parse_special: true });
        result = engine
            .embed(EmbeddingRequest { tokens, pooling, normalize: options.normalize })
            .map(|id| ids.push(id));
        if result.is_err() {
            break;
        }
    }
    let mut vectors = vec![vec![]; ids.len()];
    while result.is_ok() && !engine.engine().is_idle() {
        engine.step(|id, event| match (event, ids.binary_search(&id)) {
            (TextEvent::Embedding(pooled), Ok(index)) => vectors[index] = pooled.concat(),
            (TextEvent::Ended(Err(error)), Ok(_)) => result = Err(error),
            _ => {}
        });
    }
    ids.into_iter().for_each(|id| _ = engine.cancel(id));
    result.map(|()| vectors).map_err(Error::request)
}
