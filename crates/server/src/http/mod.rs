//! Connections, routes, and what stands between a client and the model.

mod access;
mod body;
mod connections;
mod gate;
mod handlers;
mod intake;
mod listener;
mod markdown;
mod page;
mod patient;
mod routes;
mod signals;
mod state;
mod stream;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use guanaco_runtime::Host;
use guanaco_runtime::budget::Budget;
use tokio::sync::watch;

pub use access::Access;
pub use intake::Lanes;
pub use listener::Listener;
pub use signals::StopSignals;

use crate::Settings;
use crate::error::{ApiError, Kind, Result};

type Shared = State<Arc<Server>>;

/// What all requests share.
pub struct Server {
    settings: Arc<Settings>,
    is_loopback: bool,
    host: Host,
    budget: Arc<Budget>,
    lanes: Lanes,
    /// How many requests have a [`Place`].
    admitted: watch::Sender<usize>,
}

/// A request's place among those that run or wait. Dropping it makes room for another.
struct Place(Arc<Server>);

impl Drop for Place {
    fn drop(&mut self) {
        self.0.admitted.send_modify(|count| *count -= 1);
    }
}

impl Server {
    pub fn new(settings: Arc<Settings>, host: Host, is_loopback: bool) -> Self {
        let budget = Budget::new(settings.request_memory, settings.memory_left);
        Self { settings, is_loopback, host, budget, lanes: Lanes::new(), admitted: watch::Sender::new(0) }
    }

    fn admit(self: &Arc<Self>) -> Result<Place> {
        let max_queue = self.settings.max_queue;
        let limit = self.host.slots()?.saturating_add(max_queue);
        let has_room = self.admitted.send_if_modified(|count| {
            let has_room = *count < limit;
            *count += usize::from(has_room);
            has_room
        });
        if !has_room {
            let problem = format!("every slot is busy and {max_queue} requests are waiting; try again later");
            return Err(ApiError::new(Kind::QueueFull, problem));
        }
        Ok(Place(self.clone()))
    }

    /// Returns once no request has had a place for this long.
    async fn idle_for(&self, time: Duration) {
        let mut admitted = self.admitted.subscribe();
        loop {
            let _ = admitted.wait_for(|&count| count == 0).await;
            if tokio::time::timeout(time, admitted.changed()).await.is_err() {
                return;
            }
        }
    }
}

fn json_response(body: &impl Display) -> Response {
    json_text_response(body.to_string().into())
}

fn json_text_response(text: Bytes) -> Response {
    ([(header::CONTENT_TYPE, "application/json; charset=utf-8")], text).into_response()
}

fn parameter(query: Option<&str>, name: &str) -> Option<String> {
    let value = query?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
    Some(percent_encoding::percent_decode_str(&value.replace('+', " ")).decode_utf8_lossy().into())
}
