//! The threads that run a step.
//!
//! Each thread starts on its own run of the work, so that it reads memory in order and shares no
//! counter, and then takes from the others' runs. Claims shrink as a run ends, so a slow core
//! delays the rest by one small claim at most. Nobody waits for a thread that has claimed nothing,
//! which keeps the pool usable when it has more threads than the system gives it cores.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use guanaco_graph::DeviceError;

use crate::memory::Shared;
use crate::{NAME, system};

const MAX_THREADS: usize = 1024;

/// Long enough to cover the sampling between two steps.
const PARK_AFTER: Duration = Duration::from_millis(2);
const SPINS_BEFORE_YIELDING: u32 = 2000;

/// Below this many simple operations, waking another core costs more than it saves.
const MIN_PARALLEL_COST: usize = 16_384;

type Work<'a> = dyn Fn(usize, Range<usize>) + Sync + 'a;
type RowWork<'a, T> = dyn Fn(usize, Range<usize>, &mut [T]) + Sync + 'a;

#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicUsize);

/// Unclaimed units: the first in the low half, and the end in the high half.
#[derive(Default)]
#[repr(align(128))]
struct WorkRange(AtomicU64);

impl WorkRange {
    fn offer(&self, units: Range<usize>) {
        self.0
            .store(units.start as u64 | (units.end as u64) << 32, Release);
    }

    /// Takes a quarter of what is left.
    fn claim(&self) -> Option<Range<usize>> {
        let share = |run: u64| ((run >> 32) - u64::from(run as u32)).div_ceil(4);
        let run = self
            .0
            .fetch_update(AcqRel, Relaxed, |run| {
                (share(run) > 0).then(|| run + share(run))
            })
            .ok()?;
        Some(run as u32 as usize..(run + share(run)) as u32 as usize)
    }
}

struct PoolState {
    job: UnsafeCell<Option<*const Work<'static>>>,
    /// One for each thread.
    runs: Vec<WorkRange>,
    jobs_offered: Counter,
    unfinished: Counter,
    parked: Counter,
    panicked: AtomicBool,
    closing: AtomicBool,
}

// SAFETY: `job` is written only while no units are unfinished and read only by a thread that holds
// some, and the work that it points to is `Sync`.
unsafe impl Sync for PoolState {}
// SAFETY: as for `Sync`.
unsafe impl Send for PoolState {}

impl PoolState {
    fn work_until_all_claimed(&self, thread: usize) {
        for run in self.runs[thread..].iter().chain(&self.runs[..thread]) {
            let mut finished = 0;
            while let Some(units) = run.claim() {
                // SAFETY: `Pool::parallel_for` neither returns nor writes `job` before the units
                // just claimed are finished.
                let work =
                    unsafe { (*self.job.get()).map(|work| &*work) }.expect("units come with a job");
                finished += units.len();
                if catch_unwind(AssertUnwindSafe(|| work(thread, units))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
            }
            if finished > 0 && self.unfinished.0.fetch_sub(finished, Release) == finished {
                return;
            }
        }
    }

    fn serve(&self, thread: usize) {
        while !self.closing.load(SeqCst) {
            let seen = self.jobs_offered.0.load(SeqCst);
            self.work_until_all_claimed(thread);
            let wanted = || self.jobs_offered.0.load(SeqCst) != seen || self.closing.load(SeqCst);
            if !wait_until(wanted, PARK_AFTER) {
                self.parked.0.fetch_add(1, SeqCst);
                while !wanted() {
                    thread::park();
                }
                self.parked.0.fetch_sub(1, SeqCst);
            }
        }
    }
}

/// Spins, then yields. Returns false if `timeout` ran out first.
fn wait_until(ready: impl Fn() -> bool, timeout: Duration) -> bool {
    for _ in 0..SPINS_BEFORE_YIELDING {
        if ready() {
            return true;
        }
        std::hint::spin_loop();
    }
    let start = Instant::now();
    while !ready() {
        if start.elapsed() > timeout {
            return false;
        }
        thread::yield_now();
    }
    true
}

pub struct Pool {
    state: Arc<PoolState>,
    workers: Vec<JoinHandle<()>>,
}

impl Pool {
    /// The calling thread counts as one of `threads`.
    pub fn start(threads: Option<usize>) -> Result<Self, DeviceError> {
        let threads = threads.unwrap_or_else(system::default_threads).max(1);
        let refuse = |reason: String| DeviceError::Unsupported {
            device: NAME.into(),
            what: format!("{threads} threads: {reason}"),
        };
        if threads > MAX_THREADS {
            return Err(refuse(format!("the most is {MAX_THREADS}")));
        }
        let state = Arc::new(PoolState {
            job: UnsafeCell::new(None),
            runs: (0..threads).map(|_| WorkRange::default()).collect(),
            jobs_offered: Counter::default(),
            unfinished: Counter::default(),
            parked: Counter::default(),
            panicked: AtomicBool::new(false),
            closing: AtomicBool::new(false),
        });
        let mut pool = Self {
            state,
            workers: vec![],
        };
        for index in 1..threads {
            let state = Arc::clone(&pool.state);
            let builder = thread::Builder::new().name(format!("guanaco-cpu-{index}"));
            pool.workers.push(
                builder
                    .spawn(move || state.serve(index))
                    .map_err(|error| refuse(error.to_string()))?,
            );
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.state.runs.len()
    }

    /// Calls `work(thread, range)` on ranges that together cover `0..units` once. `cost` is roughly
    /// the number of simple operations in all of it.
    pub fn parallel_for(&mut self, units: usize, cost: usize, work: &Work<'_>) {
        if self.workers.is_empty()
            || !(2..=u32::MAX as usize).contains(&units)
            || cost < MIN_PARALLEL_COST
        {
            return work(0, 0..units);
        }
        let state = &*self.state;
        // SAFETY: no units are unfinished, so no other thread reads `job`. The lifetime is erased
        // only until the wait below ends, and nothing in between unwinds.
        unsafe {
            let work = std::mem::transmute::<*const Work<'_>, *const Work<'static>>(work);
            *state.job.get() = Some(work);
        }
        state.unfinished.0.store(units, Relaxed);
        let boundary = |thread: usize| {
            (units as u64 * thread as u64).div_ceil(state.runs.len() as u64) as usize
        };
        for (thread, run) in state.runs.iter().enumerate() {
            run.offer(boundary(thread)..boundary(thread + 1));
        }
        state.jobs_offered.0.fetch_add(1, SeqCst);
        if state.parked.0.load(SeqCst) > 0 {
            self.workers
                .iter()
                .for_each(|worker| worker.thread().unpark());
        }
        state.work_until_all_claimed(0);
        wait_until(|| state.unfinished.0.load(Acquire) == 0, Duration::MAX);
        assert!(
            !state.panicked.swap(false, Relaxed),
            "a CPU kernel panicked"
        );
    }

    /// Calls `work(thread, rows, their part of out)`, for rows of `width` items.
    pub fn parallel_rows<T: Send>(
        &mut self,
        out: &mut [T],
        width: usize,
        cost: usize,
        work: &RowWork<T>,
    ) {
        let rows = out.len() / width;
        let out = Shared::new(out);
        self.parallel_for(rows, cost, &|thread, rows| {
            // SAFETY: each row is claimed once.
            work(thread, rows.clone(), unsafe {
                out.part_mut(rows.start * width, rows.len() * width)
            })
        });
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.state.closing.store(true, SeqCst);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            // A kernel's panic has already been reported by `parallel_for`.
            let _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_unit_runs_once_even_after_the_workers_park() {
        let mut pool = Pool::start(Some(5)).unwrap();
        for round in 0..2000 {
            if round % 500 == 0 {
                thread::sleep(3 * PARK_AFTER);
            }
            let mut rows = vec![0; 3 * (round % 67)];
            pool.parallel_rows(&mut rows, 3, usize::MAX, &|_, range, part| {
                part.iter_mut()
                    .zip(3 * range.start..)
                    .for_each(|(cell, index)| *cell += index + 1);
            });
            assert!(rows.iter().copied().eq(1..=rows.len()));
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_pool_usable() {
        let mut pool = Pool::start(Some(3)).unwrap();
        let failing = |_, range: Range<usize>| assert!(!range.contains(&40));
        assert!(
            catch_unwind(AssertUnwindSafe(|| pool.parallel_for(
                64,
                usize::MAX,
                &failing
            )))
            .is_err()
        );
        let count = AtomicUsize::new(0);
        pool.parallel_for(64, usize::MAX, &|_, range| {
            _ = count.fetch_add(range.len(), Relaxed)
        });
        assert_eq!(count.into_inner(), 64);
    }
}
