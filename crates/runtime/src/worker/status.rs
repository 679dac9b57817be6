//! What the worker is doing, and has done.

use std::time::{Duration, Instant};

use guanaco_engine::{Occupancy, Summary};

use super::latency::Latencies;

#[derive(Clone, Default)]
pub struct Status {
    pub slots: Vec<SlotStatus>,
    /// With the tasks that need no slot.
    pub running: usize,
    pub waiting: usize,
    /// Only if the worker was asked to track it.
    pub occupancy: Occupancy,
    pub stepped_at: Option<Instant>,
    pub is_asleep: bool,
    /// A device may add to them as it runs.
    pub fallbacks: Vec<String>,
    pub totals: Totals,
    pub latencies: Latencies,
}

impl Status {
    pub fn processing(&self) -> usize {
        self.slots.iter().filter(|slot| slot.task.is_some()).count()
    }
}

#[derive(Clone, Default)]
pub struct SlotStatus {
    /// The length of the sequence that it holds, or last held.
    pub tokens: usize,
    /// The number of the task under way, and how far it is.
    pub task: Option<(u64, Summary)>,
}

/// A task counts once it has ended, or been cancelled.
#[derive(Clone, Default)]
pub struct Totals {
    /// Those that have begun.
    pub tasks: u64,
    pub steps: usize,
    /// Summed over steps.
    pub busy_slots: usize,
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    pub generated_tokens: usize,
    pub drafted: usize,
    pub drafts_accepted: usize,
    pub longest_sequence: usize,
    pub prompt_time: Duration,
    pub generation_time: Duration,
}

impl Totals {
    /// `position` is how far prefill got.
    pub(super) fn add(&mut self, summary: &Summary, position: usize) {
        self.prompt_tokens += position.saturating_sub(summary.cached_tokens);
        self.cached_tokens += summary.cached_tokens;
        self.generated_tokens += summary.generated_tokens;
        self.drafted += summary.drafted_tokens;
        self.drafts_accepted += summary.accepted_tokens;
        self.longest_sequence = self
            .longest_sequence
            .max(position + summary.generated_tokens);
        self.prompt_time += summary.prompt_time;
        self.generation_time += summary.generation_time;
    }
}
