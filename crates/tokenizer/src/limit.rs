//! Stops encoding a text that is too long, or whose request was cancelled.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::length_bound::LengthBound;

/// A text with no more than this left when it passes the limit is counted to its end.
const COUNTED_BYTES: usize = 1 << 20;

/// When to give up on a text. The default is never.
#[derive(Clone, Debug)]
pub struct Limit {
    /// The most tokens that the text may have.
    pub tokens: usize,
    /// Set from another thread to stop the work.
    pub cancelled: Option<Arc<AtomicBool>>,
}

impl Default for Limit {
    fn default() -> Self {
        Self {
            tokens: usize::MAX,
            cancelled: None,
        }
    }
}

impl Limit {
    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancelled
            .as_ref()
            .is_some_and(|flag| flag.load(Ordering::Relaxed))
    }
}

/// The text has more tokens than its [`Limit`], or was cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the text has at least {at_least} tokens")]
pub struct Exceeded {
    /// The exact count, unless the text goes on for over a megabyte past the limit or was
    /// cancelled.
    pub at_least: usize,
}

/// The ids of a text so far.
pub(crate) struct Output<'a> {
    pub ids: Vec<u32>,
    pub limit: &'a Limit,
    /// How many bytes follow the run of text that is being encoded.
    pub bytes_after: usize,
}

impl<'a> Output<'a> {
    pub fn new(limit: &'a Limit) -> Self {
        Self {
            ids: Vec::new(),
            limit,
            bytes_after: 0,
        }
    }

    /// Whether to go on, with `left` bytes of the run still to encode.
    pub fn check(&self, left: usize) -> Result<(), Exceeded> {
        self.check_pending(0, left)
    }

    /// The same, if the text that has been read but not yet encoded has at least `pending` tokens.
    pub fn check_pending(&self, pending: usize, left: usize) -> Result<(), Exceeded> {
        let at_least = self.ids.len() + pending;
        let hopeless = at_least > self.limit.tokens && left + self.bytes_after > COUNTED_BYTES;
        if hopeless || self.limit.is_cancelled() {
            Err(Exceeded { at_least })
        } else {
            Ok(())
        }
    }

    /// Refuses a run of `len` bytes that cannot fit however it is merged, before it is copied or
    /// split. `normalized` gives the bytes that merging would see.
    pub fn check_lower_bound(
        &self,
        len: usize,
        normalized: impl Iterator<Item = u8>,
        length_bound: &LengthBound,
    ) -> Result<(), Exceeded> {
        let room = self.limit.tokens.saturating_sub(self.ids.len());
        let uncounted = (len + self.bytes_after).saturating_sub(COUNTED_BYTES);
        if uncounted.min(len) <= room {
            return Ok(());
        }
        let bytes = normalized
            .take(uncounted)
            .take_while(|_| !self.limit.is_cancelled());
        match length_bound.fewest_tokens(bytes, room + 1) {
            fewest if fewest > room => Err(Exceeded {
                at_least: self.ids.len() + fewest,
            }),
            _ => self.check(len),
        }
    }

    pub fn exceeded(&self) -> Exceeded {
        Exceeded {
            at_least: self.ids.len(),
        }
    }

    pub fn finish(self) -> Result<Vec<u32>, Exceeded> {
        let refused = self.ids.len() > self.limit.tokens || self.limit.is_cancelled();
        if refused {
            Err(self.exceeded())
        } else {
            Ok(self.ids)
        }
    }
}
