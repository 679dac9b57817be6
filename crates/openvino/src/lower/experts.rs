//! MoE expert matmuls, in one of three ways.
//!
//! - A plain gated layer is written as if every expert ran on every token. The runtime recognises
//!   that pattern, and replaces it with its fused ops, which run the chosen ones alone.
//! - Any other matmul is the runtime's `GroupedMatMul`, on rows sorted by expert. That covers
//!   ungated experts, biases, clamped gates, and a layer that is split between devices. On a GPU,
//!   it also covers 4-bit experts that the fused op would take only in 8 bits.
//! - Without fusion, every expert does run on every token. So does a lone expert, on which the
//!   runtime's fusion fails.

use guanaco_graph::{Gate, Matrix, Op, Shape, Unary, Value};

use super::{Lowering, Shared, rows};
use crate::ir::{Port, Weights};
use crate::runtime::Element;
use crate::weights::{Form, Packing};

/// A layer that fits the runtime's pattern.
pub struct Block<'a> {
    pub combine: usize,
    /// The three matmuls and the gate.
    inner: [Value; 4],
    x: Value,
    routing: Value,
    function: Unary,
    /// Gate, up and down.
    matrices: [&'a Matrix; 3],
}

impl Block<'_> {
    pub fn absorbs(&self, node: usize) -> bool {
        self.inner.contains(&Value(node))
    }
}

impl<'a> Lowering<'a> {
    pub(super) fn expert_blocks(&self) -> Vec<Block<'a>> {
        let nodes = self.graph.nodes();
        let mut uses = vec![0; nodes.len()];
        let inputs = nodes[self.section.nodes.clone()]
            .iter()
            .flat_map(|node| node.op.inputs());
        inputs
            .chain(self.section.exports.iter().map(|export| export.0))
            .for_each(|value| uses[value.0] += 1);
        let block = |combine: usize| {
            let Op::Combine { x: down, routing } = nodes[combine].op else {
                return None;
            };
            let matmul = |value: Value| match &nodes[value.0].op {
                Op::ExpertMatMul {
                    x,
                    routing: own,
                    matrix,
                } if *own == routing && matrix.bias.is_none() => Some((*x, matrix)),
                _ => None,
            };
            let (gated, down_matrix) = matmul(down)?;
            let Op::Gated {
                gate,
                up,
                function: Gate::Plain(function),
            } = nodes[gated.0].op
            else {
                return None;
            };
            let ((x, gate_matrix), (up_x, up_matrix)) = (matmul(gate)?, matmul(up)?);
            let (inner, matrices) = (
                [gate, up, gated, down],
                [gate_matrix, up_matrix, down_matrix],
            );
            let is_widened = self.uniform_form(matrices).is_some_and(|form| {
                matrices
                    .iter()
                    .any(|matrix| form.widens(matrix.tensor.ty()))
            });
            let fits = matches!(function, Unary::Silu | Unary::Gelu | Unary::GeluErf)
                && gate_matrix.experts() > 1
                && (self.target.widens_experts || !is_widened)
                && x == up_x
                && [gate_matrix.inputs(), up_matrix.inputs()] == [self.width(x); 2]
                && gate_matrix.outputs() == down_matrix.inputs()
                && inner
                    .iter()
                    .all(|value| uses[value.0] == 1 && !nodes[value.0].ends_stage);
            fits.then_some(Block {
                combine,
                inner,
                x,
                routing,
                function,
                matrices,
            })
        };
        self.section
            .nodes
            .clone()
            .filter(|_| self.target.fuses_experts)
            .filter_map(block)
            .collect()
    }

    /// The one form that the device's fused op needs a layer's matrices in, if it needs any.
    fn uniform_form(&self, matrices: [&Matrix; 3]) -> Option<Form> {
        let kinds = matrices.map(|matrix| (matrix.tensor.ty(), matrix.inputs()));
        Form::uniform(&kinds, self.target.requant)
            .filter(|_| self.target.profile.needs_uniform_experts)
    }

    fn own_form(&self, matrix: &Matrix) -> Form {
        Form::choose(
            matrix.tensor.ty(),
            matrix.inputs(),
            true,
            self.target.requant,
        )
    }

    /// Every step here is one that the runtime's matcher expects.
    pub(super) fn expert_block(&mut self, block: &Block) -> Port {
        self.ir.is_precise = false;
        let form = self.uniform_form(block.matrices);
        let [gate, up, down] = block.matrices.map(|matrix| {
            let form = form.unwrap_or_else(|| self.own_form(matrix));
            self.expert_weights(matrix, form).values
        });
        let (chosen, weights) = (
            self.shared[&Shared::Chosen(block.routing)],
            self.values[&block.routing],
        );
        let [experts, inputs, outputs] = [
            block.matrices[0].experts(),
            block.matrices[0].inputs(),
            block.matrices[2].outputs(),
        ]
        .map(|n| n as i32);
        let ir = &mut self.ir;

        let x = ir.reshape(self.values[&block.x], &[-1, inputs]);
        let x = ir.with_ints("Tile", x, &[experts, 1]);
        let x = ir.reshape(x, &[experts, -1, inputs]);
        let [gate, up] = [gate, up].map(|matrix| ir.matmul(x, matrix, true));
        let hidden = rows::gated(ir, gate, up, Gate::Plain(block.function));
        let y = ir.matmul(hidden, down, true);
        let y = ir.reshape(y, &[experts, 1, -1, outputs]);

        let shape = ir.shape_of(chosen);
        let dims = [ir.slice(shape, 0, 0, 1), ir.ints(&[experts])];
        let (zero, dims) = (ir.float(0.0), ir.concat(&dims, 0));
        let inputs = [ir.broadcast(zero, dims), chosen, weights, ir.int(1)];
        let shares = ir.op(
            "ScatterElementsUpdate",
            12,
            r#"reduction="none" use_init_val="true""#,
            &inputs,
        );
        let shares = ir.transpose(shares, &[1, 0]);
        let shares = ir.reshape(shares, &[experts, 1, -1]);
        let shares = ir.with_ints("Unsqueeze", shares, &[3]);

        let weighted = ir.multiply(y, shares);
        let sum = ir.reduce("ReduceSum", weighted, 0, false);
        ir.reshape(sum, &[-1, outputs])
    }

    /// The matrix's scale goes into the weights, since the fused ops have no place for it.
    fn expert_weights(&mut self, matrix: &Matrix, form: Form) -> Weights {
        let form = match form {
            Form::Float(_) if matrix.scale.is_some() => Form::Float(Element::F32),
            form => form,
        };
        let packing = Packing {
            tensor: matrix.tensor.clone(),
            form,
            factors: matrix.scale.clone(),
        };
        self.ir.matrix(
            packing,
            &[matrix.experts(), matrix.outputs(), matrix.inputs()],
        )
    }

    pub(super) fn expert_matmul(&mut self, x: Value, routing: Value, matrix: &Matrix) -> Port {
        let Shape::Routing { experts, top_k } = self.graph.shape(routing) else {
            unreachable!("a shape rule")
        };
        let is_shared = self.width(x) == matrix.inputs();
        let is_grouped = self.target.fuses_experts && experts > 1;
        let mut form = self.own_form(matrix);
        // A GPU hands this op to oneDNN, whose zero points are integers.
        if is_grouped && self.target.profile.needs_uniform_experts && !self.target.widens_experts {
            form = form.with_offsets();
        }
        let Weights {
            values: weights,
            offsets,
        } = self.expert_weights(matrix, form);
        let [inputs, outputs] = [matrix.inputs(), matrix.outputs()].map(|count| count as i32);
        let (chosen, x) = (
            self.shared[&Shared::Chosen(routing)],
            self.ir.reshape(self.values[&x], &[-1, inputs]),
        );
        // From here on, a row is one choice of one token.
        let mut y = if is_grouped {
            let [places, ends, choices, tokens] = self.sorted(routing, experts);
            let x = self
                .ir
                .gather(x, if is_shared { tokens } else { choices }, 0);
            let ir = &mut self.ir;
            let mut y = ir.op("GroupedMatMul", 17, "", &[x, weights, ends]);
            // An offset multiplies the sum of its group's inputs.
            if let Some((offsets, group)) = offsets {
                let groups = ir.reshape(x, &[-1, inputs / group as i32, group as i32]);
                let sums = ir.reduce("ReduceSum", groups, 2, false);
                let rest = ir.op("GroupedMatMul", 17, "", &[sums, offsets, ends]);
                y = ir.add(y, rest);
            }
            ir.gather(y, places, 0)
        } else {
            let ([count, tokens], ir) = (self.tokens_of_choices(chosen), &mut self.ir);
            let flat = ir.reshape(chosen, &[-1]);
            let starts = ir.multiply(flat, count);
            let places = ir.add(starts, tokens);
            let all = if is_shared {
                ir.with_ints("Tile", x, &[experts as i32, 1])
            } else {
                let per_token = ir.ints(&[experts as i32]);
                let dims = [ir.multiply(count, per_token), ir.ints(&[inputs])];
                let (zero, dims) = (ir.float(0.0), ir.concat(&dims, 0));
                let inputs = [ir.broadcast(zero, dims), places, x, ir.int(0)];
                ir.op("ScatterUpdate", 3, "", &inputs)
            };
            let all = ir.reshape(all, &[experts as i32, -1, inputs]);
            let y = ir.matmul(all, weights, true);
            let y = ir.reshape(y, &[-1, outputs]);
            ir.gather(y, places, 0)
        };
        let ir = &mut self.ir;
        if let Some(bias) = &matrix.bias {
            let (bias, flat) = (
                ir.floats(&[experts, matrix.outputs()], bias),
                ir.reshape(chosen, &[-1]),
            );
            let bias = ir.gather(bias, flat, 0);
            y = ir.add(y, bias);
        }
        ir.reshape(y, &[-1, top_k as i32 * outputs])
    }

    /// A matrix for each head: one batched matmul, with nothing to sort.
    pub(super) fn head_matmul(&mut self, x: Value, matrix: &Matrix) -> Port {
        let weights = self.expert_weights(matrix, self.own_form(matrix)).values;
        let [heads, inputs, outputs] =
            [matrix.experts(), matrix.inputs(), matrix.outputs()].map(|count| count as i32);
        let (given, ir) = (self.width(x) as i32 / inputs, &mut self.ir);
        let x = ir.reshape(self.values[&x], &[0, given, inputs]);
        let x = ir.transpose(x, &[1, 0, 2]);
        let y = ir.matmul(x, weights, true);
        let y = ir.transpose(y, &[1, 0, 2]);
        let y = ir.reshape(y, &[0, heads * outputs]);
        matrix.bias.as_ref().map_or(y, |bias| {
            let bias = ir.floats(&[1, bias.len()], bias);
            ir.add(y, bias)
        })
    }

    /// The length of `x`'s first axis as a list of one, and the indices along it.
    fn count_rows(&mut self, x: Port) -> [Port; 2] {
        let ir = &mut self.ir;
        let (shape, zero) = (ir.shape_of(x), ir.int(0));
        let count = ir.gather(shape, zero, 0);
        [ir.slice(shape, 0, 0, 1), ir.range(count)]
    }

    /// The count of tokens, and each choice's token.
    fn tokens_of_choices(&mut self, chosen: Port) -> [Port; 2] {
        let ([count, tokens], ir) = (self.count_rows(chosen), &mut self.ir);
        let (tokens, shape) = (ir.reshape(tokens, &[-1, 1]), ir.shape_of(chosen));
        let tokens = ir.broadcast(tokens, shape);
        [count, ir.reshape(tokens, &[-1])]
    }

    /// A counting sort by expert. Gives each choice's place, where each expert's places end, and
    /// each place's choice and token.
    fn sorted(&mut self, routing: Value, experts: usize) -> [Port; 4] {
        if !self.shared.contains_key(&Shared::Sorted(routing, 0)) {
            let chosen = self.shared[&Shared::Chosen(routing)];
            let flat = self.ir.reshape(chosen, &[-1]);
            let ([_, numbers], [_, tokens]) =
                (self.count_rows(flat), self.tokens_of_choices(chosen));
            let ir = &mut self.ir;
            let (zero, one) = (ir.int(0), ir.int(1));
            let inputs = [flat, ir.int(experts as i32), one, zero];
            let marks = ir.op("OneHot", 1, r#"axis="1""#, &inputs);
            let counts = ir.reduce("ReduceSum", marks, 0, false);
            let [ranks, starts, ends] =
                [(marks, true), (counts, true), (counts, false)].map(|(x, exclusive)| {
                    ir.op(
                        "CumSum",
                        3,
                        &format!(r#"exclusive="{exclusive}" reverse="false""#),
                        &[x, zero],
                    )
                });
            let (places, column) = (ir.add(ranks, starts), ir.reshape(flat, &[-1, 1]));
            let places = ir.op("GatherElements", 6, r#"axis="1""#, &[places, column]);
            let places = ir.reshape(places, &[-1]);
            let choices = ir.op("ScatterUpdate", 3, "", &[flat, places, numbers, zero]);
            let parts = [places, ends, choices, ir.gather(tokens, choices, 0)];
            self.shared.extend(
                parts
                    .into_iter()
                    .enumerate()
                    .map(|(part, port)| (Shared::Sorted(routing, part), port)),
            );
        }
        std::array::from_fn(|part| self.shared[&Shared::Sorted(routing, part)])
    }
}
