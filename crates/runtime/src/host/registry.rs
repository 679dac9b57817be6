//! Several models, each loaded when a request names it, and unloaded to make room or when idle.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use tracing::info;

use super::options::{CHECK_INTERVAL, HostOptions};
use super::resident::Resident;
use crate::error::{BoxError, Error, Result};
use crate::model::LoadedModel;
use crate::runtime::Runtime;
use crate::threads::{lock, spawn_blocking};
use crate::worker::Status;

const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// With less free memory than this, idle models are unloaded for the sake of busy ones.
const LOW_MEMORY_BYTES: u64 = 128 << 20;

/// The models that can be loaded. Every method may block.
pub trait ModelSource: Send + Sync {
    fn names(&self) -> Vec<String>;

    /// The entry of [`Self::names`] that a request means, or the message to refuse it with.
    fn resolve(&self, name: Option<&str>) -> Result<String, String>;

    /// Whether the memory that is free now holds the whole model.
    fn has_room_for(&self, name: &str) -> Result<bool, BoxError>;

    fn load(&self, name: &str) -> Result<LoadedModel, BoxError>;
}

pub struct RegistryOptions {
    pub source: Arc<dyn ModelSource>,
    pub max_loaded: usize,
    /// Of each model.
    pub slots: usize,
}

pub struct Registry {
    models: RegistryOptions,
    options: HostOptions,
    entries: Mutex<Vec<Entry>>,
    /// Held while a model is being loaded or unloaded, so that free memory can be trusted. It is
    /// fair.
    load_lock: tokio::sync::Mutex<()>,
    loading: Mutex<Option<String>>,
    is_closed: AtomicBool,
}

struct Entry {
    resident: Resident,
    drain_guard: DrainGuard,
}

/// Each task that waits for a model to be unloaded holds a clone. While any does, the model is
/// draining: it finishes its requests, and takes no new ones.
type DrainGuard = Arc<()>;

impl Entry {
    fn name(&self) -> &str {
        self.resident.runtime.model().name()
    }

    fn is_draining(&self) -> bool {
        Arc::strong_count(&self.drain_guard) > 1
    }

    /// A model with a fault ends its requests by itself.
    fn is_drained(&self) -> bool {
        self.resident.idle_time().is_some() || self.resident.has_fault()
    }
}

impl Registry {
    pub(super) fn new(models: RegistryOptions, options: HostOptions) -> Self {
        Self {
            models,
            options,
            entries: Mutex::default(),
            load_lock: Default::default(),
            loading: Mutex::default(),
            is_closed: AtomicBool::new(false),
        }
    }

    pub fn max_loaded(&self) -> usize {
        self.models.max_loaded
    }

    /// Those of the loaded models, and of one more if it may join them.
    pub(super) fn slots(&self) -> usize {
        self.models.slots * self.models.max_loaded.min(lock(&self.entries).len() + 1)
    }

    /// Nothing more is loaded.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }

    pub(super) fn loaded(&self) -> Vec<Runtime> {
        lock(&self.entries)
            .iter()
            .map(|entry| entry.resident.runtime.clone())
            .collect()
    }

    pub fn loading(&self) -> Option<String> {
        lock(&self.loading).clone()
    }

    pub async fn names(&self) -> Result<Vec<String>> {
        let source = self.models.source.clone();
        spawn_blocking(move || source.names()).await
    }

    pub async fn resolve(&self, name: Option<&str>) -> Result<String> {
        // A loaded model outlives its file.
        if let Some(name) =
            name.filter(|&name| lock(&self.entries).iter().any(|it| it.name() == name))
        {
            return Ok(name.into());
        }
        let (source, name) = (self.models.source.clone(), name.map(str::to_owned));
        let refusal = if name.is_some() {
            Error::UnknownModel
        } else {
            Error::ModelRequired
        };
        spawn_blocking(move || source.resolve(name.as_deref()))
            .await?
            .map_err(refusal)
    }

    pub(super) async fn get(self: &Arc<Self>, name: Option<&str>) -> Result<Runtime> {
        let (registry, name) = (self.clone(), self.resolve(name).await?);
        if let Some(runtime) = self.acquire(&name) {
            return Ok(runtime);
        }
        // In a task of its own, so that a client that disconnects does not stop a load half way.
        // The task watches `client`, and starts no load for one that is gone.
        let (mut client, receiver) = oneshot::channel();
        tokio::spawn(async move {
            let result = loop {
                // A model that is being unloaded on request delays only the requests for it.
                let is_busy = |entry: &Entry| {
                    entry.name() == name && entry.is_draining() && !entry.is_drained()
                };
                if !registry
                    .wait_while(|entries| entries.iter().any(is_busy), &mut client)
                    .await
                {
                    return;
                }
                if let Some(runtime) = registry.acquire(&name) {
                    break Ok(runtime);
                }
                let _guard = registry.load_lock.lock().await;
                if let Some(result) = registry.load(&name, &mut client).await.transpose() {
                    break result;
                }
            };
            let _ = client.send(result);
        });
        receiver
            .await
            .map_err(|error| Error::Thread(error.to_string()))?
    }

    /// Returns once its requests have ended and its memory is free.
    pub async fn unload(self: &Arc<Self>, name: Option<&str>) -> Result<()> {
        let (registry, name) = (self.clone(), self.resolve(name).await?);
        let (mut client, receiver) = oneshot::channel();
        tokio::spawn(async move {
            let guard = registry.load_lock.lock().await;
            let draining = registry.start_draining(|entry| entry.name() == name);
            // Other models may load meanwhile.
            drop(guard);
            if let Some(draining) = draining
                && registry.drain(&draining, &mut client).await
            {
                let _guard = registry.load_lock.lock().await;
                registry
                    .remove(
                        |entry| Arc::ptr_eq(&entry.drain_guard, &draining),
                        "on request",
                    )
                    .await;
            }
            let _ = client.send(());
        });
        receiver
            .await
            .map_err(|error| Error::Thread(error.to_string()))
    }

    /// Unloads the models that have a fault, have long been idle, or hold memory that a busy one
    /// needs.
    pub(super) async fn maintain(&self) -> Infallible {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let _guard = self.load_lock.lock().await;
            self.remove_faulty().await;
            if let Some(timeout) = self.options.sleep_after {
                self.remove(
                    |entry| entry.resident.idle_time() >= Some(timeout),
                    "since it is idle",
                )
                .await;
            }
            let is_idle = |entry: &Entry| entry.resident.idle_time().is_some();
            let has_busy = !lock(&self.entries).iter().all(is_idle);
            if has_busy && (self.options.memory_left)().is_some_and(|left| left < LOW_MEMORY_BYTES)
            {
                self.remove(is_idle, "since memory is short").await;
            }
        }
    }

    fn acquire(&self, name: &str) -> Option<Runtime> {
        let mut entries = lock(&self.entries);
        let entry = entries.iter_mut().find(|entry| entry.name() == name)?;
        (!entry.is_draining() && !entry.resident.has_fault()).then(|| entry.resident.acquire())
    }

    /// `None` if the client has disconnected, or must wait again.
    async fn load<T>(
        &self,
        name: &str,
        client: &mut oneshot::Sender<T>,
    ) -> Result<Option<Runtime>> {
        // A lost device can be opened again only once every model has let go of it.
        self.remove_faulty().await;
        self.remove(
            |entry| entry.name() == name && entry.is_draining() && entry.is_drained(),
            "on request",
        )
        .await;
        if client.is_closed() || lock(&self.entries).iter().any(|entry| entry.name() == name) {
            return Ok(self.acquire(name));
        }
        *lock(&self.loading) = Some(name.into());
        let started = self.start(name, client).await;
        *lock(&self.loading) = None;
        let Some(mut resident) = started? else {
            return Ok(None);
        };
        let runtime = resident.acquire();
        // Under the lock, so that whoever reads the line finds the model listed.
        let mut entries = lock(&self.entries);
        resident.log_ready();
        entries.push(Entry {
            resident,
            drain_guard: DrainGuard::default(),
        });
        Ok(Some(runtime))
    }

    /// Evicts the model that has been idle longest, or else the first to become idle. Meanwhile one
    /// of them drains, so that busy models cannot keep another out for ever.
    async fn start<T>(
        &self,
        name: &str,
        client: &mut oneshot::Sender<T>,
    ) -> Result<Option<Resident>> {
        let failed = |cause: String| Error::Load {
            name: name.into(),
            cause,
        };
        // Asking for room opens the file, so a damaged one fails before anything is evicted.
        loop {
            let (source, own) = (self.models.source.clone(), name.to_owned());
            let has_room = spawn_blocking(move || source.has_room_for(&own)).await?;
            let has_room = has_room.map_err(|cause| failed(cause.to_string()))?;
            let is_below_max = lock(&self.entries).len() < self.models.max_loaded;
            let Some(_draining) = self.start_draining(|_| !(has_room && is_below_max)) else {
                break;
            };
            if !self
                .wait_while(|entries| !entries.iter().any(Entry::is_drained), client)
                .await
            {
                return Ok(None);
            }
            self.remove(Entry::is_drained, &format!("to make room for {name}"))
                .await;
        }
        if self.is_closed.load(Ordering::Relaxed) {
            return Err(Error::Stopped);
        }
        let (source, own) = (self.models.source.clone(), name.to_owned());
        let loaded = Resident::load(
            move || source.load(&own),
            self.options.worker,
            Status::default(),
        )
        .await;
        loaded.map(Some).map_err(|cause| failed(cause.to_string()))
    }

    /// Picks the candidate that has been idle longest, if there is one.
    fn start_draining(&self, is_candidate: impl Fn(&Entry) -> bool) -> Option<DrainGuard> {
        let entries = lock(&self.entries);
        longest_idle(&entries, is_candidate).map(|index| entries[index].drain_guard.clone())
    }

    /// A draining model keeps its entry, so that it is listed and measured, and its requests can be
    /// aborted.
    async fn drain<T>(&self, guard: &DrainGuard, client: &mut oneshot::Sender<T>) -> bool {
        let is_busy = |entry: &Entry| Arc::ptr_eq(&entry.drain_guard, guard) && !entry.is_drained();
        self.wait_while(|entries| entries.iter().any(is_busy), client)
            .await
    }

    /// False if the client has disconnected.
    async fn wait_while<T>(
        &self,
        holds: impl Fn(&[Entry]) -> bool,
        client: &mut oneshot::Sender<T>,
    ) -> bool {
        while !client.is_closed() && holds(&lock(&self.entries)) {
            let _ = tokio::time::timeout(DRAIN_CHECK_INTERVAL, client.closed()).await;
        }
        !client.is_closed()
    }

    async fn remove_faulty(&self) {
        while self
            .remove(|entry| entry.resident.has_fault(), "after a fault")
            .await
        {}
    }

    /// Unloads the candidate that has been idle longest, and says whether there was one.
    async fn remove(&self, is_candidate: impl Fn(&Entry) -> bool, reason: &str) -> bool {
        let entry = {
            let mut entries = lock(&self.entries);
            longest_idle(&entries, is_candidate).map(|index| entries.remove(index))
        };
        let Some(entry) = entry else { return false };
        let name = entry.name().to_owned();
        entry.resident.unload().await;
        info!("{name} is unloaded {reason}");
        true
    }
}

fn longest_idle(entries: &[Entry], is_candidate: impl Fn(&Entry) -> bool) -> Option<usize> {
    let candidates = entries
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, entry)| is_candidate(entry));
    candidates
        .max_by_key(|(_, entry)| (entry.resident.idle_time(), entry.is_draining()))
        .map(|(index, _)| index)
}
