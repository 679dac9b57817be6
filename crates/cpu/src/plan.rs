//! Compiles a graph for one instruction set, and keeps what its steps need.

use guanaco_graph::{
    Batch, DeviceError, Fallback, Graph, Lookup, Matrix, Observer, Op, OpTime, PAGE_TOKENS, Plan,
    PlanOptions, Rope, Stage, StepOutput, Value, Wanted,
};
use guanaco_quant::Tensor;

use crate::kernels::attention::{Attender, CacheLayout};
use crate::kernels::kv_page::HeadFormat;
use crate::kernels::matmul::{Factor, Multiplier, Product};
use crate::kernels::recurrent::Scan;
use crate::kernels::{PerThread, Scratch};
use crate::lower::{self, Arena, Phase};
use crate::memory::Region;
use crate::pool::Pool;
use crate::profile::Profile;
use crate::simd::Simd;
use crate::state::Blocks;
use crate::step::Step;
use crate::system;
use crate::weights::Weight;

/// Free memory that packing leaves for the cache, the activations and the rest of the process.
const HEADROOM: u64 = 192 << 20;

/// A phase with what was prepared for it.
pub enum Instruction<S> {
    Products {
        x: Value,
        routing: Option<Value>,
        products: Vec<Product<S>>,
    },
    Embed {
        weight: usize,
        by: Lookup,
    },
    Rope {
        x: Value,
        table: usize,
    },
    Scan(Scan),
    /// The node's op says it all.
    Plain,
}

/// What a step only reads.
pub struct Program<S> {
    pub s: S,
    pub graph: Graph,
    pub instructions: Vec<(Instruction<S>, Vec<Value>)>,
    pub weights: Vec<Weight>,
    pub caches: Vec<CacheLayout>,
    /// The distinct ones: their angles are computed once in a step, not in every layer.
    pub ropes: Vec<Rope>,
    pub arena: Arena,
}

/// What a step writes, apart from its values.
pub struct Machine {
    pub pool: Pool,
    pub multiplier: Multiplier,
    pub attender: Attender,
    pub scratch: PerThread<Scratch>,
    /// For each rope, a row per token.
    pub angles: Vec<Vec<f32>>,
    pub pages: Vec<Blocks>,
    pub slots: Blocks,
    pub non_finite: Vec<Option<Stage>>,
    pub profile: Option<Profile>,
}

pub struct CpuPlan<S> {
    program: Program<S>,
    machine: Machine,
    max_tokens: usize,
    values: Growing,
    logits: Growing,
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
        let phases = lower::phases(graph);
        let (caches, pages) = lay_out_caches(graph, options);
        let arena = Arena::plan(graph, &phases);
        let mut program = Program {
            s,
            graph: graph.clone(),
            instructions: vec![],
            weights: vec![],
            caches,
            ropes: vec![],
            arena,
        };
        let mut slot_bytes = 0;
        // Matrices come first in `weights`. A table that is only looked up is never packed.
        for node in graph.nodes().iter().filter(|node| !matches!(node.op, Op::Embed { .. })) {
            node.op.tensor().map(|tensor| program.weight_index(tensor));
        }
        let matrices = program.weights.len();
        for phase in &phases {
            let instruction = program.prepare(graph, phase, &mut slot_bytes);
            program.instructions.push((instruction, phase.results()));
        }
        fallbacks.extend(pack_weights(&mut program.weights[..matrices], &mut pool, options.weight_budget));

        let machine = Machine {
            pool,
            multiplier: Multiplier::new(threads),
            attender: Attender::new(threads),
            scratch: PerThread::new(threads),
            angles: vec![vec![]; program.ropes.len()],
            pages,
            slots: Blocks::new(slot_bytes, "recurrent state"),
            non_finite: vec![],
            profile: None,
        };
        let (values, logits) = (Growing::new("a step's activations"), Growing::new("the logits"));
        Ok(Self { program, machine, max_tokens: options.max_tokens, values, logits, fallbacks })
    }
}

impl<S: Simd> Program<S> {
    fn state_indices(&self) -> impl Iterator<Item = usize> {
        let scans = self.instructions.iter().filter_map(|(instruction, _)| match instruction {
            Instruction::Scan(scan) => Some(scan),
            _ => None,
        });
        scans.flat_map(Scan::state_indices)
    }

    fn weight_index(&mut self, tensor: &Tensor) -> usize {
        let same = |other: &Tensor| other.shares_storage(tensor) && other.dims() == tensor.dims();
        self.weights.iter().position(|weight| same(weight.tensor())).unwrap_or_else(|| {
            self.weights.push(Weight::new(tensor));
            self.weights.len() - 1
        })
    }

    fn prepare(&mut self, graph: &Graph, phase: &Phase, slot_bytes: &mut usize) -> Instruction<S> {
        let node = match phase {
            Phase::Single(value) => &graph.nodes()[value.0],
            Phase::Products { x, routing, joined } => {
                let mut factor = |matrix: &Matrix| Factor::new(matrix, self.weight_index(&matrix.tensor));
                let products = joined.iter().map(|joined| Product {
                    factor: factor(joined.matrix),
                    gate: joined.gate.map(|(matrix, function)| (factor(matrix), function)),
                });
                return Instruction::Products { x: *x, routing: *routing, products: products.collect() };
            }
        };
        match &node.op {
            Op::Embed { table, by } => Instruction::Embed { weight: self.weight_index(table), by: *by },
            Op::Rope { x, rope } => {
                let table = self.ropes.iter().position(|known| known == rope).unwrap_or_else(|| {
                    self.ropes.push(rope.clone());
                    self.ropes.len() - 1
                });
                Instruction::Rope { x: *x, table }
            }
            Op::Recurrent { recurrence, state } => {
                let scan =
                    Scan::new(graph, recurrence, node.shape.width(), graph.states()[state.0], *slot_bytes);
                *slot_bytes += scan.state_bytes();
                Instruction::Scan(scan)
            }
            _ => Instruction::Plain,
        }
    }
}

fn lay_out_caches(graph: &Graph, options: &PlanOptions) -> (Vec<CacheLayout>, Vec<Blocks>) {
    let mut page_bytes = vec![0; graph.pools().len()];
    let mut caches = vec![];
    for (index, &shape) in graph.caches().iter().enumerate() {
        let pool = graph.pool_of(guanaco_graph::CacheId(index));
        let keys = HeadFormat::new(options.key_type, shape.key_size);
        let values = HeadFormat::new(options.value_type, shape.value_size);
        let layout = CacheLayout { shape, pool, offset: page_bytes[pool], keys, values };
        page_bytes[pool] += layout.bytes();
        caches.push(layout);
    }
    (caches, page_bytes.into_iter().map(|bytes| Blocks::new(bytes, "a cache page")).collect())
}

/// Packs all the weights or none: a part would only take memory from the file cache that the rest needs.
fn pack_weights(weights: &mut [Weight], pool: &mut Pool, budget: Option<u64>) -> Option<Fallback> {
    let needed: u64 = weights.iter().map(|weight| weight.packed_bytes() as u64).sum();
    let budget = budget.or_else(|| Some(system::available_memory()?.saturating_sub(HEADROOM)));
    let reason = match budget {
        Some(free) if free < needed => {
            format!("packing them needs {} MiB, and {} MiB is free", needed.div_ceil(1 << 20), free >> 20)
        }
        _ => {
            let error = weights.iter_mut().try_for_each(|weight| weight.pack(pool)).err()?;
            weights.iter_mut().for_each(|weight| *weight = Weight::new(weight.tensor()));
            error.to_string()
        }
    };
    Some(Fallback { what: "the weights run from the mapped file, which is slower".into(), reason })
}

/// Memory that is replaced when a step needs more than any before it.
struct Growing {
    what: &'static str,
    region: Option<Region>,
}

impl Growing {
    fn new(what: &'static str) -> Self {
        Self { what, region: None }
    }

    fn take(&mut self, len: usize) -> Result<&mut [f32], DeviceError> {
        let region = match self.region.take().filter(|region| region.items::<f32>().len() >= len) {
            Some(region) => region,
            None => Region::new(len.saturating_mul(size_of::<f32>()), self.what)?.with_huge_pages(),
        };
        Ok(&mut self.region.insert(region).items_mut()[..len])
    }
}

impl<S: Simd> Plan for CpuPlan<S> {
    fn run(
        &mut self,
        batch: &Batch,
        wanted: Wanted,
        observer: Option<Observer>,
    ) -> Result<StepOutput<'_>, DeviceError> {
        let (program, machine) = (&self.program, &mut self.machine);
        batch.check(&program.graph, self.max_tokens)?;
        for span in &batch.spans {
            machine.slots.ensure(span.slot as usize)?;
            for ((table, pages), pool) in
                span.tables.iter().zip(&mut machine.pages).zip(program.graph.pools())
            {
                let first = pool.first_visible(span.position) / PAGE_TOKENS * PAGE_TOKENS;
                let mut used = (first..span.positions().end).step_by(PAGE_TOKENS);
                used.try_for_each(|position| pages.ensure(table.page_at(position)))?;
            }
        }
        let values = self.values.take(batch.tokens.len() * program.arena.width)?;
        let result = program.graph.result(wanted);
        let logits = self.logits.take(batch.outputs.len() * program.graph.shape(result).width())?;
        Step::new(program, batch, values, result, logits).run(machine, observer);
        Ok(StepOutput { logits, non_finite: &machine.non_finite })
    }

    fn copy_page(&mut self, pool: usize, from: u32, to: u32) -> Result<(), DeviceError> {
        self.machine.pages[pool].copy(from as usize, to as usize)
    }

    fn copy_slot(&mut self, from: u32, to: u32) -> Result<(), DeviceError> {
        self.machine.slots.copy(from as usize, to as usize)
    }

    fn read_position(
        &mut self,
        pool: usize,
        page: u32,
        position: usize,
        out: &mut [f32],
    ) -> Result<(), DeviceError> {
        let (page, scratch) =
            (self.machine.pages[pool].get_mut(page as usize)?, &mut *self.machine.scratch.get(0));
        let caches = self.program.caches.iter().filter(|cache| cache.pool == pool);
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
        let (page, scratch) =
            (self.machine.pages[pool].get_mut(page as usize)?, &mut *self.machine.scratch.get(0));
        let caches = self.program.caches.iter().filter(|cache| cache.pool == pool);
        caches.fold(values, |values, cache| cache.write(self.program.s, page, position, values, scratch));
        Ok(())
    }

    fn read_slot(&mut self, slot: u32, out: &mut [f32]) -> Result<(), DeviceError> {
        let slot: &[f32] = bytemuck::cast_slice(self.machine.slots.get_mut(slot as usize)?);
        self.program.state_indices().zip(out).for_each(|(index, out)| *out = slot[index]);
        Ok(())
    }

    fn write_slot(&mut self, slot: u32, values: &[f32]) -> Result<(), DeviceError> {
        let slot: &mut [f32] = bytemuck::cast_slice_mut(self.machine.slots.get_mut(slot as usize)?);
        self.program.state_indices().zip(values).for_each(|(index, value)| slot[index] = *value);
        Ok(())
    }

    fn start_profile(&mut self) {
        self.machine.profile = Some(Profile::new(&self.program));
    }

    fn take_profile(&mut self) -> Vec<OpTime> {
        self.machine.profile.take().map_or(vec![], Profile::finish)
    }

    fn page_bytes(&self, pool: usize) -> usize {
        self.machine.pages[pool].block_bytes()
    }

    fn slot_bytes(&self) -> usize {
        self.machine.slots.block_bytes()
    }

    fn threads(&self) -> usize {
        self.machine.pool.threads()
    }

    fn fallbacks(&self) -> &[Fallback] {
        &self.fallbacks
    }
}
