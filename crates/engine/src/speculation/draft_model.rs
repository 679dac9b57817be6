//! Drafts with a smaller model, in an engine of its own.
//!
//! Each draft is a short greedy request. That engine's prefix cache carries the state from one
//! draft to the next, and rolls it back after a rejection, for any architecture.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Instant;

use guanaco_graph::shortlist_entries;

use super::acceptance::{AcceptanceRates, BUCKETS, DraftEstimate};
use super::cost::StepCosts;
use crate::drafter::DraftRequest;
use crate::engine::Engine;
use crate::prefix_cache::CacheOptions;
use crate::request::{Event, Generation, Request};
use crate::sampling::{Sampling, log_sum_exp};

/// The draft model's top probability at which each bucket but the first begins.
const BUCKET_BOUNDS: [f32; BUCKETS - 1] = [0.25, 0.45, 0.65, 0.85, 0.96];
/// While drafts do not pay, the model is tried once in this many steps.
const STEPS_PER_PROBE: usize = 24;
const SNAPSHOTS_PER_SEQUENCE: usize = 4;

/// The draft model's record on one request.
#[derive(Default)]
pub(super) struct ModelDraftState {
    rates: AcceptanceRates,
    /// Its last proposals, verified or not, each with its bucket.
    proposed: Vec<(u32, usize)>,
    /// Of the first of those.
    position: usize,
    idle_steps: usize,
}

impl ModelDraftState {
    /// Compares the proposals with the tokens that the target model went on to generate.
    fn update_rates(&mut self, tokens: &[u32]) {
        for ((proposed, bucket), &token) in self.proposed.drain(..).zip(&tokens[self.position..]) {
            self.rates.record(bucket, proposed == token);
            if proposed != token {
                break;
            }
        }
        self.position = tokens.len();
    }
}

pub(super) struct DraftModel {
    engine: Engine,
    target_vocab_size: usize,
}

impl DraftModel {
    pub fn new(mut engine: Engine, target_vocab_size: usize) -> Self {
        engine.scheduler.cache.options = CacheOptions {
            entries: 0,
            before_last_token: true,
            ..CacheOptions::MINIMAL
        };
        Self {
            engine,
            target_vocab_size,
        }
    }

    /// Drafts for the requests that have no draft yet. Without `costs`, drafting counts as free.
    pub fn draft(
        &mut self,
        requests: Vec<(&mut DraftRequest<'_>, &mut ModelDraftState)>,
        max_tokens: usize,
        verify_cost: f32,
        costs: Option<&mut StepCosts>,
    ) {
        self.engine.scheduler.cache.options.entries = SNAPSHOTS_PER_SEQUENCE * (requests.len() + 1);
        let draft_cost = costs.as_ref().map_or(0.0, |costs| costs.draft);
        let started = Instant::now();
        let mut drafts = HashMap::new();
        for (request, state) in requests {
            if !request.draft.is_empty() || request.max_tokens == 0 {
                continue;
            }
            let estimate = DraftEstimate::new(verify_cost);
            state.update_rates(request.tokens);
            state.idle_steps += 1;
            if state.idle_steps < STEPS_PER_PROBE
                && !estimate.is_worth_drafting(&state.rates, draft_cost)
            {
                continue;
            }
            state.idle_steps = 0;
            let generation = Generation {
                sampling: Sampling {
                    temperature: 0.0,
                    ..Sampling::default()
                },
                max_tokens: Some(max_tokens.min(request.max_tokens)),
                ..Generation::default()
            };
            // A sequence that exceeds this model's context or vocabulary gets no draft.
            if let Ok(id) = self.engine.submit(Request {
                needs_all_logits: false,
                ..Request::new(request.tokens.to_vec(), generation.into())
            }) {
                drafts.insert(id, (request, state, estimate, 0));
            }
        }

        // A long prompt is prefilled over several calls, so that it never stalls decode for long.
        let (mut prefilled, mut decoded, budget) = (0, 0, self.engine.limits().max_batched_tokens);
        let mut positions = HashMap::new();
        while !self.engine.is_idle() && prefilled < budget {
            self.engine.step(|id, event| {
                let Some((request, state, estimate, bucket)) = drafts.get_mut(&id) else {
                    return ControlFlow::Continue(());
                };
                match event {
                    Event::Started { cached_tokens, .. } => _ = positions.insert(id, cached_tokens),
                    Event::Progress { position } => {
                        prefilled += position - positions.insert(id, position).unwrap_or(0)
                    }
                    Event::Logits { logits, .. } => *bucket = bucket_of(logits),
                    // The unlisted tokens would change the top probability little.
                    Event::Shortlist { shortlist, .. } => {
                        let logits = shortlist_entries(shortlist).map(|(_, logit)| logit);
                        *bucket = bucket_of(&Vec::from_iter(logits));
                    }
                    Event::Token(token) => {
                        decoded += 1;
                        state.proposed.push((token, *bucket));
                        estimate.add_time(draft_cost);
                        if token as usize >= self.target_vocab_size
                            || !estimate.try_extend(state.rates.rate(*bucket))
                        {
                            return ControlFlow::Break(());
                        }
                        request.draft.push(token);
                        if !estimate.is_worth_drafting(&state.rates, draft_cost) {
                            return ControlFlow::Break(());
                        }
                    }
                    _ => {}
                }
                ControlFlow::Continue(())
            });
        }
        drafts.keys().for_each(|&id| _ = self.engine.cancel(id));
        // A call with a long prefill says nothing of what a drafted token costs.
        if let Some(costs) =
            costs.filter(|_| decoded > 0 && prefilled <= (max_tokens + 1) * drafts.len())
        {
            costs.record_drafting(decoded, started.elapsed());
        }
    }
}

fn bucket_of(logits: &[f32]) -> usize {
    let best = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let confidence = (best - log_sum_exp(logits)).exp();
    BUCKET_BOUNDS.partition_point(|&bound| bound <= confidence)
}
