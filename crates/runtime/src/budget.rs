//! One budget of memory for all requests together.
//!
//! A request takes its share before it uses it, from before its body is read until its reply has
//! been sent. The shares are estimates, from the figures below.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::threads::lock;

/// What each part of a request takes, in bytes.
pub mod cost {
    /// While a grammar is compiled, for each byte of its source.
    pub const GRAMMAR_BYTE: usize = 128;
    pub const CHOICE: usize = 4 << 10;
    /// The task, the engine and the reply each have a copy.
    pub const PROMPT_TOKEN: usize = 12;
    /// As an event that waits for its reader, and then in the reply.
    pub const REPLY_TOKEN: usize = 256;
    pub const STREAMED_LOGPROB: usize = 16;
    /// A reply that is not streamed is written out whole.
    pub const WHOLE_LOGPROB: usize = 256;
}

/// A share this large must also fit in free memory, since the models may have left less than the
/// budget.
const CHECK_SYSTEM_FROM: usize = 4 << 20;
/// What such a share must leave to the system.
const SYSTEM_RESERVE: u64 = 32 << 20;

pub struct Budget {
    limit: usize,
    used: Mutex<usize>,
    memory_left: fn() -> Option<u64>,
}

impl Budget {
    pub fn new(limit: usize, memory_left: fn() -> Option<u64>) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: Mutex::new(0),
            memory_left,
        })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn lease(self: &Arc<Self>, bytes: usize) -> Result<Lease> {
        let lease = Lease::empty(self.clone());
        lease.add(bytes).map(|()| lease)
    }

    /// What a request or a reply of this size must leave free, so that large ones never crowd out
    /// small ones.
    fn margin(&self, bytes: usize) -> usize {
        bytes.saturating_mul(8).min(self.limit / 4)
    }
}

/// One request's share. It is given back when the last clone is dropped.
#[derive(Clone)]
pub struct Lease(Arc<Share>);

struct Share {
    budget: Arc<Budget>,
    /// Changes only under the budget's lock.
    bytes: AtomicUsize,
    /// How much of that the reply has added.
    reply: AtomicUsize,
}

/// A share of a budget with no limit.
impl Default for Lease {
    fn default() -> Self {
        Self::empty(Budget::new(usize::MAX, || None))
    }
}

impl Lease {
    fn empty(budget: Arc<Budget>) -> Self {
        Self(Arc::new(Share {
            budget,
            bytes: AtomicUsize::new(0),
            reply: AtomicUsize::new(0),
        }))
    }

    /// For a request that has not begun. However small, it leaves a sixteenth of the budget to
    /// replies under way.
    pub fn add(&self, bytes: usize) -> Result<()> {
        self.take(
            bytes,
            self.bytes()
                .saturating_add(bytes)
                .saturating_add(self.0.budget.limit / 128),
        )
    }

    /// For a reply. Its margin follows its own size and not its request's, or each newcomer could
    /// end it.
    pub(crate) fn grow(&self, bytes: usize) -> Result<()> {
        self.take(
            bytes,
            self.0
                .reply
                .fetch_add(bytes, Ordering::Relaxed)
                .saturating_add(bytes),
        )
    }

    /// Leaves the margin for `size`.
    fn take(&self, bytes: usize, size: usize) -> Result<()> {
        let Share {
            budget, bytes: own, ..
        } = &*self.0;
        let is_short = bytes >= CHECK_SYSTEM_FROM
            && (budget.memory_left)()
                .is_some_and(|left| left.saturating_sub(SYSTEM_RESERVE) < bytes as u64);
        let mut used = lock(&budget.used);
        let share = own.load(Ordering::Relaxed).saturating_add(bytes);
        let room = budget.limit - budget.margin(size);
        if share > room {
            return Err(Error::OverBudget {
                needed_mib: share.div_ceil(1 << 20),
                allowed_mib: room >> 20,
            });
        }
        if is_short || used.saturating_add(bytes) > room {
            return Err(Error::BudgetInUse);
        }
        *used += bytes;
        own.store(share, Ordering::Relaxed);
        Ok(())
    }

    /// Gives back some of what was added.
    pub fn release(&self, bytes: usize) {
        self.0.release(bytes);
    }

    /// Grows the share to `bytes`, if it is less.
    pub fn cover(&self, bytes: usize) -> Result<()> {
        bytes
            .checked_sub(self.bytes())
            .map_or(Ok(()), |more| self.grow(more))
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes.load(Ordering::Relaxed)
    }
}

impl Share {
    fn release(&self, bytes: usize) {
        let mut used = lock(&self.budget.used);
        let bytes = bytes.min(self.bytes.load(Ordering::Relaxed));
        self.bytes.fetch_sub(bytes, Ordering::Relaxed);
        *used -= bytes;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.release(usize::MAX);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_requests_leave_room_for_small_ones() {
        let budget = Budget::new(1000, || None);
        let large: Vec<_> = std::iter::from_fn(|| budget.lease(250).ok()).collect();
        assert_eq!(large.len(), 3);
        assert!(matches!(budget.lease(50), Err(Error::BudgetInUse)));
        assert_eq!(
            std::iter::from_fn(|| budget.lease(10).ok())
                .collect::<Vec<_>>()
                .len(),
            11
        );
        drop(large);
        assert!(budget.lease(750).is_ok());
        assert!(matches!(budget.lease(751), Err(Error::OverBudget { .. })));
    }

    #[test]
    fn a_reply_goes_on_when_later_requests_fill_the_budget() {
        const MIB: usize = 1 << 20;
        for later in [64 << 10, MIB, 100 * MIB] {
            let budget = Budget::new(1024 * MIB, || None);
            let running = budget.lease(68 * MIB).unwrap();
            let _later: Vec<_> = std::iter::from_fn(|| budget.lease(later).ok()).collect();
            (0..16_000).for_each(|_| running.grow(cost::REPLY_TOKEN).unwrap());
            assert!(matches!(running.grow(100 * MIB), Err(Error::BudgetInUse)));
        }
    }

    #[test]
    fn a_share_needs_real_memory_too() {
        let budget = Budget::new(1 << 30, || Some(64 << 20));
        assert!(budget.lease(16 << 20).is_ok());
        assert!(matches!(budget.lease(48 << 20), Err(Error::BudgetInUse)));
    }
}
