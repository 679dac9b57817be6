use guanaco_check::CaseBuilder;
use guanaco_cpu::Cpu;
use guanaco_graph::{Backend, Gate, Gating, Matrix, PlanOptions, Route, Unary, Value};
use guanaco_quant::WeightType;

use crate::check;

/// Float sums are in f32, and the tighter bound on integer ones is lost in cancellation.
const TOLERANCE: f32 = 2e-5;

fn routing(case: &mut CaseBuilder, experts: usize, top_k: usize) -> Value {
    let logits = case.input(experts, -3.0, 3.0);
    let route = Route {
        top_k,
        gating: Gating::Softmax,
        choice_bias: None,
        normalise: true,
        scale: 1.0,
        groups: None,
    };
    case.graph.route(logits, route)
}

#[test]
fn every_type_multiplies() {
    for &ty in WeightType::ALL {
        // Longer than a panel, and not a multiple of anything but the block. The rows fill a wide
        // tile and a part.
        let cols = 1500usize.next_multiple_of(ty.block_values()) + ty.block_values();
        check(ty.name(), 15, TOLERANCE, |case| {
            let (x, weight) = (
                case.extreme_input(cols),
                case.extreme_weight(ty, &[cols, 37]),
            );
            case.graph.matmul(x, weight.into())
        });
    }
}

#[test]
fn every_type_serves_as_experts_and_as_a_tied_embedding() {
    for &ty in WeightType::ALL {
        check(ty.name(), 9, TOLERANCE, |case| {
            let (x, routing) = (case.extreme_input(256), routing(case, 5, 3));
            let (scale, bias) = (
                Some(case.vector(5, 0.5, 2.0)),
                Some(case.vector(5 * 18, -1.0, 1.0)),
            );
            let matrix = Matrix {
                tensor: case.extreme_weight(ty, &[256, 18, 5]),
                scale,
                bias,
            };
            case.graph.expert_matmul(x, routing, matrix)
        });

        // The matmul is there to make the table a packed weight, and is scaled to nothing.
        check(ty.name(), 9, 0.0, |case| {
            let table = case.extreme_weight(ty, &[256, 256]);
            let x = case.graph.embed(table.clone());
            let nothing = case.graph.matmul(
                x,
                Matrix {
                    tensor: table,
                    scale: Some([0.0].into()),
                    bias: None,
                },
            );
            case.graph.add(x, nothing)
        });
    }
}

#[test]
fn any_top_k_routes_with_an_input_for_each_choice() {
    for (experts, top_k) in [(1, 1), (8, 1), (15, 9), (22, 22), (300, 7)] {
        check(
            &format!("top-{top_k} of {experts}"),
            40,
            TOLERANCE,
            |case| {
                let (x, routing) = (
                    case.extreme_input(32 * top_k),
                    routing(case, experts, top_k),
                );
                let weight = case.extreme_weight(WeightType::Q4_0, &[32, 17, experts]);
                let y = case.graph.expert_matmul(x, routing, weight.into());
                case.graph.combine(y, routing)
            },
        );
    }
}

#[test]
fn fused_and_gated_matmuls_of_mixed_types_span_many_strips_and_jobs() {
    for function in [
        Gate::Plain(Unary::Silu),
        Gate::Clamped {
            alpha: 1.702,
            limit: 7.0,
        },
    ] {
        check("gated", 300, TOLERANCE, |case| {
            let x = case.extreme_input(256);
            let [other, gate, up] =
                [WeightType::BF16, WeightType::Q6_K, WeightType::Q8_0].map(|ty| {
                    let tensor = case.extreme_weight(ty, &[256, 150]);
                    case.graph.matmul(
                        x,
                        Matrix {
                            tensor,
                            scale: Some([0.2].into()),
                            bias: None,
                        },
                    )
                });
            let y = case.graph.gated(gate, up, function);
            case.graph.add(y, other)
        });
    }
}

#[test]
fn activations_are_rounded_to_eight_bits() {
    for ty in [WeightType::Q8_0, WeightType::Q4_K] {
        // Rounding uniform numbers to 255 levels costs 4e-3.
        check(ty.name(), 8, 1e-2, |case| {
            let (x, weight) = (
                case.input(512, -1.0, 1.0),
                case.extreme_weight(ty, &[512, 64]),
            );
            case.graph.matmul(x, weight.into())
        });
    }
}

#[test]
fn running_from_the_mapping_is_reported() {
    let cpu = Cpu::every_isa()[0];
    let mut case = CaseBuilder::new(&cpu, 1);
    let (x, weight) = (
        case.extreme_input(32),
        case.extreme_weight(WeightType::Q8_0, &[32, 64]),
    );
    let y = case.graph.matmul(x, weight.into());
    let graph = case.graph.finish(y).unwrap();
    let fallbacks = |bytes| {
        let options = PlanOptions {
            weight_budget: Some(bytes),
            ..PlanOptions::default()
        };
        cpu.compile(&graph, &options).unwrap().fallbacks().to_vec()
    };
    assert_eq!(fallbacks(64 * 34), []);
    assert!(fallbacks(64 * 34 - 1)[0].what.contains("mapped file"));
}
