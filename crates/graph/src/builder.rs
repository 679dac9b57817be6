//! Assembles a graph op by op.

use guanaco_quant::Tensor;

use crate::output_rows::narrow_to_outputs;
use crate::rotation::Rotations;
use crate::shape::Rules;
use crate::{
    Attention, Binary, CacheId, Gate, Graph, GraphError, KvCache, Lookup, Matrix, NgramHash, Node,
    Norm, Op, OutputKind, PagePool, PickBlocks, Picks, Recurrence, Rope, Route, Rows, Shape, Stage,
    StateId, Unary, Value, Vector,
};

/// The first op to break its shape rule is remembered and returned by [`Builder::finish`], so that
/// model code reads as plain arithmetic.
pub struct Builder {
    nodes: Vec<Node>,
    caches: Vec<KvCache>,
    states: Vec<usize>,
    stage: Stage,
    outputs: Vec<(OutputKind, Value)>,
    error: Option<GraphError>,
    pub(crate) rotations: Rotations,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            nodes: vec![],
            caches: vec![],
            states: vec![],
            stage: Stage::Embedding,
            outputs: vec![],
            error: None,
            rotations: Rotations::default(),
        }
    }
}

impl Builder {
    /// Ends the current stage with `result`, and gives the ops that follow to `next`.
    pub fn begin_stage(&mut self, next: Stage, result: Value) {
        self.nodes[result.0].ends_stage = true;
        self.stage = next;
    }

    pub fn width(&self, value: Value) -> usize {
        self.nodes[value.0].shape.width()
    }

    /// The graph's first token lookup is the one that input embeddings replace.
    pub fn embed(&mut self, table: Tensor) -> Value {
        self.embed_by(table, Lookup::Token)
    }

    pub fn embed_positions(&mut self, table: Tensor) -> Value {
        self.embed_by(table, Lookup::Position)
    }

    pub fn embed_by(&mut self, table: Tensor, by: Lookup) -> Value {
        let name = table.name().to_owned();
        let row = self.push(Op::Embed { table, by });
        self.row_of(&name, row)
    }

    pub fn embed_ngrams(&mut self, table: Tensor, hash: NgramHash) -> Value {
        self.push(Op::EmbedNgrams { table, hash })
    }

    /// Names the value that embeddings are pooled from. Without one, it is the logits.
    pub fn mark_hidden(&mut self, value: Value) {
        self.mark_output(OutputKind::Hidden, value);
    }

    /// Lets steps return `value`, which must come no later than the logits.
    pub fn mark_output(&mut self, kind: OutputKind, value: Value) {
        self.outputs.retain(|&(other, _)| other != kind);
        self.outputs.push((kind, value));
    }

    pub fn matmul(&mut self, x: Value, matrix: Matrix) -> Value {
        let x = self.input_for(matrix.tensor.name(), x);
        self.push(Op::MatMul { x, matrix })
    }

    pub fn norm(&mut self, x: Value, norm: Norm) -> Value {
        self.push(Op::Norm { x, norm })
    }

    pub fn rope(&mut self, x: Value, rope: Rope) -> Value {
        self.push(Op::Rope { x, rope })
    }

    pub fn cache(&mut self, cache: KvCache) -> CacheId {
        self.caches.push(cache);
        CacheId(self.caches.len() - 1)
    }

    pub fn attention(&mut self, attention: Attention) -> Value {
        self.push(Op::Attention(attention))
    }

    pub fn pick_blocks(&mut self, op: PickBlocks) -> Picks {
        Picks {
            block: op.block,
            blocks: self.push(Op::PickBlocks(op)),
        }
    }

    /// Multiplies each head of `x` by its own part of `matrix`, which is `[inputs, outputs, heads]`.
    pub fn head_matmul(&mut self, x: Value, matrix: Matrix) -> Value {
        let routing = self.push(Op::RouteAll {
            experts: matrix.experts(),
        });
        self.expert_matmul(x, routing, matrix)
    }

    pub fn route(&mut self, logits: Value, route: Route) -> Value {
        self.push(Op::Route { logits, route })
    }

    pub fn expert_matmul(&mut self, x: Value, routing: Value, matrix: Matrix) -> Value {
        let x = self.input_for(matrix.tensor.name(), x);
        self.push(Op::ExpertMatMul { x, routing, matrix })
    }

    pub fn combine(&mut self, x: Value, routing: Value) -> Value {
        self.push(Op::Combine { x, routing })
    }

    pub fn recurrent(&mut self, recurrence: Recurrence) -> Value {
        // A broken rule is reported by `push`.
        let size = self
            .rules()
            .recurrence(&recurrence)
            .map_or(0, |(_, size)| size);
        self.states.push(size);
        self.push(Op::Recurrent {
            recurrence,
            state: StateId(self.states.len() - 1),
        })
    }

    pub fn slice(&mut self, x: Value, start: usize, len: usize) -> Value {
        self.push(Op::Slice {
            x,
            group: self.width(x),
            start,
            len,
        })
    }

    /// Cuts every run of `sum(lens)` values into parts of these lengths, and gathers like parts.
    pub fn split<const N: usize>(&mut self, x: Value, lens: [usize; N]) -> [Value; N] {
        let group = lens
            .iter()
            .fold(0, |sum: usize, &len| sum.saturating_add(len));
        let mut end = 0usize;
        lens.map(|len| {
            let start = end;
            end = end.saturating_add(len);
            self.push(Op::Slice {
                x,
                group,
                start,
                len,
            })
        })
    }

    pub fn gather(&mut self, from: &[Value], indices: impl IntoIterator<Item = usize>) -> Value {
        let narrow = |index| u32::try_from(index).unwrap_or(u32::MAX);
        self.push(Op::Gather {
            from: from.into(),
            indices: indices.into_iter().map(narrow).collect(),
        })
    }

    /// The rows of `parts`, one after another.
    pub fn concat(&mut self, parts: &[Value]) -> Value {
        let width = parts.iter().map(|&part| self.width(part)).sum();
        self.gather(parts, 0..width)
    }

    /// The whole row, `count` times over.
    pub fn repeat(&mut self, x: Value, count: usize) -> Value {
        let width = self.width(x);
        self.gather(&[x], (0..count).flat_map(|_| 0..width))
    }

    pub fn sum(&mut self, x: Value, len: usize, count: usize) -> Value {
        self.push(Op::Sum { x, len, count })
    }

    pub fn hadamard(&mut self, x: Value, block: usize) -> Value {
        self.push(Op::Hadamard { x, block })
    }

    pub fn unary(&mut self, x: Value, function: Unary) -> Value {
        self.push(Op::Unary { x, function })
    }

    pub fn scale(&mut self, x: Value, factor: f32) -> Value {
        if factor == 1.0 {
            x
        } else {
            self.unary(x, Unary::Scale(factor))
        }
    }

    pub fn add(&mut self, a: Value, b: Value) -> Value {
        self.push(Op::Binary {
            a,
            b,
            function: Binary::Add,
        })
    }

    pub fn mul(&mut self, a: Value, b: Value) -> Value {
        self.push(Op::Binary {
            a,
            b,
            function: Binary::Mul,
        })
    }

    pub fn add_vector(&mut self, x: Value, vector: Vector) -> Value {
        self.push(Op::WithVector {
            x,
            vector,
            function: Binary::Add,
        })
    }

    pub fn mul_vector(&mut self, x: Value, vector: Vector) -> Value {
        self.push(Op::WithVector {
            x,
            vector,
            function: Binary::Mul,
        })
    }

    pub fn gated(&mut self, gate: Value, up: Value, function: Gate) -> Value {
        self.push(Op::Gated { gate, up, function })
    }

    /// Drops what no output depends on, and limits the tail of the graph to the rows asked for.
    pub fn finish(mut self, logits: Value) -> Result<Graph, GraphError> {
        if let Some(error) = self.error {
            return Err(error);
        }
        self.mark_output(OutputKind::Logits, logits);
        if !self
            .outputs
            .iter()
            .any(|&(kind, _)| kind == OutputKind::Hidden)
        {
            self.mark_hidden(logits);
        }
        for &(kind, value) in &self.outputs {
            let node = &mut self.nodes[value.0];
            if value.0 > logits.0 {
                let problem = format!("{kind} comes after the logits");
                return Err(GraphError {
                    op: node.op.name(),
                    stage: node.stage,
                    problem,
                });
            }
            node.ends_stage = true;
        }
        let mut marked: Vec<Value> = self.outputs.iter().map(|&(_, value)| value).collect();
        marked.sort_by_key(|value| value.0);
        marked.dedup();
        let index_of = |value: Value| marked.partition_point(|other| other.0 < value.0);
        let output_kinds = self
            .outputs
            .iter()
            .map(|&(kind, value)| (kind, index_of(value)))
            .collect();
        self.nodes.truncate(logits.0 + 1);
        let (nodes, outputs) = narrow_to_outputs(self.nodes, &marked);
        let embedding = nodes.iter().find(|node| node.takes_embeddings);
        let embedding_width = embedding.map_or(0, |node| node.shape.width());
        let mut pools: Vec<PagePool> = vec![];
        for (index, cache) in self.caches.iter().enumerate() {
            match pools.iter_mut().find(|pool| pool.window == cache.window) {
                Some(pool) => pool.caches.push(CacheId(index)),
                None => pools.push(PagePool {
                    window: cache.window,
                    caches: vec![CacheId(index)],
                }),
            }
        }
        let (mut vocab_sizes, mut max_positions, mut history_len) = (vec![], usize::MAX, 0);
        for node in &nodes {
            match &node.op {
                Op::Embed { table, by } => match *by {
                    Lookup::Token => vocab_sizes.push(table.rows()),
                    Lookup::Position => max_positions = max_positions.min(table.rows()),
                    Lookup::Period { len } => {
                        max_positions = max_positions.min(table.rows().saturating_mul(len))
                    }
                    Lookup::Segment { .. } => {}
                },
                Op::EmbedNgrams { hash, .. } => history_len = hash.history_len().max(history_len),
                _ => {}
            }
        }
        Ok(Graph {
            has_logits: true,
            nodes,
            caches: self.caches,
            pools,
            states: self.states,
            vocab_size: vocab_sizes.into_iter().min().unwrap_or(0),
            max_positions,
            history_len,
            embedding_width,
            outputs,
            output_kinds,
            sections: vec![],
        })
    }

    fn rules(&self) -> Rules<'_> {
        Rules {
            nodes: &self.nodes,
            caches: &self.caches,
        }
    }

    fn push(&mut self, op: Op) -> Value {
        let shape = self.rules().shape(&op).unwrap_or_else(|problem| {
            self.error.get_or_insert(GraphError {
                op: op.name(),
                stage: self.stage,
                problem,
            });
            Shape::Floats(1)
        });
        let takes_embeddings = matches!(
            op,
            Op::Embed {
                by: Lookup::Token,
                ..
            }
        ) && !self.nodes.iter().any(|node| node.takes_embeddings);
        let (rows, stage) = (Rows::Tokens, self.stage);
        self.nodes.push(Node {
            op,
            shape,
            rows,
            stage,
            ends_stage: false,
            takes_embeddings,
        });
        Value(self.nodes.len() - 1)
    }
}
