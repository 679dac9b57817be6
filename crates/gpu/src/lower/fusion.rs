//! Row-wise ops, and the rule for which of them can be fused, so that their intermediate values
//! stay in one workgroup's registers.

use guanaco_graph::{CacheId, Gate, Graph, Op, Value};

use super::limits::MAX_SEGMENTS;
use super::schedule::{MatMulInput, ScratchBuffer};
use super::sizes::{GROUP_SIZE, MAX_THREADS, WARP};

/// The longest segment where the ops leave a choice: one vec4 for each thread.
pub const DEFAULT_SEGMENT: usize = 4 * MAX_THREADS;
/// From this many neighbouring values on, their sum is the work of a workgroup and not of a thread.
const MIN_TEAM_SUM: usize = 2 * WARP;

/// How a `Sum` gets its terms.
#[derive(Clone, Copy)]
pub enum Terms {
    /// Each thread loads those of its own values.
    Own(Value),
    /// Each value is a segment, whose threads share its terms.
    Shared(Value),
    /// Each thread computes them, so that a weighted sum of streams need not wait a dispatch for
    /// its products.
    Gated {
        gate: Value,
        up: Value,
        function: Gate,
    },
}

impl Terms {
    pub fn of(x: Value, len: usize, count: usize, graph: &Graph) -> Self {
        if len == 1 && count >= MIN_TEAM_SUM && graph.shape(x).width() / count <= MAX_SEGMENTS {
            Self::Shared(x)
        } else if let Op::Gated { gate, up, function } = graph.nodes()[x.0].op {
            Self::Gated { gate, up, function }
        } else {
            Self::Own(x)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kv {
    Keys,
    Values,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FusedOp {
    /// Computes the node. For attention, that is to merge its splits.
    Node(Value),
    WriteKv(Value, CacheId, Kv),
    WriteMatMulInput(MatMulInput),
    /// Flags the span of a row that is not finite.
    CheckFinite(Value),
}

/// How a fused op reads its inputs.
struct Reads {
    /// At the columns that it writes, so these can come from registers.
    elementwise: Vec<Value>,
    /// At other columns or rows, so these must be in memory.
    gathered: Vec<ScratchBuffer>,
    /// The length of the head or norm group that one workgroup must hold whole.
    group: Option<usize>,
}

impl Reads {
    fn of(node: Value, graph: &Graph) -> Self {
        let op = &graph.nodes()[node.0].op;
        let elementwise = |group| Self {
            elementwise: op.inputs(),
            gathered: vec![],
            group,
        };
        let gathered = |gathered| Self {
            elementwise: vec![],
            gathered,
            group: None,
        };
        match *op {
            Op::Norm { ref norm, .. } => elementwise(Some(norm.group)),
            Op::Rope { ref rope, .. } => elementwise(Some(rope.head_size)),
            Op::Binary { a, b, .. } if graph.shape(b) != graph.shape(a) => Self {
                elementwise: vec![a],
                ..gathered(vec![ScratchBuffer::Value(b)])
            },
            Op::Unary { .. }
            | Op::Binary { .. }
            | Op::WithVector { .. }
            | Op::Gated { .. }
            | Op::Hadamard { .. }
            | Op::RouteAll { .. } => elementwise(None),
            Op::Sum { x, len, count } => match Terms::of(x, len, count, graph) {
                Terms::Own(x) => gathered(vec![ScratchBuffer::Value(x)]),
                Terms::Shared(x) => Self {
                    group: Some(1),
                    ..gathered(vec![ScratchBuffer::Value(x)])
                },
                Terms::Gated { gate, up, .. } => {
                    gathered([gate, up].map(ScratchBuffer::Value).into())
                }
            },
            Op::Slice { .. }
            | Op::Gather { .. }
            | Op::SelectOutputs { .. }
            | Op::Combine { .. } => {
                gathered(op.inputs().into_iter().map(ScratchBuffer::Value).collect())
            }
            Op::Attention(_) => gathered(vec![ScratchBuffer::AttentionSplits(node)]),
            Op::Embed { .. }
            | Op::EmbedNgrams { .. }
            | Op::PickBlocks(_)
            | Op::MatMul { .. }
            | Op::Route { .. }
            | Op::ExpertMatMul { .. }
            | Op::Recurrent { .. }
            | Op::Import { .. } => unreachable!("{} is never fused", op.name()),
        }
    }
}

impl FusedOp {
    /// The value whose rows and width the op has.
    pub fn value(self) -> Value {
        match self {
            Self::Node(x)
            | Self::WriteKv(x, ..)
            | Self::WriteMatMulInput(MatMulInput { x, .. })
            | Self::CheckFinite(x) => x,
        }
    }

    /// The inputs that it reads at its own columns, and those that it gathers from elsewhere.
    pub fn inputs(self, graph: &Graph) -> (Vec<Value>, Vec<ScratchBuffer>) {
        let Self::Node(node) = self else {
            return (vec![self.value()], vec![]);
        };
        let reads = Reads::of(node, graph);
        (reads.elementwise, reads.gathered)
    }

    pub fn result(self) -> Option<ScratchBuffer> {
        match self {
            Self::Node(node) => Some(ScratchBuffer::Value(node)),
            Self::WriteMatMulInput(input) => Some(ScratchBuffer::MatMulInput(input)),
            Self::WriteKv(..) | Self::CheckFinite(_) => None,
        }
    }

    pub fn constraint(self, graph: &Graph) -> SegmentConstraint {
        let (group, inputs) = match self {
            Self::Node(node) => (Reads::of(node, graph).group, None),
            Self::WriteKv(_, cache, Kv::Keys) => (Some(graph.caches()[cache.0].key_size), None),
            Self::WriteKv(_, cache, Kv::Values) => (Some(graph.caches()[cache.0].value_size), None),
            Self::WriteMatMulInput(input) => (None, Some(input.inputs)),
            Self::CheckFinite(_) => (None, None),
        };
        let block = if let Self::Node(node) = self
            && let Op::Hadamard { block, .. } = graph.nodes()[node.0].op
        {
            block
        } else {
            1
        };
        SegmentConstraint {
            group,
            inputs,
            block,
        }
    }
}

/// What ops demand of the segments that a row is cut into, one for each workgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentConstraint {
    /// A segment is exactly one head or norm group.
    group: Option<usize>,
    /// A segment lies within one input row of a matmul, and splits none of its groups of 32.
    inputs: Option<usize>,
    /// A segment is whole blocks of a Hadamard transform. It is a power of two.
    block: usize,
}

impl SegmentConstraint {
    /// `None` if no segment meets both.
    pub fn join(self, other: Self) -> Option<Self> {
        let agree = |a: Option<usize>, b: Option<usize>| {
            a.zip(b).is_none_or(|(a, b)| a == b).then(|| a.or(b))
        };
        let (group, inputs) = (
            agree(self.group, other.group)?,
            agree(self.inputs, other.inputs)?,
        );
        let tiles = |(group, inputs): (usize, usize)| {
            group == inputs || (group.is_multiple_of(GROUP_SIZE) && inputs.is_multiple_of(group))
        };
        let block = self.block.max(other.block);
        let has_whole_blocks = group.or(inputs).is_none_or(|run| run.is_multiple_of(block));
        (group.zip(inputs).is_none_or(tiles) && has_whole_blocks).then_some(Self {
            group,
            inputs,
            block,
        })
    }
}

/// Ops of one width that pass their results to each other in registers.
#[derive(Clone, Debug)]
pub struct FusedKernel {
    pub width: usize,
    pub constraint: SegmentConstraint,
    pub ops: Vec<FusedOp>,
}

impl FusedKernel {
    /// One phase's kernels as one, if they have the same width and can share their segments.
    pub fn joined(kernels: &[Self]) -> Option<Self> {
        let (first, others) = kernels.split_first()?;
        others.iter().try_fold(first.clone(), |mut all, other| {
            all.constraint = all.constraint.join(other.constraint)?;
            all.ops.extend(&other.ops);
            (all.width == other.width).then_some(all)
        })
    }

    /// A row is runs of this length, and each run is cut into segments.
    pub fn run(&self) -> usize {
        self.constraint
            .group
            .or(self.constraint.inputs)
            .unwrap_or(self.width)
    }

    /// The head or norm group that a segment must be.
    pub fn group(&self) -> Option<usize> {
        self.constraint.group
    }

    /// Whether some op needs a Hadamard transform's butterflies.
    pub fn has_butterflies(&self) -> bool {
        self.constraint.block > 1
    }

    /// Whether a segment may be as short as one group of 32.
    pub fn allows_short_segments(&self) -> bool {
        self.group().is_none() && !self.has_butterflies()
    }

    /// `longest` is a power of two from 32 on, and holds where the ops leave a choice.
    pub fn segment(&self, longest: usize) -> usize {
        let longest = longest.max(self.constraint.block);
        self.group().unwrap_or(self.run().min(longest))
    }

    pub fn segments(&self, longest: usize) -> usize {
        self.width / self.run() * self.run().div_ceil(self.segment(longest))
    }

    /// The same ops with a head for each segment, if they allow that.
    pub fn in_heads_of(&self, size: usize) -> Option<Self> {
        let heads = SegmentConstraint {
            group: Some(size),
            inputs: None,
            block: 1,
        };
        Some(Self {
            constraint: self.constraint.join(heads)?,
            ..self.clone()
        })
    }

    pub fn writes_kv(&self) -> bool {
        self.ops.iter().any(|op| matches!(op, FusedOp::WriteKv(..)))
    }

    pub fn merges_splits(&self, graph: &Graph) -> bool {
        let is_attention = |node: Value| matches!(graph.nodes()[node.0].op, Op::Attention(_));
        self.ops
            .iter()
            .any(|op| matches!(*op, FusedOp::Node(node) if is_attention(node)))
    }

    pub fn computes(&self, value: Value) -> bool {
        self.ops.contains(&FusedOp::Node(value))
    }

    /// What it reads from memory.
    pub fn reads(&self, graph: &Graph) -> Vec<ScratchBuffer> {
        let reads = self.ops.iter().flat_map(|op| {
            let (elementwise, gathered) = op.inputs(graph);
            elementwise
                .into_iter()
                .filter(|&x| !self.computes(x))
                .map(ScratchBuffer::Value)
                .chain(gathered)
        });
        reads.collect()
    }
}
