//! Work that goes row by row, and the rule for which of it can stay in one workgroup's registers.

use guanaco_graph::{CacheId, Graph, Op, Value};

use super::schedule::{MatMulInput, ScratchBuffer};

/// The widest segment where the tasks leave a choice.
const FREE_SEGMENT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kv {
    Keys,
    Values,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FusedOp {
    /// Computes the node. For attention, that is to merge its splits.
    Node(Value),
    Cache(Value, CacheId, Kv),
    Stage(MatMulInput),
    /// Flags the span of a row that is not finite.
    Check(Value),
}

impl FusedOp {
    /// The value whose rows and width the task has.
    pub fn subject(self) -> Value {
        match self {
            Self::Node(x) | Self::Cache(x, ..) | Self::Stage(MatMulInput { x, .. }) | Self::Check(x) => x,
        }
    }

    /// The inputs that it reads at its own columns, and those that it gathers from elsewhere.
    pub fn inputs(self, graph: &Graph) -> (Vec<Value>, Vec<ScratchBuffer>) {
        let Self::Node(node) = self else { return (vec![self.subject()], vec![]) };
        let op = &graph.nodes()[node.0].op;
        match *op {
            Op::Attention(_) => (vec![], vec![ScratchBuffer::AttentionSplits(node)]),
            Op::Slice { .. } | Op::SelectOutputs { .. } | Op::Combine { .. } => {
                (vec![], op.inputs().into_iter().map(ScratchBuffer::Value).collect())
            }
            Op::Binary { a, b, .. } if graph.shape(b) != graph.shape(a) => {
                (vec![a], vec![ScratchBuffer::Value(b)])
            }
            _ => (op.inputs(), vec![]),
        }
    }

    pub fn result(self) -> Option<ScratchBuffer> {
        match self {
            Self::Node(node) => Some(ScratchBuffer::Value(node)),
            Self::Stage(staged) => Some(ScratchBuffer::MatMulInput(staged)),
            Self::Cache(..) | Self::Check(_) => None,
        }
    }

    pub fn fit(self, graph: &Graph) -> SegmentConstraint {
        let group = match self {
            Self::Node(node) => match &graph.nodes()[node.0].op {
                Op::Norm { norm, .. } => Some(norm.group),
                Op::Rope { rope, .. } => Some(rope.head_size),
                _ => None,
            },
            Self::Cache(_, cache, Kv::Keys) => Some(graph.caches()[cache.0].key_size),
            Self::Cache(_, cache, Kv::Values) => Some(graph.caches()[cache.0].value_size),
            Self::Stage(_) | Self::Check(_) => None,
        };
        SegmentConstraint {
            group,
            inputs: if let Self::Stage(staged) = self { Some(staged.inputs) } else { None },
        }
    }
}

/// What tasks demand of the segments that a row is cut into, one for each workgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentConstraint {
    /// A segment is exactly one head or norm group.
    group: Option<usize>,
    /// A segment lies within one input of a product, and splits none of its groups of 32.
    inputs: Option<usize>,
}

impl SegmentConstraint {
    pub fn join(self, other: Self) -> Option<Self> {
        let agree =
            |a: Option<usize>, b: Option<usize>| a.zip(b).is_none_or(|(a, b)| a == b).then(|| a.or(b));
        let (group, inputs) = (agree(self.group, other.group)?, agree(self.inputs, other.inputs)?);
        let tiles = |(group, inputs): (usize, usize)| {
            group == inputs || (group.is_multiple_of(32) && inputs.is_multiple_of(group))
        };
        group.zip(inputs).is_none_or(tiles).then_some(Self { group, inputs })
    }
}

/// Tasks of one width that pass their results to each other in registers.
#[derive(Clone, Debug)]
pub struct FusedKernel {
    pub width: usize,
    pub fit: SegmentConstraint,
    pub tasks: Vec<FusedOp>,
}

impl FusedKernel {
    /// A row is runs of this length, and each run is cut into segments.
    pub fn run(&self) -> usize {
        self.fit.group.or(self.fit.inputs).unwrap_or(self.width)
    }

    pub fn segment(&self) -> usize {
        self.fit.group.unwrap_or(self.run().min(FREE_SEGMENT))
    }

    pub fn segments(&self) -> usize {
        self.width / self.run() * self.run().div_ceil(self.segment())
    }

    pub fn computes(&self, value: Value) -> bool {
        self.tasks.contains(&FusedOp::Node(value))
    }

    /// What it reads from memory.
    pub fn reads(&self, graph: &Graph) -> Vec<ScratchBuffer> {
        let reads = self.tasks.iter().flat_map(|task| {
            let (aligned, gathered) = task.inputs(graph);
            aligned.into_iter().filter(|&x| !self.computes(x)).map(ScratchBuffer::Value).chain(gathered)
        });
        reads.collect()
    }
}
