//! The plan: a graph's compiled sections, and the state that they share.

mod inputs;
mod model;
mod section;
mod stateful;
mod sub_batch;

use guanaco_graph::{
    Batch, DeviceError, Fallback, Forward, Graph, OpTime, OutputPorts, PendingStep, Reporting,
    Stage, StateStore, StepOutput,
};

use self::model::expert_matmuls;
use self::section::{SectionRunner, Shared};
use self::stateful::StateBlock;
pub use self::sub_batch::MAX_MASK;
use crate::compiler::Compiler;
use crate::error::{Error, Result};
use crate::lower::Target;
use crate::state::{Allocator, Pages, RecurrentStates, page_bytes, recurrent_bytes};
use crate::weights::Loss;

type Status = std::result::Result<(), DeviceError>;

/// A graph in sections. A whole model's output head has its own, which a step for embeddings leaves
/// out.
pub struct Sections {
    pub graph: Graph,
    /// The outputs, and the count of ports. `None` for a subgraph.
    whole: Option<(OutputPorts, usize)>,
}

impl Sections {
    pub fn of(graph: &Graph) -> Self {
        if !graph.sections().is_empty() {
            return Self {
                graph: graph.clone(),
                whole: None,
            };
        }
        let mut partition = graph
            .partition(&vec![0; graph.nodes().len()])
            .expect("one owner keeps every cache");
        Self {
            graph: partition.subgraphs.remove(0),
            whole: Some((partition.outputs, partition.ports)),
        }
    }
}

pub struct OpenVinoPlan {
    shared: Shared,
    runners: Vec<SectionRunner>,
    outputs: Option<OutputPorts>,
    ports: Vec<Vec<f32>>,
    non_finite: Vec<Option<Stage>>,
    target: Target,
    max_tokens: usize,
    pub fallbacks: Vec<Fallback>,
}

impl OpenVinoPlan {
    pub fn new(
        sections: Sections,
        target: Target,
        max_tokens: usize,
        compiler: Compiler,
        allocator: Allocator,
    ) -> Result<Self> {
        let Sections { graph, whole } = sections;
        let mut runners: Vec<_> = graph
            .sections()
            .iter()
            .map(|section| SectionRunner::new(&graph, section, target, max_tokens))
            .collect();
        let (pages, states) = (
            Pages::new(&graph, target, allocator.clone())?,
            RecurrentStates::new(&graph, allocator),
        );
        let shared = Shared {
            graph,
            compiler,
            pages,
            states,
            non_finite: vec![],
            has_reported_reload: false,
        };
        runners
            .iter_mut()
            .try_for_each(|runner| runner.compile(&shared))?;
        let (outputs, ports) = whole.unzip();
        let ports = vec![vec![]; ports.unwrap_or(0)];
        let mut plan = Self {
            shared,
            runners,
            outputs,
            ports,
            non_finite: vec![],
            target,
            max_tokens,
            fallbacks: vec![],
        };
        plan.fallbacks.extend(plan.missed_fusion());
        Ok(plan)
    }

    pub fn compiler(&self) -> &Compiler {
        &self.shared.compiler
    }

    pub fn loss(&self) -> Loss {
        self.runners
            .iter()
            .map(|runner| runner.models[0].loss)
            .fold(Loss::default(), Loss::plus)
    }

    /// Only the CPU plugin lists its nodes without having timed them.
    fn missed_fusion(&self) -> Option<Fallback> {
        let (
            Shared {
                graph, compiler, ..
            },
            mut missed,
        ) = (&self.shared, 0);
        for runner in self
            .runners
            .iter()
            .filter(|_| self.target.fuses_experts && compiler.device.is_cpu())
        {
            let nodes = runner.models.last()?.request.executed_graph().ok()?;
            let fused = nodes
                .iter()
                .filter(|(kind, _)| kind.starts_with("GatherMatmul"))
                .count();
            missed += expert_matmuls(graph, &runner.section).saturating_sub(fused);
        }
        (missed > 0).then(|| Fallback {
            what: format!(
                "{} runs every expert on every token in {missed} matmuls",
                compiler.device.name
            ),
            reason: "OpenVINO did not fuse them".into(),
        })
    }

    fn fail(&self, error: Error) -> DeviceError {
        if !matches!(error, Error::OutOfMemory { .. }) {
            self.shared.compiler.core.retire();
        }
        error.while_running(&self.shared.compiler.device.name)
    }

    fn unsupported(&self, what: &str) -> DeviceError {
        DeviceError::Unsupported {
            device: self.shared.compiler.device.name.clone(),
            what: what.into(),
        }
    }

    fn forward(&mut self, batch: &Batch) -> std::result::Result<StepOutput<'_>, DeviceError> {
        let outputs = self
            .outputs
            .clone()
            .ok_or_else(|| self.unsupported("a subgraph by itself"))?;
        let mut ports = std::mem::take(&mut self.ports);
        let ran = self.run_sections(batch, 0..outputs.sections_for(batch), &mut ports);
        self.ports = ports;
        ran.map(|()| outputs.collect(batch, &mut self.ports, &self.non_finite))
    }

    fn run_sections(
        &mut self,
        batch: &Batch,
        sections: std::ops::Range<usize>,
        ports: &mut [Vec<f32>],
    ) -> Status {
        batch.check(
            &self.shared.graph,
            self.max_tokens,
            &self.shared.compiler.device.name,
        )?;
        self.shared.non_finite.clear();
        self.shared.non_finite.resize(batch.spans.len(), None);
        let ran = self.runners[sections]
            .iter_mut()
            .try_for_each(|runner| runner.run(&mut self.shared, batch, ports));
        let stage = |node: &Option<usize>| node.map(|node| self.shared.graph.nodes()[node].stage);
        self.non_finite.clear();
        self.non_finite
            .extend(self.shared.non_finite.iter().map(stage));
        ran.map_err(|error| self.fail(error))
    }

    fn note_copy(&mut self, from: StateBlock, to: StateBlock) {
        self.runners
            .iter_mut()
            .for_each(|runner| runner.stateful.note_copy(from, to));
    }

    fn note_write(&mut self, block: StateBlock) {
        self.runners
            .iter_mut()
            .for_each(|runner| runner.stateful.note_write(block));
    }
}

impl Forward for OpenVinoPlan {
    fn submit<'plan: 'batch, 'batch>(
        &'plan mut self,
        batch: &'batch Batch,
    ) -> std::result::Result<PendingStep<'plan, 'batch>, DeviceError> {
        Ok(PendingStep::deferred(|| self.forward(batch)))
    }

    fn run_section(
        &mut self,
        batch: &Batch,
        section: usize,
        ports: &mut [Vec<f32>],
    ) -> std::result::Result<&[Option<Stage>], DeviceError> {
        self.run_sections(batch, section..section + 1, ports)
            .map(|()| &self.non_finite[..])
    }
}

impl StateStore for OpenVinoPlan {
    fn reserve(&mut self, pages: &[usize], recurrent: usize, _spare: u64) -> Status {
        let mut reserve = || {
            for (pool, count) in pages.iter().enumerate() {
                count
                    .checked_sub(1)
                    .map_or(Ok(()), |last| self.shared.pages.grow(pool, last))?;
            }
            let states = 0..self.shared.graph.states().len();
            let mut all = (0..recurrent as u32)
                .flat_map(|index| states.clone().map(move |state| (index, state)));
            all.try_for_each(|(index, state)| self.shared.states.open(index, state).map(drop))
        };
        reserve().map_err(|error| self.fail(error))
    }

    fn copy_page(&mut self, pool: usize, from: u32, to: u32) -> Status {
        self.note_copy(
            StateBlock::Page { pool, page: from },
            StateBlock::Page { pool, page: to },
        );
        self.shared
            .pages
            .copy(pool, from as usize, to as usize)
            .map_err(|error| self.fail(error))
    }

    fn copy_recurrent(&mut self, from: u32, to: u32) -> Status {
        self.note_copy(StateBlock::Recurrent(from), StateBlock::Recurrent(to));
        self.shared
            .states
            .copy(from, to)
            .map_err(|error| self.fail(error))
    }

    fn read_position(
        &mut self,
        pool: usize,
        page: u32,
        position: usize,
        out: &mut [f32],
    ) -> Status {
        self.shared
            .pages
            .read(pool, page as usize, position, out)
            .map_err(|error| self.fail(error))
    }

    fn write_position(
        &mut self,
        pool: usize,
        page: u32,
        position: usize,
        values: &[f32],
    ) -> Status {
        self.note_write(StateBlock::Page { pool, page });
        self.shared
            .pages
            .write(pool, page as usize, position, values)
            .map_err(|error| self.fail(error))
    }

    fn read_recurrent(&mut self, index: u32, out: &mut [f32]) -> Status {
        self.shared
            .states
            .read(index, out)
            .map_err(|error| self.fail(error))
    }

    fn write_recurrent(&mut self, index: u32, values: &[f32]) -> Status {
        self.note_write(StateBlock::Recurrent(index));
        self.shared
            .states
            .write(index, values)
            .map_err(|error| self.fail(error))
    }

    fn page_bytes(&self, pool: usize) -> usize {
        page_bytes(&self.shared.graph, pool, self.target)
    }

    fn recurrent_bytes(&self) -> usize {
        recurrent_bytes(&self.shared.graph, self.target)
    }
}

impl Reporting for OpenVinoPlan {
    /// The runtime times only a model that was compiled for it.
    fn start_profile(&mut self) {
        self.shared.compiler.is_profiling = true;
        // The next step compiles what is missing, and reports why it cannot.
        self.runners
            .iter_mut()
            .for_each(|runner| _ = runner.compile(&self.shared));
    }

    fn take_profile(&mut self) -> Vec<OpTime> {
        self.shared.compiler.is_profiling = false;
        let mut all: Vec<OpTime> = vec![];
        for op in self
            .runners
            .iter()
            .flat_map(|runner| &runner.models)
            .flat_map(model::CompiledModel::times)
        {
            match all.iter_mut().find(|other| other.name == op.name) {
                Some(other) => {
                    (other.calls, other.time) = (other.calls + op.calls, other.time + op.time)
                }
                None => all.push(op),
            }
        }
        all
    }

    fn threads(&self) -> usize {
        self.shared.compiler.threads
    }

    fn fallbacks(&self) -> &[Fallback] {
        &self.fallbacks
    }
}
