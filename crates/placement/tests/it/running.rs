//! However a model is partitioned, it gives the same bits and keeps the same state.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, mpsc};

use guanaco_graph::*;
use guanaco_placement::{Placement, PlacementOptions};

use crate::support::*;

/// Two devices, each of which leaves about a third of its nodes to the CPU.
fn scattered(graph: &Graph, seed: usize) -> Box<dyn Plan> {
    let refuses: Refuse = Arc::new(move |_, index| {
        BuildHasherDefault::<DefaultHasher>::default()
            .hash_one((seed, index))
            .is_multiple_of(3)
    });
    let devices = devices(
        ["A", "B"].map(|name| StandIn {
            refuses: refuses.clone(),
            ..StandIn::roomy(name)
        }),
        PlacementOptions::default(),
    );
    Placement::new(graph, &devices, &needs(64))
        .unwrap()
        .load()
        .unwrap()
}

/// Two sequences, with the pages and recurrent states `first` and `first + 1`.
fn batch(tokens: [u32; 5], position: usize, outputs: &[usize], first: u32) -> Batch {
    let spans = [(0..3, first), (3..5, first + 1)].map(|(rows, number)| Span {
        position: position * rows.len(),
        rows,
        tables: vec![
            PageTable {
                skipped: 0,
                pages: vec![number]
            };
            2
        ],
        state_index: number,
        history: vec![],
    });
    Batch::new(tokens.into(), spans.into(), outputs.into())
}

/// The bits of each output, where the first NaN was, and the weights that were multiplied.
fn run(
    plan: &mut dyn Plan,
    batch: &Batch,
    kinds: &[OutputKind],
) -> (Vec<Vec<u32>>, Vec<Option<Stage>>, Vec<String>) {
    let (sender, seen) = mpsc::channel();
    plan.hook_activations(Arc::new(move |weight, _, _| {
        sender.send(weight.name().into()).unwrap()
    }))
    .unwrap();
    let output = plan
        .step(&Batch {
            output_kinds: kinds.into(),
            ..batch.clone()
        })
        .unwrap();
    let bits = output
        .values
        .iter()
        .map(|rows| rows.iter().map(|value| value.to_bits()).collect());
    (
        bits.collect(),
        output.non_finite.into(),
        seen.try_iter().collect(),
    )
}

/// Copies the first sequence's state and the second's, three positions of each.
fn transplant(graph: &Graph, from: &mut dyn Plan, to: &mut dyn Plan) {
    for (number, positions) in [(0, 3), (1, 2)] {
        for (pool, position) in
            (0..2).flat_map(|pool| (0..positions).map(move |position| (pool, position)))
        {
            let mut values = vec![0.0; graph.position_width(pool)];
            from.read_position(pool, number, position, &mut values)
                .unwrap();
            to.write_position(pool, number, position, &values).unwrap();
        }
        let mut values = vec![0.0; graph.states().iter().sum()];
        from.read_recurrent(number, &mut values).unwrap();
        to.write_recurrent(number, &values).unwrap();
    }
}

#[test]
fn any_partition_gives_the_whole_models_results() {
    let graph = model(4);
    let steps = [
        (
            batch([1, 2, 3, 4, 5], 0, &[0, 2, 4], 0),
            &[OutputKind::Layer(1), OutputKind::Logits][..],
        ),
        (
            batch([6, 7, 8, 9, 10], 1, &[], 0),
            &[OutputKind::Logits][..],
        ),
        (
            batch([11, 12, 13, 14, 15], 2, &[1, 3], 0),
            &[OutputKind::Hidden, OutputKind::Layer(1)][..],
        ),
        (
            batch([16, 17, 18, SPOILT_TOKEN, 19], 3, &[2], 0),
            &[OutputKind::Logits][..],
        ),
    ];
    let mut whole = Reference.compile(&graph, &needs(64).options).unwrap();
    let expected = steps
        .each_ref()
        .map(|(batch, kinds)| run(whole.as_mut(), batch, kinds));
    assert_eq!(expected[3].1, [None, Some(Stage::Embedding)]);
    for seed in 0..40 {
        let mut plan = scattered(&graph, seed);
        assert!(
            steps
                .each_ref()
                .map(|(batch, kinds)| run(plan.as_mut(), batch, kinds))
                == expected,
            "seed {seed}"
        );
        assert_eq!(
            (plan.page_bytes(0), plan.recurrent_bytes()),
            (whole.page_bytes(0), whole.recurrent_bytes())
        );
    }
}

#[test]
fn state_moves_between_placements_and_between_pages() {
    let (graph, start) = (model(4), batch([1, 2, 3, 4, 5], 0, &[], 0));
    let next = |first| batch([6, 7, 8, 9, 10], 1, &[2, 4], first);
    let mut whole = Reference.compile(&graph, &needs(64).options).unwrap();
    whole.step(&start).unwrap();
    let expected = run(whole.as_mut(), &next(0), &[OutputKind::Logits][..]);
    for seed in 0..10 {
        let (mut first, mut second) = (scattered(&graph, seed), scattered(&graph, seed + 100));
        first.step(&start).unwrap();
        transplant(&graph, first.as_mut(), second.as_mut());
        for number in 0..2 {
            (0..2).for_each(|pool| second.copy_page(pool, number, number + 2).unwrap());
            second.copy_recurrent(number, number + 2).unwrap();
        }
        assert!(
            run(second.as_mut(), &next(2), &[OutputKind::Logits][..]) == expected,
            "seed {seed}"
        );
    }
}

#[test]
fn ports_are_used_again_and_a_cache_cannot_be_split() {
    let graph = model(4);
    let owners = |is_moved: fn(&Node) -> bool| {
        graph
            .nodes()
            .iter()
            .map(|node| usize::from(is_moved(node)))
            .collect::<Vec<_>>()
    };
    let partition = graph
        .partition(&owners(|node| matches!(node.op, Op::ExpertMatMul { .. })))
        .unwrap();
    // Each output keeps its port to the end.
    assert!(
        partition.order.len() > 2 * LAYERS && partition.ports <= 4 + graph.outputs().len(),
        "{}",
        partition.ports
    );
    let error = graph
        .partition(&owners(|node| node.stage == Stage::Layer(3)))
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "Attention in layer 3: its KV cache is on another device"
    );
}
