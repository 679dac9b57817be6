//! Keeps the device's allocations for state within a limit.
//!
//! A device never shrinks what it allocated for one kind of state, so memory that snapshots of the
//! recurrent state once took is lost to the KV cache for good. Each kind therefore has a floor that
//! the others may not take: what one sequence of the full context needs.

use super::{State, StateManager};

/// A sequence's own, and a snapshot or the state before a draft.
const RECURRENT_STATES_PER_SEQUENCE: usize = 2;
const MAX_SEQUENCE_TOKENS: usize = u32::MAX as usize;

impl StateManager {
    /// The longest sequence, computed `step` tokens at a time, that `bytes` can hold.
    pub fn max_context(&self, bytes: usize, step: usize) -> usize {
        let (mut fits, mut too_long) = (0, MAX_SEQUENCE_TOKENS);
        while too_long - fits > 1 {
            let tokens = fits.midpoint(too_long);
            let needed = self
                .sequence_bytes(tokens, step)
                .fold(0, usize::saturating_add);
            *(if needed <= bytes {
                &mut fits
            } else {
                &mut too_long
            }) = tokens;
        }
        fits
    }

    /// Like [`Self::max_context`], but with several kinds it leaves a quarter for other
    /// sequences.
    pub fn max_context_with_headroom(&self, bytes: usize, step: usize) -> usize {
        self.max_context(
            if self.allocators().count() > 1 {
                bytes / 4 * 3
            } else {
                bytes
            },
            step,
        )
    }

    /// By kind.
    pub(crate) fn sequence_bytes(
        &self,
        tokens: usize,
        step: usize,
    ) -> impl Iterator<Item = usize> + use<> {
        let mut bytes: Vec<_> = self
            .bytes_needed_by_kind(&self.empty(), tokens, step)
            .collect();
        bytes
            .iter_mut()
            .skip(self.pools.len())
            .for_each(|bytes| *bytes *= RECURRENT_STATES_PER_SEQUENCE);
        bytes.into_iter()
    }

    /// Whether `state` can compute `tokens` in one step without growing the device past `limit`.
    pub(crate) fn fits_budget(
        &self,
        state: &State,
        tokens: usize,
        floors: &[usize],
        limit: usize,
    ) -> bool {
        let (mut claimed, mut growth) = (0usize, 0usize);
        for ((kind, cost), &floor) in self
            .allocators()
            .zip(self.bytes_needed_by_kind(state, tokens, tokens))
            .zip(floors)
        {
            let own = kind.peak_bytes().max(floor);
            claimed = claimed.saturating_add(own);
            growth += (kind.used_bytes() + cost).saturating_sub(own);
        }
        growth == 0 || claimed.saturating_add(growth) <= limit
    }
}
