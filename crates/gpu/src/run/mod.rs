//! A program on a device: the [`Plan`](guanaco_graph::Plan).

mod budget;
mod guards;
mod memory;
mod shortlist;
mod state;
mod submissions;
mod submit;

use guanaco_graph::{
    Batch, DeviceError, Fallback, Forward, Graph, OpTime, PendingStep, PlanOptions, Reporting,
    Stage, StateStore, StepOutput, Traffic,
};

pub use self::memory::Memory;
use self::state::{Block, HostBlock};
use self::submissions::Submissions;
use self::submit::Work;
use crate::lower::Program;
use crate::{Capabilities, Device};

pub struct GpuPlan<D: Device> {
    /// Declared before `memory`, since it may refer to its buffers.
    stream: Option<D::Stream>,
    /// The longest step metadata that the stream can upload.
    stream_words: usize,
    memory: Memory<D>,
    graph: Graph,
    program: Program,
    capabilities: Capabilities,
    max_tokens: usize,
    guarded: bool,
    /// The most FLOPs in one submission.
    budget: u64,
    is_lost: bool,
    fallbacks: Vec<Fallback>,
    /// How many pages of each pool, and how many recurrent states, have memory.
    reserved: Vec<usize>,
    open: Option<HostBlock>,
    traffic: Traffic,
    profile: Option<Vec<OpTime>>,
    // What a step fills in, kept for its memory.
    metadata: Vec<u32>,
    submissions: Submissions,
    flags: Vec<u32>,
    first_faults: Vec<u32>,
    non_finite: Vec<Option<Stage>>,
    /// By index into [`Graph::outputs`].
    outputs: Vec<Vec<f32>>,
    /// The rows of logits that the latest step left on the device.
    kept_logits: usize,
}

impl<D: Device> GpuPlan<D> {
    pub fn new(
        memory: Memory<D>,
        graph: &Graph,
        program: Program,
        capabilities: Capabilities,
        options: &PlanOptions,
        mut fallbacks: Vec<Fallback>,
    ) -> Result<Self, DeviceError> {
        fallbacks.extend(memory.device.fallbacks());
        fallbacks.extend(program.fallbacks.iter().cloned());
        let mut plan = Self {
            stream: None,
            stream_words: 0,
            budget: budget::of(&*memory.device),
            is_lost: false,
            memory,
            graph: graph.clone(),
            reserved: vec![0; program.state_buffers.len()],
            program,
            capabilities,
            max_tokens: options.max_tokens,
            guarded: options.guarded,
            fallbacks,
            open: None,
            traffic: Traffic::default(),
            profile: None,
            metadata: vec![],
            submissions: Submissions::default(),
            flags: vec![],
            first_faults: vec![],
            non_finite: vec![],
            outputs: vec![vec![]; graph.outputs().len()],
            kept_logits: 0,
        };
        plan.prepare()?;
        Ok(plan)
    }
}

impl<D: Device> GpuPlan<D> {
    /// A routine's dispatches up to `end`, and those of its shortlist if the batch wants one.
    fn work(&self, batch: &Batch, routine: usize, end: usize, exports: Vec<usize>) -> Work {
        let is_last = routine + 1 == self.program.routines.len();
        let shortlists = is_last && batch.wants_shortlists && self.can_shortlist(batch);
        let all = &self.program.routines[routine].dispatches;
        Work {
            routine,
            dispatches: all.start..if shortlists { all.end } else { end },
            exports,
            shortlists,
            is_warmup: false,
        }
    }

    /// Checking the logits on the host saves a dispatch. The device checks every other stage, and
    /// the logits that it keeps.
    fn check_logits(&mut self, batch: &Batch, work: &Work) {
        let last = self.outputs.len() - 1;
        if work.shortlists || !work.exports.contains(&last) {
            return;
        }
        let node = &self.graph.nodes()[self.graph.outputs()[last].0];
        for (values, &row) in self.outputs[last]
            .chunks(node.shape.width())
            .zip(&batch.output_rows)
        {
            if !values
                .iter()
                .fold(true, |finite, value| finite & value.is_finite())
            {
                self.non_finite[batch.span_of(row)].get_or_insert(node.stage);
            }
        }
    }

    /// Lends `run` the plan and its outputs side by side.
    fn with_outputs<T>(&mut self, run: impl FnOnce(&mut Self, &mut [Vec<f32>]) -> T) -> T {
        let mut outputs = std::mem::take(&mut self.outputs);
        let result = run(self, &mut outputs);
        self.outputs = outputs;
        result
    }
}

impl<D: Device> Forward for GpuPlan<D> {
    fn submit<'plan: 'batch, 'batch>(
        &'plan mut self,
        batch: &'batch Batch,
    ) -> Result<PendingStep<'plan, 'batch>, DeviceError> {
        batch.check(&self.graph, self.max_tokens, self.memory.device.name())?;
        let exports: Vec<_> = batch
            .output_kinds
            .iter()
            .filter_map(|&kind| self.graph.output_index(kind))
            .collect();
        let ends = exports
            .iter()
            .map(|&output| self.program.routines[0].output_ends[output]);
        let work = self.work(batch, 0, ends.max().unwrap_or(0), exports);
        let in_flight =
            self.with_outputs(|plan, outputs| plan.submit_work(batch, &work, outputs))?;
        Ok(PendingStep::running(move || {
            self.with_outputs(|plan, outputs| plan.wait_for_work(&work, in_flight, outputs))?;
            self.check_logits(batch, &work);
            Ok(StepOutput::from_ports(
                &mut self.outputs,
                work.exports,
                &self.non_finite,
            ))
        }))
    }

    fn run_section(
        &mut self,
        batch: &Batch,
        section: usize,
        ports: &mut [Vec<f32>],
    ) -> Result<&[Option<Stage>], DeviceError> {
        batch.check(&self.graph, self.max_tokens, self.memory.device.name())?;
        let routine = &self.program.routines[section];
        let exports = (0..routine.exports.len()).collect();
        let work = self.work(batch, section, routine.nodes_end, exports);
        self.execute(batch, &work, ports)?;
        Ok(&self.non_finite)
    }

    fn can_shortlist(&self, batch: &Batch) -> bool {
        self.logits_start().is_some() && self.keeps_all_logits_of(batch)
    }

    fn read_logits(&mut self, index: usize, out: &mut [f32]) -> Result<(), DeviceError> {
        self.read_kept_logits(index, out)
    }
}

impl<D: Device> StateStore for GpuPlan<D> {
    fn reserve(
        &mut self,
        pages: &[usize],
        recurrent: usize,
        _spare: u64,
    ) -> Result<(), DeviceError> {
        self.reserve_counts(pages, recurrent)
    }

    fn copy_page(&mut self, pool: usize, from: u32, to: u32) -> Result<(), DeviceError> {
        self.copy(
            Block {
                kind: pool,
                number: from as usize,
            },
            Block {
                kind: pool,
                number: to as usize,
            },
        )
    }

    fn copy_recurrent(&mut self, from: u32, to: u32) -> Result<(), DeviceError> {
        self.copy(self.state_block(from), self.state_block(to))
    }

    fn read_position(
        &mut self,
        pool: usize,
        page: u32,
        position: usize,
        mut out: &mut [f32],
    ) -> Result<(), DeviceError> {
        let (state_buffers, open) = self.open(Block {
            kind: pool,
            number: page as usize,
        })?;
        for (layout, head) in open.heads(state_buffers, position) {
            layout.decode(head, out.split_off_mut(..layout.size).unwrap_or_default());
        }
        Ok(())
    }

    fn write_position(
        &mut self,
        pool: usize,
        page: u32,
        position: usize,
        mut values: &[f32],
    ) -> Result<(), DeviceError> {
        let (state_buffers, open) = self.open(Block {
            kind: pool,
            number: page as usize,
        })?;
        open.is_changed = true;
        for (layout, head) in open.heads(state_buffers, position) {
            layout.encode(values.split_off(..layout.size).unwrap_or_default(), head);
        }
        Ok(())
    }

    fn read_recurrent(&mut self, index: u32, out: &mut [f32]) -> Result<(), DeviceError> {
        let (_, open) = self.open(self.state_block(index))?;
        open.words
            .iter()
            .flatten()
            .zip(out)
            .for_each(|(&word, out)| *out = f32::from_bits(word));
        Ok(())
    }

    fn write_recurrent(&mut self, index: u32, values: &[f32]) -> Result<(), DeviceError> {
        let (_, open) = self.open(self.state_block(index))?;
        open.is_changed = true;
        open.words
            .iter_mut()
            .flatten()
            .zip(values)
            .for_each(|(word, value)| *word = value.to_bits());
        Ok(())
    }

    fn state_limit(&self) -> Option<usize> {
        (0..self.program.state_buffers.len())
            .filter_map(|kind| self.max_bytes(kind))
            .min()
    }

    fn page_bytes(&self, pool: usize) -> usize {
        self.program.block_bytes(pool)
    }

    fn recurrent_bytes(&self) -> usize {
        self.program.block_bytes(self.graph.pools().len())
    }
}

impl<D: Device> Reporting for GpuPlan<D> {
    fn start_profile(&mut self) {
        self.profile = Some(vec![]);
    }

    fn take_profile(&mut self) -> Vec<OpTime> {
        self.profile.take().unwrap_or_default()
    }

    fn traffic(&self) -> Option<Traffic> {
        Some(self.traffic)
    }

    fn fallbacks(&self) -> &[Fallback] {
        &self.fallbacks
    }
}
