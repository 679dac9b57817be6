use guanaco_graph::{Attention, CacheType, KvCache};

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
