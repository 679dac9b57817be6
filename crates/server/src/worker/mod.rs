//! The thread that owns the engine, and the way to give it work.

mod backlog;
mod latency;
mod runner;
mod status;

use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use guanaco_engine::{EmbeddingRequest, Summary, TextEngine, TextEvent, TextRequest};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tracing::info;

pub use latency::{BOUNDS, Histogram};
pub use status::{SlotStatus, Status};

use crate::budget::{Lease, cost};
use crate::error::{ApiError, Kind, Result};
use crate::model::Model;
use crate::{Error, Health, LoadError, Loaded, STACK_BYTES, Settings};

pub struct Ready {
    pub model: Arc<Model>,
    pub worker: Worker,
    load_time: Duration,
}

impl Ready {
    pub fn announce(&self) {
        let Self { model, load_time: time, .. } = self;
        let calls = model.chat().ok().filter(|_| model.generates).map_or("no", |chat| chat.format().name());
        let (name, slots, context) = (model.name(), model.slots, model.context);
        info!("{name} is ready after {time:.1?}: {slots} slots of {context} tokens, {calls} tool calls");
    }
}

/// Resolves once a worker's thread has freed its model.
pub type Exit = oneshot::Receiver<()>;

/// Loads a model on a new thread, which works until it is retired or has a fault. The counts of an `earlier` load
/// of the model go on.
pub async fn start(
    load: impl FnOnce() -> Result<Loaded, LoadError> + Send + 'static,
    settings: Arc<Settings>,
    earlier: Option<&Ready>,
) -> Result<(Ready, Exit), Error> {
    let ((report, loaded), (alive, exit)) = (oneshot::channel(), oneshot::channel());
    let status = earlier.map(|earlier| earlier.worker.status()).unwrap_or_default();
    std::thread::Builder::new().name("model".into()).stack_size(STACK_BYTES).spawn(move || {
        runner::run(load, &settings, status, |ready| drop(report.send(ready)));
        drop(alive);
    })?;
    Ok((loaded.await.map_err(|_| Error::WorkerDied)?.map_err(Error::Load)?, exit))
}

pub enum Task {
    Generate(Box<TextRequest>),
    Embed(EmbeddingRequest),
}

pub struct News {
    /// Of the task, among those that were submitted together.
    pub index: usize,
    pub event: TextEvent,
    /// The counts and times at the end of the step, unless the task ended in it.
    pub so_far: Option<Summary>,
}

/// Where the news of a request's tasks goes, and who pays for it.
#[derive(Clone)]
struct Client {
    /// Unbounded, so that a slow reader holds up no step and keeps no slot. The lease bounds what it can hold.
    outlet: UnboundedSender<Result<News>>,
    payer: Option<Payer>,
}

#[derive(Clone)]
pub struct Payer {
    pub lease: Lease,
    pub is_streamed: bool,
}

impl Payer {
    fn pay_for(&self, event: &TextEvent) -> Result<()> {
        let each = if self.is_streamed { cost::STREAMED_LOGPROB } else { cost::WHOLE_LOGPROB };
        let (text, logprobs) = match event {
            TextEvent::Token { text, logprobs, .. } => (text.len(), logprobs.as_ref()),
            TextEvent::PromptToken { logprobs, .. } => (0, Some(logprobs)),
            _ => return Ok(()),
        };
        self.lease.grow(cost::REPLY_TOKEN + 4 * text + logprobs.map_or(0, |it| (it.top.len() + 1) * each))
    }
}

/// News of some tasks. Dropping it cancels them.
pub struct Feed(UnboundedReceiver<Result<News>>);

impl Feed {
    pub async fn next(&mut self) -> Result<News> {
        self.0.recv().await.ok_or_else(stopping)?
    }
}

type Call = Box<dyn FnOnce(&mut TextEngine) -> Answer + Send>;
/// Hands over a call's result, once the status shows its effect.
type Answer = Box<dyn FnOnce()>;

enum Command {
    Submit { tasks: Vec<Task>, at: Instant, client: Client, verdict: oneshot::Sender<Result<()>> },
    Call(Call),
    Abandon,
    Retire,
}

#[derive(Clone)]
pub struct Worker {
    commands: mpsc::Sender<Command>,
    status: Arc<Mutex<Status>>,
    health: Arc<Health>,
    payer: Option<Payer>,
}

impl Worker {
    /// The same worker, for one request whose replies take memory as they grow.
    pub fn paid_by(&self, payer: Payer) -> Self {
        Self { payer: Some(payer), ..self.clone() }
    }

    /// Queues all of the tasks, or none.
    pub async fn submit(&self, tasks: Vec<Task>) -> Result<Feed> {
        let ((outlet, news), (verdict, accepted)) = (unbounded_channel(), oneshot::channel());
        let client = Client { outlet, payer: self.payer.clone() };
        let _ = self.commands.send(Command::Submit { tasks, at: Instant::now(), client, verdict });
        accepted.await.map_err(|_| self.absence())?.map(|()| Feed(news))
    }

    /// Runs `call` between two steps.
    pub async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut TextEngine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let _ = self.commands.send(Command::Call(Box::new(|engine| {
            let result = call(engine);
            Box::new(|| drop(answer.send(result)))
        })));
        answered.await.map_err(|_| self.absence())?
    }

    /// Ends every task with an error.
    pub fn abandon_jobs(&self) {
        let _ = self.commands.send(Command::Abandon);
    }

    /// Frees the model once its tasks have ended.
    pub fn retire(&self) {
        let _ = self.commands.send(Command::Retire);
    }

    pub fn health(&self) -> &Health {
        &self.health
    }

    /// Why the thread has ended.
    fn absence(&self) -> ApiError {
        self.health.fault().unwrap_or_else(stopping)
    }

    /// As of the latest step. It never waits for the one under way.
    pub fn status(&self) -> Status {
        self.status.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

pub fn stopping() -> ApiError {
    ApiError::new(Kind::Unavailable, "the server is stopping")
}
