//! Drafts with a smaller model, in an engine of its own.
//!
//! Each draft is a short greedy request. That engine's prefix cache carries the state from one to the next,
//! and takes it back after a wrong token, for any architecture.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Instant;

use super::Stream;
use super::odds::{Bet, GRADES, Odds};
use super::pace::Pace;
use crate::sampling::log_total;
use crate::{CacheOptions, Engine, Event, Generation, Request, Sampling};

/// The least probability, in the draft model's own view, of each grade but the first.
const CONFIDENCES: [f32; GRADES - 1] = [0.25, 0.45, 0.65, 0.85, 0.96];
/// While drafts do not pay, the model is tried once in this many steps.
const STEPS_PER_PROBE: usize = 24;
const ENTRIES_PER_REPLY: usize = 4;

/// How the draft model has fared on one reply.
#[derive(Default)]
pub(super) struct Record {
    odds: Odds,
    /// The latest guesses and their grades, tested or not, and the position of the first.
    guesses: Vec<(u32, usize)>,
    position: usize,
    idle_steps: usize,
}

impl Record {
    fn score(&mut self, tokens: &[u32]) {
        for ((guess, grade), &token) in self.guesses.drain(..).zip(&tokens[self.position..]) {
            self.odds.record(grade, guess == token);
            if guess != token {
                break;
            }
        }
        self.position = tokens.len();
    }
}

pub(super) struct DraftModel {
    engine: Engine,
    /// Of the model that it drafts for.
    token_count: usize,
}

impl DraftModel {
    pub fn new(mut engine: Engine, token_count: usize) -> Self {
        engine.scheduler.cache.options =
            CacheOptions { bytes: usize::MAX, entries: 0, interval: None, before_last_token: true };
        Self { engine, token_count }
    }

    /// Drafts for the streams that have no draft yet. With no `pace`, guessing counts as free.
    pub fn draft(&mut self, streams: &mut [Stream], most: usize, row_cost: f32, pace: Option<&mut Pace>) {
        self.engine.scheduler.cache.options.entries = ENTRIES_PER_REPLY * (streams.len() + 1);
        let guess_cost = pace.as_ref().map_or(0.0, |pace| pace.guess_cost);
        let started = Instant::now();
        let mut drafts = HashMap::new();
        for stream in streams.iter_mut().filter(|stream| stream.draft.is_empty() && stream.room > 0) {
            let (record, bet) = (&mut stream.guesses.model, Bet::new(row_cost));
            record.score(stream.tokens);
            record.idle_steps += 1;
            if record.idle_steps < STEPS_PER_PROBE && !bet.is_worth_guessing(&record.odds, guess_cost) {
                continue;
            }
            record.idle_steps = 0;
            let sampling = Sampling { temperature: 0.0, ..Sampling::default() };
            let generation =
                Generation { sampling, max_tokens: Some(most.min(stream.room)), ..Generation::default() };
            // A sequence that is too long for this model, or has a token that it lacks, gets no draft.
            if let Ok(id) = self.engine.submit(Request::new(stream.tokens.to_vec(), generation.into())) {
                drafts.insert(id, (stream, bet, 0));
            }
        }

        // A long prompt is caught up with over several calls, so that no reply waits long for it.
        let (mut read, mut guessed, budget) = (0, 0, self.engine.limits().step_tokens);
        let mut positions = HashMap::new();
        while !self.engine.is_idle() && read < budget {
            self.engine.step(|id, event| {
                let Some((stream, bet, grade)) = drafts.get_mut(&id) else {
                    return ControlFlow::Continue(());
                };
                match event {
                    Event::Started { cached_tokens, .. } => _ = positions.insert(id, cached_tokens),
                    Event::Progress { position } => {
                        read += position - positions.insert(id, position).unwrap_or(0)
                    }
                    Event::Logits { logits, .. } => *grade = grade_of(logits),
                    Event::Token(token) => {
                        guessed += 1;
                        let Record { odds, guesses, .. } = &mut stream.guesses.model;
                        guesses.push((token, *grade));
                        bet.spend(guess_cost);
                        if token as usize >= self.token_count || !bet.raise(odds.chance(*grade)) {
                            return ControlFlow::Break(());
                        }
                        stream.draft.push(token);
                        if !bet.is_worth_guessing(odds, guess_cost) {
                            return ControlFlow::Break(());
                        }
                    }
                    _ => {}
                }
                ControlFlow::Continue(())
            });
        }
        drafts.keys().for_each(|&id| _ = self.engine.cancel(id));
        // Catching up after a rest says nothing of what a guess costs.
        if let Some(pace) = pace.filter(|_| guessed > 0 && read <= (most + 1) * drafts.len()) {
            pace.record_guesses(guessed, started.elapsed());
        }
    }
}

fn grade_of(logits: &[f32]) -> usize {
    let best = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let confidence = (best - log_total(logits)).exp();
    CONFIDENCES.partition_point(|&least| least <= confidence)
}
