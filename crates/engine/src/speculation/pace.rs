//! What drafting costs on this machine, in units of the time that a token takes without it.

use std::time::Duration;

/// Steps with drafts after which one is taken without, to keep the unit true as the context grows.
const STEPS_PER_MEASURE: usize = 48;
/// However slow a noisy machine makes them seem, the surest drafts go on, and so get measured again.
const COSTS: (f32, f32) = (0.04, 0.75);

pub(super) struct Pace {
    /// The latest step without drafts: how many replies it had, and its seconds.
    plain: (usize, f32),
    steps_since: usize,
    /// Of testing a drafted token.
    pub row_cost: f32,
    /// Of a token from the draft model.
    pub guess_cost: f32,
}

impl Pace {
    pub fn new() -> Self {
        Self { plain: (0, 0.0), steps_since: 0, row_cost: 0.25, guess_cost: 0.15 }
    }

    pub fn needs_plain_step(&self, replies: usize) -> bool {
        self.plain.0 != replies || self.steps_since >= STEPS_PER_MEASURE
    }

    /// For a step that read one token of each reply, their drafts, and nothing else.
    pub fn record_step(&mut self, replies: usize, drafted: usize, time: Duration) {
        let (seconds, is_comparable) = (time.as_secs_f32(), self.plain.0 == replies);
        if drafted == 0 {
            // Noise only ever adds time, so the unit rises slowly and falls at once.
            self.plain = (replies, if is_comparable { seconds.min(self.plain.1 * 1.2) } else { seconds });
            self.steps_since = 0;
        } else if is_comparable {
            self.row_cost = self.blend(self.row_cost, (seconds - self.plain.1) / drafted as f32);
            self.steps_since += 1;
        }
    }

    pub fn record_guesses(&mut self, count: usize, time: Duration) {
        self.guess_cost = self.blend(self.guess_cost, time.as_secs_f32() / count as f32);
    }

    fn blend(&self, cost: f32, seconds: f32) -> f32 {
        let measured = seconds * self.plain.0 as f32 / self.plain.1.max(f32::MIN_POSITIVE);
        (cost + 0.2 * (measured.clamp(0.0, 1.0) - cost)).clamp(COSTS.0, COSTS.1)
    }
}
