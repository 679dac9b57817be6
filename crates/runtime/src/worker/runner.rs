//! The worker's loop: take commands, drop cancelled tasks, run a step, send its events.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use guanaco_engine::{Finish, RequestId, Summary, TextEngine, TextEvent};
use tracing::{error, info, warn};

use super::backlog::{Backlog, Group};
use super::handle::WorkerHandle;
use super::latency::Stopwatch;
use super::status::{SlotStatus, Status};
use super::task::{Command, Task, TaskEvent};
use crate::error::Error;
use crate::health::Health;
use crate::threads::lock;

#[derive(Clone, Copy, Default)]
pub struct WorkerOptions {
    /// Logs each task's counts and errors. A caller that shows its own results has no use for that.
    pub logs_tasks: bool,
    /// Keeps [`Status::occupancy`] up to date, which takes time in every step.
    pub tracks_occupancy: bool,
}

/// A task that the engine has.
struct ActiveTask {
    /// Counts all tasks, for the log and `/slots`.
    number: u64,
    group: u64,
    index: usize,
    /// How far prefill has got.
    position: usize,
    stopwatch: Stopwatch,
}

pub(crate) struct Worker {
    options: WorkerOptions,
    commands: Receiver<Command>,
    engine: TextEngine,
    health: Arc<Health>,
    backlog: Backlog,
    active: HashMap<RequestId, ActiveTask>,
    is_stopping: bool,
    status: Status,
    published: Arc<Mutex<Status>>,
}

impl Worker {
    /// Its counters continue from `status`.
    pub fn new(
        engine: TextEngine,
        health: Health,
        options: WorkerOptions,
        status: Status,
    ) -> (Self, WorkerHandle) {
        let ((sender, commands), health) = (mpsc::channel(), Arc::new(health));
        let mut worker = Self {
            options,
            commands,
            engine,
            health: health.clone(),
            backlog: Backlog::default(),
            active: HashMap::new(),
            is_stopping: false,
            status: Status {
                is_asleep: false,
                fallbacks: vec![],
                ..status
            },
            published: Arc::default(),
        };
        worker.publish();
        let handle = WorkerHandle {
            commands: sender,
            status: worker.published.clone(),
            health,
        };
        (worker, handle)
    }

    /// Works until it is stopped or has a fault.
    pub fn run(mut self) {
        if catch_unwind(AssertUnwindSafe(|| while self.iterate() {})).is_err() {
            self.health.fail(Error::Panicked);
        }
        self.close();
    }

    /// Returns whether to go on.
    fn iterate(&mut self) -> bool {
        if self.backlog.is_empty() && self.engine.engine().is_idle() {
            match (!self.is_stopping).then(|| self.commands.recv()) {
                Some(Ok(command)) if self.health.fault().is_none() => self.handle(command),
                _ => return false,
            }
        }
        while let Ok(command) = self.commands.try_recv() {
            self.handle(command);
        }
        self.cancel(|_, group| group.client.sender.is_closed());
        self.dispatch()
            .into_iter()
            .for_each(|(group, error)| self.fail(group, &error));
        self.publish();
        self.step()
    }

    fn handle(&mut self, command: Command) {
        match command {
            Command::Submit {
                tasks,
                at,
                client,
                accepted,
            } => {
                let (own, mut result) = (self.backlog.add(tasks, client, at), Ok(()));
                for (group, error) in self.dispatch() {
                    self.fail(group, &error);
                    result = if group == own { Err(error) } else { result };
                }
                self.publish();
                let _ = accepted.send(result);
            }
            Command::Call(call) => {
                let deliver = call(&mut self.engine);
                self.publish();
                deliver();
            }
            Command::AbortAll => self.cancel(|_, group| {
                let _ = group.client.sender.send(Err(Error::Stopped));
                true
            }),
            Command::StopWhenIdle => self.is_stopping = true,
        }
    }

    /// Gives the engine the tasks that are due. Returns the groups of those that it refuses.
    fn dispatch(&mut self) -> Vec<(u64, Error)> {
        let mut refused = Vec::new();
        while let Some((group, index, task)) = self
            .backlog
            .next(self.engine.engine().limits().max_sequences)
        {
            let submitted = match task {
                Task::Generate(request) => self.engine.generate(*request),
                Task::Embed(request) => self.engine.embed(request),
            };
            match (submitted, self.backlog.get(group)) {
                (Ok(id), Some(Group { arrived_at, .. })) => {
                    self.status.totals.tasks += 1;
                    let (number, stopwatch) =
                        (self.status.totals.tasks, Stopwatch::new(*arrived_at));
                    self.active.insert(
                        id,
                        ActiveTask {
                            number,
                            group,
                            index,
                            position: 0,
                            stopwatch,
                        },
                    );
                }
                (submitted, _) => {
                    refused.extend(submitted.err().map(|error| (group, error.into())))
                }
            }
        }
        refused
    }

    /// Ends all of a request's tasks.
    fn fail(&mut self, group: u64, error: &Error) {
        if let Some(Group { client, .. }) = self.backlog.get(group) {
            let _ = client.sender.send(Err(error.clone()));
            self.cancel(|number, _| number == group);
        }
    }

    fn cancel(&mut self, is_cancelled: impl FnMut(u64, &Group) -> bool) {
        if !self.backlog.remove(is_cancelled) {
            return;
        }
        let orphans: Vec<_> = self
            .active
            .extract_if(|_, task| self.backlog.get(task.group).is_none())
            .collect();
        for (id, task) in orphans {
            if let Some(summary) = self.engine.cancel(id) {
                self.record(&task, &summary);
            }
        }
    }

    /// Returns whether the model is still healthy. If it is not, none of the step's events is sent.
    fn step(&mut self) -> bool {
        if self.engine.engine().is_idle() {
            return true;
        }
        let (mut events, began) = (Vec::new(), Instant::now());
        self.engine.step(|id, event| events.push((id, event)));
        let span = [began, *self.status.stepped_at.insert(Instant::now())];
        if let Some(loss) = self.engine.engine().device_loss() {
            self.health.lose_device(loss.to_string());
        }
        if self.health.fault().is_some() {
            return false;
        }
        let (mut ended, mut over_budget) = (Vec::new(), Vec::new());
        let mut outgoing = Vec::with_capacity(events.len());
        for (id, event) in events {
            let Some(task) = self.active.get_mut(&id) else {
                continue;
            };
            let Some(Group { client, .. }) = self.backlog.get(task.group) else {
                continue;
            };
            if let Some(Err(error)) = client.meter.as_ref().map(|meter| meter.charge(&event)) {
                over_budget.push((task.group, error));
            }
            task.stopwatch
                .observe(&event, span, &mut self.status.latencies);
            let index = task.index;
            match &event {
                TextEvent::Progress { position } => task.position = *position,
                TextEvent::Ended(result) => {
                    ended.extend(self.active.remove(&id).map(|task| (task, result.clone())))
                }
                _ => {}
            }
            let so_far = self.engine.engine().progress(id);
            outgoing.push((
                client.sender.clone(),
                TaskEvent {
                    index,
                    event,
                    so_far,
                },
            ));
        }
        self.status.totals.steps += 1;
        self.status.totals.busy_slots += self.engine.engine().running() + ended.len();
        over_budget
            .into_iter()
            .for_each(|(group, error)| self.fail(group, &error));
        for (task, result) in ended {
            self.backlog.end_task(task.group);
            match result {
                Ok(ending) => self.record(&task, &ending.summary),
                Err(error) if self.options.logs_tasks => warn!("task {}: {error}", task.number),
                Err(_) => {}
            }
        }
        // A caller that has received a step's events must find that step in the status too.
        self.publish();
        outgoing
            .into_iter()
            .for_each(|(sender, event)| drop(sender.send(Ok(event))));
        true
    }

    fn record(&mut self, task: &ActiveTask, summary: &Summary) {
        self.status.totals.add(summary, task.position);
        if !self.options.logs_tasks {
            return;
        }
        let Summary {
            cached_tokens: cached,
            generated_tokens: generated,
            ..
        } = *summary;
        let speed = |tokens: usize, time: Duration| {
            if time.is_zero() {
                0.0
            } else {
                tokens as f64 / time.as_secs_f64()
            }
        };
        let prefilled = task.position.saturating_sub(cached);
        info!(
            "task {}: {cached} tokens cached, {prefilled} prefilled at {:.1}/s, {generated} generated at {:.1}/s{}",
            task.number,
            speed(prefilled, summary.prompt_time),
            speed(generated.saturating_sub(1), summary.generation_time),
            if summary.finish == Finish::Cancelled {
                ", cancelled"
            } else {
                ""
            },
        );
    }

    fn publish(&mut self) {
        let (status, engine) = (&mut self.status, self.engine.engine());
        let task = |id| Some((self.active.get(&id)?.number, engine.progress(id)?));
        let slots = engine.slots().into_iter();
        status.slots = slots
            .map(|slot| SlotStatus {
                tokens: slot.tokens,
                task: slot.request.and_then(task),
            })
            .collect();
        (status.running, status.waiting) =
            (engine.running(), engine.waiting() + self.backlog.held());
        if self.options.tracks_occupancy {
            status.occupancy = engine.occupancy();
        }
        let new_fallbacks = engine
            .plan()
            .fallbacks()
            .iter()
            .skip(status.fallbacks.len());
        status
            .fallbacks
            .extend(new_fallbacks.map(ToString::to_string));
        lock(&self.published).clone_from(status);
    }

    /// It does not touch the engine, whose state cannot be trusted after a panic.
    fn close(mut self) {
        let mut status = lock(&self.published);
        status.slots.fill(SlotStatus::default());
        (
            status.running,
            status.waiting,
            status.occupancy.used,
            status.is_asleep,
        ) = (0, 0, 0.0, true);
        if let Some(fault) = self.health.fault() {
            if self.options.logs_tasks {
                error!("{fault}");
            }
            self.backlog
                .remove(|_, group| group.client.sender.send(Err(fault.clone())).is_ok());
        }
    }
}
