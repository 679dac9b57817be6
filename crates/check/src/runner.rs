//! Runs cases one after another, so that a panic or a hang is a failure like any other.

use std::any::Any;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fmt, thread};

use guanaco_graph::Backend;

use crate::{Case, Outcome};

/// Shader compilers recurse deeply.
const STACK_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub ok: usize,
    pub failed: usize,
    pub unsupported: usize,
    /// Those that came after a hang.
    pub not_run: usize,
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} ok, {} failed, {} unsupported",
            self.ok, self.failed, self.unsupported
        )?;
        if self.not_run > 0 {
            write!(f, ", {} not run after a hang", self.not_run)
        } else {
            Ok(())
        }
    }
}

pub struct Runner {
    device: Arc<dyn Backend>,
    time_limit: Duration,
    counts: Counts,
    hung: bool,
}

impl Runner {
    /// `time_limit` is for each case, with its compiling and the reference's share.
    pub fn new(device: Arc<dyn Backend>, time_limit: Duration) -> Self {
        Self {
            device,
            time_limit,
            counts: Counts::default(),
            hung: false,
        }
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub(crate) fn has_hung(&self) -> bool {
        self.hung
    }

    /// `mode` is [`Case::test`], [`Case::support`] or [`Case::perf`].
    ///
    /// A thread cannot be stopped, so a case that outlasts the limit is left behind, and may hold
    /// the device for good. No later case runs: each gives `None`.
    pub fn run<T: Send + 'static>(
        &mut self,
        case: &Case,
        mode: fn(&Case, &dyn Backend) -> Outcome<T>,
    ) -> Option<Outcome<T>> {
        if self.hung {
            self.counts.not_run += 1;
            return None;
        }
        let (case, device, (alive, ended)) =
            (case.clone(), self.device.clone(), mpsc::channel::<()>());
        let worker = thread::Builder::new()
            .name(case.op.into())
            .stack_size(STACK_BYTES)
            .spawn(move || {
                let _alive = alive;
                mode(&case, &*device)
            });
        self.hung = ended.recv_timeout(self.time_limit) == Err(mpsc::RecvTimeoutError::Timeout);
        let outcome = match worker {
            Err(error) => Outcome::Failed(format!("cannot start a thread: {error}")),
            Ok(_) if self.hung => {
                Outcome::Failed(format!("no result within {:?}", self.time_limit))
            }
            Ok(worker) => worker
                .join()
                .unwrap_or_else(|panic| Outcome::Failed(describe(&*panic))),
        };
        match outcome {
            Outcome::Ok(_) => self.counts.ok += 1,
            Outcome::Failed(_) => self.counts.failed += 1,
            Outcome::Unsupported(_) => self.counts.unsupported += 1,
        }
        Some(outcome)
    }
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    format!("panicked: {}", text.unwrap_or("no message"))
}
