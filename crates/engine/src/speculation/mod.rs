//! Speculative decoding: drafts a sequence's next tokens, so that one step can verify them all.
//!
//! A drafted token is accepted only if the sampler picks the same one, so the output never depends
//! on the drafts. That leaves their length free to follow the measured acceptance rates and costs.

mod acceptance;
mod cost;
mod draft_model;
mod ngrams;

use std::collections::HashMap;
use std::time::Duration;

use acceptance::DraftEstimate;
use cost::StepCosts;
use draft_model::{DraftModel, ModelDraftState};
use ngrams::NgramIndex;

use crate::drafter::{DraftRequest, Drafter};
use crate::engine::Engine;
use crate::request::RequestId;
use crate::scheduler::{MAX_DRAFT_TOKENS, Step};

const DEFAULT_NGRAM_DRAFT: usize = 15;
const DEFAULT_MODEL_DRAFT: usize = 3;
/// A recurrent model computes the accepted part of a rejected draft twice.
const RECURRENT_COST_FACTOR: f32 = 1.5;

#[derive(Default)]
pub struct Speculation {
    /// Prompt lookup: drafts what followed the last tokens where they occurred before.
    pub ngrams: bool,
    /// A draft model with the same vocabulary, for the sequences that get no n-gram draft.
    pub model: Option<Engine>,
    /// The most tokens in a draft, up to [`Self::MAX_TOKENS`]. `None` takes each source's default.
    pub max_tokens: Option<usize>,
    /// The cost of verifying a drafted token, as a fraction of a decode step, in place of the
    /// measured one. Zero verifies every drafted token.
    pub fixed_cost: Option<f32>,
}

impl Speculation {
    pub const MAX_TOKENS: usize = MAX_DRAFT_TOKENS;
}

impl Engine {
    /// Turns on speculative decoding, which changes no output token.
    pub fn speculate(&mut self, speculation: Speculation) {
        self.set_drafter(Box::new(Speculator::new(speculation, self)));
    }
}

/// What each source of drafts knows of one request.
#[derive(Default)]
struct DraftState {
    ngrams: NgramIndex,
    model: ModelDraftState,
}

struct Speculator {
    ngrams: bool,
    model: Option<DraftModel>,
    max_tokens: Option<usize>,
    /// `None` if the cost is fixed.
    costs: Option<StepCosts>,
    fixed_cost: f32,
    cost_factor: f32,
    states: HashMap<RequestId, DraftState>,
}

impl Speculator {
    fn new(speculation: Speculation, target: &Engine) -> Self {
        Self {
            ngrams: speculation.ngrams,
            model: speculation
                .model
                .map(|engine| DraftModel::new(engine, target.output_vocab_size())),
            max_tokens: speculation
                .max_tokens
                .map(|tokens| tokens.min(MAX_DRAFT_TOKENS)),
            costs: speculation.fixed_cost.is_none().then(StepCosts::new),
            fixed_cost: speculation.fixed_cost.unwrap_or_default(),
            cost_factor: if target.states().is_recurrent() {
                RECURRENT_COST_FACTOR
            } else {
                1.0
            },
            states: HashMap::new(),
        }
    }
}

impl Drafter for Speculator {
    fn is_drafting(&self, decoding: usize) -> bool {
        self.max_tokens != Some(0)
            && !self
                .costs
                .as_ref()
                .is_some_and(|costs| costs.needs_baseline(decoding))
    }

    fn draft(&mut self, mut requests: Vec<DraftRequest<'_>>) {
        let verify_cost = self.costs.as_ref().map_or(self.fixed_cost, |costs| {
            (costs.verify * self.cost_factor).min(0.9)
        });
        let with_state =
            |request: &DraftRequest| self.states.remove(&request.id).unwrap_or_default();
        let mut states: Vec<DraftState> = requests.iter().map(with_state).collect();
        if self.ngrams {
            for (request, state) in requests.iter_mut().zip(&mut states) {
                let max_tokens = self
                    .max_tokens
                    .unwrap_or(DEFAULT_NGRAM_DRAFT)
                    .min(request.max_tokens);
                state.ngrams.draft(
                    request.tokens,
                    max_tokens,
                    DraftEstimate::new(verify_cost),
                    request.draft,
                );
            }
        }
        if let Some(model) = self.model.as_mut().filter(|_| !requests.is_empty()) {
            let requests = requests
                .iter_mut()
                .zip(states.iter_mut().map(|state| &mut state.model));
            let max_tokens = self.max_tokens.unwrap_or(DEFAULT_MODEL_DRAFT);
            model.draft(
                requests.collect(),
                max_tokens,
                verify_cost,
                self.costs.as_mut(),
            );
        }
        self.states
            .extend(requests.iter().map(|request| request.id).zip(states));
    }

    fn record_step(&mut self, step: &Step, time: Duration) {
        let drafted = step.chunks.iter().map(|chunk| chunk.drafted).sum();
        let is_decode_only = step.batch.output_rows.len() == step.batch.tokens.len()
            && step.batch.tokens.len() == step.chunks.len() + drafted;
        if let Some(costs) = self.costs.as_mut().filter(|_| is_decode_only) {
            costs.record_step(step.chunks.len(), drafted, time);
        }
    }

    fn forget(&mut self, id: RequestId) {
        self.states.remove(&id);
    }
}
