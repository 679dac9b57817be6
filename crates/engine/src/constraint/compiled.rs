//! A compiled grammar, the parser's state within it, and the limits on its time and memory.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use llguidance::Matcher;
use llguidance::earley::Parser;
use llguidance::toktrie::SimpleVob;

use super::error::GrammarError;

/// A mask that takes longer would noticeably delay the other sequences in the batch.
pub(super) const SLOW: Duration = Duration::from_millis(3);
/// So many fast masks in a row bring a grammar back to the engine's thread.
const MASKS_OFF_THREAD: u32 = 64;
const TOO_SLOW: Duration = Duration::from_secs(2);
/// A lexer adds states during decode. Once all together have added the second figure, each may add
/// only the first.
const LEXER_GROWTH: usize = 16 << 20;
const ALL_LEXER_GROWTH: usize = 256 << 20;

/// The bytes that the lexers of all models have added since they were compiled.
static GROWN: AtomicUsize = AtomicUsize::new(0);

/// A compiled grammar. Its clones share it, and so do the requests that use it.
#[derive(Clone)]
pub struct Constraint(pub(super) Arc<Compiled>);

impl Constraint {
    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.0.lexer_bytes + self.0.rule_bytes
    }
}

impl fmt::Debug for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Constraint").finish_non_exhaustive()
    }
}

pub(super) struct Compiled {
    pub start: GrammarState,
    /// Shares its lexer with every matcher, and unlike them can tell its size.
    pub lexer: Parser,
    /// At the start.
    pub lexer_bytes: usize,
    pub rule_bytes: usize,
    /// Its part of [`GROWN`].
    pub grown: AtomicUsize,
    /// How many more masks are computed on another thread.
    pub masks_off_thread: AtomicU32,
    /// How many requests are following it, such as the choices of one completion.
    pub cursors: AtomicUsize,
}

impl Compiled {
    fn check_growth(&self) -> Result<(), GrammarError> {
        let grown = self
            .lexer
            .lexer_stats()
            .num_bytes
            .saturating_sub(self.lexer_bytes);
        let added = grown.saturating_sub(self.grown.fetch_max(grown, Ordering::Relaxed));
        let all = GROWN.fetch_add(added, Ordering::Relaxed) + added;
        if added > 0 && grown > LEXER_GROWTH && all > ALL_LEXER_GROWTH {
            return Err(GrammarError::new(format_args!(
                "its patterns have grown to {} MiB",
                grown >> 20
            )));
        }
        Ok(())
    }
}

impl Drop for Compiled {
    fn drop(&mut self) {
        GROWN.fetch_sub(*self.grown.get_mut(), Ordering::Relaxed);
    }
}

/// The parser after a token, with the mask for the next.
#[derive(Clone)]
pub(super) struct GrammarState {
    matcher: Matcher,
    /// What may come next. `None` until it is needed, or there is time for it.
    mask: Option<Result<SimpleVob, GrammarError>>,
    /// How long the latest token took to consume.
    consume_time: Duration,
    /// How long the latest mask took, with the token before it.
    pub time: Duration,
}

impl GrammarState {
    pub fn new(matcher: Matcher, mask: SimpleVob) -> Self {
        Self {
            matcher,
            mask: Some(Ok(mask)),
            consume_time: Duration::ZERO,
            time: Duration::ZERO,
        }
    }

    /// Moves past `token`. That settles [`is_at_end`](Self::is_at_end), and leaves the mask for
    /// later.
    pub fn consume(&mut self, token: u32, grammar: &Compiled) {
        let started = Instant::now();
        self.mask = self
            .matcher
            .consume_token(token)
            .err()
            .map(|error| Err(GrammarError::new(error)));
        self.consume_time = started.elapsed();
        if self.matcher.is_stopped() {
            let _ = self.mask(grammar);
        }
    }

    pub fn mask(&mut self, grammar: &Compiled) -> &Result<SimpleVob, GrammarError> {
        let mask = self
            .mask
            .take()
            .unwrap_or_else(|| self.compute_mask(grammar));
        self.mask.insert(mask)
    }

    fn compute_mask(&mut self, grammar: &Compiled) -> Result<SimpleVob, GrammarError> {
        let started = Instant::now();
        let mask = self
            .matcher
            .compute_mask_or_eos()
            .map_err(GrammarError::new);
        let mut mask = mask.and_then(|mask| grammar.check_growth().map(|()| mask));
        // One slow mask may be the machine's fault.
        let earlier = std::mem::replace(&mut self.time, self.consume_time + started.elapsed());
        if earlier.min(self.time) > TOO_SLOW {
            let seconds = TOO_SLOW.as_secs();
            mask = Err(GrammarError::new(format_args!(
                "it takes over {seconds} seconds a token, probably because it is ambiguous"
            )));
        }
        let left = grammar
            .masks_off_thread
            .load(Ordering::Relaxed)
            .saturating_sub(1);
        grammar.masks_off_thread.store(
            if self.time > SLOW {
                MASKS_OFF_THREAD
            } else {
                left
            },
            Ordering::Relaxed,
        );
        mask
    }

    #[cfg(test)]
    pub fn has_mask(&self) -> bool {
        self.mask.is_some()
    }

    pub fn is_at_end(&self) -> bool {
        matches!(self.mask, Some(Ok(_))) && self.matcher.is_stopped()
    }
}
