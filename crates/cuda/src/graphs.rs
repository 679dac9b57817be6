//! Replaying a step's launches as one captured graph.
//!
//! What changes from token to token is in buffers, so steps of one batch size have the same
//! launches.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;

use guanaco_gpu::SharedFallbacks;
use guanaco_graph::{DeviceError, Fallback};

use crate::context::{Context, Queue};
use crate::driver::{self, Driver, GraphCalls};
use crate::kernel::{Bound, Pipeline};
use crate::library::Handle;
use crate::{Adapter, Vendor};

/// A model whose experts are on the CPU has launches of its own for each layer, at each of a few
/// batch sizes.
const MAX_GRAPHS: usize = 512;
/// A grid's y counts tokens, or tokens times their experts. With more, the step is a prefill, whose
/// kernels take so long that a graph would save nothing.
const MAX_ROWS: u32 = 256;

/// What one plan's graphs may take of the device's memory.
pub(crate) struct Budget {
    pub bytes: u64,
    launches: usize,
}

impl Budget {
    /// No call tells a graph's size. A launch takes about 64 KiB before CUDA 12.4, and far less
    /// from then on.
    pub fn of(driver: &Driver) -> Self {
        let has_small_nodes = driver.vendor == Vendor::Cuda && driver.version >= 12040;
        let (bytes, per_launch) = if has_small_nodes {
            (64 << 20, 8 << 10)
        } else {
            (128 << 20, 64 << 10)
        };
        Self {
            bytes,
            launches: (bytes / per_launch) as usize,
        }
    }
}

pub(crate) fn fallback(adapter: &Adapter, reason: String) -> Fallback {
    Fallback {
        what: format!("{} runs without graphs", adapter.name()),
        reason,
    }
}

pub(crate) struct Graphs {
    calls: &'static GraphCalls,
    /// Only ever records, so that other plans can use the device's queue meanwhile.
    capture_queue: Queue,
    /// The latest first.
    seen: VecDeque<CachedGraph>,
    has_failed: bool,
    fallbacks: SharedFallbacks,
}

struct CachedGraph {
    /// Each bound kernel's id, and its grid.
    launches: Vec<(u64, [u32; 3])>,
    graph: Option<Graph>,
}

struct Graph {
    calls: &'static GraphCalls,
    context: Arc<Context>,
    raw: Handle,
    _kernels: Vec<Pipeline>,
}

pub(crate) trait Launches<'a>: Iterator<Item = (&'a Bound, [u32; 3])> + Clone {}

impl<'a, T: Iterator<Item = (&'a Bound, [u32; 3])> + Clone> Launches<'a> for T {}

pub(crate) fn launch_each<'a>(
    driver: &Driver,
    queue: &Queue,
    launches: impl Launches<'a>,
) -> Result<(), DeviceError> {
    launches
        .enumerate()
        .try_for_each(|(index, (bound, grid))| bound.launch(driver, queue, grid, index > 0))
}

impl Graphs {
    pub fn new(
        context: &Arc<Context>,
        calls: &'static GraphCalls,
        fallbacks: SharedFallbacks,
    ) -> Result<Self, DeviceError> {
        Ok(Self {
            calls,
            capture_queue: Queue::new(context)?,
            seen: VecDeque::new(),
            has_failed: false,
            fallbacks,
        })
    }

    /// Capturing costs more than launching, so it waits for the second time that the same launches
    /// come.
    pub fn launch<'a>(
        &mut self,
        driver: &Driver,
        queue: &Queue,
        launches: impl Launches<'a>,
    ) -> Result<(), DeviceError> {
        if self.has_failed || launches.clone().any(|(_, [_, rows, _])| rows > MAX_ROWS) {
            return launch_each(driver, queue, launches);
        }
        let key = launches.clone().map(|(bound, grid)| (bound.id, grid));
        let index = self
            .seen
            .iter()
            .position(|seen| key.clone().eq(seen.launches.iter().copied()));
        let Some(seen) = index.and_then(|index| self.seen.remove(index)) else {
            self.remember(key.collect(), Budget::of(driver));
            return launch_each(driver, queue, launches);
        };
        let graph = seen
            .graph
            .map_or_else(|| self.capture(driver, launches.clone()), Ok);
        let launched = graph.and_then(|graph| {
            // SAFETY: the graph's kernels are loaded, and its buffers are those of bound kernels
            // that are still alive.
            let status = unsafe { (self.calls.launch)(graph.raw, queue.raw) };
            queue
                .context
                .check("launching a graph", status)
                .map(|()| graph)
        });
        match launched {
            Ok(graph) => self.seen.push_front(CachedGraph {
                graph: Some(graph),
                launches: seen.launches,
            }),
            // Nothing of the step has run. If the device itself is at fault, the launches fail too.
            Err(error) => {
                self.has_failed = true;
                self.seen.clear();
                launch_each(driver, queue, launches)?;
                let reason = if let DeviceError::DeviceLost { reason, .. } = error {
                    reason
                } else {
                    error.to_string()
                };
                self.fallbacks.add(fallback(&queue.context.adapter, reason));
            }
        }
        Ok(())
    }

    /// Steps that are not captured yet count too, so that more kinds of step than fit do not cause
    /// endless capturing.
    fn remember(&mut self, launches: Vec<(u64, [u32; 3])>, budget: Budget) {
        self.seen.push_front(CachedGraph {
            launches,
            graph: None,
        });
        let mut total = 0;
        let fits = |seen: &&CachedGraph| {
            total += seen.launches.len();
            total <= budget.launches
        };
        let kept = self.seen.iter().take(MAX_GRAPHS).take_while(fits).count();
        self.seen.truncate(kept);
    }

    fn capture<'a>(
        &self,
        driver: &Driver,
        launches: impl Launches<'a>,
    ) -> Result<Graph, DeviceError> {
        let Self {
            calls,
            ref capture_queue,
            ..
        } = *self;
        let check = |status| capture_queue.context.check("capturing a graph", status);
        let (mut captured, mut raw) = (Handle::NULL, Handle::NULL);
        // SAFETY: the capture queue is ours alone, a capture that has begun is always ended, and
        // its result is destroyed once, after its last use.
        unsafe {
            check((calls.begin_capture)(
                capture_queue.raw,
                driver::STREAM_CAPTURE_MODE_RELAXED,
            ))?;
            let recorded = launch_each(driver, capture_queue, launches.clone());
            let ended = check((calls.end_capture)(capture_queue.raw, &mut captured));
            let made = recorded
                .and(ended)
                .and_then(|()| check((calls.instantiate)(&mut raw, captured, 0)));
            if captured != Handle::NULL {
                (calls.destroy_capture)(captured);
            }
            made?;
        }
        let _kernels = launches.map(|(bound, _)| bound.pipeline.clone()).collect();
        Ok(Graph {
            calls,
            context: capture_queue.context.clone(),
            raw,
            _kernels,
        })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if self.context.enter().is_ok() {
            // SAFETY: the graph is ours, and every step that launched it has been waited for.
            unsafe { (self.calls.destroy)(self.raw) };
        }
    }
}
