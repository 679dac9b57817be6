//! The worker's loop: take commands, drop the tasks that nobody waits for, run a step, send its news.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use guanaco_engine::{Finish, RequestId, Summary, TextEngine, TextEvent};
use tracing::{error, info, warn};

use super::backlog::{Backlog, Group};
use super::latency::Stopwatch;
use super::{Command, News, Ready, SlotStatus, Status, Task, Worker, stopping};
use crate::api::reports::ratio;
use crate::error::{ApiError, Kind, Result};
use crate::{Health, LoadError, Loaded, Settings};

/// A task that the engine has.
struct Job {
    /// Counts all tasks, for the log and `/slots`.
    number: u64,
    group: u64,
    index: usize,
    /// How far its prompt has been read.
    position: usize,
    stopwatch: Stopwatch,
}

struct Runner<'a> {
    settings: &'a Settings,
    engine: TextEngine,
    health: Arc<Health>,
    backlog: Backlog,
    jobs: HashMap<RequestId, Job>,
    is_retiring: bool,
    status: Status,
    published: Arc<Mutex<Status>>,
}

/// Loads the model, hands `on_ready` the way to use it, and works until it is retired or has a fault.
pub fn run(
    load: impl FnOnce() -> Result<Loaded, LoadError>,
    settings: &Settings,
    status: Status,
    on_ready: impl FnOnce(Result<Ready, LoadError>),
) {
    let started = Instant::now();
    let (engine, model, health) = match load() {
        Ok(loaded) => loaded.split(),
        Err(error) => return on_ready(Err(error)),
    };
    let ((commands, received), health) = (mpsc::channel(), Arc::new(health));
    let mut runner = Runner {
        settings,
        engine,
        health: health.clone(),
        backlog: Backlog::default(),
        jobs: HashMap::new(),
        is_retiring: false,
        status: Status { is_asleep: false, fallbacks: vec![], ..status },
        published: Arc::default(),
    };
    runner.publish();
    let worker = Worker { commands, status: runner.published.clone(), health, payer: None };
    on_ready(Ok(Ready { model: Arc::new(model), worker, load_time: started.elapsed() }));
    if catch_unwind(AssertUnwindSafe(|| while runner.turn(&received) {})).is_err() {
        let problem = "the engine failed because of a bug; the server's log has more";
        runner.health.fail(ApiError::new(Kind::Internal, problem));
    }
    runner.close();
}

impl Runner<'_> {
    /// Returns whether there is more to do.
    fn turn(&mut self, commands: &Receiver<Command>) -> bool {
        let mut first = None;
        if self.backlog.is_empty() && self.engine.engine().is_idle() {
            first = (!self.is_retiring).then(|| commands.recv().ok()).flatten();
            if first.is_none() || self.health.fault().is_some() {
                return false;
            }
        }
        first.into_iter().chain(commands.try_iter()).for_each(|command| self.obey(command));
        self.cancel(|_, group| group.client.outlet.is_closed());
        self.feed_engine().into_iter().for_each(|(group, error)| self.fail(group, &error));
        self.publish();
        self.step()
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Submit { tasks, at, client, verdict } => {
                let (own, mut result) = (self.backlog.add(tasks, client, at), Ok(()));
                for (group, error) in self.feed_engine() {
                    self.fail(group, &error);
                    result = if group == own { Err(error) } else { result };
                }
                self.publish();
                let _ = verdict.send(result);
            }
            Command::Call(call) => {
                let answer = call(&mut self.engine);
                self.publish();
                answer();
            }
            Command::Abandon => self.cancel(|_, group| {
                let _ = group.client.outlet.send(Err(stopping()));
                true
            }),
            Command::Retire => self.is_retiring = true,
        }
    }

    /// Hands over the tasks that are due. Returns the groups of those that the engine refuses.
    fn feed_engine(&mut self) -> Vec<(u64, ApiError)> {
        let mut refused = Vec::new();
        while let Some((group, index, task)) = self.backlog.next(self.engine.engine().slot_count()) {
            let submitted = match task {
                Task::Generate(request) => self.engine.generate(*request),
                Task::Embed(request) => self.engine.embed(request),
            };
            match (submitted, self.backlog.get(group)) {
                (Ok(id), Some(Group { arrived_at, .. })) => {
                    self.status.totals.tasks += 1;
                    let (number, stopwatch) = (self.status.totals.tasks, Stopwatch::new(*arrived_at));
                    self.jobs.insert(id, Job { number, group, index, position: 0, stopwatch });
                }
                (submitted, _) => refused.extend(submitted.err().map(|error| (group, error.into()))),
            }
        }
        refused
    }

    /// Ends all of a request's tasks.
    fn fail(&mut self, group: u64, error: &ApiError) {
        if let Some(Group { client, .. }) = self.backlog.get(group) {
            let _ = client.outlet.send(Err(error.clone()));
            self.cancel(|number, _| number == group);
        }
    }

    fn cancel(&mut self, is_unwanted: impl FnMut(u64, &Group) -> bool) {
        if !self.backlog.remove(is_unwanted) {
            return;
        }
        let orphans: Vec<_> = self.jobs.extract_if(|_, job| self.backlog.get(job.group).is_none()).collect();
        for (id, job) in orphans {
            if let Some(summary) = self.engine.cancel(id) {
                self.record(&job, &summary);
            }
        }
    }

    /// Returns whether the model is still sound. If it is not, nothing that the step made is sent.
    fn step(&mut self) -> bool {
        if self.engine.engine().is_idle() {
            return true;
        }
        let (mut events, began) = (Vec::new(), Instant::now());
        self.engine.step(|id, event| events.push((id, event)));
        let span = [began, *self.status.stepped_at.insert(Instant::now())];
        if let Some(loss) = self.engine.engine().loss() {
            self.health.lose_device(loss.to_string());
        }
        if self.health.fault().is_some() {
            return false;
        }
        let (mut ended, mut unpaid, mut post) = (Vec::new(), Vec::new(), Vec::with_capacity(events.len()));
        for (id, event) in events {
            let Some(job) = self.jobs.get_mut(&id) else { continue };
            let Some(Group { client, .. }) = self.backlog.get(job.group) else { continue };
            if let Some(Err(error)) = client.payer.as_ref().map(|payer| payer.pay_for(&event)) {
                unpaid.push((job.group, error));
            }
            job.stopwatch.observe(&event, span, &mut self.status.latencies);
            let news = News { index: job.index, so_far: self.engine.engine().progress(id), event };
            match &news.event {
                TextEvent::Progress { position } => job.position = *position,
                TextEvent::Ended(result) => {
                    ended.extend(self.jobs.remove(&id).map(|job| (job, result.clone())))
                }
                _ => {}
            }
            post.push((client.outlet.clone(), news));
        }
        self.status.totals.steps += 1;
        self.status.totals.busy_slots += self.engine.engine().running() + ended.len();
        unpaid.into_iter().for_each(|(group, error)| self.fail(group, &error));
        for (job, result) in ended {
            self.backlog.end_task(job.group);
            match result {
                Ok(ending) => self.record(&job, &ending.summary),
                Err(error) => {
                    warn!("task {}: {error}", job.number)
                }
            }
        }
        // Whoever has heard of a step must find it in the status too.
        self.publish();
        post.into_iter().for_each(|(outlet, news)| drop(outlet.send(Ok(news))));
        true
    }

    fn record(&mut self, job: &Job, summary: &Summary) {
        self.status.totals.add(summary, job.position);
        let Summary { cached_tokens: cached, generated_tokens: generated, .. } = *summary;
        let read = job.position.saturating_sub(cached);
        let reading = ratio(read as f64, summary.prompt_time.as_secs_f64());
        let generating = ratio(generated.saturating_sub(1) as f64, summary.generation_time.as_secs_f64());
        let (number, note) =
            (job.number, if summary.finish == Finish::Cancelled { ", cancelled" } else { "" });
        info!(
            "task {number}: {cached} tokens cached, {read} read at {reading:.1}/s, \
                 {generated} generated at {generating:.1}/s{note}"
        );
    }

    fn publish(&mut self) {
        let (status, engine) = (&mut self.status, self.engine.engine());
        let task = |id| Some((self.jobs.get(&id)?.number, engine.progress(id)?));
        let slots = engine.slots().into_iter();
        status.slots =
            slots.map(|slot| SlotStatus { tokens: slot.tokens, task: slot.request.and_then(task) }).collect();
        (status.running, status.waiting) = (engine.running(), engine.waiting() + self.backlog.held());
        if self.settings.has_metrics {
            status.occupancy = engine.occupancy();
        }
        let new_fallbacks = engine.plan().fallbacks().iter().skip(status.fallbacks.len());
        status.fallbacks.extend(new_fallbacks.map(ToString::to_string));
        self.published.lock().unwrap_or_else(PoisonError::into_inner).clone_from(status);
    }

    /// It does not touch the engine, whose state cannot be trusted after a panic.
    fn close(mut self) {
        let mut status = self.published.lock().unwrap_or_else(PoisonError::into_inner);
        status.slots.fill(SlotStatus::default());
        (status.running, status.waiting, status.occupancy.used, status.is_asleep) = (0, 0, 0.0, true);
        if let Some(fault) = self.health.fault() {
            error!("{fault}");
            self.backlog.remove(|_, group| group.client.outlet.send(Err(fault.clone())).is_ok());
        }
    }
}
