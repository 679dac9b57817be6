//! The thread that owns the engine, and the way to give it work.

mod runner;
mod status;

use std::sync::{Arc, Mutex, PoisonError, mpsc};

use guanaco_engine::{EmbeddingRequest, Summary, TextEngine, TextEvent, TextRequest};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

pub use runner::run;
pub use status::{SlotStatus, Status};

use crate::error::{ApiError, Kind, Result};
use crate::model::Model;

pub struct Ready {
    pub model: Arc<Model>,
    pub worker: Worker,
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

/// Unbounded, so that a slow reader holds up no step and keeps no slot. The context bounds what it can hold.
type Outlet = UnboundedSender<Result<News>>;

/// News of some tasks. Dropping it cancels them.
pub struct Feed(UnboundedReceiver<Result<News>>);

impl Feed {
    pub async fn next(&mut self) -> Result<News> {
        self.0.recv().await.ok_or_else(stopping)?
    }
}

type Call = Box<dyn FnOnce(Result<&mut TextEngine>) -> Answer + Send>;
/// Hands over a call's result, once the status shows its effect.
type Answer = Box<dyn FnOnce()>;

enum Command {
    Submit { tasks: Vec<Task>, outlet: Outlet, verdict: oneshot::Sender<Result<()>> },
    Call(Call),
    Abandon,
}

pub struct Worker {
    commands: mpsc::Sender<Command>,
    status: Arc<Mutex<Status>>,
}

impl Worker {
    /// Queues all of the tasks, or none.
    pub async fn submit(&self, tasks: Vec<Task>) -> Result<Feed> {
        let ((outlet, news), (verdict, accepted)) = (unbounded_channel(), oneshot::channel());
        let _ = self.commands.send(Command::Submit { tasks, outlet, verdict });
        accepted.await.map_err(|_| stopping())?.map(|()| Feed(news))
    }

    /// Runs `call` between two steps.
    pub async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut TextEngine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let _ = self.commands.send(Command::Call(Box::new(|engine| {
            let result = engine.and_then(call);
            Box::new(|| drop(answer.send(result)))
        })));
        answered.await.map_err(|_| stopping())?
    }

    /// Ends every task with an error.
    pub fn abandon_jobs(&self) {
        let _ = self.commands.send(Command::Abandon);
    }

    /// As of the latest step. It never waits for the one under way.
    pub fn status(&self) -> Status {
        self.status.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

fn stopping() -> ApiError {
    ApiError::new(Kind::Unavailable, "the server is stopping")
}
