//! How long tasks wait for their tokens.

use std::time::{Duration, Instant};

use guanaco_engine::TextEvent;

/// The upper ends of the buckets, in seconds.
pub const BUCKET_BOUNDS: [f64; 18] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 25., 50., 100.,
    250., 1000.,
];

#[derive(Clone, Default)]
pub struct Histogram {
    /// Each counts the times up to its bound.
    pub buckets: [u64; BUCKET_BOUNDS.len()],
    pub count: u64,
    pub sum: Duration,
}

impl Histogram {
    fn add(&mut self, time: Duration) {
        let first = BUCKET_BOUNDS.partition_point(|&bound| bound < time.as_secs_f64());
        self.buckets[first..]
            .iter_mut()
            .for_each(|bucket| *bucket += 1);
        self.count += 1;
        self.sum += time;
    }
}

#[derive(Clone, Default)]
pub struct Latencies {
    pub queue: Histogram,
    pub first_token: Histogram,
    pub between_tokens: Histogram,
    /// Of the tasks that ran to their end.
    pub whole: Histogram,
}

/// One task's times.
pub(super) struct Stopwatch {
    submitted: Instant,
    has_started: bool,
    latest_token: Option<Instant>,
}

impl Stopwatch {
    pub fn new(submitted: Instant) -> Self {
        Self {
            submitted,
            has_started: false,
            latest_token: None,
        }
    }

    /// `event` came of the step that began and ended at these times.
    pub fn observe(
        &mut self,
        event: &TextEvent,
        [began, ended]: [Instant; 2],
        latencies: &mut Latencies,
    ) {
        if !std::mem::replace(&mut self.has_started, true) {
            latencies.queue.add(began - self.submitted);
        }
        match event {
            TextEvent::Token { .. } => match self.latest_token.replace(ended) {
                Some(previous) => latencies.between_tokens.add(ended - previous),
                None => latencies.first_token.add(ended - self.submitted),
            },
            TextEvent::Ended(Ok(_)) => latencies.whole.add(ended - self.submitted),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_counts_in_every_bucket_that_reaches_it() {
        let mut histogram = Histogram::default();
        [500, 501, 2_000_000]
            .map(Duration::from_millis)
            .into_iter()
            .for_each(|time| histogram.add(time));
        assert_eq!(
            histogram.buckets,
            [0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2]
        );
        assert_eq!(
            (histogram.count, histogram.sum),
            (3, Duration::from_millis(2_001_001))
        );
    }
}
