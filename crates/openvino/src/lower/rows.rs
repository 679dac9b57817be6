//! The ops that map one row to one row.

use guanaco_graph::{
    Binary, ExpertGroups, Gate, Gating, Matrix, Norm, NormKind, Pairing, Rope, Route, Unary, Value,
};
use guanaco_quant::WeightType;

use super::{Input, Lowering, Shared};
use crate::ir::{Ir, Port};
use crate::runtime::Element;
use crate::weights::{Form, Packing};

pub fn binary(ir: &mut Ir, a: Port, b: Port, function: Binary) -> Port {
    match function {
        Binary::Add => ir.add(a, b),
        Binary::Mul => ir.multiply(a, b),
    }
}

pub fn unary(ir: &mut Ir, x: Port, function: Unary) -> Port {
    let y = match function {
        Unary::Scale(factor) => return ir.scale(x, factor),
        Unary::Silu => return ir.op("Swish", 4, "", &[x]),
        Unary::Gelu => return ir.op("Gelu", 7, r#"approximation_mode="TANH""#, &[x]),
        Unary::GeluErf => return ir.op("Gelu", 7, r#"approximation_mode="ERF""#, &[x]),
        Unary::ReluSquared => {
            let positive = ir.unary("ReLU", x);
            ir.multiply(positive, positive)
        }
        Unary::Sigmoid => ir.unary("Sigmoid", x),
        Unary::Tanh => ir.unary("Tanh", x),
        Unary::Exp => ir.unary("Exp", x),
        Unary::Softplus => {
            // The CPU plugin's gives up to 1e-5 near -80, where the answer is as good as 0.
            let floored = ir.with_number("Maximum", x, -50.0);
            ir.op("SoftPlus", 4, "", &[floored])
        }
        Unary::SignedSqrt(floor) => {
            let (size, sign) = (ir.unary("Abs", x), ir.unary("Sign", x));
            let size = ir.with_number("Maximum", size, floor);
            let root = ir.unary("Sqrt", size);
            ir.multiply(root, sign)
        }
        Unary::Softcap(cap) => {
            let scaled = ir.scale(x, cap.recip());
            let bounded = ir.unary("Tanh", scaled);
            ir.scale(bounded, cap)
        }
    };
    ir.keeping_nan(x, y)
}

pub fn gated(ir: &mut Ir, gate: Port, up: Port, function: Gate) -> Port {
    let [gate, up] = match function {
        Gate::Plain(function) => [unary(ir, gate, function), up],
        Gate::Clamped { alpha, limit } => {
            let inputs = [ir.clamp(gate, f32::MIN, limit), ir.float(alpha)];
            let up = ir.clamp(up, -limit, limit);
            [
                ir.op("Swish", 4, "", &inputs),
                ir.with_number("Add", up, 1.0),
            ]
        }
    };
    ir.multiply(gate, up)
}

pub fn norm(ir: &mut Ir, x: Port, width: usize, norm: &Norm) -> Port {
    let mut x = ir.reshape(x, &[0, (width / norm.group) as i32, norm.group as i32]);
    let (is_centred, reduction) = match norm.kind {
        NormKind::Rms => (false, "ReduceMean"),
        NormKind::Layer => (true, "ReduceMean"),
        NormKind::L2 => (false, "ReduceSum"),
    };
    if is_centred {
        let mean = ir.reduce("ReduceMean", x, -1, true);
        x = ir.subtract(x, mean);
    }
    let squares = ir.with_number("Power", x, 2.0);
    let spread = ir.reduce(reduction, squares, -1, true);
    let spread = ir.with_number("Add", spread, norm.epsilon);
    let root = ir.unary("Sqrt", spread);
    let factor = ir.with_number("Power", root, -1.0);
    x = ir.multiply(x, factor);
    for (vector, function) in [(&norm.weight, Binary::Mul), (&norm.bias, Binary::Add)] {
        if let Some(vector) = vector {
            let vector = ir.floats(&[1, vector.len() / norm.group, norm.group], vector);
            x = binary(ir, x, vector, function);
        }
    }
    ir.reshape(x, &[0, width as i32])
}

/// The transform is a Kronecker product of two small ones, so it takes two small matmuls.
pub fn hadamard(ir: &mut Ir, x: Port, width: usize, block: usize) -> Port {
    let inner = 1 << block.ilog2().div_ceil(2);
    let [left, right] = [block / inner, inner].map(|size| {
        let entry = |at: usize| {
            let is_even = ((at / size) & (at % size)).count_ones().is_multiple_of(2);
            (if is_even { 1.0 } else { -1.0 }) / (size as f32).sqrt()
        };
        ir.floats(&[size, size], &Vec::from_iter((0..size * size).map(entry)))
    });
    let x = ir.reshape(x, &[-1, (block / inner) as i32, inner as i32]);
    let x = ir.matmul(x, right, false);
    let x = ir.matmul(left, x, false);
    ir.reshape(x, &[-1, width as i32])
}

/// `merits`, with minus infinity for the experts outside the groups whose `scores` are best.
fn in_best_groups(ir: &mut Ir, merits: Port, scores: Port, groups: ExpertGroups) -> Port {
    let [merits, scores] = [merits, scores].map(|x| ir.reshape(x, &[0, groups.count as i32, -1]));
    let [ranked_by, used] = [groups.ranked_by, groups.used].map(|count| ir.int(count as i32));
    let [best, _] = ir.top_k(scores, ranked_by, "max");
    let ranks = ir.reduce("ReduceSum", best, 2, false);
    let [_, chosen] = ir.top_k(ranks, used, "max");
    let dims = ir.shape_of(ranks);
    let marks = ir.marks(dims, chosen, 1);
    let marks = ir.with_ints("Unsqueeze", marks, &[2]);
    let (is_used, shut) = (
        ir.with_number("Greater", marks, 0.0),
        ir.float(f32::NEG_INFINITY),
    );
    let merits = ir.select(is_used, merits, shut);
    ir.reshape(merits, &[0, -1])
}

/// The indices within a head of the two values that RoPE rotates as this pair.
pub fn pair_of(rope: &Rope, pair: usize) -> [usize; 2] {
    match rope.pairing {
        Pairing::Adjacent => [2 * pair, 2 * pair + 1],
        Pairing::Halves => [pair, pair + rope.frequencies.len()],
    }
}

impl Lowering<'_> {
    pub(super) fn matmul(&mut self, x: Port, matrix: &Matrix) -> Port {
        let form = Form::choose(
            matrix.tensor.ty(),
            matrix.inputs(),
            false,
            self.target.requant,
        );
        // FP8 values reach 448, so their unscaled sums could overflow a device's f16. A power of
        // two moves from the matrix's scale into them, which is exact.
        let moved = (matrix.tensor.ty() == WeightType::F8_E4M3).then_some(1.0 / 256.0);
        let ir = &mut self.ir;
        let packing = Packing {
            tensor: matrix.tensor.clone(),
            form,
            factors: moved.map(|factor| [factor].into()),
        };
        let weights = ir
            .matrix(packing, &[matrix.outputs(), matrix.inputs()])
            .values;
        let mut y = ir.matmul(x, weights, true);
        if matrix.scale.is_some() || moved.is_some() {
            y = ir.scale(y, matrix.scale_of(0) / moved.unwrap_or(1.0));
        }
        if let Some(bias) = &matrix.bias {
            let bias = ir.floats(&[1, bias.len()], bias);
            y = ir.add(y, bias);
        }
        y
    }

    /// The host computes RoPE's sines and cosines, because a device's are imprecise at large
    /// positions.
    pub(super) fn rope(&mut self, x: Port, width: usize, rope: &Rope) -> Port {
        let (ropes, head) = (&mut self.interface.ropes, rope.head_size);
        let index = ropes
            .iter()
            .position(|other| other == rope)
            .unwrap_or(ropes.len());
        ropes.extend((index == ropes.len()).then(|| rope.clone()));
        let cos_sin = self.input(
            Input::RopeCosSin(index),
            Element::F32,
            &[self.length(), Some(2), Some(head)],
        );
        let mut partners: Vec<i32> = (0..head as i32).collect();
        for [first, second] in (0..rope.frequencies.len()).map(|pair| pair_of(rope, pair)) {
            partners.swap(first, second);
        }
        let ir = &mut self.ir;
        let (x, partners) = (
            ir.reshape(x, &[0, (width / head) as i32, head as i32]),
            ir.ints(&partners),
        );
        let [own, other] = [(0, x), (1, ir.gather(x, partners, 2))].map(|(part, x)| {
            let factors = ir.slice(cos_sin, 1, part, part + 1);
            ir.multiply(x, factors)
        });
        let y = ir.add(own, other);
        ir.reshape(y, &[0, width as i32])
    }

    /// Returns the weights.
    pub(super) fn route(&mut self, routing: Value, logits: Port, route: &Route) -> Port {
        let ir = &mut self.ir;
        let scores = match route.gating {
            Gating::Softmax => ir.softmax(logits),
            Gating::Sigmoid => ir.unary("Sigmoid", logits),
            Gating::None => logits,
        };
        let biased = route.choice_bias.as_ref().map(|bias| {
            let bias = ir.floats(&[1, bias.len()], bias);
            ir.add(scores, bias)
        });
        // Whatever the logits, the experts that are chosen must exist.
        let mut merits = ir.without_nan(biased.unwrap_or(logits));
        if let Some(groups) = route.groups {
            let scores = ir.without_nan(biased.unwrap_or(scores));
            merits = in_best_groups(ir, merits, scores, groups);
        }
        let (top_k, zero) = (ir.int(route.top_k as i32), ir.float(0.0));
        let [_, chosen] = ir.top_k(merits, top_k, "max");
        let mut weights = ir.op("GatherElements", 6, r#"axis="1""#, &[scores, chosen]);
        if route.normalise {
            let total = ir.reduce("ReduceSum", weights, 1, true);
            let total = ir.with_number("Add", total, Route::SUM_GUARD);
            weights = ir.binary("Divide", weights, total);
        }
        let is_nan = ir.is_nan(logits);
        let nans = ir.select(is_nan, logits, zero);
        let (weights, spoiler) = (
            ir.scale(weights, route.scale),
            ir.reduce("ReduceSum", nans, 1, true),
        );
        self.shared.insert(Shared::Chosen(routing), chosen);
        self.ir.add(weights, spoiler)
    }
}
