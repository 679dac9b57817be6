//! The handle to a running model.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use guanaco_engine::{EmbeddingRequest, TextEngine, TextEvent, TextRequest};
use tokio::sync::oneshot;

use crate::embedding::{self, Embedded};
use crate::error::{BoxError, Error, Result, StartError};
use crate::generation::{Generation, GenerationOptions, Input, PreparedRequest, RequestContext};
use crate::model::{LoadedModel, ModelInfo};
use crate::threads::{STACK_BYTES, block_on};
use crate::worker::{Status, Task, Worker, WorkerHandle, WorkerOptions};

/// Submits requests to a model's worker thread. Clones share the model.
///
/// Its futures need no particular executor: blocking callers use [`block_on`].
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

struct Shared {
    model: ModelInfo,
    worker: WorkerHandle,
    /// Joined when the last handle is dropped. A host awaits an [`Exit`] instead, as it must not
    /// block.
    thread: Option<JoinHandle<()>>,
}

/// Resolves once a worker's thread has freed its model.
pub(crate) type Exit = oneshot::Receiver<()>;

impl Runtime {
    /// Moves the model to a new thread. Dropping the last handle frees it, and waits for that.
    pub fn start(loaded: LoadedModel) -> Result<Self, StartError> {
        let (sender, started) = oneshot::channel();
        let thread = worker_thread().spawn(move || {
            let (engine, model, health) = loaded.split();
            let (worker, handle) =
                Worker::new(engine, health, WorkerOptions::default(), Status::default());
            let _ = sender.send((model, handle));
            worker.run();
        })?;
        let (model, worker) = block_on(started).map_err(|_| StartError::WorkerDied)?;
        Ok(Self(Arc::new(Shared {
            model,
            worker,
            thread: Some(thread),
        })))
    }

    /// Loads a model on a new thread, which then works until it is stopped or has a fault. Its
    /// counters continue from `status`.
    pub(crate) async fn load(
        load: impl FnOnce() -> Result<LoadedModel, BoxError> + Send + 'static,
        options: WorkerOptions,
        status: Status,
    ) -> Result<(Self, Exit), StartError> {
        let ((sender, started), (alive, exit)) = (oneshot::channel(), oneshot::channel());
        worker_thread().spawn(move || {
            match load().map(LoadedModel::split) {
                Ok((engine, model, health)) => {
                    let (worker, handle) = Worker::new(engine, health, options, status);
                    let _ = sender.send(Ok((model, handle)));
                    worker.run();
                }
                Err(error) => drop(sender.send(Err(error))),
            }
            drop(alive);
        })?;
        let (model, worker) = started
            .await
            .map_err(|_| StartError::WorkerDied)?
            .map_err(StartError::Load)?;
        Ok((
            Self(Arc::new(Shared {
                model,
                worker,
                thread: None,
            })),
            exit,
        ))
    }

    pub fn model(&self) -> &ModelInfo {
        &self.0.model
    }

    /// As of the latest step. It never waits for the step in progress.
    pub fn status(&self) -> Status {
        self.0.worker.status()
    }

    /// [`PreparedRequest::new`] with no memory budget. Call it within
    /// [`with_large_stack`](crate::with_large_stack).
    pub fn prepare(&self, input: Input, options: &GenerationOptions) -> Result<PreparedRequest> {
        PreparedRequest::new(input, options, self.model(), &RequestContext::default())
    }

    /// Queues all of a request's choices, or none.
    pub async fn submit(&self, request: PreparedRequest) -> Result<Generation> {
        request.submit(&self.0.worker).await
    }

    pub async fn embed(&self, inputs: Vec<EmbeddingRequest>) -> Result<Embedded> {
        embedding::embed(&self.0.worker, inputs).await
    }

    /// Fills the cache with a request's prompt, batched with the other requests, and generates
    /// nothing.
    pub async fn prefill(&self, request: TextRequest) -> Result<()> {
        let task = Task::Generate(Box::new(TextRequest {
            max_tokens: Some(0),
            ..request
        }));
        let mut events = self.0.worker.submit(vec![task], None).await?;
        loop {
            if let TextEvent::Ended(ending) = events.next().await?.event {
                return Ok(ending.map(drop)?);
            }
        }
    }

    /// Runs `call` on the worker's thread, between two steps.
    pub async fn with_engine<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut TextEngine) -> T + Send + 'static,
    ) -> Result<T> {
        self.0.worker.call(call).await
    }

    pub(crate) fn fault(&self) -> Option<Error> {
        self.0.worker.fault()
    }

    pub(crate) fn has_other_handles(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(crate) fn worker(&self) -> &WorkerHandle {
        &self.0.worker
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            self.worker.abort_all();
            self.worker.stop_when_idle();
            let _ = thread.join();
        }
    }
}

fn worker_thread() -> thread::Builder {
    thread::Builder::new()
        .name("model".into())
        .stack_size(STACK_BYTES)
}
