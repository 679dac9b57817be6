//! When a host unloads its models.

use std::time::Duration;

use crate::worker::WorkerOptions;

/// How often models are checked for idleness and faults.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct HostOptions {
    /// How long a model stays in memory with nothing to do.
    pub sleep_after: Option<Duration>,
    /// The bytes that the process can still allocate, if the system says.
    pub memory_left: fn() -> Option<u64>,
    pub worker: WorkerOptions,
}
