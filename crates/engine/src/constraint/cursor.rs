//! One request's progress through a grammar.
//!
//! Most masks take microseconds, and are computed during the forward pass that gives their logits.
//! An ambiguous grammar's can take seconds, so once a grammar has been slow its masks are computed
//! on another thread, while its sequences skip steps. Time decides only where a mask is computed,
//! never what it allows.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use llguidance::toktrie::SimpleVob;

use super::compiled::{Compiled, Constraint, GrammarState, SLOW};
use super::error::GrammarError;

/// After such a mask, the next waits for [`THROTTLE`].
const VERY_SLOW: Duration = Duration::from_millis(50);
pub(crate) const STACK_BYTES: usize = 8 << 20;

/// Very slow masks run one at a time, and sleep as long as they ran, so they use half a core.
static THROTTLE: Mutex<()> = Mutex::new(());

/// Empty while another thread has the state.
struct Shared {
    state: Mutex<Option<GrammarState>>,
    returned: Condvar,
}

pub(crate) struct Cursor {
    grammar: Arc<Compiled>,
    shared: Arc<Shared>,
}

impl Cursor {
    pub fn new(Constraint(grammar): Constraint) -> Self {
        grammar.cursors.fetch_add(1, Ordering::Relaxed);
        let shared = Shared {
            state: Mutex::new(Some(grammar.start.clone())),
            returned: Condvar::new(),
        };
        Self {
            grammar,
            shared: Arc::new(shared),
        }
    }

    /// Computes the next mask ahead of [`mask`](Self::mask), which reports any error.
    pub fn prepare_mask(&self) {
        let mut state = self.take();
        let _ = state.mask(&self.grammar);
        self.shared.put(state);
    }

    /// Masks the tokens that may not come next.
    pub fn mask(&self, logits: &mut [f32]) -> Result<(), GrammarError> {
        self.with_mask(|mask| apply(mask, logits))
    }

    /// Removes the tokens, each with its logit, that may not come next.
    pub fn retain_allowed(&self, tokens: &mut Vec<(u32, f32)>) -> Result<(), GrammarError> {
        self.with_mask(|mask| {
            tokens.retain(|&(token, _)| (token as usize) < mask.len() && mask.is_allowed(token))
        })
    }

    fn with_mask(&self, use_mask: impl FnOnce(&SimpleVob)) -> Result<(), GrammarError> {
        let mut state = self.take();
        let result = state
            .mask(&self.grammar)
            .as_ref()
            .map(use_mask)
            .map_err(Clone::clone);
        self.shared.put(state);
        result
    }

    /// Moves past a token that the mask allowed, and says whether the grammar is then at its end.
    /// If it `may_defer`, that may be left to [`poll`](Self::poll).
    pub fn accept(&self, token: u32, may_defer: bool) -> Option<bool> {
        if may_defer
            && self.grammar.masks_off_thread.load(Ordering::Relaxed) > 0
            && self.defer(token)
        {
            return None;
        }
        let mut state = self.take();
        state.consume(token, &self.grammar);
        // Once a sequence is in a step, the step waits for its mask. So those that share a grammar
        // compute theirs now, and the first slow one sends the rest to other threads.
        if self.grammar.cursors.load(Ordering::Relaxed) > 1 {
            let _ = state.mask(&self.grammar);
        }
        let is_at_end = state.is_at_end();
        self.shared.put(state);
        Some(is_at_end)
    }

    /// How long its latest mask took. `None` while another thread is computing one.
    pub fn mask_time(&self) -> Option<Duration> {
        self.shared
            .state
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .as_ref()
            .map(|state| state.time)
    }

    /// Whether its latest mask was slow. Then it gets no draft, whose masks cannot be deferred.
    pub fn is_slow(&self) -> bool {
        self.mask_time().is_none_or(|time| time > SLOW)
    }

    /// Whether the grammar is at its end, or `None` if another thread is still finding out at
    /// `deadline`.
    pub fn poll(&self, deadline: Instant) -> Option<bool> {
        let Shared { state, returned } = &*self.shared;
        let state = state.lock().unwrap_or_else(PoisonError::into_inner);
        let timeout = deadline.saturating_duration_since(Instant::now());
        let waited = returned.wait_timeout_while(state, timeout, |state| state.is_none());
        waited
            .unwrap_or_else(PoisonError::into_inner)
            .0
            .as_ref()
            .map(GrammarState::is_at_end)
    }

    /// False if no thread could be spawned.
    fn defer(&self, token: u32) -> bool {
        let (grammar, shared) = (self.grammar.clone(), Arc::downgrade(&self.shared));
        let (sender, receiver) = std::sync::mpsc::channel::<GrammarState>();
        let work = move || {
            let mut state = receiver.recv().ok()?;
            let throttle = (state.time > VERY_SLOW).then(|| THROTTLE.lock());
            // The request may have been cancelled meanwhile.
            let shared = shared.upgrade()?;
            state.consume(token, &grammar);
            let _ = state.mask(&grammar);
            let time = state.time;
            shared.put(state);
            throttle.map(|_held| thread::sleep(time))
        };
        let spawned = thread::Builder::new()
            .name("grammar".into())
            .stack_size(STACK_BYTES)
            .spawn(work);
        spawned.is_ok() && sender.send(self.take()).is_ok()
    }

    fn take(&self) -> GrammarState {
        let mut state = self
            .shared
            .state
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        loop {
            match state.take() {
                Some(state) => return state,
                None => {
                    state = self
                        .shared
                        .returned
                        .wait(state)
                        .unwrap_or_else(PoisonError::into_inner)
                }
            }
        }
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        self.grammar.cursors.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Shared {
    fn put(&self, state: GrammarState) {
        *self.state.lock().unwrap_or_else(PoisonError::into_inner) = Some(state);
        self.returned.notify_one();
    }
}

fn apply(mask: &SimpleVob, logits: &mut [f32]) {
    for (logits, &bits) in logits.chunks_mut(u32::BITS as usize).zip(mask.as_slice()) {
        match bits {
            0 => logits.fill(f32::NEG_INFINITY),
            u32::MAX => {}
            _ => {
                let masked = logits
                    .iter_mut()
                    .enumerate()
                    .filter(|(bit, _)| bits >> bit & 1 == 0);
                masked.for_each(|(_, logit)| *logit = f32::NEG_INFINITY);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use guanaco_gguf::Metadata;
    use guanaco_tokenizer::Tokenizer;

    use super::*;
    use crate::constraint::Grammars;

    /// Whether the cursor, after one token, has left its mask for the forward pass.
    fn postpones_mask(cursor: &Cursor) -> bool {
        assert_eq!(cursor.accept(0, false), Some(false));
        let state = cursor.take();
        let has_mask = state.has_mask();
        cursor.shared.put(state);
        !has_mask
    }

    #[test]
    fn a_step_waits_for_no_more_than_one_mask_of_a_grammar() {
        let mut metadata = Metadata::from_iter([
            ("tokenizer.ggml.model", "gpt2"),
            ("tokenizer.ggml.pre", "gpt-2"),
        ]);
        metadata.set("tokenizer.ggml.tokens", vec!["a".to_owned(), "b".into()]);
        metadata.set("tokenizer.ggml.merges", Vec::<String>::new());
        let tokenizer = Arc::new(Tokenizer::from_metadata(&metadata).unwrap());
        let grammar = Grammars::new(tokenizer, 2, vec![]);
        let grammar = grammar.compile("start: /[ab]+/").unwrap();

        let first = Cursor::new(grammar.clone());
        assert!(postpones_mask(&first));
        let second = Cursor::new(grammar);
        assert!(!postpones_mask(&first) && !postpones_mask(&second));
        drop(first);
        assert!(postpones_mask(&second));
    }
}
