//! Turns one request's rows of a step into tokens and events.

use std::ops::ControlFlow;
use std::time::Instant;

use guanaco_graph::OutputKind;

use super::decode::DecodeState;
use super::rows::OutputRows;
use crate::request::{Event, Finish, RequestError, Summary};
use crate::scheduler::{Chunk, Sequence};

/// Breaks with the reason for which a request ends.
type Outcome = ControlFlow<Result<Finish, RequestError>>;

pub(crate) struct ActiveRequest {
    /// `None` if it only prefills.
    pub(super) decode: Option<DecodeState>,
    /// For its observer or for its sampler, whatever a shortlist may hold.
    pub(super) needs_all_logits: bool,
    counts: Summary,
    /// The prefill progress reported so far. Preemption does not take it back.
    progress: usize,
    first_step: Option<Instant>,
    first_token: Option<Instant>,
}

impl ActiveRequest {
    pub fn new(
        decode: Option<DecodeState>,
        prompt_tokens: usize,
        reports_all_logits: bool,
    ) -> Self {
        let counts = Summary {
            prompt_tokens,
            ..Summary::default()
        };
        Self {
            needs_all_logits: reports_all_logits
                || decode.as_ref().is_some_and(DecodeState::needs_all_logits),
            decode,
            counts,
            progress: 0,
            first_step: None,
            first_token: None,
        }
    }

    /// Reports the prefill progress of a step that began at `started`.
    pub(super) fn report_progress(
        &mut self,
        chunk: &Chunk,
        slot: Option<usize>,
        started: Instant,
        mut observe: impl FnMut(Event<'_>) -> ControlFlow<()>,
    ) -> Outcome {
        if self.first_step.is_none() {
            let cached_tokens = chunk.positions.start;
            (self.first_step, self.counts.cached_tokens) = (Some(started), cached_tokens);
            or_cancel(observe(Event::Started {
                cached_tokens,
                slot,
            }))?;
        }
        let position = chunk.positions.end;
        if (self.progress + 1..=self.counts.prompt_tokens).contains(&position) {
            self.progress = position;
            or_cancel(observe(Event::Progress { position }))?;
        }
        ControlFlow::Continue(())
    }

    /// Reports a chunk's rows, and samples from the sequence's last one. It goes on to the next row
    /// while the sampled token equals the drafted one, so the sampler and the observer see just
    /// what they would without a draft.
    pub(super) fn advance(
        &mut self,
        chunk: &Chunk,
        rows: &mut OutputRows<'_>,
        first_row: usize,
        Sequence {
            key,
            output_kind,
            draft,
            ..
        }: &mut Sequence,
        mut observe: impl FnMut(Event<'_>) -> ControlFlow<()>,
    ) -> Outcome {
        self.counts.drafted_tokens += chunk.drafted;
        let mut draft = draft.iter();
        for (position, index) in chunk.outputs.clone().zip(first_row..) {
            let shortlist = rows.shortlist(index).filter(|_| !self.needs_all_logits);
            or_cancel(observe(match (shortlist, &output_kind) {
                (Some(shortlist), _) => Event::Shortlist {
                    position,
                    shortlist,
                },
                (None, OutputKind::Logits) => Event::Logits {
                    position,
                    logits: or_fail(rows.whole(index))?,
                },
                (None, OutputKind::Hidden | OutputKind::Layer(_)) => Event::Hidden {
                    position,
                    row: or_fail(rows.whole(index))?,
                },
            }))?;
            let Some(decode) = self.decode.as_mut().filter(|_| position + 1 == key.len()) else {
                continue;
            };
            // A request for no tokens, or whose prompt fills the context.
            if let Some(finish) = decode.finish(false) {
                return ControlFlow::Break(Ok(finish));
            }
            let token = or_fail(decode.sample(rows, index, key.tokens()))?;
            let finish = decode.accept(token, position + 1 == chunk.outputs.end);
            if decode.reports_sampled {
                let row = or_fail(rows.whole(index))?;
                decode.sampler.write_final_logits(row);
                or_cancel(observe(Event::Sampled { logits: row }))?;
            }
            key.push(token);
            let is_accepted = draft.next() == Some(&token);
            self.counts.generated_tokens += 1;
            self.counts.accepted_tokens += usize::from(is_accepted);
            self.first_token.get_or_insert_with(Instant::now);
            if !matches!(finish, Some(Finish::EndToken(_))) {
                or_cancel(observe(Event::Token(token)))?;
            }
            match finish {
                Some(finish) => return ControlFlow::Break(Ok(finish)),
                None if is_accepted => {}
                None => break,
            }
        }
        let is_done = self.decode.is_none() && chunk.positions.end == key.len();
        if is_done {
            ControlFlow::Break(Ok(Finish::Prefilled))
        } else {
            ControlFlow::Continue(())
        }
    }

    pub fn summary(&self, finish: Finish) -> Summary {
        let now = Instant::now();
        let first_token = self.first_token.unwrap_or(now);
        let prompt_time = first_token - self.first_step.unwrap_or(now);
        Summary {
            finish,
            prompt_time,
            generation_time: now - first_token,
            ..self.counts.clone()
        }
    }
}

fn or_cancel(flow: ControlFlow<()>) -> Outcome {
    flow.map_break(|()| Ok(Finish::Cancelled))
}

fn or_fail<T>(result: Result<T, RequestError>) -> ControlFlow<Result<Finish, RequestError>, T> {
    result.map_or_else(
        |error| ControlFlow::Break(Err(error)),
        ControlFlow::Continue,
    )
}
