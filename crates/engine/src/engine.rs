//! Runs the scheduler's steps on a device, and samples from their logits.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Instant;

use guanaco_graph::{Backend, DeviceError, Graph, Plan, PlanOptions, StepOutput};

use crate::scheduler::{Job, Part, Scheduler, Step};
use crate::state::{Layout, StateManager, Transfer};
use crate::{
    CacheOptions, Event, Finish, Generation, Limits, Request, RequestError, RequestId, Sampler, Summary, Task,
};

/// Bounds a step's logits, which at a large vocabulary would otherwise dwarf the rest of its memory.
const STEP_LOGIT_BYTES: usize = 64 << 20;

impl Limits {
    /// Limits that suit a plan compiled from `graph` with `options`, with no bound on memory.
    pub fn new(graph: &Graph, options: &PlanOptions, context: usize) -> Self {
        Self {
            context,
            step_tokens: options.max_tokens,
            step_outputs: STEP_LOGIT_BYTES / (graph.logit_count() * size_of::<f32>()).max(1),
            sequences: usize::MAX,
            state_bytes: usize::MAX,
            cache: CacheOptions::default(),
        }
    }
}

/// The sampling side of a request.
struct Reply {
    sampler: Sampler,
    end_tokens: Vec<u32>,
    /// How many tokens it may have, and what it is called when it has them.
    limit: (usize, Finish),
}

/// A request that has not ended.
struct Active {
    reply: Option<Reply>,
    prompt_tokens: usize,
    cached_tokens: usize,
    generated_tokens: usize,
    first_step: Option<Instant>,
    first_token: Option<Instant>,
}

impl Active {
    /// Reports a part's results and samples its next token. Returns why the request ends, if it does.
    fn advance(
        &mut self,
        part: &Part,
        rows: std::slice::ChunksExactMut<'_, f32>,
        tokens: &mut Vec<u32>,
        mut observe: impl FnMut(Event<'_>) -> ControlFlow<()>,
    ) -> Result<Option<Finish>, RequestError> {
        let end = part.positions.end;
        if end <= self.prompt_tokens && observe(Event::Progress { position: end }).is_break() {
            return Ok(Some(Finish::Cancelled));
        }
        let mut last_row: &mut [f32] = &mut [];
        for (position, logits) in part.outputs.clone().zip(rows) {
            if observe(Event::Logits { position, logits }).is_break() {
                return Ok(Some(Finish::Cancelled));
            }
            last_row = logits;
        }
        if end < tokens.len() {
            return Ok(None);
        }
        let Some(Reply { sampler, end_tokens, limit: (limit, at_limit) }) = &mut self.reply else {
            return Ok(Some(Finish::Read));
        };
        if *limit == 0 {
            return Ok(Some(*at_limit));
        }
        let token = sampler.sample(last_row, tokens).ok_or(RequestError::NoTokenAllowed)?;
        tokens.push(token);
        self.generated_tokens += 1;
        self.first_token.get_or_insert_with(Instant::now);
        Ok(if end_tokens.contains(&token) {
            Some(Finish::EndToken(token))
        } else if observe(Event::Token(token)).is_break() {
            Some(Finish::Cancelled)
        } else {
            (self.generated_tokens == *limit).then_some(*at_limit)
        })
    }

    fn summary(&self, finish: Finish) -> Summary {
        let now = Instant::now();
        let first_token = self.first_token.unwrap_or(now);
        Summary {
            finish,
            prompt_tokens: self.prompt_tokens,
            cached_tokens: self.cached_tokens,
            generated_tokens: self.generated_tokens,
            prompt_time: first_token - self.first_step.unwrap_or(now),
            generation_time: now - first_token,
        }
    }
}

/// One model on one device, serving any number of requests a step at a time.
pub struct Engine {
    plan: Box<dyn Plan>,
    scheduler: Scheduler,
    step: Step,
    active: HashMap<RequestId, Active>,
    next_id: u64,
    token_count: usize,
    logit_count: usize,
}

impl Engine {
    pub fn new(
        backend: &dyn Backend,
        graph: &Graph,
        options: &PlanOptions,
        mut limits: Limits,
    ) -> Result<Self, DeviceError> {
        let plan = backend.compile(graph, options)?;
        limits.step_tokens = limits.step_tokens.min(options.max_tokens);
        Ok(Self {
            scheduler: Scheduler::new(Layout::of(graph, plan.as_ref()), limits),
            plan,
            step: Step::default(),
            active: HashMap::new(),
            next_id: 0,
            token_count: graph.token_count(),
            logit_count: graph.logit_count(),
        })
    }

    pub fn plan(&self) -> &dyn Plan {
        self.plan.as_ref()
    }

    pub fn limits(&self) -> &Limits {
        &self.scheduler.limits
    }

    pub fn states(&self) -> &StateManager {
        &self.scheduler.states
    }

    /// Token ids must be below this.
    pub fn token_count(&self) -> usize {
        self.token_count
    }

    pub fn is_idle(&self) -> bool {
        self.active.is_empty()
    }

    /// How many requests are queued or preempted.
    pub fn waiting(&self) -> usize {
        self.scheduler.waiting()
    }

    pub fn clear_cache(&mut self) {
        self.scheduler.clear_cache();
    }

    pub fn submit(&mut self, request: Request) -> Result<RequestId, RequestError> {
        let Request { prompt, task, logits_from, caching, checkpoints } = request;
        self.check(&prompt)?;
        let prompt_tokens = prompt.len();
        let logits_from = logits_from.unwrap_or(usize::MAX);
        let mut job = Job { tokens: prompt, logits_from, stepwise_from: usize::MAX, caching, checkpoints };
        let mut reply = None;
        match task {
            Task::Read => {}
            Task::Replay { from } => job.stepwise_from = from,
            Task::Generate(generation) => {
                job.logits_from = logits_from.min(prompt_tokens - 1);
                reply = Some(self.reply(generation, prompt_tokens)?);
            }
        }
        let id = RequestId(self.next_id);
        self.next_id += 1;
        self.scheduler.submit(id, job);
        let (first_step, first_token) = (None, None);
        let active =
            Active { reply, prompt_tokens, cached_tokens: 0, generated_tokens: 0, first_step, first_token };
        self.active.insert(id, active);
        Ok(id)
    }

    /// Ends a request wherever it stands. What it has read stays in the prefix cache.
    pub fn cancel(&mut self, id: RequestId) -> Option<Summary> {
        self.scheduler.finish(id);
        self.active.remove(&id).map(|active| active.summary(Finish::Cancelled))
    }

    /// Runs one step, if there is work. Breaking from `observe` cancels the request that the event is about.
    pub fn step(&mut self, mut observe: impl FnMut(RequestId, Event<'_>) -> ControlFlow<()>) {
        let Self { plan, scheduler, step, active: requests, logit_count, .. } = self;
        let started = Instant::now();
        scheduler.schedule(step);
        if step.parts.is_empty() {
            return;
        }
        let mut output = execute(plan.as_mut(), step).map_err(Arc::new);
        let mut next_logit = 0;
        for (index, part) in step.parts.iter().enumerate() {
            let logits = next_logit..next_logit + part.outputs.len() * *logit_count;
            next_logit = logits.end;
            let Some(active) = requests.get_mut(&part.id) else { continue };
            if active.first_step.is_none() {
                (active.first_step, active.cached_tokens) = (Some(started), part.positions.start);
            }
            let logits = match &mut output {
                Ok(output) => match output.non_finite[index] {
                    Some(stage) => Err(RequestError::NonFinite { stage }),
                    None => Ok(&mut output.logits[logits]),
                },
                Err(error) => Err(RequestError::Device(error.clone())),
            };
            let ending = logits.and_then(|logits| {
                scheduler.commit(part);
                let tokens = scheduler.tokens_mut(part.id).expect("a sequence in a step is running");
                active.advance(part, logits.chunks_exact_mut(*logit_count), tokens, |event| {
                    observe(part.id, event)
                })
            });
            let Some(ending) = ending.transpose() else { continue };
            match ending {
                Ok(_) => scheduler.finish(part.id),
                Err(_) => scheduler.discard(part.id),
            }
            let _ = observe(part.id, Event::Ended(ending.map(|finish| active.summary(finish))));
            requests.remove(&part.id);
        }
    }

    /// Runs one request to its end, on an engine that has no other.
    pub fn run(
        &mut self,
        request: Request,
        mut observe: impl FnMut(Event<'_>) -> ControlFlow<()>,
    ) -> Result<Summary, RequestError> {
        // Only an observer's panic leaves a request behind, and perhaps in the middle of a step.
        self.active.drain().for_each(|(id, _)| self.scheduler.discard(id));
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

    fn check(&self, prompt: &[u32]) -> Result<(), RequestError> {
        let (context, count) = (self.limits().context, self.token_count);
        if prompt.is_empty() {
            return Err(RequestError::EmptyPrompt);
        }
        if prompt.len() > context {
            return Err(RequestError::PromptTooLong { tokens: prompt.len(), context });
        }
        match prompt.iter().position(|&id| id as usize >= count) {
            Some(position) => Err(RequestError::UnknownToken { id: prompt[position], position, count }),
            None => Ok(()),
        }
    }

    fn reply(&self, generation: Generation, prompt_tokens: usize) -> Result<Reply, RequestError> {
        let room = self.limits().context - prompt_tokens;
        let limit = match generation.max_tokens {
            Some(max_tokens) if max_tokens <= room => (max_tokens, Finish::MaxTokens),
            _ => (room, Finish::ContextFull),
        };
        let sampler = Sampler::new(generation.sampling, self.logit_count.min(self.token_count))?;
        Ok(Reply { sampler, end_tokens: generation.end_tokens, limit })
    }
}

fn execute<'a>(plan: &'a mut dyn Plan, step: &Step) -> Result<StepOutput<'a>, DeviceError> {
    for transfer in &step.transfers {
        match *transfer {
            Transfer::Page { pool, from, to } => plan.copy_page(pool, from, to)?,
            Transfer::Slot { from, to } => plan.copy_slot(from, to)?,
        }
    }
    plan.step(&step.batch)
}
