//! A request for embeddings, or for the scores of a reranking model.

use guanaco_engine::{EmbeddingRequest, Pooling};
use guanaco_runtime::{Embedded, ModelInfo, Runtime};
use guanaco_tokenizer::Exceeded;

use super::prompts::read_prompts;
use super::tokens::{COUNTED_BYTES, token_limit};
use crate::error::{ApiError, Kind, Result};
use crate::field::Field;
use crate::limits;

pub struct Embeddings {
    inputs: Vec<Vec<u32>>,
    pooling: Pooling,
    normalize: bool,
}

impl Embeddings {
    pub fn read(body: &Field<'_>, normalize: bool, model: &ModelInfo) -> Result<Self> {
        let Some(pooling) = model.pooling else {
            return Err(ApiError::new(
                Kind::NotSupported,
                "embeddings are off; start the server with --embeddings",
            ));
        };
        let input = body.get_or("input", &["content"]);
        let embeddings = Self {
            inputs: read_prompts(&input, model, limits::EMBEDDING_INPUTS)?,
            pooling,
            normalize,
        };
        if embeddings.vector_count() * model.embedding_size > limits::EMBEDDING_NUMBERS {
            return Err(input.error(format_args!(
                "makes more than {} numbers",
                limits::EMBEDDING_NUMBERS
            )));
        }
        Ok(embeddings)
    }

    /// Each document's one vector holds its score.
    pub fn ranking(query: &Field<'_>, documents: &[Field<'_>], model: &ModelInfo) -> Result<Self> {
        if model.pooling != Some(Pooling::Rank) {
            let problem = "reranking is off; start the server with --rerank and a reranking model";
            return Err(ApiError::new(Kind::NotSupported, problem));
        }
        let refusal = |field: &Field<'_>, exceeded: Exceeded, is_exact| {
            ApiError::from(model.too_long(exceeded.at_least, is_exact, &field.path))
        };
        let (text, limit) = (query.text()?, token_limit(query, model.context));
        let start = (model.tokenizer.query(text, &limit))
            .map_err(|exceeded| refusal(query, exceeded, false))?;
        // Until the caller pays for the inputs, only the body has been paid for, and it has the
        // query once.
        let copies = start.token_count() * documents.len() * size_of::<u32>();
        query
            .context
            .map_or(Ok(()), |context| context.lease.add(copies))?;
        let pair = |document: &Field<'_>| {
            let own = document.text()?;
            let is_exact = text.len() + own.len() <= COUNTED_BYTES;
            let tokens = (start.with(own, &limit))
                .map_err(|exceeded| refusal(document, exceeded, is_exact))?;
            model.check_length(tokens.len(), 0, &document.path)?;
            Ok(tokens)
        };
        let inputs = documents.iter().map(pair).collect::<Result<_>>()?;
        Ok(Self {
            inputs,
            pooling: Pooling::Rank,
            normalize: false,
        })
    }

    pub fn vector_count(&self) -> usize {
        if self.pooling == Pooling::None {
            self.input_tokens()
        } else {
            self.inputs.len()
        }
    }

    pub fn input_tokens(&self) -> usize {
        self.inputs.iter().map(Vec::len).sum()
    }

    pub async fn run(self, runtime: &Runtime) -> Result<Embedded> {
        let Self {
            inputs,
            pooling,
            normalize,
        } = self;
        let requests = inputs.into_iter().map(|tokens| EmbeddingRequest {
            tokens,
            pooling,
            normalize,
        });
        Ok(runtime.embed(requests.collect()).await?)
    }
}
