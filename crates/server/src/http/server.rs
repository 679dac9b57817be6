//! What all requests share, and the bound on how many are admitted.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::routing::MethodRouter;
use guanaco_runtime::Host;
use guanaco_runtime::budget::Budget;
use tokio::sync::watch;

use super::lanes::Lanes;
use super::markdown::MarkdownWorker;
use crate::error::{ApiError, Kind, Result};
use crate::settings::Settings;

pub type Shared = State<Arc<Server>>;
pub type Route = MethodRouter<Arc<Server>>;

pub struct Server {
    pub(super) settings: Arc<Settings>,
    pub(super) is_loopback: bool,
    pub(super) host: Host,
    pub(super) budget: Arc<Budget>,
    pub(super) lanes: Lanes,
    pub(super) markdown: MarkdownWorker,
    /// How many requests have a [`Permit`].
    admitted: watch::Sender<usize>,
}

/// Held by each request that runs or waits. Dropping it makes room for another.
pub struct Permit(Arc<Server>);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.admitted.send_modify(|count| *count -= 1);
    }
}

impl Server {
    pub fn new(settings: Arc<Settings>, host: Host, is_loopback: bool) -> Self {
        let budget = Budget::new(settings.request_memory, settings.memory_left);
        Self {
            settings,
            is_loopback,
            host,
            budget,
            lanes: Lanes::new(),
            markdown: MarkdownWorker::default(),
            admitted: watch::Sender::new(0),
        }
    }

    pub(super) fn admit(self: &Arc<Self>) -> Result<Permit> {
        let max_queue = self.settings.max_queue;
        let limit = self.host.slots()?.saturating_add(max_queue);
        let has_room = self.admitted.send_if_modified(|count| {
            let has_room = *count < limit;
            *count += usize::from(has_room);
            has_room
        });
        if !has_room {
            let problem =
                format!("every slot is busy and {max_queue} requests are waiting; try again later");
            return Err(ApiError::new(Kind::QueueFull, problem));
        }
        Ok(Permit(self.clone()))
    }

    /// Returns once no request has held a permit for this long.
    pub(super) async fn idle_for(&self, time: Duration) {
        let mut admitted = self.admitted.subscribe();
        loop {
            let _ = admitted.wait_for(|&count| count == 0).await;
            if tokio::time::timeout(time, admitted.changed())
                .await
                .is_err()
            {
                return;
            }
        }
    }
}
