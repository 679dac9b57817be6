//! A model in memory.

use std::time::{Duration, Instant};

use tracing::info;

use crate::error::{BoxError, StartError};
use crate::model::LoadedModel;
use crate::runtime::{Exit, Runtime};
use crate::worker::{Status, WorkerOptions};

pub(super) struct Resident {
    pub runtime: Runtime,
    exit: Exit,
    load_time: Duration,
    requested_at: Instant,
}

impl Resident {
    /// Its counters continue from `status`.
    pub async fn load(
        load: impl FnOnce() -> Result<LoadedModel, BoxError> + Send + 'static,
        options: WorkerOptions,
        status: Status,
    ) -> Result<Self, StartError> {
        let started = Instant::now();
        let (runtime, exit) = Runtime::load(load, options, status).await?;
        Ok(Self {
            runtime,
            exit,
            load_time: started.elapsed(),
            requested_at: Instant::now(),
        })
    }

    pub fn log_ready(&self) {
        let (model, time) = (self.runtime.model(), self.load_time);
        let calls = model
            .chat()
            .ok()
            .filter(|_| model.generates)
            .map_or("no", |chat| chat.format().name());
        let (name, slots, context) = (model.name(), model.slots, model.context);
        info!(
            "{name} is ready after {time:.1?}: {slots} slots of {context} tokens, {calls} tool calls"
        );
    }

    pub fn has_fault(&self) -> bool {
        self.runtime.fault().is_some()
    }

    /// The model stays in memory while the handle is held, and while it has tasks.
    pub fn acquire(&mut self) -> Runtime {
        self.requested_at = Instant::now();
        self.runtime.clone()
    }

    /// `None` while it is in use.
    pub fn idle_time(&self) -> Option<Duration> {
        let status = self.runtime.status();
        let is_in_use = status.running + status.waiting > 0 || self.runtime.has_other_handles();
        let latest = status
            .stepped_at
            .map_or(self.requested_at, |at| at.max(self.requested_at));
        (!is_in_use).then(|| latest.elapsed())
    }

    /// Returns once its memory is free.
    pub async fn unload(self) {
        self.runtime.worker().stop_when_idle();
        let _ = self.exit.await;
    }
}
