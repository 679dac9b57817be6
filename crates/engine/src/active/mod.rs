//! The requests that have not ended: their grammars and drafts before a step, and sampling after.

mod decode;
mod request;
mod rows;

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use guanaco_graph::{DeviceError, Stage};

pub(crate) use decode::DecodeState;
pub(crate) use request::ActiveRequest;
pub(crate) use rows::OutputRows;

use crate::constraint::Cursor;
use crate::drafter::{DraftRequest, Drafter};
use crate::request::{Event, Finish, RequestError, RequestId};
use crate::scheduler::{Scheduler, Sequence, Step};

/// How long a step waits for grammar masks that other threads are computing.
const MASK_WAIT: Duration = Duration::from_millis(1);

/// The result of a step's forward pass.
pub(crate) struct ForwardResult<'a> {
    /// The rows, and for each chunk the first stage that gave it a number that is not finite.
    pub output: Result<(OutputRows<'a>, Vec<Option<Stage>>), Arc<DeviceError>>,
    /// When scheduling began.
    pub started: Instant,
}

#[derive(Default)]
pub(crate) struct ActiveRequests {
    requests: BTreeMap<RequestId, ActiveRequest>,
    pub drafter: Option<Box<dyn Drafter>>,
}

impl ActiveRequests {
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn oldest(&self) -> Option<RequestId> {
        self.requests.keys().next().copied()
    }

    pub fn get(&self, id: RequestId) -> Option<&ActiveRequest> {
        self.requests.get(&id)
    }

    pub fn insert(&mut self, id: RequestId, request: ActiveRequest) {
        self.requests.insert(id, request);
    }

    pub fn remove(&mut self, id: RequestId) -> Option<ActiveRequest> {
        if let Some(drafter) = &mut self.drafter {
            drafter.forget(id);
        }
        self.requests.remove(&id)
    }

    /// Pauses the sequences whose next grammar mask is not ready. Returns those that turn out to
    /// have finished with their last token.
    pub fn poll_grammars(&self, running: &mut [Sequence]) -> Vec<(RequestId, Finish)> {
        let (now, mut finished) = (Instant::now(), vec![]);
        // One that was already paused is waited for only if there is nothing else to do.
        let is_stalled = running.iter().all(|sequence| sequence.is_paused);
        for sequence in running {
            let Some(decode) = self
                .get(sequence.id)
                .and_then(|request| request.decode.as_ref())
            else {
                continue;
            };
            let Some(cursor) = &decode.constraint else {
                continue;
            };
            let is_at_end = cursor.poll(if is_stalled || !sequence.is_paused {
                now + MASK_WAIT
            } else {
                now
            });
            sequence.is_paused = is_at_end.is_none();
            let finish = is_at_end.and_then(|is_at_end| decode.finish(is_at_end));
            finished.extend(
                finish
                    .filter(|_| sequence.has_generated())
                    .map(|finish| (sequence.id, finish)),
            );
        }
        finished
    }

    /// Has the drafter, if there is one, propose tokens for the decoding sequences.
    pub fn draft(&mut self, running: &mut [Sequence]) {
        let Some(drafter) = &mut self.drafter else {
            return;
        };
        if !drafter.is_drafting(
            running
                .iter()
                .filter(|sequence| sequence.has_generated())
                .count(),
        ) {
            return;
        }
        let ready = running.iter_mut().filter(|sequence| {
            sequence.has_generated()
                && sequence.uncomputed() == 1
                && sequence.draft.is_empty()
                && !sequence.is_paused
        });
        let requests = ready.filter_map(|Sequence { id, key, draft, .. }| {
            let max_tokens = self.requests.get(id)?.decode.as_ref()?.max_draft_tokens()?;
            Some(DraftRequest {
                id: *id,
                tokens: key.tokens(),
                max_tokens,
                draft,
            })
        });
        drafter.draft(requests.collect());
    }

    /// The grammars that will mask the step's logits.
    pub fn grammars_in(&self, step: &Step) -> Vec<&Cursor> {
        let sampled = step.chunks.iter().filter(|chunk| !chunk.outputs.is_empty());
        sampled
            .filter_map(|chunk| self.get(chunk.id)?.decode.as_ref()?.constraint.as_ref())
            .collect()
    }

    /// Whether shortlists will do for at least half of the step's rows. Each of the others then
    /// takes a transfer of its own.
    pub fn prefer_shortlists(&self, step: &Step) -> bool {
        let served = step.chunks.iter().filter(|chunk| {
            self.get(chunk.id)
                .is_some_and(|request| !request.needs_all_logits)
        });
        2 * served.map(|chunk| chunk.outputs.len()).sum::<usize>() >= step.batch.output_rows.len()
    }

    /// Samples from each chunk's rows, reports its events, and commits or ends its sequence.
    pub fn sample(
        &mut self,
        scheduler: &mut Scheduler,
        step: &Step,
        ForwardResult {
            mut output,
            started,
        }: ForwardResult<'_>,
        mut observe: impl FnMut(RequestId, Event<'_>) -> ControlFlow<()>,
    ) {
        if let Some(drafter) = &mut self.drafter {
            drafter.record_step(step, started.elapsed());
        }
        let (has_slots, mut next_row) = (scheduler.slots.are_numbered, 0);
        for (index, chunk) in step.chunks.iter().enumerate() {
            let first_row = next_row;
            next_row += chunk.outputs.len();
            let Some((request, sequence)) = self
                .requests
                .get_mut(&chunk.id)
                .zip(scheduler.running_mut(chunk.id))
            else {
                continue;
            };
            let mut observe = |event: Event<'_>| observe(chunk.id, event);
            let rows = output
                .as_mut()
                .map(|(rows, non_finite)| (non_finite[index], rows));
            let outcome = match rows {
                Err(error) => ControlFlow::Break(Err(RequestError::Device(error.clone()))),
                // The draft may be at fault, so the token is decoded again without one.
                Ok((Some(_), _)) if chunk.drafted > 0 => {
                    request
                        .decode
                        .iter_mut()
                        .for_each(|decode| decode.may_draft = false);
                    ControlFlow::Continue(())
                }
                Ok((Some(stage), _)) => ControlFlow::Break(Err(RequestError::NonFinite { stage })),
                Ok((None, rows)) => {
                    let slot = sequence.slot().filter(|_| has_slots);
                    match request.report_progress(chunk, slot, started, &mut observe) {
                        ControlFlow::Continue(()) => {
                            request.advance(chunk, rows, first_row, sequence, &mut observe)
                        }
                        ending => ending,
                    }
                }
            };
            match outcome {
                ControlFlow::Break(Err(_)) => scheduler.abort(chunk.id),
                _ => scheduler.commit(chunk),
            }
            if let ControlFlow::Break(ending) = outcome {
                scheduler.finish(chunk.id);
                let _ = observe(Event::Ended(ending.map(|finish| request.summary(finish))));
                self.remove(chunk.id);
            }
        }
    }
}
