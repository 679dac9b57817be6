//! KV cache usage, for routers that balance requests over engines.

use guanaco_graph::PAGE_TOKENS;

use super::Scheduler;

#[derive(Clone, Copy, Debug, Default)]
pub struct Occupancy {
    /// The fraction of their capacity that running sequences hold. Snapshots can be evicted, so
    /// they count as free.
    pub used: f64,
    /// About how many pages the slots and the prefix cache can hold.
    pub pages: usize,
}

impl Scheduler {
    pub fn occupancy(&self) -> Occupancy {
        let Self {
            limits,
            states,
            cache,
            running,
            ..
        } = self;
        let tokens = limits.context.max(1);
        let sequence = states
            .bytes_needed(&states.empty(), tokens, limits.max_batched_tokens)
            .max(1);
        let capacity = sequence
            .saturating_mul(limits.max_sequences)
            .min(limits.state_bytes);
        let held = states.bytes_of(running.iter().map(|sequence| &sequence.state));
        let with_cache = capacity
            .saturating_add(cache.options.bytes)
            .min(limits.state_bytes);
        Occupancy {
            used: (held as f64 / capacity.max(1) as f64).min(1.0),
            pages: with_cache / sequence.div_ceil(tokens.div_ceil(PAGE_TOKENS)),
        }
    }
}
