//! Steps are cut into submissions of bounded work.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use guanaco_gpu::Gpu;
use guanaco_graph::{
    Backend, Builder, DeviceError, DeviceKind, Graph, PlanOptions, Recurrence, Wkv,
};

use crate::model::{attention_only, batch, eight_billion, tensor};
use crate::recorder::{Dispatch, GIB, Recorder};

const GFLOP: u64 = 1_000_000_000;
const SEGMENT_POSITIONS: u64 = 4096;

/// The number after `const NAME = ` in the kernel.
fn constant(dispatch: &Dispatch, name: &str) -> u64 {
    let (_, rest) = dispatch
        .source
        .wgsl
        .split_once(&format!("const {name} = "))
        .unwrap();
    rest.split('u').next().unwrap().parse().unwrap()
}

/// The multiplications and additions of a prefill dispatch, by its kernel's own sizes and not by
/// our estimates.
fn flops(dispatch: &Dispatch, context: usize, tokens: usize) -> u64 {
    let workgroups: u64 = dispatch
        .launch
        .grid
        .iter()
        .map(|&size| u64::from(size))
        .product();
    let constant = |name| constant(dispatch, name);
    let each = match dispatch.source.name.split(' ').next().unwrap() {
        "matmul_tile" => 2 * constant("THREADS") * constant("TOKENS") * 32 * constant("GROUPS"),
        "matmul_tile_coopmat" => {
            2 * constant("TILE_OUTPUTS") * constant("TOKENS") * 32 * constant("GROUPS")
        }
        "attention" | "attention_coopmat" => {
            let upto = |segment: u32| (u64::from(segment) * SEGMENT_POSITIONS).min(context as u64);
            let rows: u64 = dispatch
                .source
                .name
                .rsplit('x')
                .next()
                .unwrap()
                .parse()
                .unwrap();
            let positions = upto(dispatch.segments.end) - upto(dispatch.segments.start);
            4 * constant("VALUE_SIZE") * constant("HEADS") * rows * positions
        }
        "scan" => {
            6 * constant("STATE_SIZE") * constant("THREADS") / constant("THREADS_PER_CHANNEL")
                * tokens as u64
        }
        _ => 0,
    };
    workgroups * each
}

fn submit(
    device: Recorder,
    graph: &Graph,
    spans: &[(usize, usize)],
    outputs: usize,
) -> Vec<Vec<Dispatch>> {
    let (gpu, batch) = (Gpu::new(device), batch(graph, spans, outputs));
    let options = PlanOptions {
        max_tokens: batch.tokens.len().max(512),
        ..Default::default()
    };
    let mut plan = gpu.compile(graph, &options).unwrap();
    plan.step(&batch).unwrap();
    let submissions = gpu.device().take();
    assert_eq!(
        plan.traffic().unwrap().submissions,
        submissions.len() as u64
    );
    submissions
}

/// For each dispatch, its count of workgroups in each of the first segments, and the corner that
/// they reach.
fn coverage(submissions: &[Vec<Dispatch>]) -> BTreeMap<usize, ([u32; 32], [u32; 2])> {
    let mut covered = BTreeMap::<_, ([u32; 32], [u32; 2])>::new();
    for Dispatch {
        launch,
        origin,
        segments,
        ..
    } in submissions.iter().flatten()
    {
        let (counts, corner) = covered.entry(launch.kernel).or_default();
        (segments.start..segments.end.min(32))
            .for_each(|at| counts[at as usize] += launch.grid.iter().product::<u32>());
        *corner = [0, 1].map(|axis| corner[axis].max(origin[axis] + launch.grid[axis]));
    }
    covered
}

/// Returns the step's GFLOP.
#[track_caller]
fn assert_bounded(graph: &Graph, (position, tokens): (usize, usize), outputs: usize) -> u64 {
    let submit = |device| submit(device, graph, &[(position, tokens)], outputs);
    let work = |submission: &Vec<Dispatch>| {
        submission
            .iter()
            .map(|each| flops(each, position + tokens, tokens))
            .sum::<u64>()
    };
    let whole = submit(Recorder {
        has_watchdog: false,
        ..Recorder::new(DeviceKind::Discrete, 80 * GIB)
    });
    let total: u64 = whole.iter().map(work).sum();
    for (kind, gib, budget) in [
        (DeviceKind::Integrated, 64, 20),
        (DeviceKind::Discrete, 4, 50),
        (DeviceKind::Discrete, 24, 200),
    ] {
        let cut = submit(Recorder::new(kind, gib * GIB));
        let most = cut.iter().map(work).max().unwrap();
        assert!(
            most <= budget * GFLOP,
            "{kind:?} with {gib} GiB got {most} FLOPs at once"
        );
        assert!(
            cut.len() as u64 <= 4 + 8 * total / (budget * GFLOP),
            "{} submissions are too many",
            cut.len()
        );
        assert_eq!(coverage(&cut), coverage(&whole));
    }
    total / GFLOP
}

#[test]
fn prefill_for_an_8b_model_is_cut_into_submissions_of_bounded_work() {
    assert!((7000..7400).contains(&assert_bounded(&eight_billion(None), (0, 512), 1)));
}

#[test]
fn so_are_a_deep_context_a_large_batch_and_the_logits_of_every_token() {
    let graph = eight_billion(None);
    assert!(assert_bounded(&graph, (100_000, 512), 1) > 30_000);
    assert!(assert_bounded(&graph, (0, 4096), 1) > 55_000);
    assert!(assert_bounded(&graph, (0, 128), 128) > 1900);
}

#[test]
fn so_are_experts_and_scans() {
    assert!(assert_bounded(&eight_billion(Some(4)), (0, 512), 1) > 12_000);

    let mut g = Builder::default();
    let x = g.embed(tensor(&[8192, 8]));
    let wkv = Wkv {
        receptance: x,
        key: x,
        value: x,
        decay: x,
        bonus: vec![1.0; 8192].into(),
        heads: 32,
    };
    let y = g.recurrent(Recurrence::Wkv(wkv));
    assert!(assert_bounded(&g.finish(y).unwrap(), (0, 8192), 1) > 100);
}

#[test]
fn decoding_stays_one_submission_where_it_fits() {
    let graph = eight_billion(None);
    let card = || Recorder::new(DeviceKind::Discrete, 16 * GIB);
    for spans in [
        &[(0, 1)][..],
        &[(32_000, 1)],
        &[(9000, 1), (10, 1), (300, 1), (40, 1)],
    ] {
        assert_eq!(
            submit(card(), &graph, spans, spans.len()).len(),
            1,
            "{spans:?}"
        );
    }
    let unwatched = Recorder {
        has_watchdog: false,
        ..card()
    };
    assert_eq!(submit(unwatched, &graph, &[(100_000, 512)], 1).len(), 1);
}

#[test]
fn a_device_that_is_slow_to_encode_for_starts_on_a_short_submission() {
    let graph = eight_billion(None);
    let submit = |first_launches| {
        let card = Recorder {
            first_launches,
            ..Recorder::new(DeviceKind::Discrete, 16 * GIB)
        };
        submit(card, &graph, &[(100, 1)], 1)
    };
    let (whole, cut) = (submit(None), submit(Some(10)));
    let lengths: Vec<_> = cut.iter().map(Vec::len).collect();
    assert_eq!(lengths, [10, 30, 90, whole[0].len() - 130]);
    let launch = |dispatch: &Dispatch| dispatch.launch;
    assert!(
        cut.iter()
            .flatten()
            .map(launch)
            .eq(whole[0].iter().map(launch))
    );
}

#[test]
fn one_deep_sequence_does_not_make_its_neighbours_count_as_deep() {
    let graph = eight_billion(None);
    let count = |depth| {
        submit(
            Recorder::new(DeviceKind::Discrete, 16 * GIB),
            &graph,
            &[(depth, 1), (0, 511)],
            1,
        )
        .len()
    };
    assert!(count(100_000) < 2 * count(0));
}

#[test]
fn a_device_that_was_lost_gets_less_at_once_when_it_is_opened_again() {
    let graph = eight_billion(None);
    let device = || Recorder {
        name: "Lost0",
        ..Recorder::new(DeviceKind::Discrete, 16 * GIB)
    };
    let before = submit(device(), &graph, &[(0, 512)], 1).len();

    let gpu = Gpu::new(device());
    let mut plan = gpu.compile(&graph, &PlanOptions::default()).unwrap();
    let loss = DeviceError::DeviceLost {
        device: "Lost0".into(),
        reason: "a timeout".into(),
    };
    *gpu.device().failure.lock().unwrap() = Some(loss);
    assert!(plan.step(&batch(&graph, &[(0, 512)], 1)).is_err());
    assert!(submit(device(), &graph, &[(0, 512)], 1).len() > 3 * before);
}

#[test]
fn submit_queues_the_whole_step_and_leaves_the_waiting_to_the_caller() {
    let (gpu, graph) = (
        Gpu::new(Recorder::new(DeviceKind::Discrete, 24 * GIB)),
        attention_only(64, 64),
    );
    let mut plan = gpu.compile(&graph, &PlanOptions::default()).unwrap();
    let (decode, waits) = (batch(&graph, &[(0, 1)], 1), || {
        gpu.device().waits.swap(0, Relaxed)
    });
    gpu.device().take();
    waits();

    let pending = plan.submit(&decode).unwrap();
    assert!(pending.is_running() && !gpu.device().take().is_empty());
    assert_eq!(waits(), 0);
    assert_eq!(pending.wait().unwrap().values[0].len(), graph.logit_count());
    assert_eq!((waits(), gpu.device().take().len()), (1, 0));

    drop(plan.submit(&decode).unwrap());
    assert_eq!(waits(), 1, "an abandoned step is still waited for");
}
