//! Asks for the next panel's bytes a little at a time, so that they arrive while this one is in use.

use std::cell::Cell;

use crate::layout::{Groups, STRIPES};
use crate::simd::prefetch;

/// The same stretch of each stripe.
#[derive(Clone)]
pub struct ReadAhead {
    start: *const u8,
    len: usize,
    stride: usize,
    bytes_in_turn: usize,
    done: Cell<usize>,
}

impl ReadAhead {
    /// Spreads the first `blocks` of `weights` over `turns`.
    pub fn new(weights: Groups, blocks: usize, block_bytes: usize, turns: usize) -> Self {
        let first = weights.first / STRIPES;
        let len = ((weights.first + blocks).div_ceil(STRIPES) - first) * block_bytes;
        Self {
            start: weights.bytes.as_ptr().wrapping_add(first * block_bytes),
            len,
            stride: weights.stride(),
            bytes_in_turn: len.div_ceil(turns).next_multiple_of(64),
            done: Cell::new(0),
        }
    }

    #[inline(always)]
    pub fn take_turn(&self) {
        let done = self.done.get();
        if done < self.len {
            for stripe in 0..STRIPES {
                let start = self.start.wrapping_add(stripe * self.stride + done);
                (0..self.bytes_in_turn / 64).for_each(|line| prefetch(start.wrapping_add(64 * line)));
            }
            self.done.set(done + self.bytes_in_turn);
        }
    }
}
