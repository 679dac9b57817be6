//! Reads and parses one request, within its share of memory and of the helper threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::body::Body;
use guanaco_runtime::budget::Lease;
use guanaco_runtime::{ModelInfo, RequestContext, Runtime};
use serde_json::Value;

use super::body;
use super::server::Server;
use crate::cost;
use crate::error::{ApiError, Kind, Result};
use crate::field::Field;
use crate::threads::spawn_blocking;

/// A response whose share is this many times a body's size takes about as long to write as that
/// does to tokenize.
const WRITTEN_PER_READ: usize = 128;

/// Dropping it, as happens when the client disconnects, cancels the work that it has started.
pub struct Intake<'a> {
    server: &'a Server,
    pub context: RequestContext,
    size: usize,
    /// What the body takes only until the request is prepared.
    transient_bytes: usize,
}

impl Drop for Intake<'_> {
    fn drop(&mut self) {
        self.context.cancelled.store(true, Ordering::Relaxed);
    }
}

impl<'a> Intake<'a> {
    /// Reads a body as JSON.
    pub async fn start(server: &'a Server, body: Body) -> Result<(Self, Value)> {
        let (bytes, lease) = body::read(body, server.settings.timeout, &server.budget).await?;
        let size = bytes.len();
        let context = RequestContext {
            lease,
            cancelled: Arc::new(AtomicBool::new(false)),
        };
        let mut intake = Self {
            server,
            context,
            size,
            transient_bytes: 0,
        };
        let lease = intake.lease().clone();
        let (body, values) = intake
            .run(size, move || {
                lease.add(size * (cost::BODY_BYTE - 1))?;
                let mut bytes = body::decode(bytes)?;
                let values = body::precheck(&mut bytes)?;
                lease.add(values)?;
                Ok((body::parse(&bytes)?, values))
            })
            .await?;
        intake.transient_bytes = size * (cost::BODY_BYTE - cost::KEPT_BODY_BYTE) + values;
        Ok((intake, body))
    }

    pub fn lease(&self) -> &Lease {
        &self.context.lease
    }

    /// Reads the body for the model that it names, or else for the one that the query does.
    pub async fn parse<T: Send + 'static>(
        &self,
        body: Value,
        in_query: Option<&str>,
        read: impl FnOnce(&Field<'_>, &ModelInfo) -> Result<T> + Send + 'static,
    ) -> Result<(T, Runtime)> {
        let runtime = self
            .server
            .host
            .get(body["model"].as_str().or(in_query))
            .await?;
        let (handle, context) = (runtime.clone(), self.context.clone());
        let parsed = self
            .run(self.size, move || {
                read(
                    &Field {
                        context: Some(&context),
                        ..Field::root(&body)
                    },
                    handle.model(),
                )
            })
            .await?;
        Ok((parsed, runtime))
    }

    /// Gives back what the body took, once nothing is left of it but the prepared request.
    pub fn release_body(&self) {
        self.lease().release(self.transient_bytes);
    }

    /// Writes a response, which may be far larger than its request.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(self.lease().bytes() / WRITTEN_PER_READ, work)
            .await
    }

    /// Runs `work` away from the thread that runs the connections. It holds its share even if the
    /// client disconnects.
    async fn run<T: Send + 'static>(
        &self,
        size: usize,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.server.lanes.for_body(size).acquire_owned().await;
        let held = (
            permit.map_err(|error| ApiError::new(Kind::Internal, error))?,
            self.lease().clone(),
        );
        spawn_blocking(move || {
            let _held = held;
            work()
        })
        .await
    }
}
