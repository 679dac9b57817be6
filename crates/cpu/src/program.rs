//! A graph as instructions for one instruction set.

use guanaco_graph::{Footprint, Graph, Matrix, Op, PlanOptions, Rope, Value};
use guanaco_quant::Tensor;

use crate::chain::{Chain, Prepared};
use crate::kernels::attention::CacheLayout;
use crate::kernels::kv_page::HeadFormat;
use crate::kernels::matmul::{FusedMatMul, MatrixKernel};
use crate::kernels::mix::Runs;
use crate::kernels::recurrent::Scan;
use crate::lower::{self, Arena, Phase};
use crate::simd::Simd;
use crate::weights::Weight;

/// A phase with what was prepared for it.
pub enum Instruction<S> {
    MatMuls {
        x: Value,
        routing: Option<Value>,
        matmuls: Vec<FusedMatMul<S>>,
    },
    Rows(Chain),
    Scan(Scan),
    /// Needs nothing beyond the node's op.
    Plain,
}

/// The compiled graph, which a step only reads.
pub struct Program<S> {
    pub s: S,
    pub graph: Graph,
    pub instructions: Vec<(Instruction<S>, Vec<Value>)>,
    pub weights: Vec<Weight>,
    /// How many of the weights, from the first on, are multiplied. A table that is only looked up
    /// is never packed, and one of n-grams is not among the weights at all.
    pub matrices: usize,
    pub caches: Vec<CacheLayout>,
    pub page_bytes: Vec<usize>,
    pub state_bytes: usize,
    /// The distinct ones: their angles are computed once in a step, not in every layer.
    pub ropes: Vec<Rope>,
    pub arena: Arena,
}

impl<S: Simd> Program<S> {
    /// Reads no weight.
    pub fn new(s: S, graph: &Graph, options: &PlanOptions) -> Self {
        let phases = lower::phases(graph);
        let (caches, page_bytes) = lay_out_caches(graph, options);
        let mut program = Self {
            s,
            graph: graph.clone(),
            instructions: vec![],
            weights: vec![],
            matrices: 0,
            caches,
            page_bytes,
            state_bytes: 0,
            ropes: vec![],
            arena: Arena::plan(graph, &phases, options.guarded),
        };
        for node in graph
            .nodes()
            .iter()
            .filter(|node| !matches!(node.op, Op::Embed { .. } | Op::EmbedNgrams { .. }))
        {
            node.op.tensor().map(|tensor| program.weight_index(tensor));
        }
        program.matrices = program.weights.len();
        for phase in &phases {
            let instruction = program.prepare(graph, phase);
            program.instructions.push((instruction, phase.results()));
        }
        program
    }

    pub fn footprint(&self, max_tokens: usize) -> Footprint {
        let (matrices, tables) = self.weights.split_at(self.matrices);
        let sizes = matrices
            .iter()
            .map(Weight::packed_bytes)
            .chain(tables.iter().map(|t| t.tensor().size()));
        Footprint {
            weights: sizes.map(|bytes| bytes as u64).sum(),
            scratch: ((self.arena.width * size_of::<f32>()) as u64)
                .saturating_mul(max_tokens as u64),
            pages: self.page_bytes.iter().map(|&bytes| bytes as u64).collect(),
            recurrent: self.state_bytes as u64,
        }
    }

    pub fn state_indices(&self) -> impl Iterator<Item = usize> {
        let scans = self
            .instructions
            .iter()
            .filter_map(|(instruction, _)| match instruction {
                Instruction::Scan(scan) => Some(scan),
                _ => None,
            });
        scans.flat_map(Scan::state_indices)
    }

    fn weight_index(&mut self, tensor: &Tensor) -> usize {
        let same = |other: &Tensor| other.shares_storage(tensor) && other.dims() == tensor.dims();
        self.weights
            .iter()
            .position(|weight| same(weight.tensor()))
            .unwrap_or_else(|| {
                self.weights.push(Weight::new(tensor));
                self.weights.len() - 1
            })
    }

    fn prepare(&mut self, graph: &Graph, phase: &Phase) -> Instruction<S> {
        let node = match phase {
            Phase::Single(value) => &graph.nodes()[value.0],
            Phase::Rows { nodes, results } => {
                let nodes = nodes
                    .iter()
                    .map(|&node| (node, self.prepare_row_op(graph, node)));
                return Instruction::Rows(Chain::new(graph, nodes, results));
            }
            Phase::MatMuls {
                x,
                routing,
                matmuls,
            } => {
                let mut kernel =
                    |matrix: &Matrix| MatrixKernel::new(matrix, self.weight_index(&matrix.tensor));
                let matmuls = matmuls.iter().map(|node| FusedMatMul {
                    main: kernel(node.matrix),
                    gate: node
                        .gate
                        .map(|(matrix, function)| (kernel(matrix), function)),
                });
                return Instruction::MatMuls {
                    x: *x,
                    routing: *routing,
                    matmuls: matmuls.collect(),
                };
            }
        };
        match &node.op {
            Op::Recurrent { recurrence, state } => {
                let scan = Scan::new(
                    graph,
                    recurrence,
                    node.shape.width(),
                    graph.states()[state.0],
                    self.state_bytes,
                );
                self.state_bytes += scan.state_bytes();
                Instruction::Scan(scan)
            }
            _ => Instruction::Plain,
        }
    }

    fn prepare_row_op(&mut self, graph: &Graph, node: Value) -> Prepared {
        match &graph.nodes()[node.0].op {
            Op::Embed { table, .. } => Prepared::Table(self.weight_index(table)),
            Op::Rope { rope, .. } => {
                let known = self.ropes.iter().position(|known| known == rope);
                Prepared::Rope(known.unwrap_or_else(|| {
                    self.ropes.push(rope.clone());
                    self.ropes.len() - 1
                }))
            }
            Op::Gather { from, indices } => {
                let widths = from.iter().map(|&part| graph.shape(part).width());
                Prepared::Gather(Runs::new(widths, indices))
            }
            _ => Prepared::Nothing,
        }
    }
}

fn lay_out_caches(graph: &Graph, options: &PlanOptions) -> (Vec<CacheLayout>, Vec<usize>) {
    let mut page_bytes = vec![0; graph.pools().len()];
    let mut caches = vec![];
    let sparse = graph.nodes().iter().filter_map(|node| match &node.op {
        Op::Attention(op) => op.picks.map(|_| op.cache.0),
        Op::PickBlocks(op) => Some(op.cache.0),
        _ => None,
    });
    let sparse = Vec::from_iter(sparse);
    for (index, &shape) in graph.caches().iter().enumerate() {
        let pool = graph.pool_of(guanaco_graph::CacheId(index));
        let keys = HeadFormat::new(options.key_type, shape.key_size);
        let values = HeadFormat::new(options.value_type, shape.value_size);
        let layout = CacheLayout {
            shape,
            pool,
            offset: page_bytes[pool],
            keys,
            values,
            has_key_rows: sparse.contains(&index),
        };
        page_bytes[pool] += layout.bytes();
        caches.push(layout);
    }
    (caches, page_bytes)
}
