//! Sends commands to the worker.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Instant;

use guanaco_engine::TextEngine;
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::oneshot;

use super::status::Status;
use super::task::{Client, Command, EventReceiver, ReplyMeter, Task};
use crate::error::{Error, Result};
use crate::health::Health;
use crate::threads::lock;

pub(crate) struct WorkerHandle {
    pub(super) commands: mpsc::Sender<Command>,
    pub(super) status: Arc<Mutex<Status>>,
    pub(super) health: Arc<Health>,
}

impl WorkerHandle {
    /// Queues all of the tasks, or none.
    pub async fn submit(
        &self,
        tasks: Vec<Task>,
        meter: Option<ReplyMeter>,
    ) -> Result<EventReceiver> {
        let ((sender, receiver), (accepted, result)) = (unbounded_channel(), oneshot::channel());
        let client = Client { sender, meter };
        let _ = self.commands.send(Command::Submit {
            tasks,
            at: Instant::now(),
            client,
            accepted,
        });
        result
            .await
            .map_err(|_| self.exit_reason())?
            .map(|()| EventReceiver(receiver))
    }

    /// Runs `call` between two steps.
    pub async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut TextEngine) -> T + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        let _ = self.commands.send(Command::Call(Box::new(|engine| {
            let result = call(engine);
            Box::new(|| drop(sender.send(result)))
        })));
        receiver.await.map_err(|_| self.exit_reason())
    }

    /// Ends every task with an error.
    pub fn abort_all(&self) {
        let _ = self.commands.send(Command::AbortAll);
    }

    /// Frees the model once its tasks have ended.
    pub fn stop_when_idle(&self) {
        let _ = self.commands.send(Command::StopWhenIdle);
    }

    pub fn fault(&self) -> Option<Error> {
        self.health.fault()
    }

    pub fn status(&self) -> Status {
        lock(&self.status).clone()
    }

    fn exit_reason(&self) -> Error {
        self.fault().unwrap_or(Error::Stopped)
    }
}
