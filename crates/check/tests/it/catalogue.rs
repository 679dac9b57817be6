use std::collections::BTreeSet;

use guanaco_check::{Case, Outcome, Tier, cases, perf_cases};
use guanaco_graph::{
    Attention, Binary, Gate, Gating, Lookup, Norm, NormKind, Op, Pairing, Recurrence, Reference,
    Rope, Route, Unary,
};
use guanaco_quant::WeightType;

fn names(cases: &[Case]) -> BTreeSet<String> {
    cases.iter().map(Case::to_string).collect()
}

fn parameter<'a>(case: &'a Case, name: &str) -> Option<&'a str> {
    case.parameters
        .split(' ')
        .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

fn numbers(cases: &[Case], op: &str, name: &str) -> BTreeSet<usize> {
    let values = cases
        .iter()
        .filter(|case| case.op == op)
        .filter_map(|case| parameter(case, name));
    values
        .filter_map(|value| value.split('/').next()?.parse().ok())
        .collect()
}

#[test]
fn every_case_has_a_name_of_its_own() {
    for list in [cases(Tier::Full, 0), cases(Tier::Smoke, 0), perf_cases(0)] {
        let mut seen = BTreeSet::new();
        for case in &list {
            // `-o` takes a list of them.
            assert!(
                seen.insert(case.to_string()) && !case.parameters.contains(','),
                "{case}"
            );
        }
    }
}

#[test]
fn the_full_tier_reaches_the_sizes_that_break_kernels() {
    let full = cases(Tier::Full, 0);
    assert!(full.len() > 3000);
    let lengths = BTreeSet::from([1, 2, 7, 8, 9, 16, 509, 513, 4096]);
    for op in full
        .iter()
        .map(|case| case.op)
        .filter(|&op| op != "Chain")
        .collect::<BTreeSet<_>>()
    {
        assert!(numbers(&full, op, "tokens").is_superset(&lengths), "{op}");
    }
    for op in ["Route", "TopK", "ExpertMatMul", "Combine"] {
        assert!(
            numbers(&full, op, "top_k").is_superset(&(1..=32).collect()),
            "{op}"
        );
    }
    assert!(numbers(&full, "ExpertMatMul", "experts").contains(&512));
    assert!(numbers(&full, "TopK", "top_k").contains(&262_144));
    assert!(numbers(&full, "Attention", "head").is_superset(&[64, 80, 96, 128, 256, 512].into()));
}

#[test]
fn any_quick_tier_has_every_op_and_type_with_one_token_and_with_many() {
    let full = cases(Tier::Full, 0);
    let ops: BTreeSet<_> = full.iter().map(|case| case.op).collect();
    for seed in 0..3 {
        let quick = cases(Tier::Quick, seed);
        assert!(
            names(&quick).is_subset(&names(&full)) && quick.len() < 600,
            "{}",
            quick.len()
        );
        assert_eq!(names(&quick), names(&cases(Tier::Quick, seed)));
        assert_ne!(names(&quick), names(&cases(Tier::Quick, seed + 1)));
        let has_both = |cases: &[Case], op| {
            let tokens = numbers(cases, op, "tokens");
            tokens.contains(&1) && tokens.last() > Some(&32)
        };
        assert!(ops.iter().all(|op| has_both(&quick, op)));
        for ty in WeightType::ALL {
            let mut typed = quick.clone();
            typed.retain(|case| parameter(case, "type") == Some(ty.name()));
            assert!(
                ["Embed", "MatMul", "ExpertMatMul"]
                    .iter()
                    .all(|op| has_both(&typed, op)),
                "{ty}"
            );
        }
    }
}

#[test]
fn a_case_contains_the_op_that_it_is_named_for() {
    for case in cases(Tier::Quick, 0)
        .iter()
        .chain(&cases(Tier::Smoke, 0))
        // Shortlists are the top-k of a step's logits, and no node of its graph.
        .filter(|case| case.op != "Chain" && !case.parameters.contains("steps=shortlists"))
    {
        let Outcome::Ok((graph, _)) = case.graph(&Reference) else {
            panic!("{case} has no graph")
        };
        assert!(
            graph.nodes().iter().any(|node| node.op.name() == case.op),
            "{case}"
        );
    }
}

#[test]
fn every_op_and_every_variant_of_one_has_a_case_in_the_quick_tier() {
    let mut ops = vec![];
    for case in cases(Tier::Quick, 0) {
        let Outcome::Ok((graph, _)) = case.graph(&Reference) else {
            panic!("{case} has no graph")
        };
        ops.extend(graph.nodes().iter().map(|node| node.op.clone()));
    }
    // The patterns also form a `match`, so this does not compile until a new op is listed here,
    // and then fails until the op has a case.
    macro_rules! assert_covered {
        ($($pattern:pat,)*) => {
            for op in &ops {
                match op {
                    $($pattern => {})*
                    Op::Import { .. } => panic!("only a graph that is split among devices has imports"),
                }
            }
            $(assert!(ops.iter().any(|op| matches!(op, $pattern)), "no case has {}", stringify!($pattern));)*
        };
    }
    assert_covered! {
        Op::Embed { by: Lookup::Token, .. },
        Op::Embed { by: Lookup::Position, .. },
        Op::Embed { by: Lookup::Segment { .. }, .. },
        Op::Embed { by: Lookup::Period { .. }, .. },
        Op::EmbedNgrams { .. },
        Op::MatMul { .. },
        Op::Norm { norm: Norm { kind: NormKind::Rms, .. }, .. },
        Op::Norm { norm: Norm { kind: NormKind::Layer, .. }, .. },
        Op::Norm { norm: Norm { kind: NormKind::L2, .. }, .. },
        Op::Rope { rope: Rope { pairing: Pairing::Adjacent, .. }, .. },
        Op::Rope { rope: Rope { pairing: Pairing::Halves, .. }, .. },
        Op::Attention(Attention { latent_query: Some(_), .. }),
        Op::Attention(Attention { picks: Some(_), .. }),
        Op::Attention(_),
        Op::PickBlocks(_),
        Op::RouteAll { .. },
        Op::Route { route: Route { groups: Some(_), .. }, .. },
        Op::Route { route: Route { gating: Gating::Softmax, .. }, .. },
        Op::Route { route: Route { gating: Gating::Sigmoid, .. }, .. },
        Op::Route { route: Route { gating: Gating::None, .. }, .. },
        Op::ExpertMatMul { .. },
        Op::Combine { .. },
        Op::Recurrent { recurrence: Recurrence::CausalConv(_), .. },
        Op::Recurrent { recurrence: Recurrence::SsmScan(_), .. },
        Op::Recurrent { recurrence: Recurrence::DeltaNet(_), .. },
        Op::Recurrent { recurrence: Recurrence::Wkv(_), .. },
        Op::Slice { .. },
        Op::Gather { .. },
        Op::Sum { .. },
        Op::Hadamard { .. },
        Op::Unary { function: Unary::SignedSqrt(_), .. },
        Op::Unary { function: Unary::Scale(_), .. },
        Op::Unary { function: Unary::Silu, .. },
        Op::Unary { function: Unary::Gelu, .. },
        Op::Unary { function: Unary::GeluErf, .. },
        Op::Unary { function: Unary::ReluSquared, .. },
        Op::Unary { function: Unary::Sigmoid, .. },
        Op::Unary { function: Unary::Tanh, .. },
        Op::Unary { function: Unary::Exp, .. },
        Op::Unary { function: Unary::Softplus, .. },
        Op::Unary { function: Unary::Softcap(_), .. },
        Op::Binary { function: Binary::Add, .. },
        Op::Binary { function: Binary::Mul, .. },
        Op::WithVector { function: Binary::Add, .. },
        Op::WithVector { function: Binary::Mul, .. },
        Op::Gated { function: Gate::Plain(_), .. },
        Op::Gated { function: Gate::Clamped { .. }, .. },
        Op::SelectOutputs { .. },
    }
}
