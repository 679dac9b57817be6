//! Text over the token engine: detokenizing, stop strings, log-probabilities and pooling.
//!
//! One thread owns the [`TextEngine`], and calls [`step`](TextEngine::step) until it [is
//! idle](Engine::is_idle). Between steps it submits and cancels requests. Other threads tokenize
//! and compile grammars, through the [`Tokenizer`] and [`Grammars`] that it shares.

mod embedding;
mod lines;
mod logprobs;
mod output;
mod reader;
mod request;
mod stop;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use guanaco_tokenizer::Tokenizer;

use embedding::Pooler;
pub use embedding::Pooling;
pub use lines::LineLimits;
pub use logprobs::Logprobs;
use output::TextOutput;
pub use reader::ReplyReader;
pub use request::{EmbeddingRequest, Ending, TextEvent, TextRequest};
pub use stop::StopStrings;

use crate::constraint::Grammars;
use crate::engine::Engine;
use crate::request::{Caching, Event, Generation, Request, RequestError, RequestId, Summary, Task};

/// How far before its end a prompt with no turns gets snapshots, in case the next ends otherwise.
const SNAPSHOT_DISTANCES: [usize; 2] = [256, 32];

pub struct TextEngine {
    engine: Engine,
    tokenizer: Arc<Tokenizer>,
    grammars: Arc<Grammars>,
    end_tokens: Vec<u32>,
    outputs: HashMap<RequestId, Output>,
}

impl TextEngine {
    pub fn new(engine: Engine, tokenizer: Arc<Tokenizer>) -> Self {
        let count = engine.output_vocab_size();
        let end_tokens: Vec<_> = (0..count as u32)
            .filter(|&id| tokenizer.is_end_of_generation(id))
            .collect();
        let grammars = Arc::new(Grammars::new(tokenizer.clone(), count, end_tokens.clone()));
        Self {
            engine,
            tokenizer,
            grammars,
            end_tokens,
            outputs: HashMap::new(),
        }
    }

    /// For its limits, gauges, slots and timings so far.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// For setting it up, and for saving, restoring and erasing slots. Submit, cancel and step
    /// through `self`.
    pub fn engine_mut(&mut self) -> &mut Engine {
        &mut self.engine
    }

    pub fn tokenizer(&self) -> &Arc<Tokenizer> {
        &self.tokenizer
    }

    pub fn grammars(&self) -> &Arc<Grammars> {
        &self.grammars
    }

    pub fn end_tokens(&self) -> &[u32] {
        &self.end_tokens
    }

    /// Queues a generation.
    pub fn generate(&mut self, request: TextRequest) -> Result<RequestId, RequestError> {
        let prepared = self.prepare_generation(request)?;
        self.submit(prepared)
    }

    /// Queues an embedding. It takes no slot, and adds nothing to the prefix cache.
    pub fn embed(&mut self, request: EmbeddingRequest) -> Result<RequestId, RequestError> {
        let prepared = self.prepare_embedding(request)?;
        self.submit(prepared)
    }

    /// Ends a request at once, with no further event. `None` if it has already ended.
    pub fn cancel(&mut self, id: RequestId) -> Option<Summary> {
        self.outputs.remove(&id);
        self.engine.cancel(id)
    }

    /// Runs one step of bounded size, if there is work.
    pub fn step(&mut self, mut observe: impl FnMut(RequestId, TextEvent)) {
        let Self {
            engine,
            tokenizer,
            outputs,
            ..
        } = self;
        engine.step(|id, event| {
            let mut emit = |event| observe(id, event);
            if let Event::Ended(result) = event {
                if let Some(output) = outputs.remove(&id) {
                    let ending = result.map(|summary| output.finish(summary, &mut emit));
                    emit(TextEvent::Ended(ending));
                }
                return ControlFlow::Continue(());
            }
            let Some(output) = outputs.get_mut(&id) else {
                return ControlFlow::Continue(());
            };
            output.on_event(event, tokenizer).into_iter().for_each(emit);
            output.flow()
        });
    }

    /// Runs one generation to its end, on an engine that has no other request. Breaking cancels it.
    pub fn run(
        &mut self,
        request: TextRequest,
        mut observe: impl FnMut(TextEvent) -> ControlFlow<()>,
    ) -> Result<Ending, RequestError> {
        let (request, mut output) = self.prepare_generation(request)?;
        let summary = self.engine.run(request, |event| {
            output
                .on_event(event, &self.tokenizer)
                .map_or(ControlFlow::Continue(()), &mut observe)?;
            output.flow()
        })?;
        Ok(output.finish(summary, |event| _ = observe(event)))
    }

    fn prepare_generation(&self, request: TextRequest) -> Result<(Request, Output), RequestError> {
        let text = TextOutput::new(&request)?;
        let TextRequest {
            prompt,
            sampling,
            max_tokens,
            caching,
            mut snapshots,
            constraint,
            slot,
            ..
        } = request;
        if snapshots.is_empty() {
            snapshots = self.default_snapshots(&prompt);
        }
        let task = Task::from(Generation {
            sampling,
            max_tokens,
            end_tokens: self.end_tokens.clone(),
            ignore_eos: request.ignore_eos,
            reports_sampled: request.post_sampling && request.logprobs.is_some(),
            constraint,
            tokenizer: Some(self.tokenizer.clone()),
            slot,
        });
        let logits_from = request.prompt_logprobs.map(|_| 0);
        Ok((
            Request {
                prompt,
                task,
                logits_from,
                needs_all_logits: request.logprobs.is_some() || logits_from.is_some(),
                caching,
                snapshots,
            },
            Output::Text(Box::new(text)),
        ))
    }

    fn prepare_embedding(
        &self,
        request: EmbeddingRequest,
    ) -> Result<(Request, Output), RequestError> {
        let EmbeddingRequest {
            tokens,
            pooling,
            normalize,
        } = request;
        let last = tokens.len().saturating_sub(1);
        let (task, logits_from) = match pooling {
            Pooling::Rank if self.engine.is_reranker() => {
                let scored = if self.engine.is_encoder() { 0 } else { last };
                (Task::Prefill, Some(scored))
            }
            Pooling::Rank => {
                return Err(RequestError::Unsupported(
                    "this model has no classifier to rank with",
                ));
            }
            Pooling::Last => (Task::Embed { from: last }, None),
            _ => (Task::Embed { from: 0 }, None),
        };
        let request = Request {
            logits_from,
            caching: Caching::ReadOnly,
            ..Request::new(tokens, task)
        };
        Ok((request, Output::Embedding(Pooler::new(pooling, normalize))))
    }

    fn submit(&mut self, (request, output): (Request, Output)) -> Result<RequestId, RequestError> {
        let id = self.engine.submit(request)?;
        self.outputs.insert(id, output);
        Ok(id)
    }

    /// A client that applies its own template ends each turn with an end token.
    fn default_snapshots(&self, prompt: &[u32]) -> Vec<usize> {
        let ends = prompt
            .iter()
            .zip(1..)
            .filter(|&(token, end)| end > 1 && self.end_tokens.contains(token));
        let turns: Vec<usize> = ends.map(|(_, end)| end).collect();
        if !turns.is_empty() {
            return turns;
        }
        SNAPSHOT_DISTANCES
            .iter()
            .filter(|&&ending| prompt.len() > 2 * ending)
            .map(|ending| prompt.len() - ending)
            .collect()
    }
}

/// What a request's events are turned into.
enum Output {
    Text(Box<TextOutput>),
    Embedding(Pooler),
}

impl Output {
    fn on_event(&mut self, event: Event<'_>, tokenizer: &Tokenizer) -> Option<TextEvent> {
        match (event, self) {
            (
                Event::Started {
                    cached_tokens,
                    slot,
                },
                _,
            ) => {
                return Some(TextEvent::Started {
                    cached_tokens,
                    slot,
                });
            }
            (Event::Progress { position }, _) => return Some(TextEvent::Progress { position }),
            (Event::Logits { position, logits }, Self::Text(text)) => {
                return text.on_logits(position, logits);
            }
            (Event::Sampled { logits }, Self::Text(text)) => text.keep_logits(logits),
            (Event::Token(token), Self::Text(text)) => return Some(text.push(token, tokenizer)),
            (Event::Logits { logits, .. }, Self::Embedding(pooler)) => pooler.add(logits),
            (Event::Hidden { row, .. }, Self::Embedding(pooler)) => pooler.add(row),
            _ => {}
        }
        None
    }

    fn flow(&self) -> ControlFlow<()> {
        match self {
            Self::Text(text) if text.has_stopped() => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        }
    }

    fn finish(self, summary: Summary, mut emit: impl FnMut(TextEvent)) -> Ending {
        match self {
            Self::Text(text) => text.finish(summary, emit),
            Self::Embedding(pooler) => {
                emit(TextEvent::Embedding(pooler.finish()));
                Ending {
                    summary,
                    stop_string: None,
                    end_logprobs: None,
                }
            }
        }
    }
}
