//! A request for embeddings, or for the scores of a reranking model.

use guanaco_engine::{EmbeddingRequest, Pooling, TextEvent};

use super::prompts::check_length;
use super::read_prompts;
use crate::error::{ApiError, Kind, Result};
use crate::field::Field;
use crate::limits;
use crate::model::Model;
use crate::worker::{Task, Worker};

pub struct Embeddings {
    inputs: Vec<Vec<u32>>,
    pooling: Pooling,
    normalize: bool,
}

impl Embeddings {
    pub fn read(body: &Field<'_>, model: &Model) -> Result<Self> {
        let Some(pooling) = model.pooling else {
            return Err(ApiError::new(
                Kind::NotSupported,
                "embeddings are off; start the server with --embeddings",
            ));
        };
        let (dimensions, width) = (body.get("dimensions"), model.width);
        if dimensions.or(width)? != width {
            return Err(dimensions.error(format_args!("is not supported: the model's vectors have {width}")));
        }
        let norm = body.get("embd_normalize");
        let normalize = match norm.or(2i64)? {
            2 => !matches!(pooling, Pooling::None | Pooling::Rank),
            -1 => false,
            _ => return Err(norm.error("must be 2, for a Euclidean length of 1, or -1, for none")),
        };
        let input = body.get_or("input", &["content"]);
        let embeddings =
            Self { inputs: read_prompts(&input, model, limits::EMBEDDING_INPUTS)?, pooling, normalize };
        let vectors =
            if pooling == Pooling::None { embeddings.token_count() } else { embeddings.inputs.len() };
        if vectors * width > limits::EMBEDDING_NUMBERS {
            return Err(input.error(format_args!("makes more than {} numbers", limits::EMBEDDING_NUMBERS)));
        }
        Ok(embeddings)
    }

    /// Each document's one vector holds its score.
    pub fn ranking(query: &str, documents: &[Field<'_>], model: &Model) -> Result<Self> {
        if model.pooling != Some(Pooling::Rank) {
            let problem = "reranking is off; start the server with --rerank and a reranking model";
            return Err(ApiError::new(Kind::NotSupported, problem));
        }
        let pair = |document: &Field<'_>| {
            let tokens = model.tokenizer.encode_pair(query, document.text()?);
            check_length(tokens.len(), 0, &document.path, model).map(|()| tokens)
        };
        let inputs = documents.iter().map(pair).collect::<Result<_>>()?;
        Ok(Self { inputs, pooling: Pooling::Rank, normalize: false })
    }

    pub fn token_count(&self) -> usize {
        self.inputs.iter().map(Vec::len).sum()
    }

    /// The vectors of each input.
    pub async fn run(self, worker: &Worker) -> Result<Vec<Vec<Vec<f32>>>> {
        let Self { inputs, pooling, normalize } = self;
        let (mut results, mut unfinished) = (vec![Vec::new(); inputs.len()], inputs.len());
        let tasks =
            inputs.into_iter().map(|tokens| Task::Embed(EmbeddingRequest { tokens, pooling, normalize }));
        let mut feed = worker.submit(tasks.collect()).await?;
        while unfinished > 0 {
            let news = feed.next().await?;
            match news.event {
                TextEvent::Embedding(vectors) => results[news.index] = vectors,
                TextEvent::Ended(result) => unfinished -= result.map(|_| 1)?,
                _ => {}
            }
        }
        Ok(results)
    }
}
