//! Keeps slow work off the thread that runs the connections.

use crate::error::{ApiError, Kind, Result};

pub async fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| ApiError::new(Kind::Internal, error))?
}
