//! The thread that owns the engine, and the channels to and from it.

mod backlog;
mod handle;
mod latency;
mod runner;
mod status;
mod task;

pub(crate) use handle::WorkerHandle;
pub use latency::{BUCKET_BOUNDS, Histogram};
pub(crate) use runner::Worker;
pub use runner::WorkerOptions;
pub use status::{SlotStatus, Status};
pub(crate) use task::{EventReceiver, ReplyMeter, Task, TaskEvent};
