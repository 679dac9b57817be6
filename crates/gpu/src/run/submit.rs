//! Runs one routine on one batch.

use std::iter::{empty, once};
use std::ops::Range;
use std::time::Instant;

use guanaco_graph::{
    Batch, DeviceError, Graph, OpTime, PageTable, Rows, SHORTLIST_WIDTH, Span, Value,
};

use super::{GpuPlan, Memory, budget};
use crate::lower::{Resource, Routine, ScratchBuffer};
use crate::metadata::{SLICE_WORDS, SubBatch};
use crate::{Device, Download, Launch, Upload};

/// The flag of a span whose numbers are all finite. Otherwise it is the first node that had
/// another.
const CLEAN: u32 = u32::MAX;
/// Room for page tables in a new plan, in words.
const FIRST_TABLES: usize = 1 << 12;
/// The host waits after this many submissions, because some drivers also time a submission's wait
/// in the queue.
const MAX_QUEUED: usize = 16;

pub struct Work {
    pub routine: usize,
    pub dispatches: Range<usize>,
    /// Indices into the routine's exports.
    pub exports: Vec<usize>,
    /// Whether its one export is the logits, which it returns as shortlists.
    pub shortlists: bool,
    /// Whether to launch every kernel, even those that this batch does not need.
    pub is_warmup: bool,
}

impl Work {
    /// What it downloads for an exported value, and the width of that one's rows.
    fn download_of(&self, graph: &Graph, value: Value) -> (ScratchBuffer, usize) {
        if self.shortlists {
            (ScratchBuffer::Shortlist(value), SHORTLIST_WIDTH)
        } else {
            (ScratchBuffer::Value(value), graph.shape(value).width())
        }
    }
}

impl<D: Device> GpuPlan<D> {
    /// Makes all that a step needs, so that only a longer context allocates later.
    pub(super) fn prepare(&mut self) -> Result<(), DeviceError> {
        let words = self
            .program
            .per_row
            .words(&self.graph, self.program.capacity.tokens)
            + FIRST_TABLES;
        self.make_room(words.min(self.memory.binding_words))
    }

    /// Launches every kernel once, so that one which the driver rejects only then fails the load.
    /// It overwrites page 0 and recurrent state 0.
    pub fn warm_up(&mut self) -> Result<(), DeviceError> {
        let tables = vec![
            PageTable {
                skipped: 0,
                pages: vec![0]
            };
            self.graph.pools().len()
        ];
        let spans = vec![Span {
            rows: 0..1,
            position: 0,
            tables,
            state_index: 0,
            history: vec![],
        }];
        let (batch, traffic) = (Batch::new(vec![0], spans, vec![0]), self.traffic);
        for routine in 0..self.program.routines.len() {
            let Routine {
                dispatches,
                imports,
                ..
            } = &self.program.routines[routine];
            let mut ports =
                vec![vec![]; imports.iter().map(|&(_, port)| port + 1).max().unwrap_or(0)];
            imports.iter().for_each(|&(value, port)| {
                ports[port] = vec![0.0; self.graph.shape(value).width()]
            });
            let work = Work {
                routine,
                dispatches: dispatches.clone(),
                exports: vec![],
                shortlists: false,
                is_warmup: true,
            };
            self.execute(&batch, &work, &mut ports)?;
        }
        self.traffic = traffic;
        Ok(())
    }

    /// A failure leaves the old stream in place, for the steps that it is large enough for.
    fn make_room(&mut self, metadata_words: usize) -> Result<(), DeviceError> {
        if metadata_words > self.stream_words {
            let ample = (metadata_words / 4 * 5)
                .min(self.memory.binding_words)
                .max(metadata_words);
            self.memory
                .reserve(&self.program, Resource::Metadata, ample)?;
            let most = |crossing: fn(&Routine) -> &[(Value, usize)]| {
                let words = self.program.routines.iter().map(|routine| {
                    crossing(routine)
                        .iter()
                        .map(|&(value, _)| {
                            routine.layout.places[&ScratchBuffer::Value(value)].len()
                        })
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
        work: &Work,
        ports: &mut [Vec<f32>],
    ) -> Result<(), DeviceError> {
        let in_flight = self.submit_work(batch, work, ports)?;
        self.wait_for_work(work, in_flight, ports)
    }

    /// Runs all sub-batches of a checked batch but the last, which it submits and returns.
    pub(super) fn submit_work(
        &mut self,
        batch: &Batch,
        work: &Work,
        ports: &mut [Vec<f32>],
    ) -> Result<Option<SubBatch>, DeviceError> {
        self.kept_logits = 0;
        // All memory is found first, so that a step that lacks any has changed no state and can be
        // run again.
        self.reserve_for(batch)?;
        let words =
            |sub_batch: SubBatch| sub_batch.words(batch, &self.graph, &self.program.per_row);
        self.make_room(
            SubBatch::all(batch, self.program.capacity)
                .map(words)
                .max()
                .unwrap_or(0),
        )?;
        self.first_faults.clear();
        self.first_faults.resize(batch.spans.len(), CLEAN);
        for &export in &work.exports {
            let (value, port) = self.program.routines[work.routine].exports[export];
            let node = &self.graph.nodes()[value.0];
            let rows = if node.rows == Rows::Tokens {
                batch.tokens.len()
            } else {
                batch.output_rows.len()
            };
            let (_, width) = work.download_of(&self.graph, value);
            ports[port].resize(rows * width, 0.0);
        }
        let mut in_flight = None;
        for sub_batch in SubBatch::all(batch, self.program.capacity) {
            self.wait_for_sub_batch(work, in_flight, ports)
                .and_then(|()| self.submit_sub_batch(batch, &sub_batch, work, ports))
                .map_err(|error| self.failed_midway(error))?;
            in_flight = Some(sub_batch);
        }
        Ok(in_flight)
    }

    pub(super) fn wait_for_work(
        &mut self,
        work: &Work,
        in_flight: Option<SubBatch>,
        ports: &mut [Vec<f32>],
    ) -> Result<(), DeviceError> {
        let kept = in_flight.as_ref().filter(|_| work.shortlists);
        let kept_logits = kept.map_or(0, |sub_batch| sub_batch.outputs.len());
        self.wait_for_sub_batch(work, in_flight, ports)
            .map_err(|error| self.failed_midway(error))?;
        self.kept_logits = kept_logits;
        let stage = |&node: &u32| self.graph.nodes().get(node as usize).map(|node| node.stage);
        self.non_finite.clear();
        self.non_finite.extend(self.first_faults.iter().map(stage));
        Ok(())
    }

    pub(super) fn failed_midway(&mut self, error: DeviceError) -> DeviceError {
        let error = match error {
            // Some state may have advanced, so the caller must not take this for a step that it can
            // run again.
            DeviceError::OutOfMemory { device, what, .. } => DeviceError::DeviceLost {
                device,
                reason: format!("it had no memory for {what} during a step"),
            },
            error => error,
        };
        if matches!(error, DeviceError::DeviceLost { .. })
            && !std::mem::replace(&mut self.is_lost, true)
        {
            budget::note_loss(&*self.memory.device);
        }
        error
    }

    /// Fills in the step metadata and the submissions.
    fn cut(&mut self, batch: &Batch, sub_batch: &SubBatch, work: &Work) {
        let shape = sub_batch.write_metadata(batch, &self.graph, &self.program, &mut self.metadata);
        let spans = sub_batch.span_positions(batch);
        self.submissions
            .start(self.budget, self.memory.device.first_launches());
        for kernel in work.dispatches.clone() {
            let dispatch = &self.program.dispatches[kernel];
            if let Some(grid) = dispatch.grid.at(shape).or(work.is_warmup.then_some([1; 3])) {
                self.submissions
                    .add(Launch { kernel, grid }, &dispatch.grid, &spans);
            }
        }
        self.metadata[SLICE_WORDS].copy_from_slice(&self.submissions.list[0].slice.words());
    }

    fn submit_sub_batch(
        &mut self,
        batch: &Batch,
        sub_batch: &SubBatch,
        work: &Work,
        ports: &mut [Vec<f32>],
    ) -> Result<(), DeviceError> {
        self.cut(batch, sub_batch, work);
        if self.guarded {
            self.poison()?;
        }

        let Self {
            memory,
            program,
            graph,
            metadata,
            submissions,
            traffic,
            first_faults,
            profile,
            ..
        } = self;
        let Some(stream) = &mut self.stream else {
            return Ok(());
        };
        let routine = &program.routines[work.routine];
        let mut ports: Vec<_> = ports.iter_mut().map(Vec::as_mut_slice).collect();
        self.flags.clear();
        self.flags
            .extend_from_slice(&first_faults[sub_batch.spans.clone()]);
        let transfers = Transfers {
            memory,
            graph,
            routine,
            sub_batch,
        };
        let downloads = transfers.downloads(work, &mut ports, first_faults);
        let upload = |resource, at: usize, words| Upload {
            buffer: memory.buffer(resource),
            offset: 4 * at as u64,
            bytes: bytemuck::cast_slice::<u32, u8>(words),
        };
        let imports = routine.imports.iter().map(|&(value, port)| {
            let rows = &ports[port][transfers.host_range(value, graph.shape(value).width())];
            upload(
                Resource::Activations,
                transfers.device_start(ScratchBuffer::Value(value)),
                bytemuck::cast_slice(rows),
            )
        });
        let (list, launches) = (&submissions.list, &submissions.launches);
        let slices: Vec<_> = list
            .iter()
            .map(|submission| submission.slice.words())
            .collect();
        let first = [
            upload(Resource::Metadata, 0, metadata),
            upload(Resource::Flags, 0, &self.flags),
        ];
        let later = slices.windows(2).map(|pair| {
            let is_new = pair[0] != pair[1];
            is_new
                .then(|| upload(Resource::Metadata, SLICE_WORDS.start, &pair[1]))
                .into_iter()
                .collect()
        });
        let uploads: Vec<Vec<_>> = once(first.into_iter().chain(imports).collect())
            .chain(later)
            .collect();
        let queued = uploads
            .iter()
            .zip(list)
            .map(|(uploads, each)| (&uploads[..], &launches[each.launches.clone()]));
        let queued: Vec<_> = queued.collect();
        traffic.dispatches += launches.len() as u64;
        traffic.layer_dispatches += launches
            .iter()
            .filter(|launch| program.dispatches[launch.kernel].is_in_layer)
            .count() as u64;
        traffic.submissions += queued.len() as u64;
        traffic.uploaded_bytes += uploads
            .iter()
            .flatten()
            .map(|upload| upload.bytes.len() as u64)
            .sum::<u64>();
        traffic.downloaded_bytes += downloads
            .iter()
            .map(|download| download.bytes.len() as u64)
            .sum::<u64>();

        let (device, kernels) = (&memory.device, memory.bound());
        let last = match profile {
            None => {
                let (earlier, last) = queued.split_at((queued.len() - 1) / MAX_QUEUED * MAX_QUEUED);
                for run in earlier.chunks(MAX_QUEUED) {
                    device.submit(stream, run, kernels, &[])?;
                    device.wait(stream, &mut [])?;
                }
                last
            }
            // Each dispatch is submitted alone, so its time includes that of a submission.
            Some(profile) => {
                for &(uploads, launches) in &queued {
                    device.step(
                        stream,
                        uploads.iter().map(|upload| Upload { ..*upload }),
                        kernels,
                        &[],
                        &mut [],
                    )?;
                    for launch in launches {
                        let started = Instant::now();
                        device.step(stream, empty(), kernels, &[*launch], &mut [])?;
                        record(
                            profile,
                            &program.dispatches[launch.kernel].kernel.name,
                            started,
                        );
                    }
                }
                &[(&[][..], &[][..])]
            }
        };
        device.submit(stream, last, kernels, &downloads)
    }

    fn wait_for_sub_batch(
        &mut self,
        work: &Work,
        in_flight: Option<SubBatch>,
        ports: &mut [Vec<f32>],
    ) -> Result<(), DeviceError> {
        let (Some(sub_batch), Some(stream)) = (&in_flight, &mut self.stream) else {
            return Ok(());
        };
        let (memory, routine) = (&self.memory, &self.program.routines[work.routine]);
        let mut ports: Vec<_> = ports.iter_mut().map(Vec::as_mut_slice).collect();
        let transfers = Transfers {
            memory,
            graph: &self.graph,
            routine,
            sub_batch,
        };
        memory.device.wait(
            stream,
            &mut transfers.downloads(work, &mut ports, &mut self.first_faults),
        )?;
        if self.guarded {
            self.check_guards(work.routine, sub_batch.counts())
        } else {
            Ok(())
        }
    }
}

/// Where a sub-batch's values lie, on the device and in their ports.
struct Transfers<'a, D: Device> {
    memory: &'a Memory<D>,
    graph: &'a Graph,
    routine: &'a Routine,
    sub_batch: &'a SubBatch,
}

impl<'a, D: Device> Transfers<'a, D> {
    fn device_start(&self, buffer: ScratchBuffer) -> usize {
        self.routine.layout.places[&buffer].start
    }

    fn host_range(&self, value: Value, width: usize) -> Range<usize> {
        let node = &self.graph.nodes()[value.0];
        let rows = if node.rows == Rows::Tokens {
            &self.sub_batch.rows
        } else {
            &self.sub_batch.outputs
        };
        rows.start * width..rows.end * width
    }

    /// The exports, whose ports it takes out of `ports`, and the spans' flags.
    fn downloads(
        &self,
        work: &Work,
        ports: &mut [&'a mut [f32]],
        flags: &'a mut [u32],
    ) -> Vec<Download<'a, D::Buffer>> {
        let values = work.exports.iter().map(|&export| {
            let (value, port) = self.routine.exports[export];
            let (buffer, width) = work.download_of(self.graph, value);
            let rows = &mut std::mem::take(&mut ports[port])[self.host_range(value, width)];
            self.memory.download(
                Resource::Activations,
                self.device_start(buffer),
                bytemuck::cast_slice_mut(rows),
            )
        });
        let flags =
            self.memory
                .download(Resource::Flags, 0, &mut flags[self.sub_batch.spans.clone()]);
        values.chain([flags]).collect()
    }
}

fn record(profile: &mut Vec<OpTime>, name: &str, started: Instant) {
    let time = started.elapsed();
    match profile.iter_mut().find(|known| known.name == name) {
        Some(known) => (known.calls, known.time) = (known.calls + 1, known.time + time),
        None => profile.push(OpTime {
            name: name.into(),
            calls: 1,
            time,
            multiplies: 0,
            weight_bytes: 0,
        }),
    }
}
