//! A server's only model, which is loaded again after a sleep or a fault.
//!
//! Each load includes the tokenizer and the template, since the file may have been replaced.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tracing::{error, info};

use super::options::{CHECK_INTERVAL, HostOptions};
use super::resident::Resident;
use crate::error::{BoxError, Error, Result, StartError};
use crate::model::LoadedModel;
use crate::runtime::Runtime;
use crate::threads::lock;
use crate::worker::Status;

/// A model that cannot be loaded after a fault is retried with exponential backoff, up to this.
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// It is called again after a sleep or a fault.
pub type Load = Box<dyn FnMut() -> Result<LoadedModel, BoxError> + Send>;

enum State {
    Starting,
    Awake(Resident),
    /// The handle of the latest load, which still describes the model.
    Asleep(Runtime),
    /// The same, with why the model is gone and has not come back.
    Failed(Runtime, Error),
}

pub struct Single {
    load: Arc<Mutex<Load>>,
    options: HostOptions,
    state: Mutex<State>,
    /// Held while the model is being loaded or unloaded.
    load_lock: tokio::sync::Mutex<()>,
}

impl Single {
    pub(super) fn new(load: Load, options: HostOptions) -> Self {
        let (load, state) = (Arc::new(Mutex::new(load)), Mutex::new(State::Starting));
        Self {
            load,
            options,
            state,
            load_lock: Default::default(),
        }
    }

    /// As it was last loaded. It wakes nothing.
    pub(super) fn latest(&self) -> Result<Runtime> {
        match &*lock(&self.state) {
            State::Starting => Err(Error::Loading),
            State::Awake(Resident { runtime, .. })
            | State::Asleep(runtime)
            | State::Failed(runtime, _) => Ok(runtime.clone()),
        }
    }

    pub(super) fn health(&self) -> Result<()> {
        match &*lock(&self.state) {
            State::Starting => Err(Error::Loading),
            State::Awake(resident) => resident.runtime.fault().map_or(Ok(()), Err),
            State::Asleep(_) => Ok(()),
            State::Failed(_, error) => Err(error.clone()),
        }
    }

    pub(super) async fn get(self: &Arc<Self>) -> Result<Runtime> {
        self.latest()?;
        if let Some(runtime) = self.acquire() {
            return Ok(runtime);
        }
        // In a task of its own, so that a client that disconnects does not stop it half way.
        let single = self.clone();
        let waking = tokio::spawn(async move { single.wake().await });
        waking
            .await
            .map_err(|error| Error::Thread(error.to_string()))?
    }

    /// Ends only if the first load fails.
    pub(super) async fn maintain(&self) -> StartError {
        if let Err(error) = self.start(Status::default()).await {
            return error;
        }
        let (mut backoff, mut next_try) = (CHECK_INTERVAL, Instant::now());
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            if self.health().is_err() && Instant::now() >= next_try {
                let is_back = self.wake().await.is_ok();
                backoff = if is_back {
                    CHECK_INTERVAL
                } else {
                    (2 * backoff).min(MAX_BACKOFF)
                };
                next_try = Instant::now() + backoff;
            }
            let _guard = self.load_lock.lock().await;
            let Some(timeout) = self.options.sleep_after else {
                continue;
            };
            if self
                .unload_if(|resident| resident.idle_time() >= Some(timeout))
                .await
            {
                info!("the model is unloaded until the next request");
            }
        }
    }

    fn acquire(&self) -> Option<Runtime> {
        match &mut *lock(&self.state) {
            State::Awake(resident) if !resident.has_fault() => Some(resident.acquire()),
            _ => None,
        }
    }

    async fn wake(&self) -> Result<Runtime> {
        let _guard = self.load_lock.lock().await;
        if let Some(runtime) = self.acquire() {
            return Ok(runtime);
        }
        self.unload_if(|_| true).await;
        let status = self.latest()?.status();
        self.start(status).await.map_err(|cause| {
            let error = Error::Reload(cause.to_string());
            error!("{error}");
            if let State::Failed(_, latest) = &mut *lock(&self.state) {
                *latest = error.clone();
            }
            error
        })
    }

    async fn start(&self, status: Status) -> Result<Runtime, StartError> {
        let load = self.load.clone();
        let mut resident =
            Resident::load(move || lock(&load)(), self.options.worker, status).await?;
        let runtime = resident.acquire();
        // Under the lock, so that whoever reads the line finds the model awake.
        let mut state = lock(&self.state);
        resident.log_ready();
        *state = State::Awake(resident);
        Ok(runtime)
    }

    async fn unload_if(&self, is_due: impl Fn(&Resident) -> bool) -> bool {
        let earlier = {
            let mut state = lock(&self.state);
            let runtime = match &*state {
                State::Awake(resident) if is_due(resident) => resident.runtime.clone(),
                _ => return false,
            };
            let next = match runtime.fault() {
                Some(fault) => State::Failed(runtime, fault),
                None => State::Asleep(runtime),
            };
            std::mem::replace(&mut *state, next)
        };
        if let State::Awake(resident) = earlier {
            resident.unload().await;
        }
        true
    }
}
