//! Prefetches the next panel's packed weights while the current panel is unpacked and multiplied.
//!
//! The prefetches are spread evenly over that time, a few lines for each chunk, because a burst
//! would fill the core's miss queue and stall the loads that matter.

use std::cell::Cell;

use crate::layout::{RowGroups, STRIPES};
use crate::simd::{Simd, prefetch};

/// A cursor over the same range of each stripe, for each of a tile's row groups.
#[derive(Clone)]
pub struct Prefetcher {
    start: *const u8,
    len: usize,
    stride: usize,
    group_step: usize,
    bytes_per_call: usize,
    done: Cell<usize>,
}

impl Prefetcher {
    /// Covers the first `blocks` blocks of `weights`, whose rows have `row_blocks`, in `calls`
    /// calls of [`Self::advance`].
    pub fn new(
        weights: RowGroups,
        blocks: usize,
        row_blocks: usize,
        block_bytes: usize,
        calls: usize,
    ) -> Self {
        let first = weights.first / STRIPES;
        let len = ((weights.first + blocks).div_ceil(STRIPES) - first) * block_bytes;
        Self {
            start: weights.bytes.as_ptr().wrapping_add(first * block_bytes),
            len,
            stride: weights.stride(),
            group_step: row_blocks * block_bytes / STRIPES,
            bytes_per_call: len.div_ceil(calls).next_multiple_of(64),
            done: Cell::new(0),
        }
    }

    #[inline(always)]
    pub fn advance<S: Simd>(&self) {
        let done = self.done.get();
        if done < self.len {
            for group in 0..S::TILE_GROUPS {
                for stripe in 0..STRIPES {
                    let start = self
                        .start
                        .wrapping_add(group * self.group_step + stripe * self.stride + done);
                    (0..self.bytes_per_call / 64)
                        .for_each(|line| prefetch(start.wrapping_add(64 * line)));
                }
            }
            self.done.set(done + self.bytes_per_call);
        }
    }
}
