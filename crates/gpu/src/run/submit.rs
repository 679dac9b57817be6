//! Runs one routine on one batch.

use std::iter::{empty, once};
use std::ops::Range;
use std::time::Instant;

use guanaco_graph::{Batch, DeviceError, Observer, OpTime, PageTable, Rows, Span, Value};

use super::{GpuPlan, budget};
use crate::lower::{Resource, Routine, ScratchBuffer};
use crate::metadata::{SLICE_WORDS, SubBatch};
use crate::{Device, Launch, Upload};

/// The flag of a span whose numbers are all finite. Otherwise it is the first node that had another.
const CLEAN: u32 = u32::MAX;
/// Room for page tables in a new plan, in words.
const FIRST_TABLES: usize = 1 << 12;
/// The host waits after this many submissions, because some drivers also time a submission's wait in the queue.
const MAX_QUEUED: usize = 16;

pub struct Work<'a> {
    pub routine: usize,
    pub dispatches: Range<usize>,
    /// Some of the routine's.
    pub exports: Range<usize>,
    pub ports: &'a mut [Vec<f32>],
    /// Whether to launch every kernel, even those that this batch does not need.
    pub is_warmup: bool,
}

impl<D: Device> GpuPlan<D> {
    /// Makes all that a step needs, so that only a longer context allocates later.
    pub(super) fn prepare(&mut self) -> Result<(), DeviceError> {
        let words = self.program.per_row.words(&self.graph, self.program.capacity.tokens) + FIRST_TABLES;
        self.make_room(words.min(self.memory.binding_words))
    }

    /// Launches every kernel once, so that one which the driver rejects only then fails the load. It overwrites
    /// page 0 and recurrent state 0.
    pub fn warm_up(&mut self) -> Result<(), DeviceError> {
        let tables = vec![PageTable { skipped: 0, pages: vec![0] }; self.graph.pools().len()];
        let spans = vec![Span { rows: 0..1, position: 0, tables, slot: 0 }];
        let (batch, traffic) = (Batch { tokens: vec![0], spans, outputs: vec![0] }, self.traffic);
        for routine in 0..self.program.routines.len() {
            let Routine { dispatches, imports, .. } = &self.program.routines[routine];
            let mut ports = vec![vec![]; imports.iter().map(|&(_, port)| port + 1).max().unwrap_or(0)];
            imports
                .iter()
                .for_each(|&(value, port)| ports[port] = vec![0.0; self.graph.shape(value).width()]);
            let (dispatches, ports) = (dispatches.clone(), &mut ports[..]);
            self.execute(&batch, Work { routine, dispatches, exports: 0..0, ports, is_warmup: true }, None)?;
        }
        self.traffic = traffic;
        Ok(())
    }

    /// A failure leaves the old stream in place, for the steps that it is large enough for.
    fn make_room(&mut self, metadata_words: usize) -> Result<(), DeviceError> {
        if metadata_words > self.stream_words {
            let ample = (metadata_words / 4 * 5).min(self.memory.binding_words).max(metadata_words);
            self.memory.reserve(&self.program, Resource::Metadata, ample)?;
            let most = |crossing: fn(&Routine) -> &[(Value, usize)]| {
                let words = self.program.routines.iter().map(|routine| {
                    crossing(routine)
                        .iter()
                        .map(|&(value, _)| routine.layout.places[&ScratchBuffer::Value(value)].len())
                        .sum()
                });
                self.program.capacity.tokens + words.max().unwrap_or(0)
            };
            let up = ample + MAX_QUEUED * SLICE_WORDS.len() + most(|routine| &routine.imports);
            let down = most(|routine| &routine.exports);
            self.stream = Some(self.memory.device.stream(4 * up as u64, 4 * down as u64)?);
            self.stream_words = ample;
        }
        self.memory.bind_all(&self.program)
    }

    pub(super) fn execute(
        &mut self,
        batch: &Batch,
        mut work: Work,
        observer: Option<Observer>,
    ) -> Result<(), DeviceError> {
        if observer.is_some() {
            let what = "imatrix, which needs each matmul's input activations on the host".into();
            return Err(DeviceError::Unsupported { device: self.memory.device.name().into(), what });
        }
        batch.check(&self.graph, self.max_tokens)?;
        // All memory is found first, so that a step that lacks any has changed no state and can be run again.
        self.reserve_for(batch)?;
        let words = |sub_batch: SubBatch| sub_batch.words(batch, &self.graph, &self.program.per_row);
        self.make_room(SubBatch::all(batch, self.program.capacity).map(words).max().unwrap_or(0))?;
        self.first_faults.clear();
        self.first_faults.resize(batch.spans.len(), CLEAN);
        for &(value, port) in &self.program.routines[work.routine].exports[work.exports.clone()] {
            let node = &self.graph.nodes()[value.0];
            let rows = if node.rows == Rows::Tokens { batch.tokens.len() } else { batch.outputs.len() };
            work.ports[port].resize(rows * node.shape.width(), 0.0);
        }
        for sub_batch in SubBatch::all(batch, self.program.capacity) {
            self.execute_sub_batch(batch, &sub_batch, &mut work)
                .map_err(|error| self.failed_midway(error))?;
        }
        let stage = |&node: &u32| self.graph.nodes().get(node as usize).map(|node| node.stage);
        self.non_finite.clear();
        self.non_finite.extend(self.first_faults.iter().map(stage));
        Ok(())
    }

    fn failed_midway(&mut self, error: DeviceError) -> DeviceError {
        let error = match error {
            // Some state may have advanced, so the caller must not take this for a step that it can run again.
            DeviceError::OutOfMemory { device, what, .. } => DeviceError::DeviceLost {
                device,
                reason: format!("it had no memory for {what} during a step"),
            },
            error => error,
        };
        if matches!(error, DeviceError::DeviceLost { .. }) && !std::mem::replace(&mut self.is_lost, true) {
            budget::note_loss(&*self.memory.device);
        }
        error
    }

    /// Fills in the step metadata and the submissions.
    fn cut(&mut self, batch: &Batch, sub_batch: &SubBatch, work: &Work) {
        let shape = sub_batch.write_metadata(batch, &self.graph, &self.program.per_row, &mut self.metadata);
        let spans = sub_batch.span_positions(batch);
        self.submissions.start(self.budget);
        for kernel in work.dispatches.clone() {
            let dispatch = &self.program.dispatches[kernel];
            if let Some(grid) = dispatch.grid.at(shape).or(work.is_warmup.then_some([1; 3])) {
                self.submissions.add(Launch { kernel, grid }, &dispatch.grid, &spans);
            }
        }
        self.metadata[SLICE_WORDS].copy_from_slice(&self.submissions.list[0].slice.words());
    }

    fn execute_sub_batch(
        &mut self,
        batch: &Batch,
        sub_batch: &SubBatch,
        work: &mut Work,
    ) -> Result<(), DeviceError> {
        self.cut(batch, sub_batch, work);
        if self.guarded {
            self.poison()?;
        }

        let Self { memory, program, graph, metadata, submissions, traffic, first_faults, profile, .. } = self;
        let Some(stream) = &mut self.stream else { return Ok(()) };
        let routine = &program.routines[work.routine];
        let start = |value: Value| routine.layout.places[&ScratchBuffer::Value(value)].start;
        let part = |value: Value| {
            let node = &graph.nodes()[value.0];
            let rows = if node.rows == Rows::Tokens { &sub_batch.rows } else { &sub_batch.outputs };
            rows.start * node.shape.width()..rows.end * node.shape.width()
        };
        let exports = &routine.exports[work.exports.clone()];
        let mut exported: Vec<_> =
            exports.iter().map(|&(_, port)| std::mem::take(&mut work.ports[port])).collect();

        let faults = &mut first_faults[sub_batch.spans.clone()];
        self.flags.clear();
        self.flags.extend_from_slice(faults);
        let upload = |resource, at: usize, words| Upload {
            buffer: memory.buffer(resource),
            offset: 4 * at as u64,
            bytes: bytemuck::cast_slice::<u32, u8>(words),
        };
        let imports = routine.imports.iter().map(|&(value, port)| {
            upload(Resource::Activations, start(value), bytemuck::cast_slice(&work.ports[port][part(value)]))
        });
        let (list, launches) = (&submissions.list, &submissions.launches);
        let slices: Vec<_> = list.iter().map(|submission| submission.slice.words()).collect();
        let first = [upload(Resource::Metadata, 0, metadata), upload(Resource::Flags, 0, &self.flags)];
        let later = slices.windows(2).map(|pair| {
            let is_new = pair[0] != pair[1];
            is_new.then(|| upload(Resource::Metadata, SLICE_WORDS.start, &pair[1])).into_iter().collect()
        });
        let uploads: Vec<Vec<_>> = once(first.into_iter().chain(imports).collect()).chain(later).collect();
        let queued =
            uploads.iter().zip(list).map(|(uploads, each)| (&uploads[..], &launches[each.launches.clone()]));
        let queued: Vec<_> = queued.collect();
        let values = exports.iter().zip(&mut exported).map(|(&(value, _), rows)| {
            memory.download(
                Resource::Activations,
                start(value),
                bytemuck::cast_slice_mut(&mut rows[part(value)]),
            )
        });
        let mut downloads: Vec<_> = values.chain([memory.download(Resource::Flags, 0, faults)]).collect();
        traffic.dispatches += launches.len() as u64;
        traffic.layer_dispatches +=
            launches.iter().filter(|launch| program.dispatches[launch.kernel].is_in_layer).count() as u64;
        traffic.submissions += queued.len() as u64;
        traffic.uploaded_bytes +=
            uploads.iter().flatten().map(|upload| upload.bytes.len() as u64).sum::<u64>();
        traffic.downloaded_bytes += downloads.iter().map(|download| download.bytes.len() as u64).sum::<u64>();

        let (device, kernels) = (&memory.device, memory.bound());
        match profile {
            None => {
                let mut runs = queued.chunks(MAX_QUEUED).peekable();
                while let Some(run) = runs.next() {
                    let downloads = if runs.peek().is_none() { &mut downloads[..] } else { &mut [] };
                    device.step_in_submissions(stream, run, kernels, downloads)?;
                }
            }
            // Each dispatch is submitted alone, so its time includes that of a submission.
            Some(profile) => {
                for &(uploads, launches) in &queued {
                    device.step_in_submissions(stream, &[(uploads, &[])], kernels, &mut [])?;
                    for launch in launches {
                        let started = Instant::now();
                        device.step(stream, empty(), kernels, &[*launch], &mut [])?;
                        record(profile, &program.dispatches[launch.kernel].kernel.name, started);
                    }
                }
                device.step(stream, empty(), kernels, &[], &mut downloads)?;
            }
        }
        exports.iter().zip(exported).for_each(|(&(_, port), rows)| work.ports[port] = rows);
        if self.guarded { self.check_guards(work.routine, sub_batch.counts()) } else { Ok(()) }
    }
}

fn record(profile: &mut Vec<OpTime>, name: &str, started: Instant) {
    let time = started.elapsed();
    match profile.iter_mut().find(|known| known.name == name) {
        Some(known) => (known.calls, known.time) = (known.calls + 1, known.time + time),
        None => profile.push(OpTime { name: name.into(), calls: 1, time, multiplies: 0, weight_bytes: 0 }),
    }
}
