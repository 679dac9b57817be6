//! The bounds on a step, on a sequence and on memory.

use guanaco_graph::{Graph, PlanOptions};

use crate::prefix_cache::CacheOptions;

/// Bounds a step's logits, which at a large vocabulary would dwarf the rest of its memory.
const MAX_LOGIT_BYTES: usize = 64 << 20;
const SPARE_BYTES: u64 = 128 << 20;

#[derive(Clone, Debug)]
pub struct Limits {
    /// The context length of one sequence.
    pub context: usize,
    /// The token budget of one step. No more than the plan was compiled for.
    pub max_batched_tokens: usize,
    /// The most rows of logits in one step.
    pub max_logit_rows: usize,
    /// The most requests that generate at once. The others wait.
    pub max_sequences: usize,
    /// The memory for KV cache and recurrent state, in use or cached. Only a sequence that runs
    /// alone can exceed it.
    pub state_bytes: usize,
    /// The memory that the prefix cache leaves free for the rest of the process, such as other
    /// models.
    pub spare_bytes: u64,
    /// Whether a prompt may be split between steps. An encoder's may not: its tokens attend to
    /// later ones.
    pub chunked_prefill: bool,
    pub cache: CacheOptions,
}

impl Limits {
    /// Limits that suit a plan compiled from `graph` with `options`, with no bound on memory.
    pub fn new(graph: &Graph, options: &PlanOptions, context: usize) -> Self {
        let chunked_prefill = !graph.is_bidirectional();
        let rows = MAX_LOGIT_BYTES / (graph.logit_count() * size_of::<f32>()).max(1);
        let (max_context, max_logit_rows) = if chunked_prefill {
            (usize::MAX, rows)
        } else {
            (options.max_tokens, options.max_tokens)
        };
        Self {
            context: context.min(max_context).min(graph.max_positions()),
            max_batched_tokens: options.max_tokens,
            max_logit_rows,
            max_sequences: usize::MAX,
            state_bytes: usize::MAX,
            spare_bytes: SPARE_BYTES,
            chunked_prefill,
            cache: CacheOptions::default(),
        }
    }
}
