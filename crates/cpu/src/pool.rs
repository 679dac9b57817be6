//! The threads that run a step.
//!
//! Work is claimed from a counter, in shares that shrink as it runs out, so a slow core delays the others by
//! one small share at most. Nobody waits for a thread that has claimed nothing, which keeps the pool usable
//! when it has more threads than the system gives it cores.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::memory::Shared;

/// Long enough to span the sampling between two steps.
const PARK_AFTER: Duration = Duration::from_millis(2);
const SPINS_BEFORE_YIELDING: u32 = 2000;

/// Below this many simple operations, waking another core costs more than it saves.
const WORTH_SHARING: usize = 16_384;

type Work<'a> = dyn Fn(usize, Range<usize>) + Sync + 'a;
type RowWork<'a, T> = dyn Fn(usize, Range<usize>, &mut [T]) + Sync + 'a;

#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicUsize);

struct Job {
    work: *const Work<'static>,
    units: usize,
}

struct Board {
    threads: usize,
    job: UnsafeCell<Option<Job>>,
    unclaimed: Counter,
    unfinished: Counter,
    parked: Counter,
    panicked: AtomicBool,
    closing: AtomicBool,
}

// SAFETY: `job` is written only while no units are unfinished and read only by a thread that holds some,
// and the work that it points to is `Sync`.
unsafe impl Sync for Board {}
// SAFETY: as for `Sync`.
unsafe impl Send for Board {}

impl Board {
    fn work_until_all_claimed(&self, thread: usize) {
        let share = |left: usize| left.div_ceil(2 * self.threads);
        let claim = |left: usize| (left > 0).then(|| left - share(left));
        while let Ok(left) = self.unclaimed.0.fetch_update(AcqRel, Relaxed, claim) {
            // SAFETY: `Pool::share` neither returns nor writes `job` before the units just claimed are finished.
            let (work, units) = unsafe { (*self.job.get()).as_ref().map(|job| (&*job.work, job.units)) }
                .expect("units are offered only with a job");
            let first = units - left;
            if catch_unwind(AssertUnwindSafe(|| work(thread, first..first + share(left)))).is_err() {
                self.panicked.store(true, Relaxed);
            }
            self.unfinished.0.fetch_sub(share(left), Release);
        }
    }

    fn serve(&self, thread: usize) {
        let wanted = || self.unclaimed.0.load(SeqCst) > 0 || self.closing.load(SeqCst);
        while !self.closing.load(SeqCst) {
            if !wait_until(wanted, PARK_AFTER) {
                self.parked.0.fetch_add(1, SeqCst);
                if !wanted() {
                    thread::park();
                }
                self.parked.0.fetch_sub(1, SeqCst);
            }
            self.work_until_all_claimed(thread);
        }
    }
}

/// Spins, then yields. Returns false if `patience` ran out first.
fn wait_until(ready: impl Fn() -> bool, patience: Duration) -> bool {
    for _ in 0..SPINS_BEFORE_YIELDING {
        if ready() {
            return true;
        }
        std::hint::spin_loop();
    }
    let start = Instant::now();
    while !ready() {
        if start.elapsed() > patience {
            return false;
        }
        thread::yield_now();
    }
    true
}

pub struct Pool {
    board: Arc<Board>,
    workers: Vec<JoinHandle<()>>,
}

impl Pool {
    /// The calling thread counts as one of `threads`.
    pub fn new(threads: usize) -> io::Result<Self> {
        let board = Arc::new(Board {
            threads: threads.max(1),
            job: UnsafeCell::new(None),
            unclaimed: Counter::default(),
            unfinished: Counter::default(),
            parked: Counter::default(),
            panicked: AtomicBool::new(false),
            closing: AtomicBool::new(false),
        });
        let mut pool = Self { board, workers: vec![] };
        for index in 1..threads {
            let board = Arc::clone(&pool.board);
            let builder = thread::Builder::new().name(format!("guanaco-cpu-{index}"));
            pool.workers.push(builder.spawn(move || board.serve(index))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.board.threads
    }

    /// Calls `work(thread, range)` on ranges that together cover `0..units` once. `cost` is roughly the
    /// number of simple operations in all of it.
    pub fn share(&mut self, units: usize, cost: usize, work: &Work<'_>) {
        if self.workers.is_empty() || units < 2 || cost < WORTH_SHARING {
            return work(0, 0..units);
        }
        let board = &*self.board;
        // SAFETY: no units are unfinished, so no other thread reads `job`. The lifetime is erased only until
        // the wait below ends, and nothing in between unwinds.
        unsafe {
            let work = std::mem::transmute::<*const Work<'_>, *const Work<'static>>(work);
            *board.job.get() = Some(Job { work, units });
        }
        board.unfinished.0.store(units, Relaxed);
        board.unclaimed.0.store(units, SeqCst);
        if board.parked.0.load(SeqCst) > 0 {
            self.workers.iter().for_each(|worker| worker.thread().unpark());
        }
        board.work_until_all_claimed(0);
        wait_until(|| board.unfinished.0.load(Acquire) == 0, Duration::MAX);
        assert!(!board.panicked.swap(false, Relaxed), "a CPU kernel panicked");
    }

    /// Calls `work(thread, rows, their part of out)`, for rows of `width` items.
    pub fn share_rows<T: Send>(&mut self, out: &mut [T], width: usize, cost: usize, work: &RowWork<T>) {
        let rows = out.len() / width;
        let out = Shared::new(out);
        self.share(rows, cost, &|thread, rows| {
            // SAFETY: each row is claimed once.
            work(thread, rows.clone(), unsafe { out.part_mut(rows.start * width, rows.len() * width) })
        });
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.closing.store(true, SeqCst);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            // A kernel's panic has already been reported by `share`.
            let _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_unit_runs_once_even_after_the_workers_park() {
        let mut pool = Pool::new(5).unwrap();
        for round in 0..2000 {
            if round % 500 == 0 {
                thread::sleep(3 * PARK_AFTER);
            }
            let mut rows = vec![0; 3 * (round % 67)];
            pool.share_rows(&mut rows, 3, usize::MAX, &|_, range, part| {
                part.iter_mut().zip(3 * range.start..).for_each(|(slot, index)| *slot += index + 1);
            });
            assert!(rows.iter().copied().eq(1..=rows.len()));
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_pool_usable() {
        let mut pool = Pool::new(3).unwrap();
        let failing = |_, range: Range<usize>| assert!(!range.contains(&40));
        assert!(catch_unwind(AssertUnwindSafe(|| pool.share(64, usize::MAX, &failing))).is_err());
        let count = AtomicUsize::new(0);
        pool.share(64, usize::MAX, &|_, range| _ = count.fetch_add(range.len(), Relaxed));
        assert_eq!(count.into_inner(), 64);
    }
}
