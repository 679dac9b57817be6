//! Which kernels scan and multiply in prefill, and what a plan says when they are the slower ones.

use guanaco_gpu::{Capabilities, CoopmatSize, Gpu};
use guanaco_graph::{Backend, Builder, DeltaNet, DeviceKind, Graph, PlanOptions, Recurrence};

use crate::model::{batch, tensor};
use crate::recorder::{GIB, Recorder};

/// The names and grids of the kernels that a step of `tokens` runs, and the plan's fallbacks.
fn step(card: Recorder, graph: &Graph, tokens: usize) -> (Vec<(String, [u32; 3])>, Vec<String>) {
    let gpu = Gpu::new(card);
    let mut plan = gpu.compile(graph, &PlanOptions::default()).unwrap();
    plan.step(&batch(graph, &[(0, tokens)], tokens)).unwrap();
    let dispatches = gpu.device().take().into_iter().flatten();
    let kernels = dispatches.map(|dispatch| (dispatch.source.name.clone(), dispatch.launch.grid));
    let is_wanted = |name: &str| {
        ["scan", "delta", "matmul_tile"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    (
        kernels.filter(|(name, _)| is_wanted(name)).collect(),
        plan.fallbacks().iter().map(ToString::to_string).collect(),
    )
}

fn card() -> Recorder {
    Recorder::new(DeviceKind::Discrete, 24 * GIB)
}

/// With 16 key heads and 32 value heads.
fn delta_net(head_size: usize) -> Graph {
    let mut g = Builder::default();
    let [key, value] = [16, 32].map(|heads| g.embed(tensor(&[heads * head_size, 1])));
    let [per_head, _] = g.split(key, [32, 16 * head_size - 32]);
    let y = g.recurrent(Recurrence::DeltaNet(DeltaNet {
        query: key,
        key,
        value,
        log_decay: per_head,
        beta: per_head,
        key_heads: 16,
        scale: 1.0,
    }));
    g.finish(y).unwrap()
}

#[test]
fn a_delta_net_takes_a_prompt_by_chunks_or_reports_why_not() {
    let chunked = vec![
        ("delta_chunk_solve".into(), [16, 65, 1]),
        ("delta_chunk_scan".into(), [128, 1, 1]),
    ];
    assert_eq!(step(card(), &delta_net(128), 512), (chunked, vec![]));
    let sequential = |workgroups| vec![("scan DeltaNet".to_owned(), [workgroups, 1, 1])];
    assert_eq!(step(card(), &delta_net(128), 1), (sequential(256), vec![]));

    let (kernels, fallbacks) = step(card(), &delta_net(256), 8);
    assert_eq!(kernels, sequential(1024));
    assert!(
        fallbacks.len() == 1 && fallbacks[0].contains("up to 128, and this is 256"),
        "{fallbacks:?}"
    );
}

#[test]
fn a_tile_is_the_largest_that_suits_the_batch_and_the_device() {
    let mut g = Builder::default();
    let x = g.embed(tensor(&[256, 1]));
    let y = g.matmul(x, tensor(&[256, 1024]).into());
    let graph = g.finish(y).unwrap();
    let run = |subgroups, shared_kib: u32, tokens| {
        let mut card = card();
        card.capabilities = Capabilities {
            subgroups: Some(subgroups),
            coopmat_size: Some(CoopmatSize::square(16)),
            shared_bytes: shared_kib << 10,
            ..card.capabilities
        };
        step(card, &graph, tokens)
    };
    for (shared_kib, tokens, tile, grid) in [
        (48, 96, "x64", [8, 2, 1]),
        (48, 512, "x128", [8, 4, 1]),
        (32, 512, "x128", [16, 4, 1]),
    ] {
        let kernels = vec![(format!("matmul_tile_coopmat Q4_K {tile}"), grid)];
        assert_eq!(run([32, 64], shared_kib, tokens), (kernels, vec![]));
    }

    let (kernels, fallbacks) = run([4, 128], 32, 512);
    assert_eq!(kernels, [("matmul_tile Q4_K x64".into(), [8, 8, 1])]);
    assert!(
        fallbacks.len() == 1 && fallbacks[0].contains("cooperative matrices"),
        "{fallbacks:?}"
    );
}
