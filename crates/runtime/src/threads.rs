//! Bridges between blocking and async code.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use crate::error::{Error, Result};

/// The stack of any thread that reads templates, schemas or grammars, which is done by recursion.
pub const STACK_BYTES: usize = 64 << 20;

/// Waits for one of a [`Runtime`](crate::Runtime)'s futures, on any thread.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    // Inside a tokio task, a channel asks the task to yield every so often. A blocked task cannot,
    // and would never be woken.
    pollster::block_on(tokio::task::unconstrained(future))
}

pub(crate) async fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Error::Thread(error.to_string()))
}

/// Runs `work` on a thread with [`STACK_BYTES`] of stack, and waits for it.
pub fn with_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let spawned = thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, work);
        let thread =
            spawned.map_err(|error| Error::Thread(format!("cannot start a thread: {error}")))?;
        thread.join().unwrap_or(Err(Error::Panicked))
    })
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocking_works_inside_an_async_task() {
        let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
        (0..1000).for_each(|number| sender.send(number).unwrap());
        drop(sender);
        let tokio = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        let task =
            tokio.spawn(async move { std::iter::from_fn(|| block_on(receiver.recv())).count() });
        assert_eq!(tokio.block_on(task).unwrap(), 1000);
    }
}
