//! What goes to the worker, and what comes back. A request is one task for each choice or input.

use std::time::Instant;

use guanaco_engine::{EmbeddingRequest, Summary, TextEngine, TextEvent, TextRequest};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;

use crate::budget::{Lease, cost};
use crate::error::{Error, Result};

pub(crate) enum Task {
    Generate(Box<TextRequest>),
    Embed(EmbeddingRequest),
}

pub(crate) struct TaskEvent {
    /// Of the task, among those that were submitted together.
    pub index: usize,
    pub event: TextEvent,
    /// The counts and times at the end of the step, unless the task ended in it.
    pub so_far: Option<Summary>,
}

/// The events of one request's tasks. Dropping it cancels them.
pub(crate) struct EventReceiver(pub(super) UnboundedReceiver<Result<TaskEvent>>);

impl EventReceiver {
    pub async fn next(&mut self) -> Result<TaskEvent> {
        self.0.recv().await.ok_or(Error::Stopped)?
    }
}

/// The worker's end of one request.
pub(super) struct Client {
    /// Unbounded, so that a slow reader stalls no step and holds no slot. The meter bounds it.
    pub sender: UnboundedSender<Result<TaskEvent>>,
    pub meter: Option<ReplyMeter>,
}

/// Charges a request's lease for its replies as they grow.
pub(crate) struct ReplyMeter {
    pub lease: Lease,
    pub is_streamed: bool,
}

impl ReplyMeter {
    pub(super) fn charge(&self, event: &TextEvent) -> Result<()> {
        let each = if self.is_streamed {
            cost::STREAMED_LOGPROB
        } else {
            cost::WHOLE_LOGPROB
        };
        let (text, logprobs) = match event {
            TextEvent::Token { text, logprobs, .. } => (text.len(), logprobs.as_ref()),
            TextEvent::PromptToken { logprobs, .. } => (0, Some(logprobs)),
            _ => return Ok(()),
        };
        self.lease
            .grow(cost::REPLY_TOKEN + 4 * text + logprobs.map_or(0, |it| (it.top.len() + 1) * each))
    }
}

/// Returns a closure that delivers its result, which the worker runs once the status shows its
/// effect.
pub(super) type EngineCall = Box<dyn FnOnce(&mut TextEngine) -> Box<dyn FnOnce()> + Send>;

pub(super) enum Command {
    Submit {
        tasks: Vec<Task>,
        at: Instant,
        client: Client,
        accepted: oneshot::Sender<Result<()>>,
    },
    Call(EngineCall),
    AbortAll,
    StopWhenIdle,
}
