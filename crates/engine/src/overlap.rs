//! Computes grammar masks while the forward pass runs.

use std::num::NonZero;
use std::thread;
use std::time::Duration;

use guanaco_graph::{DeviceError, PendingStep, Reporting, StepOutput};

use crate::constraint::STACK_BYTES;

/// Shorter work costs less than the thread that would hide it.
const WORTH_A_THREAD: Duration = Duration::from_micros(150);

#[derive(Clone, Copy)]
pub(crate) struct Overlap {
    /// Whether the plan leaves a hardware thread idle. Taking a busy one would delay the step by as
    /// much as it saves.
    has_idle_thread: bool,
}

impl Overlap {
    pub fn new(plan: &dyn Reporting) -> Self {
        Self {
            has_idle_thread: thread::available_parallelism().map_or(1, NonZero::get)
                > plan.threads(),
        }
    }

    /// Waits for `pending`, and meanwhile does `work`, which takes about `estimate`. If nothing
    /// could run it at the same time, `work` is not called.
    pub fn wait<'plan>(
        self,
        pending: PendingStep<'plan, '_>,
        estimate: Duration,
        work: impl FnOnce() + Send,
    ) -> Result<StepOutput<'plan>, DeviceError> {
        if pending.is_running() {
            work();
        } else if self.has_idle_thread && estimate >= WORTH_A_THREAD {
            return thread::scope(|scope| {
                let builder = thread::Builder::new()
                    .name("grammar".into())
                    .stack_size(STACK_BYTES);
                let _ = builder.spawn_scoped(scope, work);
                pending.wait()
            });
        }
        pending.wait()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn no_output() -> Result<StepOutput<'static>, DeviceError> {
        Ok(StepOutput {
            values: vec![],
            non_finite: &[],
        })
    }

    #[test]
    fn work_is_done_between_submit_and_wait_on_an_accelerator() {
        let (sender, done) = mpsc::channel();
        let pending = PendingStep::running(|| done.try_recv().map(|()| no_output()).unwrap());
        Overlap {
            has_idle_thread: false,
        }
        .wait(pending, Duration::ZERO, || sender.send(()).unwrap())
        .unwrap();
    }

    #[test]
    fn work_takes_an_idle_thread_beside_the_cpu_and_never_a_busy_one() {
        // Each side needs the other to have started.
        let ((to_work, from_step), (to_step, from_work)) = (mpsc::channel(), mpsc::channel());
        let pending = PendingStep::deferred(|| {
            to_work.send(()).unwrap();
            from_work.recv().map(|()| no_output()).unwrap()
        });
        let work = move || {
            from_step.recv_timeout(Duration::from_secs(60)).unwrap();
            to_step.send(()).unwrap();
        };
        Overlap {
            has_idle_thread: true,
        }
        .wait(pending, WORTH_A_THREAD, work)
        .unwrap();

        let pending = PendingStep::deferred(no_output);
        Overlap {
            has_idle_thread: false,
        }
        .wait(pending, Duration::MAX, || panic!("it was called"))
        .unwrap();
    }
}
