use guanaco_check::{Outputs, WorkloadBuilder};
use guanaco_cpu::Cpu;
use guanaco_graph::{
    Backend, Builder, Gate, Gating, Norm, NormKind, Pairing, PlanOptions, Reference, Rope, Route,
    Stage, Unary,
};
use guanaco_quant::{Tensor, WeightType};

use crate::check;

const TOLERANCE: f32 = 2e-6;

#[test]
fn unary_and_gated_functions() {
    use Unary::*;
    for function in [
        Scale(0.3),
        Silu,
        Gelu,
        GeluErf,
        ReluSquared,
        Sigmoid,
        Tanh,
        Exp,
        Softplus,
        Softcap(6.0),
    ] {
        for (low, high) in [(-1.0, 1.0), (-12.0, 12.0), (-80.0, 80.0), (-1.5, -0.5)] {
            check(
                &format!("{function:?} from {low} to {high}"),
                5,
                TOLERANCE,
                |case| {
                    let [x, up] = [(); 2].map(|()| case.input(35, low, high));
                    let (plain, gated) = (
                        case.graph.unary(x, function),
                        case.graph.gated(x, up, Gate::Plain(function)),
                    );
                    case.graph.add(plain, gated)
                },
            );
        }
    }
}

#[test]
fn softplus_keeps_small_step_sizes_exact() {
    check("softplus", 20, TOLERANCE, |case| {
        let x = case.input(1, -30.0, -5.0);
        case.graph.unary(x, Unary::Softplus)
    });
}

#[test]
fn norms() {
    for kind in [NormKind::Rms, NormKind::Layer, NormKind::L2] {
        for (group, parameters) in [(120, 120), (24, 24), (40, 120), (8, 0)] {
            check(&format!("{kind:?} over {group}"), 9, TOLERANCE, |case| {
                let x = case.input(120, -1.0, 3.0);
                let [weight, bias] =
                    [(); 2].map(|()| (parameters > 0).then(|| case.vector(parameters, -1.0, 2.0)));
                case.graph.norm(
                    x,
                    Norm {
                        kind,
                        group,
                        epsilon: 0.1,
                        weight,
                        bias,
                    },
                )
            });
        }
    }
}

#[test]
fn rope() {
    for pairing in [Pairing::Adjacent, Pairing::Halves] {
        for (head_size, pairs) in [(64, 32), (40, 5)] {
            check(&format!("{pairing:?}"), 100, TOLERANCE, |case| {
                let (x, frequencies) = (
                    case.input(3 * head_size, -1.0, 1.0),
                    case.vector(pairs, 0.0, 1.0),
                );
                case.graph.rope(
                    x,
                    Rope {
                        head_size,
                        pairing,
                        frequencies,
                        magnitude: 1.3,
                        lag: 0,
                    },
                )
            });
        }
    }
}

#[test]
fn slices_and_arithmetic() {
    check("arithmetic", 9, 0.0, |case| {
        let (x, per_row, vector) = (
            case.input(60, 1.0, 2.0),
            case.input(1, 1.0, 2.0),
            case.vector(21, 1.0, 2.0),
        );
        let b = &mut case.graph;
        let [first, _, last] = b.split(x, [7, 6, 7]);
        let (product, scaled) = (b.mul(first, last), b.mul_vector(first, vector.clone()));
        let (shifted, moved) = (b.add(product, per_row), b.add_vector(scaled, vector));
        let sum = b.add(shifted, moved);
        b.mul(sum, per_row)
    });
}

#[test]
fn routers_weigh_and_break_ties_as_the_reference_does() {
    for gating in [Gating::Softmax, Gating::Sigmoid] {
        for (biased, normalise, spread) in
            [(false, false, 3.0), (true, true, 3.0), (false, true, 0.0)]
        {
            check(&format!("{gating:?}"), 20, TOLERANCE, |case| {
                let (logits, x) = (case.input(37, -spread, spread), case.input(8, 1.0, 2.0));
                let choice_bias = biased.then(|| case.vector(37, -0.1, 0.1));
                let routing = case.graph.route(
                    logits,
                    Route {
                        top_k: 11,
                        gating,
                        choice_bias,
                        normalise,
                        scale: 2.5,
                        groups: None,
                    },
                );
                let experts = Tensor::from_f32(
                    "experts",
                    vec![8, 5, 37],
                    &case.vector(8 * 5 * 37, 0.0, 1.0),
                )
                .unwrap();
                let y = case.graph.expert_matmul(x, routing, experts.into());
                case.graph.combine(y, routing)
            });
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
    let x = b.norm(
        x,
        Norm {
            kind: NormKind::L2,
            group: 1,
            epsilon: 0.0,
            weight: None,
            bias: None,
        },
    );
    let x = b.matmul(
        x,
        Tensor::from_bytes("weight", WeightType::Q8_0, vec![32, 4], vec![0x21; 4 * 34])
            .unwrap()
            .into(),
    );
    b.begin_stage(Stage::Output, x);
    let y = b.unary(x, Unary::Tanh);
    let graph = b.finish(y).unwrap();

    let batch = WorkloadBuilder::for_graph(&graph)
        .batch_of(&[(0, &[0, 0], Outputs::Last), (1, &[0, 1], Outputs::Last)]);
    let cpus = Cpu::every_isa();
    for device in cpus
        .iter()
        .map(|cpu| cpu as &dyn Backend)
        .chain([&Reference as &dyn Backend])
    {
        let mut plan = device.compile(&graph, &PlanOptions::default()).unwrap();
        let output = plan.step(&batch).unwrap();
        assert_eq!(
            output.non_finite,
            [None, Some(Stage::Layer(1))],
            "{}",
            device.description()
        );
        assert!(output.values[0][..4].iter().all(|logit| logit.is_finite()));
    }
}
