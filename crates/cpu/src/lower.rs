//! From a graph to the phases that run it, and to a place for every value.

use std::ops::Range;

use guanaco_graph::{Gate, Graph, Matrix, Op, Section, Value};

use crate::kernels::matmul::MAX_MATMULS;
use crate::simd::LANES;

/// The most values that a phase makes, and so the longest chain.
pub const MAX_RESULTS: usize = 12;
const _: () = assert!(MAX_MATMULS <= MAX_RESULTS);

/// One result of a [`Phase::MatMuls`].
pub struct MatMulNode<'a> {
    pub result: Value,
    pub matrix: &'a Matrix,
    pub gate: Option<(&'a Matrix, Gate)>,
}

/// What the threads do between two waits.
pub enum Phase<'a> {
    /// Matmuls of one input: it is quantised once, and all their rows are shared out together.
    MatMuls {
        x: Value,
        routing: Option<Value>,
        matmuls: Vec<MatMulNode<'a>>,
    },
    /// Row-wise ops, for a [`Chain`](crate::chain::Chain). Only its results get a place.
    Rows {
        nodes: Vec<Value>,
        results: Vec<Value>,
    },
    Single(Value),
}

impl Phase<'_> {
    fn inputs(&self, graph: &Graph) -> Vec<Value> {
        match self {
            Self::MatMuls { x, routing, .. } => [*x].into_iter().chain(*routing).collect(),
            Self::Rows { nodes, .. } => {
                let inputs = nodes
                    .iter()
                    .flat_map(|node| graph.nodes()[node.0].op.inputs());
                inputs.collect()
            }
            Self::Single(node) => graph.nodes()[node.0].op.inputs(),
        }
    }

    pub fn results(&self) -> Vec<Value> {
        match self {
            Self::MatMuls { matmuls, .. } => matmuls.iter().map(|matmul| matmul.result).collect(),
            Self::Rows { results, .. } => results.clone(),
            Self::Single(node) => vec![*node],
        }
    }
}

fn as_matmul(op: &Op) -> Option<(Value, Option<Value>, &Matrix)> {
    match op {
        Op::MatMul { x, matrix } => Some((*x, None, matrix)),
        Op::ExpertMatMul { x, routing, matrix } => Some((*x, Some(*routing), matrix)),
        _ => None,
    }
}

pub fn phases(graph: &Graph) -> Vec<Phase<'_>> {
    let nodes = graph.nodes();
    let mut readers = vec![0; nodes.len()];
    nodes
        .iter()
        .flat_map(|node| node.op.inputs())
        .for_each(|input| readers[input.0] += 1);
    graph
        .sections()
        .iter()
        .flat_map(|section| &section.exports)
        .for_each(|(value, _)| readers[value.0] += 1);
    let private = |value: Value| readers[value.0] == 1 && !nodes[value.0].ends_stage;

    let ends_step = |value: Value| graph.outputs().contains(&value);

    let mut phases: Vec<Phase> = vec![];
    for (index, node) in nodes
        .iter()
        .enumerate()
        .filter(|(_, node)| !matches!(node.op, Op::Import { .. }))
    {
        let result = Value(index);
        if let Some((input, choice, matrix)) = as_matmul(&node.op) {
            let matmul = MatMulNode {
                result,
                matrix,
                gate: None,
            };
            match phases.last_mut() {
                Some(Phase::MatMuls {
                    x,
                    routing,
                    matmuls,
                }) if (*x, *routing) == (input, choice)
                    && matmuls.len() < MAX_MATMULS
                    && !ends_step(result)
                    && !matmuls.iter().any(|matmul| ends_step(matmul.result))
                    && matmuls[0].matrix.inputs() == matrix.inputs() =>
                {
                    matmuls.push(matmul)
                }
                _ => phases.push(Phase::MatMuls {
                    x: input,
                    routing: choice,
                    matmuls: vec![matmul],
                }),
            }
            continue;
        }
        // A gate and its matmul are finished tile by tile, and never written out.
        if let Op::Gated { gate, up, function } = node.op
            && private(gate)
            && private(up)
            && let Some(Phase::MatMuls { matmuls, .. }) = phases.last_mut()
            && let [Some(gate_matrix), Some(matrix)] = [gate, up].map(|value| {
                matmuls
                    .iter()
                    .find(|matmul| matmul.result == value && matmul.gate.is_none())
                    .map(|p| p.matrix)
            })
        {
            matmuls.retain(|matmul| ![gate, up].contains(&matmul.result));
            matmuls.push(MatMulNode {
                result,
                matrix,
                gate: Some((gate_matrix, function)),
            });
            continue;
        }
        if node.op.properties().state.is_some() {
            phases.push(Phase::Single(result));
            continue;
        }
        // A step may stop after an output or a section, so a chain crosses neither.
        let continues = |last: Value| {
            let starts = |section: &Section| (last.0 + 1..=index).contains(&section.nodes.start);
            nodes[last.0].rows == node.rows
                && !ends_step(last)
                && !graph.sections().iter().any(starts)
        };
        match phases.last_mut() {
            Some(Phase::Rows { nodes, .. })
                if nodes.len() < MAX_RESULTS && continues(nodes[nodes.len() - 1]) =>
            {
                nodes.push(result)
            }
            _ => phases.push(Phase::Rows {
                nodes: vec![result],
                results: vec![],
            }),
        }
    }
    for phase in &mut phases {
        let inputs = phase.inputs(graph);
        if let Phase::Rows {
            nodes: chain,
            results,
        } = phase
        {
            let is_needed = |value: &Value| {
                let reads = inputs.iter().filter(|&input| input == value).count();
                reads == 0 || reads < readers[value.0] || nodes[value.0].ends_stage
            };
            results.extend(chain.iter().copied().filter(is_needed));
        }
    }
    phases
}

/// Where values live, in numbers per token: in a step of `n` tokens, a value starts at `n *
/// offset`. Small steps therefore stay compact. Values that are live at the same time never
/// overlap.
pub struct Arena {
    pub offsets: Vec<usize>,
    pub width: usize,
    /// What lies unused before and after each value, for a test to find unchanged.
    pub guard: usize,
    /// Values that cross between sections are read and written in their ports.
    pub ports: Vec<Option<usize>>,
}

impl Arena {
    /// The logits are left out: they have far fewer rows than the step has tokens.
    pub fn plan(graph: &Graph, phases: &[Phase], guarded: bool) -> Self {
        let count = graph.nodes().len();
        let mut last_reader = vec![0; count];
        for (index, phase) in phases.iter().enumerate() {
            phase
                .inputs(graph)
                .iter()
                .for_each(|input| last_reader[input.0] = index);
        }
        let (guard, ports) = (if guarded { LANES } else { 0 }, ports(graph));
        let logits = graph.outputs().last().copied();
        let mut arena = Self {
            offsets: vec![0; count],
            width: 0,
            guard,
            ports,
        };
        let mut live: Vec<(Range<usize>, Value)> = vec![];
        for (index, phase) in phases.iter().enumerate() {
            for value in phase.results() {
                if Some(value) == logits || arena.ports[value.0].is_some() {
                    continue;
                }
                let width = graph.shape(value).width().next_multiple_of(LANES) + 2 * guard;
                let (mut start, mut place) = (0, 0);
                while let Some((taken, _)) = live
                    .get(place)
                    .filter(|(taken, _)| taken.start < start + width)
                {
                    (start, place) = (taken.end, place + 1);
                }
                live.insert(place, (start..start + width, value));
                arena.offsets[value.0] = start + guard;
                arena.width = arena.width.max(start + width);
            }
            live.retain(|(_, value)| last_reader[value.0] > index);
        }
        arena
    }
}

fn ports(graph: &Graph) -> Vec<Option<usize>> {
    let imported = |op: &Op| {
        if let Op::Import { port } = op {
            Some(*port)
        } else {
            None
        }
    };
    let mut ports: Vec<_> = graph
        .nodes()
        .iter()
        .map(|node| imported(&node.op))
        .collect();
    for &(value, port) in graph.sections().iter().flat_map(|section| &section.exports) {
        ports[value.0] = Some(port);
    }
    ports
}
