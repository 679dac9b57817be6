//! Shares the helper threads by request size, so that a small request never waits behind large
//! ones.

use std::sync::Arc;

use tokio::sync::Semaphore;

/// For bodies up to each size, how many are worked on at once.
const LANES: [(usize, usize); 4] = [(32 << 10, 3), (256 << 10, 2), (2 << 20, 1), (usize::MAX, 1)];

pub struct Lanes([Arc<Semaphore>; LANES.len()]);

impl Lanes {
    pub const THREADS: usize = LANES[0].1 + LANES[1].1 + LANES[2].1 + LANES[3].1;

    pub fn new() -> Self {
        Self(LANES.map(|(_, threads)| Arc::new(Semaphore::new(threads))))
    }

    pub(super) fn for_body(&self, bytes: usize) -> Arc<Semaphore> {
        self.0[LANES.partition_point(|&(largest, _)| largest < bytes)].clone()
    }
}
