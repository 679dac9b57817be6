//! What comes back from a step that keeps its logits on the device.

use guanaco_gpu::Gpu;
use guanaco_graph::{Backend, Batch, DeviceKind, OutputKind, Plan, PlanOptions, SHORTLIST_WIDTH};

use crate::model::{batch, eight_billion};
use crate::recorder::{GIB, Recorder};

fn gpu() -> Gpu<Recorder> {
    Gpu::new(Recorder::new(DeviceKind::Discrete, 24 * GIB))
}

/// The dispatches and the downloaded bytes of `work`.
fn traffic(plan: &mut dyn Plan, work: impl FnOnce(&mut dyn Plan)) -> [u64; 2] {
    let before = plan.traffic().unwrap();
    work(plan);
    let after = plan.traffic().unwrap();
    [
        after.dispatches - before.dispatches,
        after.downloaded_bytes - before.downloaded_bytes,
    ]
}

#[test]
fn a_token_reads_back_one_kibibyte_for_two_more_dispatches() {
    let graph = eight_billion(None);
    let mut plan = gpu().compile(&graph, &PlanOptions::default()).unwrap();
    let (whole, mut row) = (batch(&graph, &[(0, 1)], 1), vec![0.0; graph.logit_count()]);
    let row_bytes = size_of_val(&row[..]) as u64;
    let [dispatches, bytes] = traffic(&mut *plan, |plan| drop(plan.step(&whole).unwrap()));
    assert_eq!(bytes, row_bytes + 4);
    assert!(plan.read_logits(0, &mut row).is_err());

    let short = Batch {
        wants_shortlists: true,
        ..whole
    };
    assert_eq!(
        traffic(&mut *plan, |plan| drop(plan.step(&short).unwrap())),
        [dispatches + 2, 1028]
    );
    assert_eq!(
        traffic(&mut *plan, |plan| plan.read_logits(0, &mut row).unwrap()),
        [0, row_bytes]
    );
    assert!(plan.read_logits(1, &mut row).is_err() && plan.read_logits(0, &mut row[1..]).is_err());
}

#[test]
fn only_logits_that_the_device_holds_all_at_once_are_shortlisted() {
    let graph = eight_billion(None);
    let plan = gpu().compile(&graph, &PlanOptions::default()).unwrap();
    let can = |outputs| plan.can_shortlist(&batch(&graph, &[(0, 200)], outputs));
    assert_eq!([0, 1, 100, 200].map(can), [false, true, true, false]);
    let hidden = Batch {
        output_kinds: vec![OutputKind::Hidden],
        ..batch(&graph, &[(0, 1)], 1)
    };
    assert!(!plan.can_shortlist(&hidden));
}

#[test]
fn of_several_devices_the_one_with_the_logits_shortlists_them() {
    let graph = eight_billion(None);
    let last = graph.nodes().len() - 1;
    // The second device has the first layer's query, and later the output head.
    let owners: Vec<_> = (0..=last)
        .map(|node| usize::from(node == 1 || node == last))
        .collect();
    let partition = graph.partition(&owners).unwrap();
    let compile = |subgraph| gpu().compile(subgraph, &PlanOptions::default()).unwrap();
    let mut plans: Vec<_> = partition.subgraphs.iter().map(compile).collect();
    let batch = Batch {
        wants_shortlists: true,
        ..batch(&graph, &[(0, 2)], 2)
    };
    assert!(!plans[0].can_shortlist(&batch) && plans[1].can_shortlist(&batch));

    let mut ports = vec![vec![]; partition.ports];
    for &(device, section) in &partition.order {
        plans[device]
            .run_section(&batch, section, &mut ports)
            .unwrap();
    }
    let output = partition.outputs.collect(&batch, &mut ports, &[]);
    assert_eq!(output.values[0].len(), 2 * SHORTLIST_WIDTH);
    plans[1]
        .read_logits(1, &mut vec![0.0; graph.logit_count()])
        .unwrap();
}
