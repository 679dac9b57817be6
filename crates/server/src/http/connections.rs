//! Keeps silent connections from using up the files that the process may open.

use std::time::Duration;

use tokio::sync::watch;

/// Connections beyond those that `--max-queue` lets wait.
const EXTRA_CONNECTIONS: usize = 4096;
/// Files that are left for models, saved slots and drivers.
const OTHER_FILES: usize = 128;
/// Time enough for a new connection to send its request.
const GRACE: Duration = Duration::from_millis(250);

pub struct Connections {
    limit: usize,
    open: watch::Sender<usize>,
    /// Changes only when the limit is reached or left, so that connections are seldom woken.
    is_full: watch::Sender<bool>,
}

impl Connections {
    /// Raises the soft limit on open files, which is often a mere 256 or 1,024.
    pub fn new(max_queue: usize) -> Self {
        let wanted = max_queue.saturating_add(EXTRA_CONNECTIONS + OTHER_FILES);
        let files =
            rlimit::increase_nofile_limit(wanted as u64).map_or(wanted, |files| files as usize);
        let files = files.min(wanted);
        let limit = files - OTHER_FILES.min(files / 2);
        Self {
            limit,
            open: watch::Sender::new(0),
            is_full: watch::Sender::new(false),
        }
    }

    /// Waits until another connection may be accepted, and has the idle ones closed meanwhile.
    pub async fn wait_for_room(&self) {
        if *self.open.borrow() >= self.limit {
            self.is_full.send_replace(true);
            let _ = self
                .open
                .subscribe()
                .wait_for(|&open| open < self.limit)
                .await;
            self.is_full.send_replace(false);
        }
    }

    pub fn add(&self) -> Connection {
        self.open.send_modify(|open| *open += 1);
        Connection {
            open: self.open.clone(),
            is_full: self.is_full.subscribe(),
        }
    }
}

/// Counts until it is dropped.
pub struct Connection {
    open: watch::Sender<usize>,
    is_full: watch::Receiver<bool>,
}

impl Connection {
    /// Resolves when it should close as soon as it has no request under way.
    pub async fn should_close(&mut self) {
        tokio::time::sleep(GRACE).await;
        let _ = self.is_full.wait_for(|&is_full| is_full).await;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.open.send_modify(|open| *open -= 1);
    }
}
