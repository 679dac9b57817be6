//! A card with tensor cores uses them for attention, or its plan says why not.

use guanaco_cuda::{Architecture, Target};
use guanaco_gpu::{Capabilities, Gpu};
use guanaco_graph::{Backend, CacheType, DeviceKind, PlanOptions};

use crate::model::{attention_only, batch};
use crate::recorder::{GIB, Recorder};

/// The kernel that attends in prefill, and the plan's fallbacks.
fn attention(shared_kib: u32, cache: CacheType, [key, value]: [usize; 2]) -> (String, Vec<String>) {
    let mut card = Recorder::new(DeviceKind::Discrete, 24 * GIB);
    card.capabilities = Capabilities {
        shared_bytes: shared_kib << 10,
        ..Target::published(Architecture::parse("sm_89").unwrap()).capabilities()
    };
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
        .map(|(_, global)| module.types[global.ty].inner.size(module.to_ctx()))
        .sum();
    assert!(
        bytes <= shared_kib << 10,
        "{} takes {bytes} bytes of shared memory",
        source.name
    );
    (
        source.name.split(' ').next().unwrap().into(),
        plan.fallbacks().iter().map(ToString::to_string).collect(),
    )
}

#[test]
fn large_heads_and_quantised_caches_fit_an_rtx_card() {
    for cache in [CacheType::F16, CacheType::Q8_0, CacheType::Q4_0] {
        for sizes in [[72, 40], [256, 256], [512, 512]] {
            assert_eq!(
                attention(99, cache, sizes),
                ("attention_mma".into(), vec![]),
                "{cache:?} {sizes:?}"
            );
        }
    }
}

#[test]
fn scalar_attention_is_reported_once_where_there_is_a_better_kernel() {
    for (cache, sizes, reason) in [
        (CacheType::F32, [64, 64], "F32 cache"),
        (CacheType::F16, [576, 512], "heads of 576"),
    ] {
        let (kernel, fallbacks) = attention(99, cache, sizes);
        assert!(
            kernel == "attention" && fallbacks.len() == 1 && fallbacks[0].contains(reason),
            "{fallbacks:?}"
        );
    }
    assert_eq!(
        attention(227, CacheType::F16, [576, 512]),
        ("attention_mma".into(), vec![])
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
