//! However a step is cut into submissions, its results are the same bits.

use guanaco_gpu::{Capabilities, Gpu};
use guanaco_graph::{Backend, Batch, CacheType, Graph, PAGE_TOKENS, PlanOptions, Reference};

use crate::device;
use crate::small_bindings::{VOCAB_SIZE, model, numbers, span};

/// Past the first two segments of attention's context.
const DEPTH: usize = 8300;

/// The logits of a step that goes on from a deep context, and how many submissions it took.
fn step(backend: &dyn Backend, graph: &Graph) -> (Vec<f32>, u64) {
    let options = PlanOptions {
        key_type: CacheType::F32,
        value_type: CacheType::F32,
        max_tokens: 128,
        guarded: true,
        ..Default::default()
    };
    let mut plan = backend.compile(graph, &options).unwrap();
    let deep: Vec<u32> = (3..3 + (DEPTH + 40).div_ceil(PAGE_TOKENS) as u32)
        .rev()
        .collect();
    let (stored, width) = (numbers(2048), graph.position_width(0));
    for position in 0..DEPTH {
        let values = &stored[position * 7 % (2048 - width)..][..width];
        plan.write_position(
            0,
            deep[position / PAGE_TOKENS],
            position % PAGE_TOKENS,
            values,
        )
        .unwrap();
    }
    let mut spans = vec![
        span(0..39, &deep, 1),
        span(39..40, &[1], 2),
        span(40..110, &[2, 0], 0),
    ];
    spans[0].position = DEPTH;
    plan.write_recurrent(1, &numbers(graph.states()[0]))
        .unwrap();
    let tokens = (0..110)
        .map(|index| index * 977 % VOCAB_SIZE as u32)
        .collect();
    let batch = Batch::new(tokens, spans, (0..110).step_by(5).chain([109]).collect());
    let logits = plan.step(&batch).unwrap().values[0].to_vec();
    (
        logits,
        plan.traffic().map_or(0, |traffic| traffic.submissions),
    )
}

#[test]
#[ignore = "needs a device"]
fn a_tiny_budget_changes_no_bit() {
    let graph = model();
    let with_budget = |flops| {
        let gpu = Gpu::new(device().with_submission_flops(flops));
        let capabilities = Capabilities {
            coopmat_size: None,
            int8_dot: false,
            ..gpu.capabilities()
        };
        step(&gpu.with_capabilities(capabilities), &graph)
    };
    let ((whole, submissions), (expected, _)) = (with_budget(u64::MAX), step(&Reference, &graph));
    assert_eq!((submissions, whole.len()), (1, expected.len()));
    assert!(
        whole
            .iter()
            .zip(expected)
            .all(|(actual, expected)| (actual - expected).abs() < 1e-5)
    );
    for (flops, least) in [(30_000_000, 5), (1, 1000)] {
        let (cut, submissions) = with_budget(flops);
        assert!(submissions >= least, "{submissions} submissions");
        assert!(cut == whole, "a budget of {flops} changes the logits");
    }
}
