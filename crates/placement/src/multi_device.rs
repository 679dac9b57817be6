//! The plans of several devices, as one.

use guanaco_graph::{
    ActivationHook, Batch, DeviceError, Fallback, Forward, Graph, OpTime, Partition, PendingStep,
    Plan, Reporting, StateStore, Traffic,
};

use crate::pipeline::Pipeline;
use crate::{Device, OnFallback};

/// The fallbacks so far, and the devices that may add to them.
pub struct FallbackMonitor {
    pub devices: Vec<Device>,
    pub fallbacks: Vec<Fallback>,
    pub on_fallback: Option<OnFallback>,
}

impl FallbackMonitor {
    fn after_step(&mut self) -> Status {
        for fallback in self.devices.iter().flat_map(|device| device.fallbacks()) {
            if !self.fallbacks.contains(&fallback) {
                self.on_fallback
                    .iter()
                    .try_for_each(|callback| callback(&fallback))?;
                self.fallbacks.push(fallback);
            }
        }
        Ok(())
    }
}

/// The most state that some of the plans may keep between them.
pub struct StateLimit {
    pub parts: Vec<usize>,
    pub bytes: u64,
}

/// The numbers of a KV position or of a recurrent state, in the whole graph's order: runs, each
/// with the plan that keeps it.
type Runs = Vec<(usize, usize)>;

pub struct MultiDevicePlan {
    parts: Vec<Box<dyn Plan>>,
    /// `None` if one plan has the whole graph.
    pipeline: Option<Pipeline>,
    pools: Vec<Runs>,
    recurrent: Runs,
    monitor: FallbackMonitor,
    state_limit: Option<usize>,
}

impl MultiDevicePlan {
    /// Each plan comes with its device's number in `partition`, ascending.
    pub fn new(
        graph: &Graph,
        partition: Option<&Partition>,
        plans: Vec<(usize, Box<dyn Plan>)>,
        mut monitor: FallbackMonitor,
        limits: &[StateLimit],
    ) -> Self {
        let (devices, parts): (Vec<_>, Vec<_>) = plans.into_iter().unzip();
        let part_of = |device: usize| devices.partition_point(|&other| other < device);
        let pools = graph.pools().iter().map(|pool| {
            let runs = pool.caches.iter().map(|id| {
                let cache = graph.caches()[id.0];
                (
                    partition.map_or(0, |partition| part_of(partition.cache_owners[id.0])),
                    cache.heads * (cache.key_size + cache.value_size),
                )
            });
            runs.collect()
        });
        let states = graph.states().iter().enumerate();
        let recurrent = states
            .map(|(id, &len)| {
                (
                    partition.map_or(0, |partition| part_of(partition.state_owners[id])),
                    len,
                )
            })
            .collect();
        monitor
            .fallbacks
            .extend(parts.iter().flat_map(|part| part.fallbacks()).cloned());
        let pipeline = partition.map(|partition| Pipeline::new(partition, part_of));
        let mut plan = Self {
            parts,
            pipeline,
            pools: pools.collect(),
            recurrent,
            monitor,
            state_limit: None,
        };
        let own = plan.parts.iter().enumerate();
        let own = own.filter_map(|(part, plan)| {
            Some(StateLimit {
                parts: vec![part],
                bytes: plan.state_limit()? as u64,
            })
        });
        let own: Vec<_> = own.collect();
        plan.state_limit = limits
            .iter()
            .chain(&own)
            .filter_map(|limit| plan.total_within(limit))
            .min();
        plan
    }

    fn part_with_logits(&self) -> usize {
        self.pipeline.as_ref().map_or(0, Pipeline::last_plan)
    }

    /// The bytes of state, over all plans, that keep within `limit` whatever mix of pages and
    /// recurrent states they are.
    fn total_within(&self, limit: &StateLimit) -> Option<usize> {
        let size = |plan: &dyn StateStore, kind| {
            if kind < self.pools.len() {
                plan.page_bytes(kind)
            } else {
                plan.recurrent_bytes()
            }
        };
        let totals = (0..=self.pools.len()).filter_map(|kind| {
            let own: usize = limit
                .parts
                .iter()
                .map(|&part| size(self.parts[part].as_ref(), kind))
                .sum();
            (u128::from(limit.bytes) * size(self, kind) as u128).checked_div(own as u128)
        });
        totals
            .min()
            .map(|total| usize::try_from(total).unwrap_or(usize::MAX))
    }
}

type Status = Result<(), DeviceError>;

/// Fills `out` with what `read` gives for each plan that keeps any of it.
fn gather(
    parts: &mut [Box<dyn Plan>],
    runs: &Runs,
    out: &mut [f32],
    read: impl Fn(&mut dyn Plan, &mut [f32]) -> Status,
) -> Status {
    for (index, part) in parts.iter_mut().enumerate() {
        let mut own = vec![0.0; owned_by(runs, index).count()];
        if !own.is_empty() {
            read(part.as_mut(), &mut own)?;
            owned_by(runs, index)
                .zip(own)
                .for_each(|(at, value)| out[at] = value);
        }
    }
    Ok(())
}

fn scatter(
    parts: &mut [Box<dyn Plan>],
    runs: &Runs,
    values: &[f32],
    write: impl Fn(&mut dyn Plan, &[f32]) -> Status,
) -> Status {
    parts.iter_mut().enumerate().try_for_each(|(index, part)| {
        let own: Vec<_> = owned_by(runs, index).map(|at| values[at]).collect();
        if own.is_empty() {
            Ok(())
        } else {
            write(part.as_mut(), &own)
        }
    })
}

fn owned_by(runs: &Runs, part: usize) -> impl Iterator<Item = usize> {
    let ends = runs.iter().scan(0, |end, &(owner, len)| {
        *end += len;
        Some((owner, *end - len..*end))
    });
    ends.filter(move |(owner, _)| *owner == part)
        .flat_map(|(_, range)| range)
}

fn owners<'a>(
    parts: &'a mut [Box<dyn Plan>],
    runs: &Runs,
) -> impl Iterator<Item = &'a mut Box<dyn Plan>> {
    let owns = |index: usize| runs.iter().any(|&(owner, _)| owner == index);
    parts
        .iter_mut()
        .enumerate()
        .filter(move |(index, _)| owns(*index))
        .map(|(_, part)| part)
}

impl Forward for MultiDevicePlan {
    fn submit<'plan: 'batch, 'batch>(
        &'plan mut self,
        batch: &'batch Batch,
    ) -> Result<PendingStep<'plan, 'batch>, DeviceError> {
        let Self {
            parts,
            pipeline,
            monitor,
            ..
        } = self;
        let pending = match pipeline {
            None => parts[0].submit(batch)?,
            // The host carries each section's results to the next.
            Some(pipeline) => PendingStep::deferred(|| pipeline.run(parts, batch)),
        };
        Ok(pending.and_then(|output| monitor.after_step().map(|()| output)))
    }

    fn can_shortlist(&self, batch: &Batch) -> bool {
        self.parts[self.part_with_logits()].can_shortlist(batch)
    }

    fn read_logits(&mut self, index: usize, out: &mut [f32]) -> Status {
        let part = self.part_with_logits();
        self.parts[part].read_logits(index, out)
    }

    fn hook_activations(&mut self, hook: ActivationHook) -> Status {
        self.parts
            .iter_mut()
            .try_for_each(|part| part.hook_activations(hook.clone()))
    }
}

impl StateStore for MultiDevicePlan {
    fn reserve(&mut self, pages: &[usize], states: usize, spare: u64) -> Status {
        self.parts
            .iter_mut()
            .enumerate()
            .try_for_each(|(index, part)| {
                let own = |runs: &Runs, count| {
                    if runs.iter().any(|&(owner, _)| owner == index) {
                        count
                    } else {
                        0
                    }
                };
                let pages: Vec<_> = self
                    .pools
                    .iter()
                    .zip(pages)
                    .map(|(runs, &count)| own(runs, count))
                    .collect();
                part.reserve(&pages, own(&self.recurrent, states), spare)
            })
    }

    fn copy_page(&mut self, pool: usize, from: u32, to: u32) -> Status {
        owners(&mut self.parts, &self.pools[pool])
            .try_for_each(|part| part.copy_page(pool, from, to))
    }

    fn copy_recurrent(&mut self, from: u32, to: u32) -> Status {
        owners(&mut self.parts, &self.recurrent).try_for_each(|part| part.copy_recurrent(from, to))
    }

    fn read_position(
        &mut self,
        pool: usize,
        page: u32,
        position: usize,
        out: &mut [f32],
    ) -> Status {
        gather(&mut self.parts, &self.pools[pool], out, |part, out| {
            part.read_position(pool, page, position, out)
        })
    }

    fn write_position(
        &mut self,
        pool: usize,
        page: u32,
        position: usize,
        values: &[f32],
    ) -> Status {
        scatter(&mut self.parts, &self.pools[pool], values, |part, own| {
            part.write_position(pool, page, position, own)
        })
    }

    fn read_recurrent(&mut self, index: u32, out: &mut [f32]) -> Status {
        gather(&mut self.parts, &self.recurrent, out, |part, out| {
            part.read_recurrent(index, out)
        })
    }

    fn write_recurrent(&mut self, index: u32, values: &[f32]) -> Status {
        scatter(&mut self.parts, &self.recurrent, values, |part, own| {
            part.write_recurrent(index, own)
        })
    }

    fn state_limit(&self) -> Option<usize> {
        self.state_limit
    }

    fn page_bytes(&self, pool: usize) -> usize {
        self.parts.iter().map(|part| part.page_bytes(pool)).sum()
    }

    fn recurrent_bytes(&self) -> usize {
        self.parts.iter().map(|part| part.recurrent_bytes()).sum()
    }
}

impl Reporting for MultiDevicePlan {
    fn start_profile(&mut self) {
        self.parts.iter_mut().for_each(|part| part.start_profile());
    }

    fn take_profile(&mut self) -> Vec<OpTime> {
        self.parts
            .iter_mut()
            .flat_map(|part| part.take_profile())
            .collect()
    }

    fn traffic(&self) -> Option<Traffic> {
        self.parts
            .iter()
            .filter_map(|part| part.traffic())
            .reduce(|a, b| Traffic {
                dispatches: a.dispatches + b.dispatches,
                layer_dispatches: a.layer_dispatches + b.layer_dispatches,
                submissions: a.submissions + b.submissions,
                uploaded_bytes: a.uploaded_bytes + b.uploaded_bytes,
                downloaded_bytes: a.downloaded_bytes + b.downloaded_bytes,
            })
    }

    fn threads(&self) -> usize {
        self.parts
            .iter()
            .map(|part| part.threads())
            .max()
            .unwrap_or(1)
    }

    fn fallbacks(&self) -> &[Fallback] {
        &self.monitor.fallbacks
    }
}
