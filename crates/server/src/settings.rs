//! How the server listens, and what it offers.

use std::path::PathBuf;
use std::time::Duration;

use crate::access::Access;

pub struct Settings {
    pub host: String,
    /// Zero takes a free one.
    pub port: u16,
    /// Goes in front of every route. Empty, or a path with no slash at its end.
    pub prefix: String,
    pub access: Access,
    pub has_page: bool,
    pub has_slots: bool,
    pub has_metrics: bool,
    /// The only folder that slots are saved in and restored from.
    pub slot_folder: Option<PathBuf>,
    /// How many requests may wait for a slot.
    pub max_queue: usize,
    /// The bytes that all requests may take together.
    pub request_memory: usize,
    /// The bytes that the process can still take, if the system says.
    pub memory_left: fn() -> Option<u64>,
    /// How long a client may neither send nor read.
    pub timeout: Duration,
    /// How long a stream may be silent.
    pub ping_interval: Option<Duration>,
    /// How long a model stays in memory with nothing to do.
    pub sleep_after: Option<Duration>,
}
