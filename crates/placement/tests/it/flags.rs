//! What the user asks for is done, and is no fallback. What a device refuses is one.

use std::sync::Arc;

use guanaco_graph::{Builder, Node, Op, Stage};
use guanaco_placement::{Layers, Override, PlacementOptions};
use guanaco_quant::Tensor;

use crate::support::*;

#[track_caller]
fn on<const N: usize>(names: [&'static str; N], options: PlacementOptions) -> String {
    let report = place(&model(8), &devices(names.map(StandIn::roomy), options)).unwrap();
    assert_eq!(report.fallbacks, []);
    outline(&report)
}

#[test]
fn layers_are_counted_from_the_output_head_and_a_cache_stays_with_its_writer() {
    let last = |count| {
        on(
            ["A"],
            PlacementOptions {
                layers: Layers::Count(count),
                ..PlacementOptions::default()
            },
        )
    };
    assert_eq!(
        [0, 1, 2, 3, 5, 99].map(last),
        [
            "C C C C C C",
            "C C C C C A",
            "C C C C AC A",
            "C C C A A A",
            "A A A A A A",
            "A A A A A A"
        ]
    );
}

#[test]
fn experts_take_what_finishes_them_and_the_table_to_the_cpu() {
    let options = PlacementOptions {
        cpu_experts: 2,
        ..PlacementOptions::default()
    };
    assert_eq!(on(["A"], options.clone()), "C AC AC A A A");
    let devices = devices([StandIn::roomy("A")], options);
    let report = place(&model(8), &devices).unwrap();
    assert_eq!(
        report.stages[1].parts[1].ops,
        ["ExpertMatMul", "ExpertMatMul", "Gated", "Combine"]
    );
    assert_eq!(
        report.stages[1].parts[1].weights,
        (2 * 8 * WIDTH * WIDTH * 4) as u64
    );
    assert_eq!(outline(&place(&model(0), &devices).unwrap()), "A A A A A A");
}

#[test]
fn the_first_override_that_matches_counts() {
    let rules = [
        (r"blk\.0\..*exps", 0),
        (r"blk\.[01]\..*exps", 1),
        ("nothing", 1),
    ];
    let overrides = rules
        .map(|(pattern, device)| Override::new(pattern, device).unwrap())
        .into();
    let report = place(
        &model(8),
        &devices(
            [StandIn::roomy("A")],
            PlacementOptions {
                overrides,
                ..PlacementOptions::default()
            },
        ),
    )
    .unwrap();
    assert_eq!(
        (outline(&report), report.unmatched),
        ("C A AC A A A".into(), vec!["nothing".into()])
    );
    assert!(
        Override::new("(", 0)
            .unwrap_err()
            .to_string()
            .contains("not a regular expression")
    );
}

#[test]
fn layers_are_shared_out_as_asked_or_by_free_memory() {
    let split = |parts: &[f64]| {
        on(
            ["A", "B"],
            PlacementOptions {
                split: parts.into(),
                ..PlacementOptions::default()
            },
        )
    };
    assert_eq!(split(&[2.0, 3.0]), "A A A B B B");
    assert_eq!(split(&[0.0, 1.0]), "B B B B B B");
    assert_eq!(split(&[1.0]), "A A A A A A");
    let unequal = devices(
        [StandIn::new("A", 1 << 20), StandIn::new("B", 3 << 20)],
        PlacementOptions::default(),
    );
    assert_eq!(outline(&place(&model(8), &unequal).unwrap()), "A A B B B B");
}

fn refusing(refuses: fn(&Node) -> bool) -> (String, Vec<String>) {
    let device = StandIn {
        refuses: Arc::new(move |node, _| refuses(node)),
        ..StandIn::roomy("A")
    };
    let report = place(&model(8), &devices([device], PlacementOptions::default())).unwrap();
    (outline(&report), fallbacks(&report))
}

#[test]
fn like_refusals_are_one_fallback() {
    let (outline, fallbacks) = refusing(|node| {
        matches!(node.op, Op::ExpertMatMul { .. }) && node.stage != Stage::Layer(2)
    });
    assert_eq!(outline, "A AC AC A AC A");
    assert_eq!(
        fallbacks,
        [
            "the CPU runs 6 ExpertMatMul of layers 0-1, 3 (192.0 KiB of weights): A refuses it: no kernel"
        ]
    );
}

#[test]
fn a_refused_reader_takes_its_whole_cache_to_the_cpu() {
    let (outline, fallbacks) =
        refusing(|node| matches!(node.op, Op::Attention(_)) && node.stage == Stage::Layer(3));
    assert_eq!((&*outline, fallbacks.len()), ("A A A AC AC A", 1));
}

#[test]
fn a_matmul_per_head_is_no_expert() {
    let ones = |name: &str, dims: &[usize]| {
        Tensor::from_f32(name, dims.into(), &vec![1.0; dims.iter().product()]).unwrap()
    };
    let mut ops = Builder::default();
    let x = ops.embed(ones("token_embd.weight", &[WIDTH, 10]));
    ops.begin_stage(Stage::Layer(0), x);
    let x = ops.head_matmul(x, ones("blk.0.attn_v_b.weight", &[WIDTH / 2, 8, 2]).into());
    ops.begin_stage(Stage::Output, x);
    let logits = ops.matmul(x, ones("output.weight", &[16, 10]).into());
    let options = PlacementOptions {
        cpu_experts: usize::MAX,
        ..PlacementOptions::default()
    };
    let devices = devices([StandIn::roomy("A")], options);
    let report = place(&ops.finish(logits).unwrap(), &devices).unwrap();
    assert_eq!(outline(&report), "A A A");
}
