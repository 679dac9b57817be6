//! Asks for the next panel's bytes a little at a time, so that they arrive while this one is in use.

use std::cell::Cell;

use crate::layout::{Groups, STRIPES};
use crate::simd::{Simd, prefetch};

/// The same stretch of each stripe, for each of a tile's groups.
#[derive(Clone)]
pub struct ReadAhead {
    start: *const u8,
    len: usize,
    stride: usize,
    group_step: usize,
    bytes_in_turn: usize,
    done: Cell<usize>,
}

impl ReadAhead {
    /// Spreads the first `blocks` of `weights`, whose rows have `row_blocks`, over `turns`.
    pub fn new(weights: Groups, blocks: usize, row_blocks: usize, block_bytes: usize, turns: usize) -> Self {
        let first = weights.first / STRIPES;
        let len = ((weights.first + blocks).div_ceil(STRIPES) - first) * block_bytes;
        Self {
            start: weights.bytes.as_ptr().wrapping_add(first * block_bytes),
            len,
            stride: weights.stride(),
            group_step: row_blocks * block_bytes / STRIPES,
            bytes_in_turn: len.div_ceil(turns).next_multiple_of(64),
            done: Cell::new(0),
        }
    }

    #[inline(always)]
    pub fn take_turn<S: Simd>(&self) {
        let done = self.done.get();
        if done < self.len {
            for group in 0..S::TILE_GROUPS {
                for stripe in 0..STRIPES {
                    let start =
                        self.start.wrapping_add(group * self.group_step + stripe * self.stride + done);
                    (0..self.bytes_in_turn / 64).for_each(|line| prefetch(start.wrapping_add(64 * line)));
                }
            }
            self.done.set(done + self.bytes_in_turn);
        }
    }
}
