//! Several models, each loaded when a request names it and unloaded to make room or when idle.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use tracing::info;

use super::resident::Resident;
use super::{CHECKS, locked};
use crate::error::{ApiError, Kind, Result};
use crate::worker::{self, Ready};
use crate::{LoadError, Loaded, Settings, aside};

const DRAIN_CHECKS: Duration = Duration::from_millis(10);
/// With less memory than this left, idle models make way for busy ones.
const SHORT_OF_MEMORY: u64 = 128 << 20;

/// The models that can be loaded. Every method may block.
pub trait Library: Send + Sync {
    /// As they are now.
    fn names(&self) -> Vec<String>;

    /// The entry of [`Self::names`] that a request means, or what to tell it.
    fn resolve(&self, name: Option<&str>) -> Result<String, String>;

    /// Whether the memory that is free now holds the whole model.
    fn has_room_for(&self, name: &str) -> Result<bool, LoadError>;

    fn load(&self, name: &str) -> Result<Loaded, LoadError>;
}

pub struct Folder {
    pub library: Arc<dyn Library>,
    pub most_loaded: usize,
    /// Of each model.
    pub slots: usize,
}

pub struct Shelf {
    folder: Folder,
    settings: Arc<Settings>,
    residents: Mutex<Vec<Entry>>,
    /// Held while a model is loaded or unloaded, so that free memory can be trusted. Waiters go in order.
    turn: tokio::sync::Mutex<()>,
    loading: Mutex<Option<String>>,
    is_closed: AtomicBool,
}

struct Entry {
    resident: Resident,
    /// Each who waits for the model to leave holds a clone. Until they all give up, it takes no new request.
    notice: Notice,
}

type Notice = Arc<()>;

impl Entry {
    fn name(&self) -> &str {
        self.resident.ready.model.name()
    }

    fn is_leaving(&self) -> bool {
        Arc::strong_count(&self.notice) > 1
    }

    /// A model with a fault ends its requests by itself.
    fn is_drained(&self) -> bool {
        self.resident.idle_time().is_some() || self.resident.has_fault()
    }
}

impl Shelf {
    pub(super) fn new(folder: Folder, settings: Arc<Settings>) -> Self {
        Self {
            folder,
            settings,
            residents: Mutex::default(),
            turn: Default::default(),
            loading: Mutex::default(),
            is_closed: AtomicBool::new(false),
        }
    }

    pub fn most_loaded(&self) -> usize {
        self.folder.most_loaded
    }

    /// Those of the loaded models, and of one more if it may join them.
    pub(super) fn slots(&self) -> usize {
        self.folder.slots * self.folder.most_loaded.min(locked(&self.residents).len() + 1)
    }

    /// Nothing more is loaded.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }

    pub(super) fn loaded(&self) -> Vec<Arc<Ready>> {
        locked(&self.residents).iter().map(|entry| entry.resident.ready.clone()).collect()
    }

    pub fn loading(&self) -> Option<String> {
        locked(&self.loading).clone()
    }

    pub async fn names(&self) -> Result<Vec<String>> {
        let library = self.folder.library.clone();
        aside(move || Ok(library.names())).await
    }

    pub async fn resolve(&self, name: Option<&str>) -> Result<String> {
        // A loaded model outlives its file.
        if let Some(name) = name.filter(|&name| locked(&self.residents).iter().any(|it| it.name() == name)) {
            return Ok(name.into());
        }
        let (library, name) = (self.folder.library.clone(), name.map(str::to_owned));
        let kind = if name.is_some() { Kind::NotFound } else { Kind::Invalid };
        let refusal = move |problem| ApiError::new(kind, problem).about("model");
        aside(move || library.resolve(name.as_deref()).map_err(refusal)).await
    }

    pub(super) async fn get(self: &Arc<Self>, name: Option<&str>) -> Result<Arc<Ready>> {
        let (shelf, name) = (self.clone(), self.resolve(name).await?);
        if let Some(ready) = self.take(&name) {
            return Ok(ready);
        }
        // A client that leaves must not stop this half way, and one that has left needs nothing loaded.
        let (mut answer, answered) = oneshot::channel();
        tokio::spawn(async move {
            let result = loop {
                // A model that is being unloaded on request holds up only those who ask for it.
                let is_busy =
                    |entry: &Entry| entry.name() == name && entry.is_leaving() && !entry.is_drained();
                if !shelf.wait_while(|entries| entries.iter().any(is_busy), &mut answer).await {
                    return;
                }
                if let Some(ready) = shelf.take(&name) {
                    break Ok(ready);
                }
                let _turn = shelf.turn.lock().await;
                if let Some(result) = shelf.load(&name, &mut answer).await.transpose() {
                    break result;
                }
            };
            let _ = answer.send(result);
        });
        answered.await.map_err(|error| ApiError::new(Kind::Internal, error))?
    }

    /// Returns once its requests have ended and its memory is free.
    pub async fn unload(self: &Arc<Self>, name: Option<&str>) -> Result<()> {
        let (shelf, name) = (self.clone(), self.resolve(name).await?);
        let (mut answer, answered) = oneshot::channel();
        tokio::spawn(async move {
            let turn = shelf.turn.lock().await;
            let notice = shelf.give_notice(|entry| entry.name() == name);
            // Other models may load meanwhile.
            drop(turn);
            if let Some(notice) = notice
                && shelf.drain(&notice, &mut answer).await
            {
                let _turn = shelf.turn.lock().await;
                shelf.remove(|entry| Arc::ptr_eq(&entry.notice, &notice), "on request").await;
            }
            let _ = answer.send(());
        });
        answered.await.map_err(|error| ApiError::new(Kind::Internal, error))
    }

    /// Unloads the models that have a fault, have long been idle, or hold memory that a busy one needs.
    pub(super) async fn upkeep(&self) -> Infallible {
        loop {
            tokio::time::sleep(CHECKS).await;
            let _turn = self.turn.lock().await;
            self.remove_faulty().await;
            if let Some(patience) = self.settings.sleep_after {
                self.remove(|entry| entry.resident.idle_time() >= Some(patience), "since it is idle").await;
            }
            let is_idle = |entry: &Entry| entry.resident.idle_time().is_some();
            let has_busy = !locked(&self.residents).iter().all(is_idle);
            if has_busy && (self.settings.memory_left)().is_some_and(|left| left < SHORT_OF_MEMORY) {
                self.remove(is_idle, "since memory is short").await;
            }
        }
    }

    fn take(&self, name: &str) -> Option<Arc<Ready>> {
        let mut residents = locked(&self.residents);
        let entry = residents.iter_mut().find(|entry| entry.name() == name)?;
        (!entry.is_leaving() && !entry.resident.has_fault()).then(|| entry.resident.take())
    }

    /// `None` if the client has left, or must wait again.
    async fn load<T>(&self, name: &str, client: &mut oneshot::Sender<T>) -> Result<Option<Arc<Ready>>> {
        // A lost device can be opened again only once every model has let go of it.
        self.remove_faulty().await;
        self.remove(|entry| entry.name() == name && entry.is_leaving() && entry.is_drained(), "on request")
            .await;
        if client.is_closed() || locked(&self.residents).iter().any(|entry| entry.name() == name) {
            return Ok(self.take(name));
        }
        *locked(&self.loading) = Some(name.into());
        let started = self.start(name, client).await;
        *locked(&self.loading) = None;
        let Some(mut resident) = started? else { return Ok(None) };
        let ready = resident.take();
        locked(&self.residents).push(Entry { resident, notice: Notice::default() });
        ready.announce();
        Ok(Some(ready))
    }

    /// The model that has been idle longest makes way, or else the first to become idle. Meanwhile one of them
    /// takes no new request, so that busy models cannot keep another out.
    async fn start<T>(&self, name: &str, client: &mut oneshot::Sender<T>) -> Result<Option<Resident>> {
        let failed = |cause: String| ApiError::new(Kind::ModelFailed, format!("cannot load {name}: {cause}"));
        // Room is asked for first, so that a damaged file unloads nothing.
        loop {
            let (library, own) = (self.folder.library.clone(), name.to_owned());
            let has_room = aside(move || Ok(library.has_room_for(&own))).await?;
            let has_room = has_room.map_err(|cause| failed(cause.to_string()))?;
            let has_place = locked(&self.residents).len() < self.folder.most_loaded;
            let Some(_notice) = self.give_notice(|_| !(has_room && has_place)) else { break };
            if !self.wait_while(|entries| !entries.iter().any(Entry::is_drained), client).await {
                return Ok(None);
            }
            self.remove(Entry::is_drained, &format!("to make room for {name}")).await;
        }
        if self.is_closed.load(Ordering::Relaxed) {
            return Err(worker::stopping());
        }
        let (library, own) = (self.folder.library.clone(), name.to_owned());
        let started = worker::start(move || library.load(&own), self.settings.clone(), None).await;
        started.map(|started| Some(Resident::new(started))).map_err(|cause| failed(cause.to_string()))
    }

    /// To the candidate that has been idle longest, if there is one.
    fn give_notice(&self, is_candidate: impl Fn(&Entry) -> bool) -> Option<Notice> {
        let residents = locked(&self.residents);
        longest_idle(&residents, is_candidate).map(|index| residents[index].notice.clone())
    }

    /// Until then it stays a resident, so that it is listed and measured, and its requests can be ended.
    async fn drain<T>(&self, notice: &Notice, client: &mut oneshot::Sender<T>) -> bool {
        let is_busy = |entry: &Entry| Arc::ptr_eq(&entry.notice, notice) && !entry.is_drained();
        self.wait_while(|entries| entries.iter().any(is_busy), client).await
    }

    /// False if the client has left.
    async fn wait_while<T>(&self, holds: impl Fn(&[Entry]) -> bool, client: &mut oneshot::Sender<T>) -> bool {
        while !client.is_closed() && holds(&locked(&self.residents)) {
            let _ = tokio::time::timeout(DRAIN_CHECKS, client.closed()).await;
        }
        !client.is_closed()
    }

    async fn remove_faulty(&self) {
        while self.remove(|entry| entry.resident.has_fault(), "after a fault").await {}
    }

    /// Unloads the candidate that has been idle longest, and says whether there was one.
    async fn remove(&self, is_candidate: impl Fn(&Entry) -> bool, reason: &str) -> bool {
        let entry = {
            let mut residents = locked(&self.residents);
            longest_idle(&residents, is_candidate).map(|index| residents.remove(index))
        };
        let Some(entry) = entry else { return false };
        let line = format!("{} is unloaded {reason}", entry.name());
        entry.resident.unload().await;
        info!("{line}");
        true
    }
}

fn longest_idle(entries: &[Entry], is_candidate: impl Fn(&Entry) -> bool) -> Option<usize> {
    let candidates = entries.iter().enumerate().rev().filter(|(_, entry)| is_candidate(entry));
    candidates
        .max_by_key(|(_, entry)| (entry.resident.idle_time(), entry.is_leaving()))
        .map(|(index, _)| index)
}
