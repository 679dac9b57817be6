//! The step loop: schedule, forward, sample.

use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use guanaco_graph::{
    Backend, DeviceError, Graph, OpTime, OutputKind, Plan, PlanOptions, StepOutput,
};

use crate::active::{ActiveRequest, ActiveRequests, DecodeState, ForwardResult, OutputRows};
use crate::drafter::Drafter;
use crate::fingerprint::Fingerprint;
use crate::overlap::Overlap;
use crate::request::{Caching, Event, Finish, Request, RequestError, RequestId, Summary, Task};
use crate::sampling::SettingError;
use crate::scheduler::{Limits, Occupancy, Scheduler, Sequence, SlotClaim, SlotInfo, Step};
use crate::state::{Layout, StateCopy, StateManager};

/// One model, serving any number of requests a step at a time.
pub struct Engine {
    pub(crate) plan: Box<dyn Plan>,
    pub(crate) graph: Graph,
    pub(crate) options: PlanOptions,
    pub(crate) scheduler: Scheduler,
    pub(crate) fingerprint: Arc<OnceLock<Fingerprint>>,
    step: Step,
    active: ActiveRequests,
    overlap: Overlap,
    next_id: u64,
    loss: Option<Arc<DeviceError>>,
}

impl Engine {
    pub fn new(
        backend: &dyn Backend,
        graph: &Graph,
        options: &PlanOptions,
        limits: Limits,
    ) -> Result<Self, DeviceError> {
        Ok(Self::with_plan(
            backend.compile(graph, options)?,
            graph,
            options,
            limits,
        ))
    }

    /// `plan` was compiled from `graph` with `options`.
    pub fn with_plan(
        plan: Box<dyn Plan>,
        graph: &Graph,
        options: &PlanOptions,
        mut limits: Limits,
    ) -> Self {
        limits.max_batched_tokens = limits.max_batched_tokens.min(options.max_tokens);
        limits.state_bytes = limits
            .state_bytes
            .min(plan.state_limit().unwrap_or(usize::MAX));
        Self {
            scheduler: Scheduler::new(Layout::of(graph, plan.as_ref()), limits),
            overlap: Overlap::new(plan.as_ref()),
            plan,
            graph: graph.clone(),
            options: options.clone(),
            fingerprint: Arc::default(),
            step: Step::new(graph),
            active: ActiveRequests::default(),
            next_id: 0,
            loss: None,
        }
    }

    /// Lets `count` requests generate at once, each in a numbered slot that keeps its state
    /// afterwards. Call it before the first request.
    pub fn set_slots(&mut self, count: usize) {
        self.scheduler.limits.max_sequences = count.max(1);
        self.scheduler.slots.are_numbered = true;
    }

    /// Sets [`Limits::spare_bytes`].
    pub fn set_spare_bytes(&mut self, bytes: u64) {
        self.scheduler.limits.spare_bytes = bytes;
    }

    pub(crate) fn set_drafter(&mut self, drafter: Box<dyn Drafter>) {
        self.active.drafter = Some(drafter);
    }

    pub fn plan(&self) -> &dyn Plan {
        self.plan.as_ref()
    }

    /// See [`Reporting::start_profile`](guanaco_graph::Reporting::start_profile).
    pub fn start_profile(&mut self) {
        self.plan.start_profile();
    }

    pub fn take_profile(&mut self) -> Vec<OpTime> {
        self.plan.take_profile()
    }

    pub fn limits(&self) -> &Limits {
        &self.scheduler.limits
    }

    pub fn states(&self) -> &StateManager {
        &self.scheduler.states
    }

    /// The input vocabulary's size: a prompt's token ids must be below it.
    pub fn vocab_size(&self) -> usize {
        self.graph.vocab_size()
    }

    /// The output vocabulary's size: sampled token ids are below it.
    pub fn output_vocab_size(&self) -> usize {
        if self.generates() {
            self.graph.logit_count().min(self.vocab_size())
        } else {
            self.vocab_size()
        }
    }

    /// The length of an embedding.
    pub fn hidden_size(&self) -> usize {
        self.width(OutputKind::Hidden)
    }

    /// Whether its attention is bidirectional. It then embeds, and generates nothing.
    pub fn is_encoder(&self) -> bool {
        !self.limits().chunked_prefill
    }

    /// Whether it has logits for the vocabulary. A decoder that reranks has only one, and one that
    /// only embeds returns its hidden state in their place.
    pub fn generates(&self) -> bool {
        let count = self.graph.logit_count();
        !self.is_encoder() && count > 1 && (self.has_head() || count == self.vocab_size())
    }

    /// Whether its logits are a classifier's scores.
    pub fn is_reranker(&self) -> bool {
        self.has_head() && !self.generates()
    }

    fn has_head(&self) -> bool {
        self.graph.output(OutputKind::Logits) != self.graph.output(OutputKind::Hidden)
    }

    /// Once a device is lost, so is the state on it, and every request fails with this.
    pub fn device_loss(&self) -> Option<&DeviceError> {
        self.loss.as_deref()
    }

    pub fn is_idle(&self) -> bool {
        self.active.is_empty()
    }

    pub fn running(&self) -> usize {
        self.scheduler.running.len()
    }

    /// How many requests are queued or preempted.
    pub fn waiting(&self) -> usize {
        self.scheduler.waiting()
    }

    pub fn occupancy(&self) -> Occupancy {
        self.scheduler.occupancy()
    }

    /// What [`cancel`](Self::cancel) would report now.
    pub fn progress(&self, id: RequestId) -> Option<Summary> {
        self.active
            .get(id)
            .map(|request| request.summary(Finish::Cancelled))
    }

    /// Zero until [`set_slots`](Self::set_slots).
    pub fn slot_count(&self) -> usize {
        if self.scheduler.slots.are_numbered {
            self.limits().max_sequences
        } else {
            0
        }
    }

    pub fn slots(&self) -> Vec<SlotInfo> {
        (0..self.slot_count())
            .map(|slot| self.scheduler.slot_info(slot))
            .collect()
    }

    pub fn clear_cache(&mut self) {
        while self.scheduler.evict() {}
    }

    pub fn submit(&mut self, request: Request) -> Result<RequestId, RequestError> {
        let Request {
            prompt,
            task,
            logits_from,
            needs_all_logits,
            caching,
            snapshots,
        } = request;
        self.check(&prompt)?;
        let (id, prompt_tokens) = (RequestId(self.next_id), prompt.len());
        let mut sequence = Sequence::new(id, prompt.into(), self.states().empty());
        sequence.outputs_from = logits_from.unwrap_or(usize::MAX);
        sequence.caching = if self.is_encoder() {
            Caching::Off
        } else {
            caching
        };
        sequence.snapshots = snapshots;
        let mut decode = None;
        match task {
            Task::Prefill => {}
            Task::Embed { from } => {
                (sequence.output_kind, sequence.outputs_from) = (OutputKind::Hidden, from)
            }
            _ if !self.generates() => {
                return Err(RequestError::Unsupported(
                    "this model makes embeddings, and cannot generate text",
                ));
            }
            Task::Replay { from } => sequence.decode_from = from,
            Task::Generate(generation) => {
                sequence.outputs_from = sequence.outputs_from.min(prompt_tokens - 1);
                sequence.claim = self.slot_claim(generation.slot)?;
                let context_left = self.limits().context - prompt_tokens;
                decode = Some(DecodeState::new(
                    *generation,
                    self.output_vocab_size(),
                    context_left,
                )?);
            }
        }
        self.next_id += 1;
        self.scheduler.submit(sequence);
        self.active.insert(
            id,
            ActiveRequest::new(decode, prompt_tokens, needs_all_logits),
        );
        Ok(id)
    }

    /// Ends a request at once. What it has computed stays in the prefix cache.
    pub fn cancel(&mut self, id: RequestId) -> Option<Summary> {
        self.scheduler.finish(id);
        self.active
            .remove(id)
            .map(|request| request.summary(Finish::Cancelled))
    }

    /// Runs one step, if there is work. Breaking from `observe` cancels the event's request.
    pub fn step(&mut self, mut observe: impl FnMut(RequestId, Event<'_>) -> ControlFlow<()>) {
        let Some(started) = self.schedule(&mut observe) else {
            return;
        };

        let width = self.width(self.step.output_kind());
        self.step.batch.wants_shortlists =
            self.plan.can_shortlist(&self.step.batch) && self.active.prefer_shortlists(&self.step);
        let (plan, step, loss) = (self.plan.as_mut(), &self.step, &mut self.loss);
        let output = match loss {
            Some(loss) => Err(loss.clone()),
            // The shortlists are copied, so that the plan is free to read their logits.
            None if step.batch.wants_shortlists => forward(plan, step, &self.active, self.overlap)
                .map(|output| (output.values[0].to_vec(), output.non_finite.to_vec()))
                .map_err(|error| note_loss(loss, error))
                .map(|(shortlists, non_finite)| {
                    let rows = OutputRows::shortlisted(shortlists, width, plan, loss);
                    (rows, non_finite)
                }),
            None => forward(plan, step, &self.active, self.overlap)
                .map_err(|error| note_loss(loss, error))
                .map(|mut output| {
                    let values = output.values.swap_remove(0);
                    (
                        OutputRows::Whole { values, width },
                        output.non_finite.to_vec(),
                    )
                }),
        };

        let result = ForwardResult { output, started };
        self.active
            .sample(&mut self.scheduler, &self.step, result, observe);
    }

    /// Fills `self.step`. Returns when its timing starts, or `None` if it is empty.
    fn schedule(
        &mut self,
        mut observe: impl FnMut(RequestId, Event<'_>) -> ControlFlow<()>,
    ) -> Option<Instant> {
        for (id, finish) in self.active.poll_grammars(&mut self.scheduler.running) {
            if let Some(summary) = self.cancel(id) {
                let _ = observe(id, Event::Ended(Ok(Summary { finish, ..summary })));
            }
        }
        self.active.draft(&mut self.scheduler.running);
        let started = Instant::now();
        self.scheduler.schedule(&mut self.step, self.plan.as_mut());
        if let Some((id, error)) = self.step.failed.take() {
            let error = note_loss(&mut self.loss, error);
            self.abort(id);
            let _ = observe(id, Event::Ended(Err(RequestError::Device(error))));
        }
        (!self.step.chunks.is_empty()).then_some(started)
    }

    fn abort(&mut self, id: RequestId) {
        self.scheduler.abort(id);
        self.active.remove(id);
    }

    /// Runs one request to its end, on an engine that has no other.
    pub fn run(
        &mut self,
        request: Request,
        mut observe: impl FnMut(Event<'_>) -> ControlFlow<()>,
    ) -> Result<Summary, RequestError> {
        // Only an observer's panic leaves a request behind, and perhaps in the middle of a step.
        while let Some(id) = self.active.oldest() {
            self.abort(id);
        }
        self.submit(request)?;
        let mut ending = None;
        loop {
            self.step(|_, event| match event {
                Event::Ended(result) => {
                    ending = Some(result);
                    ControlFlow::Continue(())
                }
                event => observe(event),
            });
            if let Some(result) = ending {
                return result;
            }
        }
    }

    fn width(&self, output_kind: OutputKind) -> usize {
        self.graph.shape(self.graph.output(output_kind)).width()
    }

    fn check(&self, prompt: &[u32]) -> Result<(), RequestError> {
        let (context, count) = (self.limits().context, self.vocab_size());
        if prompt.is_empty() {
            return Err(RequestError::EmptyPrompt);
        }
        if prompt.len() > context {
            return Err(RequestError::PromptTooLong {
                tokens: prompt.len(),
                context,
            });
        }
        match prompt.iter().position(|&id| id as usize >= count) {
            Some(position) => Err(RequestError::UnknownToken {
                id: prompt[position],
                position,
                count,
            }),
            None => Ok(()),
        }
    }

    fn slot_claim(&self, slot: Option<usize>) -> Result<SlotClaim, SettingError> {
        let count = self.slot_count();
        match slot {
            None => Ok(SlotClaim::Any),
            Some(slot) if slot < count => Ok(SlotClaim::Named(slot)),
            Some(slot) => Err(SettingError {
                field: "id_slot",
                expected: format!("below {count}"),
                value: slot.to_string(),
            }),
        }
    }
}

fn forward<'a>(
    plan: &'a mut dyn Plan,
    step: &Step,
    active: &ActiveRequests,
    overlap: Overlap,
) -> Result<StepOutput<'a>, DeviceError> {
    for copy in &step.copies {
        match *copy {
            StateCopy::Page { pool, from, to } => plan.copy_page(pool, from, to)?,
            StateCopy::Recurrent { from, to } => plan.copy_recurrent(from, to)?,
        }
    }
    let pending = plan.submit(&step.batch)?;
    let grammars = active.grammars_in(step);
    let estimate = grammars
        .iter()
        .filter_map(|grammar| grammar.mask_time())
        .sum();
    overlap.wait(pending, estimate, || {
        grammars.iter().for_each(|grammar| grammar.prepare_mask())
    })
}

/// Keeps `error` in `loss` if it means that the device is gone.
pub(crate) fn note_loss(
    loss: &mut Option<Arc<DeviceError>>,
    error: DeviceError,
) -> Arc<DeviceError> {
    let error = Arc::new(error);
    if matches!(*error, DeviceError::DeviceLost { .. }) {
        *loss = Some(error.clone());
    }
    error
}
