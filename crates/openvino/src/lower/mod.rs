//! Turns a section of a graph into IR.

mod attention;
mod experts;
mod interface;
mod recurrence;
mod rows;
mod sparse;

use std::collections::HashMap;

use guanaco_graph::{CacheType, Graph, Op, Rows, Section, Shape, Value};

pub use self::interface::{Bucket, Input, Interface, KvRead, Output};
pub use self::rows::pair_of;
use crate::ir::{Dim, Ir, Port};
use crate::runtime::Element;
use crate::{Profile, Requant};

/// The runtime's stable top-k takes time in proportion to the row's width times k.
const MAX_COMPARISONS: usize = 1 << 28;

/// All that decides the IR, apart from the graph.
#[derive(Clone, Copy)]
pub struct Target {
    pub profile: Profile,
    pub is_stateful: bool,
    pub fuses_experts: bool,
    pub widens_experts: bool,
    pub requant: Option<Requant>,
    /// Of keys, and of values.
    pub cache_types: [CacheType; 2],
}

/// Only shapes are refused: `Lowering::node` matches every op.
pub fn refusal(graph: &Graph, node: Value) -> Option<String> {
    match graph.nodes()[node.0] {
        guanaco_graph::Node {
            op: Op::Route { .. },
            shape: Shape::Routing { experts, top_k },
            ..
        } if experts.saturating_mul(top_k) > MAX_COMPARISONS => Some(format!(
            "a choice of {top_k} among {experts}, which its sort is too slow for"
        )),
        _ => None,
    }
}

/// Reads no weight. Without a bucket, the model takes any sizes.
pub fn lower(
    graph: &Graph,
    section: &Section,
    target: Target,
    bucket: Option<&Bucket>,
) -> (Ir, Interface) {
    let mut lowering = Lowering {
        graph,
        section,
        target,
        bucket,
        ir: Ir::default(),
        interface: Interface::default(),
        values: HashMap::new(),
        shared: HashMap::new(),
    };
    let blocks = lowering.expert_blocks();
    for index in section
        .nodes
        .clone()
        .filter(|&index| !blocks.iter().any(|block| block.absorbs(index)))
    {
        let port = match blocks.iter().find(|block| block.combine == index) {
            Some(block) => lowering.expert_block(block),
            None => lowering.node(Value(index)),
        };
        lowering.values.insert(Value(index), port);
    }
    lowering.finish();
    (lowering.ir, lowering.interface)
}

/// What several ops use, and is made once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Shared {
    Input(Input),
    /// `[S, L]`
    Grid,
    /// The experts of a routing, as `[rows, top_k]`.
    Chosen(Value),
    /// One of the parts of a routing's order by expert.
    Sorted(Value, usize),
    /// A cache's keys or values, past and new.
    Columns {
        cache: usize,
        part: usize,
    },
    Mask {
        kv_read: KvRead,
        is_bidirectional: bool,
        copies: usize,
    },
    PlaneRows {
        positions: Input,
        heads: usize,
    },
}

struct Lowering<'a> {
    graph: &'a Graph,
    section: &'a Section,
    target: Target,
    bucket: Option<&'a Bucket>,
    ir: Ir,
    interface: Interface,
    /// `[rows, width]`. A routing's weights.
    values: HashMap<Value, Port>,
    shared: HashMap<Shared, Port>,
}

impl Lowering<'_> {
    fn once(&mut self, key: Shared, make: impl FnOnce(&mut Self) -> Port) -> Port {
        let port = self.shared.get(&key).copied().unwrap_or_else(|| make(self));
        *self.shared.entry(key).or_insert(port)
    }

    fn input(&mut self, input: Input, element: Element, dims: &[Dim]) -> Port {
        self.once(Shared::Input(input), |this| {
            this.interface.inputs.push(input);
            this.ir.parameter(element, dims)
        })
    }

    fn output(&mut self, output: Output, x: Port) {
        self.interface.outputs.push(output);
        self.ir.result(x);
    }

    fn sequences(&self) -> Dim {
        self.bucket.map(|_| 1)
    }

    /// Also the count of rows, and of outputs.
    fn length(&self) -> Dim {
        self.bucket.map(|bucket| bucket.length)
    }

    fn width(&self, value: Value) -> usize {
        self.graph.shape(value).width()
    }

    fn token_mask(&mut self) -> Port {
        self.input(
            Input::TokenMask,
            Element::F32,
            &[self.sequences(), self.length()],
        )
    }

    fn grid(&mut self) -> Port {
        self.once(Shared::Grid, |this| {
            let token_mask = this.token_mask();
            this.ir.shape_of(token_mask)
        })
    }

    /// From rows to `[S, L, inner...]`.
    fn on_grid(&mut self, x: Port, inner: &[usize]) -> Port {
        let parts = [
            self.grid(),
            self.ir
                .ints(&Vec::from_iter(inner.iter().map(|&dim| dim as i32))),
        ];
        let dims = self.ir.concat(&parts, 0);
        self.ir.reshape_to(x, dims)
    }

    fn node(&mut self, value: Value) -> Port {
        let op = &self.graph.nodes()[value.0].op;
        self.ir.is_precise = self.target.profile.computes_in_f16
            && !matches!(
                op,
                Op::MatMul { .. } | Op::ExpertMatMul { .. } | Op::Attention(_)
            );
        let inputs: Vec<Port> = op.inputs().iter().map(|input| self.values[input]).collect();
        match op {
            Op::Embed { .. } | Op::EmbedNgrams { .. } | Op::RouteAll { .. } | Op::Import { .. } => {
                self.given(value)
            }
            Op::MatMul { matrix, .. } => self.matmul(inputs[0], matrix),
            Op::Norm { x, norm } => {
                rows::norm(&mut self.ir, inputs[0], self.graph.shape(*x).width(), norm)
            }
            Op::Rope { x, rope } => self.rope(inputs[0], self.width(*x), rope),
            Op::Attention(op) => self.attention(op),
            Op::Route { route, .. } => self.route(value, inputs[0], route),
            Op::ExpertMatMul { x, routing, matrix } if self.graph.routes_all(*routing) => {
                self.head_matmul(*x, matrix)
            }
            Op::ExpertMatMul { x, routing, matrix } => self.expert_matmul(*x, *routing, matrix),
            Op::Combine { .. } => {
                let width = self.width(value) as i32;
                let x = self.ir.reshape(inputs[0], &[0, -1, width]);
                let weights = self.ir.with_ints("Unsqueeze", inputs[1], &[2]);
                let weighted = self.ir.multiply(x, weights);
                self.ir.reduce("ReduceSum", weighted, 1, false)
            }
            Op::Recurrent { recurrence, state } => {
                self.recurrence(recurrence, state.0, self.width(value))
            }
            &Op::Slice {
                x,
                group,
                start,
                len,
            } => {
                let runs = self.ir.reshape(
                    inputs[0],
                    &[0, (self.width(x) / group) as i32, group as i32],
                );
                let parts = self.ir.slice(runs, 2, start as i32, (start + len) as i32);
                self.ir.reshape(parts, &[0, self.width(value) as i32])
            }
            Op::Unary { function, .. } => rows::unary(&mut self.ir, inputs[0], *function),
            &Op::Binary { a, b, function } if ![1, self.width(a)].contains(&self.width(b)) => {
                let [width, runs] = [a, b].map(|x| self.width(x) as i32);
                let a = self.ir.reshape(inputs[0], &[0, runs, width / runs]);
                let b = self.ir.reshape(inputs[1], &[0, runs, 1]);
                let y = rows::binary(&mut self.ir, a, b, function);
                self.ir.reshape(y, &[0, width])
            }
            Op::Binary { function, .. } => {
                rows::binary(&mut self.ir, inputs[0], inputs[1], *function)
            }
            Op::PickBlocks(op) => self.pick_blocks(op),
            Op::Gather { indices, .. } => {
                let all = self.ir.concat(&inputs, 1);
                let indices = self
                    .ir
                    .ints(&Vec::from_iter(indices.iter().map(|&index| index as i32)));
                self.ir.gather(all, indices, 1)
            }
            &Op::Sum { len, count, .. } => {
                let width = self.width(value);
                let runs = self.ir.reshape(
                    inputs[0],
                    &[0, (width / len) as i32, count as i32, len as i32],
                );
                let sums = self.ir.reduce("ReduceSum", runs, 2, false);
                self.ir.reshape(sums, &[0, width as i32])
            }
            &Op::Hadamard { block, .. } => {
                let width = self.width(value);
                rows::hadamard(&mut self.ir, inputs[0], width, block)
            }
            Op::WithVector {
                vector, function, ..
            } => {
                let vector = self.ir.floats(&[1, vector.len()], vector);
                rows::binary(&mut self.ir, inputs[0], vector, *function)
            }
            Op::Gated { function, .. } => {
                rows::gated(&mut self.ir, inputs[0], inputs[1], *function)
            }
            Op::SelectOutputs { x } => {
                let outputs = self.input(Input::Outputs, Element::I32, &[self.length()]);
                if let Some(&chosen) = self.shared.get(&Shared::Chosen(*x)) {
                    self.once(Shared::Chosen(value), |this| {
                        this.ir.gather(chosen, outputs, 0)
                    });
                }
                self.ir.gather(inputs[0], outputs, 0)
            }
        }
    }

    fn given(&mut self, value: Value) -> Port {
        let rows = self.input(
            Input::Rows(value),
            Element::F32,
            &[self.length(), Some(self.width(value))],
        );
        let Shape::Routing { top_k, .. } = self.graph.shape(value) else {
            return rows;
        };
        let pairs = self.ir.reshape(rows, &[0, top_k as i32, 2]);
        let [chosen, weights] = [0, 1].map(|index| {
            let index = self.ir.int(index);
            self.ir.gather(pairs, index, 2)
        });
        self.once(Shared::Chosen(value), |this| {
            this.ir.convert(chosen, Element::I32)
        });
        weights
    }

    fn finish(&mut self) {
        self.ir.is_precise = self.target.profile.computes_in_f16;
        for &(value, port) in &self.section.exports {
            let mut x = self.values[&value];
            if let Some(&chosen) = self.shared.get(&Shared::Chosen(value)) {
                let pair = [self.ir.convert(chosen, Element::F32), x]
                    .map(|x| self.ir.with_ints("Unsqueeze", x, &[2]));
                let pairs = self.ir.concat(&pair, 2);
                x = self.ir.reshape(pairs, &[0, self.width(value) as i32]);
            }
            self.output(Output::Export { value, port }, x);
        }
        for rows in [Rows::Tokens, Rows::Outputs] {
            let is_checked = |&index: &usize| {
                self.graph.nodes()[index].ends_stage && self.graph.nodes()[index].rows == rows
            };
            let nodes: Vec<_> = self.section.nodes.clone().filter(is_checked).collect();
            let sums = nodes.iter().map(|&index| {
                let x = self.values[&Value(index)];
                let zeros = self.ir.subtract(x, x);
                self.ir.reduce("ReduceSum", zeros, 1, true)
            });
            let sums: Vec<_> = sums.collect();
            if !sums.is_empty() {
                let all = self.ir.concat(&sums, 1);
                self.output(Output::Checks { rows, nodes }, all);
            }
        }
    }
}
