use guanaco_check::{CaseBuilder, Outputs, WorkloadBuilder};
use guanaco_cpu::Cpu;
use guanaco_graph::{
    Backend, Builder, ExpertGroups, Gate, Gating, NgramHash, Norm, NormKind, Pairing, PlanOptions,
    Reference, Rope, Route, Stage, Unary,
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
        SignedSqrt(0.1),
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
        for (head_size, pairs, lag) in [(64, 32, 0), (40, 5, 3)] {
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
                        lag,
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
fn a_factor_for_each_run_and_a_long_chain() {
    check("runs", 9, 0.0, |case| {
        let first = case.input(60, 1.0, 2.0);
        let mut x = first;
        for runs in [1, 2, 3, 4, 5, 20, 30, 60] {
            let b = case.input(runs, 1.0, 2.0);
            x = case.graph.mul(x, b);
            x = case.graph.add(x, b);
        }
        case.graph.add(x, first)
    });
}

#[test]
fn gathers_that_copy_fill_stride_and_shuffle() {
    check("gather", 9, 0.0, |case| {
        let from = [40, 1, 23].map(|width| case.input(width, -1.0, 1.0));
        let progressions = (3..60)
            .chain([40; 5])
            .chain((0..64).step_by(3))
            .chain((0..64).rev());
        case.graph.gather(
            &from,
            progressions.chain((0..64).map(|index| index * index % 61)),
        )
    });
}

#[test]
fn sums() {
    for (len, count, groups) in [(1, 37, 3), (1, 1, 2), (35, 4, 1), (3, 2, 5)] {
        check(&format!("{count} runs of {len}"), 9, TOLERANCE, |case| {
            let x = case.input(len * count * groups, 0.0, 1.0);
            case.graph.sum(x, len, count)
        });
    }
}

#[test]
fn hadamard() {
    for block in [1, 2, 4, 8, 16, 32, 256] {
        check(&format!("blocks of {block}"), 5, TOLERANCE, |case| {
            let x = case.input(3 * block, -1.0, 1.0);
            case.graph.hadamard(x, block)
        });
    }
}

#[test]
fn a_matmul_for_each_head() {
    check("heads", 20, 1e-5, |case| {
        let (x, matrix) = (
            case.exact_input(128 * 32, 1.0),
            case.weight(WeightType::Q8_0, &[32, 5, 128]),
        );
        case.graph.head_matmul(x, matrix.into())
    });
}

#[test]
fn ngram_rows_are_read_in_place_and_count_as_no_weight() {
    let hash = NgramHash {
        multipliers: [23_703_573_157_769, -77, i64::MAX].into(),
        heads: [[0, 11], [11, 13], [24, 17], [41, 19]].into(),
        separator: 4,
    };
    let build = |case: &mut CaseBuilder| {
        let (x, table) = (
            case.input(1, 1.0, 2.0),
            case.weight(WeightType::Q8_0, &[32, 60]),
        );
        let rows = case.graph.embed_ngrams(table, hash.clone());
        case.graph.concat(&[x, rows])
    };
    check("n-grams", 30, 0.0, build);

    let cpu = Cpu::every_isa()[0];
    let mut case = CaseBuilder::new(&cpu, 1);
    let (result, embeddings) = (build(&mut case), case.vocab_size * size_of::<f32>());
    let footprint = cpu.footprint(&case.graph.finish(result).unwrap(), &case.options);
    assert_eq!(footprint.unwrap().weights, embeddings as u64);
}

#[test]
fn routers_weigh_and_break_ties_as_the_reference_does() {
    for gating in [Gating::Softmax, Gating::Sigmoid] {
        let best = |used, ranked_by| {
            Some(ExpertGroups {
                count: 6,
                used,
                ranked_by,
            })
        };
        for (biased, normalise, spread, groups) in [
            (false, false, 3.0, None),
            (true, true, 3.0, None),
            (false, true, 0.0, None),
            (true, true, 3.0, best(2, 2)),
            (false, false, 3.0, best(3, 1)),
            (false, true, 0.0, best(2, 2)),
        ] {
            check(&format!("{gating:?}"), 20, TOLERANCE, |case| {
                let (logits, x) = (case.input(42, -spread, spread), case.input(8, 1.0, 2.0));
                let choice_bias = biased.then(|| case.vector(42, -0.1, 0.1));
                let routing = case.graph.route(
                    logits,
                    Route {
                        top_k: 11,
                        gating,
                        choice_bias,
                        normalise,
                        scale: 2.5,
                        groups,
                    },
                );
                let experts = Tensor::from_f32(
                    "experts",
                    vec![8, 5, 42],
                    &case.vector(8 * 5 * 42, 0.0, 1.0),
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
