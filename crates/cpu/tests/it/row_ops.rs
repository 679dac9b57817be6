use guanaco_cpu::Cpu;
use guanaco_graph::{
    Backend, Batch, Builder, Gate, Gating, Norm, NormKind, Pairing, PlanOptions, Reference, Rope, Route,
    Stage, Unary,
};
use guanaco_quant::{Tensor, WeightType};

use crate::harness::{Case, span};

const TOLERANCE: f64 = 2e-6;

#[test]
fn unary_and_gated_functions() {
    use Unary::*;
    for function in [Scale(0.3), Silu, Gelu, GeluErf, ReluSquared, Sigmoid, Tanh, Exp, Softplus, Softcap(6.0)]
    {
        for (low, high) in [(-1.0, 1.0), (-12.0, 12.0), (-80.0, 80.0), (-1.5, -0.5)] {
            let mut case = Case::new(5);
            let [x, up] = [(); 2].map(|()| case.input(35, low, high));
            let (plain, gated) =
                (case.builder.unary(x, function), case.builder.gated(x, up, Gate::Plain(function)));
            let y = case.builder.add(plain, gated);
            case.check(&format!("{function:?} from {low} to {high}"), y, TOLERANCE);
        }
    }
}

#[test]
fn softplus_keeps_small_step_sizes_exact() {
    let mut case = Case::new(20);
    let x = case.input(1, -30.0, -5.0);
    let y = case.builder.unary(x, Unary::Softplus);
    case.check("softplus", y, TOLERANCE);
}

#[test]
fn norms() {
    for kind in [NormKind::Rms, NormKind::Layer, NormKind::L2] {
        for (group, parameters) in [(120, 120), (24, 24), (40, 120), (8, 0)] {
            let mut case = Case::new(9);
            let x = case.input(120, -1.0, 3.0);
            let [weight, bias] =
                [(); 2].map(|()| (parameters > 0).then(|| case.numbers(parameters, -1.0, 2.0)));
            let y = case.builder.norm(x, Norm { kind, group, epsilon: 0.1, weight, bias });
            case.check(&format!("{kind:?} over {group}"), y, TOLERANCE);
        }
    }
}

#[test]
fn rope() {
    for pairing in [Pairing::Adjacent, Pairing::Halves] {
        for (head_size, pairs) in [(64, 32), (40, 5)] {
            let mut case = Case::new(100);
            let (x, frequencies) = (case.input(3 * head_size, -1.0, 1.0), case.numbers(pairs, 0.0, 1.0));
            let y = case.builder.rope(x, Rope { head_size, pairing, frequencies, magnitude: 1.3 });
            case.check(&format!("{pairing:?}"), y, TOLERANCE);
        }
    }
}

#[test]
fn slices_and_arithmetic() {
    let mut case = Case::new(9);
    let (x, per_row, vector) =
        (case.input(60, 1.0, 2.0), case.input(1, 1.0, 2.0), case.numbers(21, 1.0, 2.0));
    let b = &mut case.builder;
    let [first, _, last] = b.split(x, [7, 6, 7]);
    let (product, scaled) = (b.mul(first, last), b.mul_vector(first, vector.clone()));
    let (shifted, moved) = (b.add(product, per_row), b.add_vector(scaled, vector));
    let sum = b.add(shifted, moved);
    let y = b.mul(sum, per_row);
    case.check("arithmetic", y, 0.0);
}

#[test]
fn routers_weigh_and_break_ties_as_the_reference_does() {
    for gating in [Gating::Softmax, Gating::Sigmoid] {
        for (biased, normalise, spread) in [(false, false, 3.0), (true, true, 3.0), (false, true, 0.0)] {
            let mut case = Case::new(20);
            let (logits, x) = (case.input(37, -spread, spread), case.input(8, 1.0, 2.0));
            let choice_bias = biased.then(|| case.numbers(37, -0.1, 0.1));
            let routing =
                case.builder.route(logits, Route { top_k: 11, gating, choice_bias, normalise, scale: 2.5 });
            let experts =
                Tensor::from_f32("experts", vec![8, 5, 37], &case.numbers(8 * 5 * 37, 0.0, 1.0)).unwrap();
            let y = case.builder.expert_matmul(x, routing, experts.into());
            let y = case.builder.combine(y, routing);
            case.check(&format!("{gating:?}"), y, TOLERANCE);
        }
    }
}

#[test]
fn a_nan_survives_quantising_and_is_traced_to_its_layer_and_span() {
    let mut table = [1.0; 64];
    table[40] = -1.0;
    let mut b = Builder::default();
    let x = b.embed(Tensor::from_f32("table", vec![32, 2], &table).unwrap());
    b.begin_stage(Stage::Layer(0), x);
    let x = b.unary(x, Unary::ReluSquared);
    b.begin_stage(Stage::Layer(1), x);
    // 0 / 0 in the one place where token 1 is negative.
    let x = b.norm(x, Norm { kind: NormKind::L2, group: 1, epsilon: 0.0, weight: None, bias: None });
    let x = b.matmul(
        x,
        Tensor::from_bytes("weight", WeightType::Q8_0, vec![32, 4], vec![0x21; 4 * 34]).unwrap().into(),
    );
    b.begin_stage(Stage::Output, x);
    let y = b.unary(x, Unary::Tanh);
    let graph = b.finish(y).unwrap();

    let spans = vec![span(&graph, 0, 0, 0, 2), span(&graph, 1, 2, 0, 2)];
    let batch = Batch { tokens: vec![0, 0, 0, 1], spans, outputs: vec![1, 3] };
    let cpus = Cpu::every_isa();
    for device in cpus.iter().map(|cpu| cpu as &dyn Backend).chain([&Reference as &dyn Backend]) {
        let mut plan = device.compile(&graph, &PlanOptions::default()).unwrap();
        let output = plan.step(&batch).unwrap();
        assert_eq!(output.non_finite, [None, Some(Stage::Layer(1))], "{}", device.description());
        assert!(output.logits[..4].iter().all(|logit| logit.is_finite()));
    }
}
