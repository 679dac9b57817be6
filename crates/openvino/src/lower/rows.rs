//! The ops that map one row to one row.

use guanaco_graph::{
    Binary, Gate, Gating, Matrix, Norm, NormKind, Pairing, Rope, Route, Unary, Value,
};
use guanaco_quant::WeightType;

use super::{Input, Lowering, Shared};
use crate::ir::{Ir, Opset, Port};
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
        Unary::SignedSqrt(_) => todo!(),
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
        let merits = route.choice_bias.as_ref().map_or(logits, |bias| {
            let bias = ir.floats(&[1, bias.len()], bias);
            ir.add(scores, bias)
        });
        // Whatever the logits, the experts that are chosen must exist.
        let (is_nan, zero) = (ir.is_nan(merits), ir.float(0.0));
        let inputs = [ir.select(is_nan, zero, merits), ir.int(route.top_k as i32)];
        let data = r#"axis="1" mode="max" sort="value" stable="true" index_element_type="i32""#;
        let [_, chosen] = ir.op_with_two_outputs("TopK", Opset::Public(11), data, &inputs);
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
