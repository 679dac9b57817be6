use guanaco_check::{CaseBuilder, Outputs, WorkloadBuilder};
use guanaco_cpu::Cpu;
use guanaco_graph::{Attention, Backend, CacheType, KvCache, Reference};

use crate::check;

fn check_attention(cache: KvCache, heads: usize, types: [CacheType; 2], extras: bool) {
    check(
        &format!("{heads} heads over {cache:?} in {types:?}"),
        150,
        1e-5,
        |case| {
            [case.options.key_type, case.options.value_type] = types;
            let widths = [
                heads * cache.key_size,
                cache.heads * cache.key_size,
                cache.heads * cache.value_size,
            ];
            let [query, key, value] = widths.map(|width| case.input(width, -2.0, 2.0));
            let op = Attention {
                query,
                store: Some([key, value]),
                cache: case.graph.cache(cache),
                scale: 2.0 / (cache.key_size as f32).sqrt(),
                bidirectional: false,
                softcap: extras.then_some(4.0),
                sinks: extras.then(|| case.vector(heads, -1.0, 5.0)),
                latent_query: None,
                picks: None,
            };
            let first = case.graph.attention(op.clone());
            // A second layer reads the same cache, as Gemma 4's do.
            let query = case.input(widths[0], -2.0, 2.0);
            let second = case.graph.attention(Attention {
                query,
                store: None,
                ..op
            });
            case.graph.add(first, second)
        },
    );
}

#[test]
fn any_head_count_size_and_window() {
    let shapes = [
        (1, 1, 128, 128, None),
        (6, 2, 24, 40, Some(1)),
        (7, 1, 16, 16, Some(20)),
        (3, 3, 80, 80, Some(64)),
        (50, 1, 7, 3, Some(70)),
    ];
    for (index, (heads, cache_heads, key_size, value_size, window)) in
        shapes.into_iter().enumerate()
    {
        check_attention(
            KvCache {
                heads: cache_heads,
                key_size,
                value_size,
                window,
            },
            heads,
            [CacheType::F32; 2],
            index % 2 == 1,
        );
    }
}

#[test]
fn every_cache_type_rounds_as_the_reference_does() {
    for (index, &key_type) in CacheType::ALL.iter().enumerate() {
        let value_type = CacheType::ALL[(index + 1) % CacheType::ALL.len()];
        check_attention(
            KvCache {
                heads: 2,
                key_size: 72,
                value_size: 40,
                window: None,
            },
            4,
            [key_type, value_type],
            false,
        );
    }
}

#[test]
fn a_bidirectional_window_has_two_sides() {
    let mut case = CaseBuilder::new(&Reference, 1);
    let [query, key, value] = [(); 3].map(|()| case.input(8, -2.0, 2.0));
    let cache = case.graph.cache(KvCache {
        heads: 1,
        key_size: 8,
        value_size: 8,
        window: Some(9),
    });
    let op = Attention::plain(query, Some([key, value]), cache, 0.3);
    let result = case.graph.attention(Attention {
        bidirectional: true,
        ..op
    });
    let graph = case.graph.finish(result).unwrap();
    let tokens = Vec::from_iter((0..150).map(|index| index % 61));
    let batch = WorkloadBuilder::for_graph(&graph).batch_of(&[(0, &tokens, Outputs::All)]);
    let run = |device: &dyn Backend| {
        let mut plan = device.compile(&graph, &case.options).unwrap();
        plan.step(&batch).unwrap().values[0].to_vec()
    };
    let expected = run(&Reference);
    for cpu in Cpu::every_isa() {
        let is_close = |(actual, expected): (&f32, &f32)| (actual - expected).abs() < 1e-5;
        assert!(
            run(&cpu).iter().zip(&expected).all(is_close),
            "{}",
            cpu.isa()
        );
    }
}
