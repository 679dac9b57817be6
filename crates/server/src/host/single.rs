//! The one model of a server, which is loaded afresh after a sleep or a fault.
//!
//! Each load brings everything with it, tokenizer and template included, since the file may have been replaced.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tracing::{error, info};

use super::resident::Resident;
use super::{CHECKS, Load, locked};
use crate::error::{ApiError, Kind, Result};
use crate::worker::{self, Ready};
use crate::{Error, Settings};

/// A model that cannot be loaded after a fault is tried again, each time after twice as long, up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

enum State {
    Starting,
    Awake(Resident),
    /// What was last loaded, to describe the model by.
    Asleep(Arc<Ready>),
    /// The same, with why it is gone and has not come back.
    Failed(Arc<Ready>, ApiError),
}

pub struct Single {
    load: Arc<Mutex<Load>>,
    settings: Arc<Settings>,
    state: Mutex<State>,
    /// Held while the model is loaded or unloaded.
    turn: tokio::sync::Mutex<()>,
}

impl Single {
    pub(super) fn new(load: Load, settings: Arc<Settings>) -> Self {
        let (load, state) = (Arc::new(Mutex::new(load)), Mutex::new(State::Starting));
        Self { load, settings, state, turn: Default::default() }
    }

    /// As it was last loaded. It wakes nothing.
    pub(super) fn latest(&self) -> Result<Arc<Ready>> {
        match &*locked(&self.state) {
            State::Starting => Err(ApiError::new(Kind::Unavailable, "Loading model")),
            State::Awake(Resident { ready, .. }) | State::Asleep(ready) | State::Failed(ready, _) => {
                Ok(ready.clone())
            }
        }
    }

    pub(super) fn health(&self) -> Result<()> {
        self.latest()?;
        match &*locked(&self.state) {
            State::Awake(resident) => resident.ready.worker.health().fault().map_or(Ok(()), Err),
            State::Failed(_, error) => Err(error.clone()),
            State::Starting | State::Asleep(_) => Ok(()),
        }
    }

    pub(super) async fn get(self: &Arc<Self>) -> Result<Arc<Ready>> {
        self.latest()?;
        if let Some(ready) = self.take() {
            return Ok(ready);
        }
        // A client that leaves must not stop this half way.
        let single = self.clone();
        let waking = tokio::spawn(async move { single.wake().await });
        waking.await.map_err(|error| ApiError::new(Kind::Internal, error))?
    }

    /// Ends only if the first load fails.
    pub(super) async fn upkeep(&self) -> Error {
        if let Err(error) = self.start(None).await {
            return error;
        }
        let (mut pause, mut next_try) = (CHECKS, Instant::now());
        loop {
            tokio::time::sleep(CHECKS).await;
            if self.health().is_err() && Instant::now() >= next_try {
                pause = if self.wake().await.is_ok() { CHECKS } else { (2 * pause).min(LONGEST_PAUSE) };
                next_try = Instant::now() + pause;
            }
            let _turn = self.turn.lock().await;
            let Some(patience) = self.settings.sleep_after else { continue };
            if self.unload_if(|resident| resident.idle_time() >= Some(patience)).await {
                info!("the model is unloaded until the next request");
            }
        }
    }

    fn take(&self) -> Option<Arc<Ready>> {
        match &mut *locked(&self.state) {
            State::Awake(resident) if !resident.has_fault() => Some(resident.take()),
            _ => None,
        }
    }

    async fn wake(&self) -> Result<Arc<Ready>> {
        let _turn = self.turn.lock().await;
        if let Some(ready) = self.take() {
            return Ok(ready);
        }
        self.unload_if(|_| true).await;
        self.start(Some(&*self.latest()?)).await.map_err(|cause| {
            let error =
                ApiError::new(Kind::Unavailable, format_args!("cannot load the model again: {cause}"));
            error!("{error}");
            if let State::Failed(_, latest) = &mut *locked(&self.state) {
                *latest = error.clone();
            }
            error
        })
    }

    async fn start(&self, earlier: Option<&Ready>) -> Result<Arc<Ready>, Error> {
        let load = self.load.clone();
        let started = worker::start(move || locked(&load)(), self.settings.clone(), earlier).await?;
        let mut resident = Resident::new(started);
        let ready = resident.take();
        *locked(&self.state) = State::Awake(resident);
        ready.announce();
        Ok(ready)
    }

    async fn unload_if(&self, is_due: impl Fn(&Resident) -> bool) -> bool {
        let earlier = {
            let mut state = locked(&self.state);
            let ready = match &*state {
                State::Awake(resident) if is_due(resident) => resident.ready.clone(),
                _ => return false,
            };
            let next = match ready.worker.health().fault() {
                Some(fault) => State::Failed(ready, fault),
                None => State::Asleep(ready),
            };
            std::mem::replace(&mut *state, next)
        };
        if let State::Awake(resident) = earlier {
            resident.unload().await;
        }
        true
    }
}
