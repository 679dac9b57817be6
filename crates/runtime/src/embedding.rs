//! Runs a request for embeddings, or for a reranker's scores.

use std::time::Instant;

use guanaco_engine::{EmbeddingRequest, TextEvent};

use crate::error::Result;
use crate::generation::Usage;
use crate::worker::{Task, TaskEvent, WorkerHandle};

pub struct Embedded {
    /// For each input, one vector, or with no pooling one for each token.
    pub vectors: Vec<Vec<Vec<f32>>>,
    pub usage: Usage,
}

pub(crate) async fn embed(
    worker: &WorkerHandle,
    inputs: Vec<EmbeddingRequest>,
) -> Result<Embedded> {
    let mut usage = Usage {
        prompt: inputs.iter().map(|input| input.tokens.len()).sum(),
        ..Usage::default()
    };
    let (mut vectors, mut unfinished) = (vec![Vec::new(); inputs.len()], inputs.len());
    let mut events = worker
        .submit(inputs.into_iter().map(Task::Embed).collect(), None)
        .await?;
    let mut first_step: Option<Instant> = None;
    while unfinished > 0 {
        let TaskEvent { index, event, .. } = events.next().await?;
        match event {
            TextEvent::Embedding(pooled) => vectors[index] = pooled,
            TextEvent::Ended(result) => {
                let (summary, now) = (result?.summary, Instant::now());
                let began =
                    *first_step.get_or_insert(now.checked_sub(summary.prompt_time).unwrap_or(now));
                usage.prompt_time = now - began;
                usage.cached += summary.cached_tokens;
                unfinished -= 1;
            }
            _ => {}
        }
    }
    Ok(Embedded { vectors, usage })
}
