//! The measured costs of speculation, in units of one token's decode without a draft.

use std::time::Duration;

/// After this many steps with drafts, one runs without, since decode slows as the context grows.
const STEPS_PER_BASELINE: usize = 48;
const MIN_COST: f32 = 0.04;
/// Below 1, so that however noisy the machine, the best drafts still run and get measured again.
const MAX_COST: f32 = 0.75;

pub(super) struct StepCosts {
    /// The batch size and the duration of the last decode step without drafts.
    baseline_sequences: usize,
    baseline_seconds: f32,
    steps_since_baseline: usize,
    /// Of verifying one drafted token.
    pub verify: f32,
    /// Of one token from the draft model.
    pub draft: f32,
}

impl StepCosts {
    pub fn new() -> Self {
        Self {
            baseline_sequences: 0,
            baseline_seconds: 0.0,
            steps_since_baseline: 0,
            verify: 0.25,
            draft: 0.15,
        }
    }

    /// Whether the next step should run without drafts.
    pub fn needs_baseline(&self, sequences: usize) -> bool {
        self.baseline_sequences != sequences || self.steps_since_baseline >= STEPS_PER_BASELINE
    }

    /// For a step with no prefill: one token of each sequence, and their drafts.
    pub fn record_step(&mut self, sequences: usize, drafted: usize, time: Duration) {
        let (seconds, is_comparable) = (time.as_secs_f32(), self.baseline_sequences == sequences);
        if drafted == 0 {
            // Noise only ever adds time, so the baseline rises slowly and falls at once.
            self.baseline_seconds = if is_comparable {
                seconds.min(self.baseline_seconds * 1.2)
            } else {
                seconds
            };
            (self.baseline_sequences, self.steps_since_baseline) = (sequences, 0);
        } else if is_comparable {
            self.verify = self.moving_average(
                self.verify,
                (seconds - self.baseline_seconds) / drafted as f32,
            );
            self.steps_since_baseline += 1;
        }
    }

    pub fn record_drafting(&mut self, tokens: usize, time: Duration) {
        self.draft = self.moving_average(self.draft, time.as_secs_f32() / tokens as f32);
    }

    fn moving_average(&self, cost: f32, seconds: f32) -> f32 {
        let measured =
            seconds * self.baseline_sequences as f32 / self.baseline_seconds.max(f32::MIN_POSITIVE);
        (cost + 0.2 * (measured.clamp(0.0, 1.0) - cost)).clamp(MIN_COST, MAX_COST)
    }
}
