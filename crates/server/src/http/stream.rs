//! A reply as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderName, header};
use axum::response::{IntoResponse, Response};
use guanaco_runtime::Generation;
use guanaco_runtime::budget::Lease;
use tokio::time::{Instant, timeout_at};

use super::server::Permit;
use crate::api::{Encoder, SseBuffer};

const HEADERS: [(HeaderName, &str); 3] = [
    (header::CONTENT_TYPE, "text/event-stream"),
    (header::CACHE_CONTROL, "no-cache"),
    // Keeps nginx from holding events back.
    (HeaderName::from_static("x-accel-buffering"), "no"),
];

struct Stream {
    generation: Generation,
    encoder: Box<dyn Encoder>,
    ping_interval: Option<Duration>,
    _held: (Permit, Lease),
}

/// The body owns the generation, so a client that leaves ends it.
pub fn respond(
    generation: Generation,
    encoder: Box<dyn Encoder>,
    ping_interval: Option<Duration>,
    held: (Permit, Lease),
) -> Response {
    let stream = Stream {
        generation,
        encoder,
        ping_interval,
        _held: held,
    };
    let pieces = futures_util::stream::unfold(Some(stream), async |stream| {
        let (mut stream, mut events) = (stream?, SseBuffer::default());
        let goes_on = stream.advance(&mut events).await;
        Some((Ok::<_, Infallible>(events.0), goes_on.then_some(stream)))
    });
    (HEADERS, Body::from_stream(pieces)).into_response()
}

impl Stream {
    /// Waits until there is something to send. Returns whether more will follow.
    async fn advance(&mut self, events: &mut SseBuffer) -> bool {
        let ping_at = self.ping_interval.map(|interval| Instant::now() + interval);
        while events.0.is_empty() {
            let next = match ping_at {
                Some(deadline) => timeout_at(deadline, self.generation.next()).await,
                None => Ok(self.generation.next().await),
            };
            match next {
                Err(_) => self.encoder.ping(events),
                Ok(Ok(Some(step))) => self.encoder.update(&step, events),
                Ok(Ok(None)) => {
                    self.encoder.finish(self.generation.choices(), events);
                    return false;
                }
                Ok(Err(error)) => {
                    self.encoder.fail(&error.into(), events);
                    return false;
                }
            }
        }
        true
    }
}
