//! Orders a section's nodes into phases, most of which are one dispatch in a decode step.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use guanaco_graph::{Attention, Graph, Op, Rows, Value};

use super::builder::shortlisted_logits;
use super::fusion::{FusedKernel, FusedOp, Kv};

/// In one dispatch. `limits.rs` bounds the segments of each so that this many fit in a grid.
const MAX_FUSED_KERNELS: usize = 7;
/// In one dispatch: a layer's keys and its values. Each takes a binding.
const MAX_CACHE_WRITES: usize = 2;

/// A value laid out as the input of matmuls that have this many inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatMulInput {
    pub x: Value,
    pub inputs: usize,
}

/// Something that takes memory during a step. It is a range of one of the two arenas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScratchBuffer {
    Value(Value),
    MatMulInput(MatMulInput),
    /// An attention node's sums over each split of the context.
    AttentionSplits(Value),
    /// The best blocks that an indexer found in each split of the context.
    PickCandidates(Value),
    /// A routing's pairs, grouped by expert.
    ExpertGroups(Value),
    /// Where a long row is sorted for a routing.
    Sort(Value),
    /// The shortlists of these logits, and the room to find them.
    Shortlist(Value),
    /// What a chunked DeltaNet's first kernel leaves for its second.
    DeltaRecords(Value),
}

#[derive(Clone, Debug)]
pub enum Phase {
    Embed(Value),
    Fused {
        rows: Rows,
        kernels: Vec<FusedKernel>,
    },
    MatMul {
        input: MatMulInput,
        routing: Option<Value>,
        results: Vec<Value>,
    },
    Attention(Value),
    PickBlocks(Value),
    Route(Value),
    GroupByExpert(Value),
    Recurrent(Value),
    /// It follows all nodes, and only steps that want shortlists run it.
    Shortlist(Value),
}

impl Phase {
    /// The latest of the graph's nodes that it works on.
    pub fn last_node(&self) -> Option<Value> {
        match self {
            Self::Fused { kernels, .. } => {
                let ops = kernels.iter().flat_map(|kernel| &kernel.ops);
                ops.map(|op| op.value()).max_by_key(|node| node.0)
            }
            Self::MatMul { results, .. } => results.last().copied(),
            Self::Embed(node)
            | Self::Attention(node)
            | Self::PickBlocks(node)
            | Self::Route(node)
            | Self::GroupByExpert(node)
            | Self::Recurrent(node)
            | Self::Shortlist(node) => Some(*node),
        }
    }
}

pub struct Schedule<'a> {
    pub graph: &'a Graph,
    pub phases: Vec<Phase>,
    /// For each node of the section, how many phases have run once it and all before it are done.
    pub phases_until: Vec<usize>,
    /// A slice of a whole row is no copy: it is this value, from this column on.
    views: HashMap<Value, (Value, usize)>,
    made_in: HashMap<ScratchBuffer, usize>,
    /// The phases that read each buffer from memory.
    readers: HashMap<ScratchBuffer, Vec<usize>>,
    kept: Vec<Value>,
}

impl<'a> Schedule<'a> {
    /// The host reads the values in `kept`, and itself checks the one in `unchecked`.
    pub fn new(
        graph: &'a Graph,
        nodes: Range<usize>,
        kept: &[Value],
        unchecked: Option<Value>,
    ) -> Self {
        let (views, made_in) = Default::default();
        let mut schedule = Self {
            graph,
            phases: vec![],
            phases_until: vec![],
            views,
            made_in,
            readers: HashMap::new(),
            kept: kept.to_vec(),
        };
        for value in nodes.map(Value) {
            schedule.add(value);
            if graph.nodes()[value.0].ends_stage && unchecked != Some(value) {
                schedule.add_fused(FusedOp::CheckFinite(value));
            }
            schedule.phases_until.push(schedule.phases.len());
        }
        let logits = shortlisted_logits(graph).filter(|logits| kept.contains(logits));
        schedule.phases.extend(logits.map(Phase::Shortlist));
        for index in 0..schedule.phases.len() {
            for buffer in schedule.reads(&schedule.phases[index]) {
                schedule.readers.entry(buffer).or_default().push(index);
            }
        }
        schedule
    }

    /// Whether neither the host nor any other phase reads the buffer.
    pub fn is_only_for(&self, phase: usize, buffer: ScratchBuffer) -> bool {
        let mut readers = self.readers.get(&buffer).into_iter().flatten();
        !matches!(buffer, ScratchBuffer::Value(value) if self.kept.contains(&value))
            && readers.all(|&reader| reader == phase)
    }

    /// Whether a step that wants only some of the graph's outputs may end with this phase.
    pub fn has_output_after(&self, phase: usize) -> bool {
        let ends = self
            .graph
            .outputs()
            .iter()
            .filter_map(|output| self.phases_until.get(output.0));
        self.graph.sections().is_empty() && ends.copied().any(|end| end == phase + 1)
    }

    /// The value that holds this one's numbers, and their first column there.
    pub fn source(&self, value: Value) -> (Value, usize) {
        self.views.get(&value).copied().unwrap_or((value, 0))
    }

    fn stored_as(&self, buffer: ScratchBuffer) -> ScratchBuffer {
        if let ScratchBuffer::Value(value) = buffer {
            ScratchBuffer::Value(self.source(value).0)
        } else {
            buffer
        }
    }

    pub fn reads(&self, phase: &Phase) -> Vec<ScratchBuffer> {
        let buffers = match *phase {
            Phase::Fused { ref kernels, .. } => {
                kernels.iter().flat_map(|s| s.reads(self.graph)).collect()
            }
            Phase::MatMul { input, routing, .. } => {
                let routing = routing
                    .into_iter()
                    .filter(|&r| !self.graph.routes_all(r))
                    .flat_map(|r| [ScratchBuffer::Value(r), ScratchBuffer::ExpertGroups(r)]);
                routing.chain([ScratchBuffer::MatMulInput(input)]).collect()
            }
            Phase::GroupByExpert(routing) => vec![ScratchBuffer::Value(routing)],
            Phase::Shortlist(logits) => vec![ScratchBuffer::Value(logits)],
            Phase::Attention(node) => {
                // Its keys and values come from the KV cache.
                let Op::Attention(op) = &self.graph.nodes()[node.0].op else {
                    return vec![];
                };
                attention_reads(op).map(ScratchBuffer::Value).collect()
            }
            Phase::PickBlocks(node) => {
                let Op::PickBlocks(op) = &self.graph.nodes()[node.0].op else {
                    return vec![];
                };
                vec![ScratchBuffer::Value(op.query)]
            }
            Phase::Embed(node) | Phase::Route(node) | Phase::Recurrent(node) => self.graph.nodes()
                [node.0]
                .op
                .inputs()
                .into_iter()
                .map(ScratchBuffer::Value)
                .collect(),
        };
        buffers
            .into_iter()
            .map(|buffer| self.stored_as(buffer))
            .collect()
    }

    /// A fused op's result reaches memory only if it is `needed` there.
    pub fn writes(phase: &Phase, needed: &HashSet<ScratchBuffer>) -> Vec<ScratchBuffer> {
        match *phase {
            Phase::Fused { ref kernels, .. } => {
                let results = kernels
                    .iter()
                    .flat_map(|kernel| &kernel.ops)
                    .filter_map(|op| op.result());
                results.filter(|buffer| needed.contains(buffer)).collect()
            }
            Phase::MatMul { ref results, .. } => {
                results.iter().copied().map(ScratchBuffer::Value).collect()
            }
            Phase::Embed(node) => vec![ScratchBuffer::Value(node)],
            Phase::Recurrent(node) => vec![
                ScratchBuffer::Value(node),
                ScratchBuffer::DeltaRecords(node),
            ],
            Phase::Route(node) => vec![ScratchBuffer::Value(node), ScratchBuffer::Sort(node)],
            Phase::Attention(node) => vec![ScratchBuffer::AttentionSplits(node)],
            Phase::PickBlocks(node) => vec![
                ScratchBuffer::Value(node),
                ScratchBuffer::PickCandidates(node),
            ],
            Phase::GroupByExpert(routing) => vec![ScratchBuffer::ExpertGroups(routing)],
            Phase::Shortlist(logits) => vec![ScratchBuffer::Shortlist(logits)],
        }
    }

    fn push(&mut self, phase: Phase, result: ScratchBuffer) {
        self.made_in.insert(result, self.phases.len());
        self.phases.push(phase);
    }

    fn add(&mut self, value: Value) {
        let (result, kept) = (ScratchBuffer::Value(value), self.kept.contains(&value));
        match self.graph.nodes()[value.0].op {
            Op::Import { .. } => {}
            Op::EmbedNgrams { .. } => unreachable!("`limits` refuses it"),
            Op::RouteAll { .. } => {
                if kept {
                    self.write_out(value);
                }
            }
            Op::Combine { routing: x, .. } | Op::SelectOutputs { x } => {
                self.write_out(x);
                self.add_fused(FusedOp::Node(value));
            }
            Op::PickBlocks(ref op) => {
                self.add_fused(FusedOp::WriteKv(op.key, op.cache, Kv::Keys));
                self.push(Phase::PickBlocks(value), result);
            }
            Op::Embed { .. } => self.push(Phase::Embed(value), result),
            Op::Route { .. } => self.push(Phase::Route(value), result),
            Op::Recurrent { .. } => self.push(Phase::Recurrent(value), result),
            Op::MatMul { x, ref matrix } => self.add_matmul(
                value,
                MatMulInput {
                    x,
                    inputs: matrix.inputs(),
                },
                None,
            ),
            Op::ExpertMatMul {
                x,
                routing,
                ref matrix,
            } => {
                if !self.graph.routes_all(routing)
                    && !self
                        .made_in
                        .contains_key(&ScratchBuffer::ExpertGroups(routing))
                {
                    self.push(
                        Phase::GroupByExpert(routing),
                        ScratchBuffer::ExpertGroups(routing),
                    );
                }
                self.add_matmul(
                    value,
                    MatMulInput {
                        x,
                        inputs: matrix.inputs(),
                    },
                    Some(routing),
                );
            }
            Op::Attention(ref op) => {
                for (&x, part) in op.store.iter().flatten().zip([Kv::Keys, Kv::Values]) {
                    self.add_fused(FusedOp::WriteKv(x, op.cache, part));
                }
                let postponed = self.take_unneeded_by(op);
                self.push(
                    Phase::Attention(value),
                    ScratchBuffer::AttentionSplits(value),
                );
                let after = self.phases.len();
                for op in postponed.into_iter().chain([FusedOp::Node(value)]) {
                    self.add_fused_from(after, op);
                }
            }
            Op::Slice {
                x, group, start, ..
            } if group == self.graph.shape(x).width() && !kept => {
                let (source, first) = self.source(x);
                self.views.insert(value, (source, first + start));
            }
            Op::Norm { .. }
            | Op::Rope { .. }
            | Op::Slice { .. }
            | Op::Gather { .. }
            | Op::Sum { .. }
            | Op::Hadamard { .. }
            | Op::Unary { .. }
            | Op::Binary { .. }
            | Op::WithVector { .. }
            | Op::Gated { .. } => self.add_fused(FusedOp::Node(value)),
        }
    }

    /// A matmul per head never reads its routing, so that has memory only if something else does.
    fn write_out(&mut self, value: Value) {
        if self.graph.routes_all(value) && !self.made_in.contains_key(&ScratchBuffer::Value(value))
        {
            self.add_fused(FusedOp::Node(value));
        }
    }

    fn add_matmul(&mut self, value: Value, input: MatMulInput, choice: Option<Value>) {
        if !self
            .made_in
            .contains_key(&ScratchBuffer::MatMulInput(input))
        {
            self.add_fused(FusedOp::WriteMatMulInput(input));
        }
        for (index, phase) in self.phases.iter_mut().enumerate().rev() {
            if let Phase::MatMul {
                input: shared,
                routing,
                results,
            } = phase
                && (*shared, *routing) == (input, choice)
            {
                results.push(value);
                self.made_in.insert(ScratchBuffer::Value(value), index);
                return;
            }
        }
        self.push(
            Phase::MatMul {
                input,
                routing: choice,
                results: vec![value],
            },
            ScratchBuffer::Value(value),
        );
    }

    /// Takes out of the phase that prepares attention the ops that can wait, such as the slice for
    /// an output gate. They can then stay in the registers of the kernel that uses them.
    fn take_unneeded_by(&mut self, attention: &Attention) -> Vec<FusedOp> {
        let needed = Vec::from_iter(attention_reads(attention).map(|x| self.source(x).0));
        let Some(Phase::Fused { kernels, .. }) = self.phases.last_mut() else {
            return vec![];
        };
        let can_wait = |kernel: &FusedKernel| {
            kernel
                .ops
                .iter()
                .all(|op| matches!(op, FusedOp::Node(x) if !needed.contains(x) && !self.kept.contains(x)))
        };
        if kernels.iter().all(can_wait) {
            return vec![];
        }
        kernels
            .extract_if(.., |kernel| can_wait(kernel))
            .flat_map(|kernel| kernel.ops)
            .collect()
    }

    fn add_fused(&mut self, op: FusedOp) {
        self.add_fused_from(0, op);
    }

    /// Fuses the op into the first phase that can take it, from `earliest` on.
    fn add_fused_from(&mut self, earliest: usize, op: FusedOp) {
        let (elementwise, gathered) = op.inputs(self.graph);
        let (in_registers, views): (Vec<_>, Vec<_>) = elementwise
            .into_iter()
            .partition(|value| !self.views.contains_key(value));
        let made_in = |buffer| self.made_in.get(&self.stored_as(buffer)).copied();
        let after = views
            .into_iter()
            .map(ScratchBuffer::Value)
            .chain(gathered)
            .filter_map(made_in)
            .map(|phase| phase + 1);
        let first = in_registers
            .iter()
            .filter_map(|&x| made_in(ScratchBuffer::Value(x)))
            .chain(after)
            .fold(earliest, usize::max);

        let node = &self.graph.nodes()[op.value().0];
        let own = FusedKernel {
            width: node.shape.width(),
            constraint: op.constraint(self.graph),
            ops: vec![op],
        };
        let mut candidates = first..self.phases.len();
        let takes = |&index: &usize| {
            let Phase::Fused { rows, kernels } = &mut self.phases[index] else {
                return false;
            };
            // Long segments would leave decode few threads to merge attention's many splits.
            let is_slow = own.has_butterflies()
                && kernels
                    .iter()
                    .any(|kernel| kernel.merges_splits(self.graph));
            *rows == node.rows && !is_slow && join(kernels, &own, &in_registers)
        };
        let index = candidates.find(takes);
        let index = index.unwrap_or_else(|| {
            self.phases.push(Phase::Fused {
                rows: node.rows,
                kernels: vec![own],
            });
            self.phases.len() - 1
        });
        self.made_in
            .extend(op.result().map(|buffer| (buffer, index)));
    }
}

/// What attention's kernel reads besides the KV cache.
fn attention_reads(op: &Attention) -> impl Iterator<Item = Value> {
    [
        Some(op.query),
        op.latent_query,
        op.picks.map(|picks| picks.blocks),
    ]
    .into_iter()
    .flatten()
}

/// Adds `own` to a phase, as one fused kernel with all those that compute its `inputs`.
fn join(kernels: &mut Vec<FusedKernel>, own: &FusedKernel, inputs: &[Value]) -> bool {
    let feeds = |kernel: &FusedKernel| inputs.iter().any(|&input| kernel.computes(input));
    let constraint = kernels
        .iter()
        .filter(|kernel| feeds(kernel))
        .try_fold(own.constraint, |constraint, kernel| {
            constraint.join(kernel.constraint)
        });
    let others = kernels.iter().filter(|kernel| !feeds(kernel)).count();
    let ops = kernels.iter().chain([own]).flat_map(|kernel| &kernel.ops);
    let cache_writes = ops.filter(|op| matches!(op, FusedOp::WriteKv(..))).count();
    let Some(constraint) =
        constraint.filter(|_| others < MAX_FUSED_KERNELS && cache_writes <= MAX_CACHE_WRITES)
    else {
        return false;
    };
    let earlier = kernels
        .extract_if(.., |kernel| feeds(kernel))
        .flat_map(|kernel| kernel.ops);
    let ops = earlier.chain(own.ops.iter().copied()).collect();
    kernels.push(FusedKernel {
        width: own.width,
        constraint,
        ops,
    });
    true
}
