//! A card with matrix units uses them for attention, or its plan says why not.

use guanaco_cuda::{Architecture, Target};
use guanaco_gpu::{Capabilities, CoopmatSize, Gpu};
use guanaco_graph::{Backend, CacheType, DeviceKind, PlanOptions};

use crate::model::{attention_only, batch};
use crate::recorder::{GIB, Recorder};

pub fn nvidia(architecture: &str) -> Capabilities {
    Target::published(Architecture::parse(architecture).unwrap()).capabilities()
}

/// Cooperative matrices, and no more shared memory than Metal has.
pub fn portable([m, n, k]: [u32; 3], subgroups: [u32; 2]) -> Capabilities {
    let mut size = CoopmatSize::square(m);
    [size.n, size.k] = [n, k];
    Capabilities {
        subgroups: Some(subgroups),
        coopmat_size: Some(size),
        shared_bytes: 32 << 10,
        ..Recorder::new(DeviceKind::Discrete, GIB).capabilities
    }
}

/// The kernel that attends in prefill, and the plan's fallbacks.
fn attention(
    on: Capabilities,
    cache: CacheType,
    [key, value]: [usize; 2],
) -> (String, Vec<String>) {
    let mut card = Recorder::new(DeviceKind::Discrete, 24 * GIB);
    card.capabilities = on;
    let (gpu, graph) = (Gpu::new(card), attention_only(key, value));
    let options = PlanOptions {
        key_type: cache,
        value_type: cache,
        ..Default::default()
    };
    let mut plan = gpu.compile(&graph, &options).unwrap();
    plan.step(&batch(&graph, &[(0, 100)], 1)).unwrap();
    let mut sources = gpu
        .device()
        .take()
        .into_iter()
        .flatten()
        .map(|dispatch| dispatch.source);
    let source = sources
        .find(|source| source.name.starts_with("attention"))
        .unwrap();

    let module = naga::front::wgsl::parse_str(&source.wgsl).unwrap();
    let shared = module
        .global_variables
        .iter()
        .filter(|(_, global)| global.space == naga::AddressSpace::WorkGroup);
    let bytes: u32 = shared
        .map(|(_, global)| {
            module.types[global.ty]
                .inner
                .size(module.to_ctx())
                .next_multiple_of(16)
        })
        .sum();
    assert!(
        bytes <= on.shared_bytes,
        "{} takes {bytes} bytes of shared memory",
        source.name
    );
    (
        source.name.split(' ').next().unwrap().into(),
        plan.fallbacks().iter().map(ToString::to_string).collect(),
    )
}

#[test]
fn large_heads_and_quantised_caches_use_the_matrix_units() {
    let sizes = [
        [72, 40],
        [80, 80],
        [192, 128],
        [256, 256],
        [512, 512],
        [576, 512],
    ];
    let caches = [CacheType::F16, CacheType::Q8_0, CacheType::Q4_0];
    for (on, kernel) in [
        (nvidia("sm_89"), "attention_mma"),
        (nvidia("sm_75"), "attention_mma"),
        (portable([8, 8, 8], [32, 32]), "attention_coopmat"),
        (portable([16, 16, 16], [32, 64]), "attention_coopmat"),
        (portable([8, 16, 16], [8, 32]), "attention_coopmat"),
    ] {
        for (sizes, cache) in sizes.into_iter().zip(caches.into_iter().cycle()) {
            assert_eq!(
                attention(on, cache, sizes),
                (kernel.into(), vec![]),
                "{cache:?} {sizes:?} on {on:?}"
            );
        }
    }
}

#[test]
fn scalar_attention_is_reported_once_where_there_is_a_better_kernel() {
    let apple = portable([8, 8, 8], [32, 32]);
    for (on, cache, sizes, reason) in [
        (nvidia("sm_89"), CacheType::F32, [64, 64], "F32 cache"),
        (nvidia("sm_89"), CacheType::F16, [2048, 64], "heads of 2048"),
        (apple, CacheType::F16, [1024, 64], "heads of 1024"),
    ] {
        let (kernel, fallbacks) = attention(on, cache, sizes);
        assert!(
            kernel == "attention" && fallbacks.len() == 1 && fallbacks[0].contains(reason),
            "{fallbacks:?}"
        );
    }
    assert_eq!(
        attention(apple, CacheType::F32, [64, 64]),
        ("attention".into(), vec![])
    );
}

#[test]
fn a_step_that_must_run_in_sub_batches_is_reported() {
    let gpu = Gpu::new(Recorder::new(DeviceKind::Discrete, 24 * GIB));
    let options = PlanOptions {
        max_tokens: 40_000,
        ..Default::default()
    };
    let plan = gpu.compile(&attention_only(64, 64), &options).unwrap();
    assert_eq!(
        plan.fallbacks()[0].what,
        "a step of 40000 tokens runs 32768 at a time"
    );
}
