//! Compiles a graph for one instruction set, and keeps what its steps need.

use guanaco_graph::{
    ActivationHook, Batch, DeviceError, Fallback, Forward, Graph, OpTime, PAGE_TOKENS, PendingStep,
    PlanOptions, Reporting, Rows, Stage, StateStore, StepOutput,
};

use crate::kernels::attention::AttentionDriver;
use crate::kernels::matmul::MatMulDriver;
use crate::kernels::{PerThread, Scratch};
use crate::memory::Region;
use crate::pool::Pool;
use crate::profile::Profile;
use crate::program::Program;
use crate::simd::Simd;
use crate::state::Blocks;
use crate::step::{Step, StepIo};
use crate::system;
use crate::weights::Weight;

/// Free memory that packing leaves for the cache, the activations and the rest of the process.
const HEADROOM: u64 = 192 << 20;
/// What state never takes: without it, the next small allocation would end the process.
const LAST_BYTES: u64 = 48 << 20;

/// What a step writes, apart from its values.
pub struct Workspace {
    pub pool: Pool,
    pub matmul: MatMulDriver,
    pub attention: AttentionDriver,
    pub scratch: PerThread<Scratch>,
    /// A row of each value that stays within a chain.
    pub chain_rows: PerThread<Scratch>,
    pub block_scores: Scratch,
    /// For each rope, a row per token.
    pub angles: Vec<Vec<f32>>,
    pub pages: Vec<Blocks>,
    pub states: Blocks,
    pub non_finite: Vec<Option<Stage>>,
    pub profile: Option<Profile>,
    pub hook: Option<ActivationHook>,
}

pub struct CpuPlan<S> {
    program: Program<S>,
    workspace: Workspace,
    max_tokens: usize,
    values: GrowingBuffer,
    outputs: GrowingBuffer,
    fallbacks: Vec<Fallback>,
}

impl<S: Simd> CpuPlan<S> {
    pub fn compile(
        s: S,
        graph: &Graph,
        options: &PlanOptions,
        mut fallbacks: Vec<Fallback>,
    ) -> Result<Self, DeviceError> {
        let mut pool = Pool::start(options.threads)?;
        let threads = pool.threads();
        let mut program = Program::new(s, graph, options);
        fallbacks.extend(pack_weights(
            &mut program.weights[..program.matrices],
            &mut pool,
            options.weight_budget,
        ));

        let workspace = Workspace {
            pool,
            matmul: MatMulDriver::new(threads),
            attention: AttentionDriver::new(threads),
            scratch: PerThread::new(threads),
            chain_rows: PerThread::new(threads),
            block_scores: Scratch::default(),
            angles: vec![vec![]; program.ropes.len()],
            pages: program
                .page_bytes
                .iter()
                .map(|&bytes| Blocks::new(bytes, "a cache page"))
                .collect(),
            states: Blocks::new(program.state_bytes, "recurrent state"),
            non_finite: vec![],
            profile: None,
            hook: None,
        };
        let (values, outputs) = (
            GrowingBuffer::new("a step's activations"),
            GrowingBuffer::new("the logits"),
        );
        Ok(Self {
            program,
            workspace,
            max_tokens: options.max_tokens,
            values,
            outputs,
            fallbacks,
        })
    }

    /// Checks the batch, and allocates the KV cache pages and recurrent states that it uses.
    fn admit(&mut self, batch: &Batch) -> Result<(), DeviceError> {
        let (program, workspace) = (&self.program, &mut self.workspace);
        batch.check(&program.graph, self.max_tokens, crate::NAME)?;
        for span in &batch.spans {
            workspace.states.ensure(span.state_index as usize)?;
            for ((table, pages), pool) in span
                .tables
                .iter()
                .zip(&mut workspace.pages)
                .zip(program.graph.pools())
            {
                let first = pool.first_visible(span.position) / PAGE_TOKENS * PAGE_TOKENS;
                let mut used = (first..span.positions().end).step_by(PAGE_TOKENS);
                used.try_for_each(|position| pages.ensure(table.page_at(position)))?;
            }
        }
        Ok(())
    }
}

/// Packs all the weights or none: a part would only take memory from the file cache that the rest
/// needs.
fn pack_weights(weights: &mut [Weight], pool: &mut Pool, budget: Option<u64>) -> Option<Fallback> {
    let needed: u64 = weights
        .iter()
        .map(|weight| weight.packed_bytes() as u64)
        .sum();
    let budget = budget.or_else(|| Some(system::available_memory()?.saturating_sub(HEADROOM)));
    let reason = match budget {
        Some(free) if free < needed => {
            format!(
                "packing them needs {} MiB, and {} MiB is free",
                needed.div_ceil(1 << 20),
                free >> 20
            )
        }
        _ => {
            let error = weights
                .iter_mut()
                .try_for_each(|weight| weight.pack(pool))
                .err()?;
            weights
                .iter_mut()
                .for_each(|weight| *weight = Weight::new(weight.tensor()));
            error.to_string()
        }
    };
    Some(Fallback {
        what: "the weights run from the mapped file, which is slower".into(),
        reason,
    })
}

/// Memory that is replaced when a step needs more than any before it.
struct GrowingBuffer {
    what: &'static str,
    region: Option<Region>,
}

impl GrowingBuffer {
    fn new(what: &'static str) -> Self {
        Self { what, region: None }
    }

    fn take(&mut self, len: usize) -> Result<&mut [f32], DeviceError> {
        let region = match self
            .region
            .take()
            .filter(|region| region.items::<f32>().len() >= len)
        {
            Some(region) => region,
            None => Region::new(len.saturating_mul(size_of::<f32>()), self.what)?.with_huge_pages(),
        };
        Ok(&mut self.region.insert(region).items_mut()[..len])
    }
}

impl<S: Simd> CpuPlan<S> {
    fn forward(&mut self, batch: &Batch) -> Result<StepOutput<'_>, DeviceError> {
        let (program, workspace) = (&self.program, &mut self.workspace);
        let values = self.values.take(batch.tokens.len() * program.arena.width)?;
        // The outputs lie one after another, each between its own guards.
        let (guard, mut places, mut end) = (batch.tokens.len() * program.arena.guard, vec![], 0);
        for value in batch
            .output_kinds
            .iter()
            .map(|&kind| program.graph.output(kind))
        {
            let len = batch.output_rows.len() * program.graph.shape(value).width();
            places.push((value, end + guard..end + guard + len));
            end += len + 2 * guard;
        }
        let outputs = self.outputs.take(end)?;
        let nodes = 0..places
            .iter()
            .map(|(value, _)| value.0 + 1)
            .max()
            .unwrap_or(0);
        Step::new(program, batch, values, StepIo::outputs(&places, outputs))
            .run(nodes, workspace)?;
        let mut rest = outputs;
        let values = places.iter().map(|(_, place)| {
            let guarded;
            (guarded, rest) = std::mem::take(&mut rest).split_at_mut(place.len() + 2 * guard);
            &mut guarded[guard..][..place.len()]
        });
        Ok(StepOutput {
            values: values.collect(),
            non_finite: &workspace.non_finite,
        })
    }
}

impl<S: Simd> Forward for CpuPlan<S> {
    /// The calling thread is one of the pool's, so the step runs when it is waited for.
    fn submit<'plan: 'batch, 'batch>(
        &'plan mut self,
        batch: &'batch Batch,
    ) -> Result<PendingStep<'plan, 'batch>, DeviceError> {
        self.admit(batch)?;
        Ok(PendingStep::deferred(|| self.forward(batch)))
    }

    fn run_section(
        &mut self,
        batch: &Batch,
        section: usize,
        ports: &mut [Vec<f32>],
    ) -> Result<&[Option<Stage>], DeviceError> {
        self.admit(batch)?;
        let (program, workspace) = (&self.program, &mut self.workspace);
        let section = &program.graph.sections()[section];
        for &(value, port) in &section.exports {
            let node = &program.graph.nodes()[value.0];
            let rows = if node.rows == Rows::Tokens {
                batch.tokens.len()
            } else {
                batch.output_rows.len()
            };
            ports[port].resize(rows * node.shape.width(), 0.0);
        }
        let values = self.values.take(batch.tokens.len() * program.arena.width)?;
        Step::new(program, batch, values, StepIo::ports(ports))
            .run(section.nodes.clone(), workspace)?;
        Ok(&workspace.non_finite)
    }

    fn hook_activations(&mut self, hook: ActivationHook) -> Result<(), DeviceError> {
        self.workspace.hook = Some(hook);
        Ok(())
    }
}

impl<S: Simd> StateStore for CpuPlan<S> {
    fn reserve(
        &mut self,
        pages: &[usize],
        state_count: usize,
        spare: u64,
    ) -> Result<(), DeviceError> {
        let Workspace {
            pages: pools,
            states,
            ..
        } = &mut self.workspace;
        let mut kinds: Vec<_> = pools
            .iter_mut()
            .zip(pages.iter().copied())
            .chain([(states, state_count)])
            .collect();
        let bytes: usize = kinds
            .iter()
            .map(|(blocks, count)| blocks.missing_bytes(*count))
            .sum();
        // The system would promise memory that it lacks, and kill the process that then touches it.
        let lacks =
            |free: Option<u64>, kept: u64| free.is_some_and(|free| free < kept + bytes as u64);
        if bytes > 0
            && (lacks(system::memory_left(), LAST_BYTES)
                || (spare > 0 && lacks(system::available_memory(), spare)))
        {
            return Err(DeviceError::OutOfMemory {
                device: crate::NAME.into(),
                what: "the KV cache",
                bytes,
            });
        }
        kinds
            .iter_mut()
            .try_for_each(|(blocks, count)| blocks.reserve(*count))
    }

    fn copy_page(&mut self, pool: usize, from: u32, to: u32) -> Result<(), DeviceError> {
        self.workspace.pages[pool].copy(from as usize, to as usize)
    }

    fn copy_recurrent(&mut self, from: u32, to: u32) -> Result<(), DeviceError> {
        self.workspace.states.copy(from as usize, to as usize)
    }

    fn read_position(
        &mut self,
        pool: usize,
        page: u32,
        position: usize,
        out: &mut [f32],
    ) -> Result<(), DeviceError> {
        let (page, scratch) = (
            self.workspace.pages[pool].get_mut(page as usize)?,
            &mut *self.workspace.scratch.get(0),
        );
        let caches = self
            .program
            .caches
            .iter()
            .filter(|cache| cache.pool == pool);
        caches.fold(out, |out, cache| cache.read(page, position, out, scratch));
        Ok(())
    }

    fn write_position(
        &mut self,
        pool: usize,
        page: u32,
        position: usize,
        values: &[f32],
    ) -> Result<(), DeviceError> {
        let (page, scratch) = (
            self.workspace.pages[pool].get_mut(page as usize)?,
            &mut *self.workspace.scratch.get(0),
        );
        let caches = self
            .program
            .caches
            .iter()
            .filter(|cache| cache.pool == pool);
        caches.fold(values, |values, cache| {
            cache.write(self.program.s, page, position, values, scratch)
        });
        Ok(())
    }

    fn read_recurrent(&mut self, state: u32, out: &mut [f32]) -> Result<(), DeviceError> {
        let state: &[f32] = bytemuck::cast_slice(self.workspace.states.get_mut(state as usize)?);
        self.program
            .state_indices()
            .zip(out)
            .for_each(|(index, out)| *out = state[index]);
        Ok(())
    }

    fn write_recurrent(&mut self, state: u32, values: &[f32]) -> Result<(), DeviceError> {
        let state: &mut [f32] =
            bytemuck::cast_slice_mut(self.workspace.states.get_mut(state as usize)?);
        self.program
            .state_indices()
            .zip(values)
            .for_each(|(index, value)| state[index] = *value);
        Ok(())
    }

    fn page_bytes(&self, pool: usize) -> usize {
        self.workspace.pages[pool].block_bytes()
    }

    fn recurrent_bytes(&self) -> usize {
        self.workspace.states.block_bytes()
    }
}

impl<S: Simd> Reporting for CpuPlan<S> {
    fn start_profile(&mut self) {
        self.workspace.profile = Some(Profile::new(&self.program));
    }

    fn take_profile(&mut self) -> Vec<OpTime> {
        self.workspace
            .profile
            .take()
            .map_or(vec![], Profile::finish)
    }

    fn threads(&self) -> usize {
        self.workspace.pool.threads()
    }

    fn fallbacks(&self) -> &[Fallback] {
        &self.fallbacks
    }
}
