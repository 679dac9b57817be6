use guanaco_graph::{Attention, CacheType, KvCache};

use crate::check;

/// What rounding a number to f16 can change it by.
const F16_ROUNDING: f32 = 1.0 / 2048.0;

#[derive(Clone, Copy, Debug)]
struct Case {
    heads: usize,
    cache: KvCache,
    ty: CacheType,
    tokens: usize,
    /// The range of every latent query and latent.
    range: [f32; 2],
    tolerance: f32,
}

const SMALL: Case = Case {
    heads: 5,
    cache: KvCache {
        heads: 1,
        key_size: 6,
        value_size: 40,
        window: None,
    },
    ty: CacheType::F32,
    tokens: 80,
    range: [-2.0, 2.0],
    tolerance: 1e-5,
};

/// Large enough for the integer kernels.
const WIDE: Case = Case {
    heads: 3,
    cache: KvCache {
        value_size: 256,
        ..SMALL.cache
    },
    ty: CacheType::F16,
    tolerance: F16_ROUNDING,
    ..SMALL
};

impl Case {
    fn check(self) {
        let (cache, [low, high]) = (self.cache, self.range);
        check(&format!("{self:?}"), self.tokens, self.tolerance, |case| {
            (case.options.key_type, case.options.value_type) = (self.ty, self.ty);
            let [query, key] = [self.heads, cache.heads]
                .map(|heads| case.input(heads * cache.key_size, -2.0, 2.0));
            let [latent_query, latent] = [self.heads, cache.heads]
                .map(|heads| case.input(heads * cache.value_size, low, high));
            let (id, scale) = (
                case.graph.cache(cache),
                (cache.value_size as f32).sqrt().recip(),
            );
            let op = Attention {
                latent_query: Some(latent_query),
                sinks: cache.window.map(|_| case.vector(self.heads, -1.0, 3.0)),
                ..Attention::plain(query, Some([key, latent]), id, scale)
            };
            case.graph.attention(op)
        });
    }
}

#[test]
fn every_cache_type() {
    for ty in CacheType::ALL {
        Case { ty, ..SMALL }.check();
        let tolerance = if ty == CacheType::F32 {
            SMALL.tolerance
        } else {
            WIDE.tolerance
        };
        Case {
            ty,
            tolerance,
            ..WIDE
        }
        .check();
    }
}

#[test]
fn any_head_count_and_window() {
    let cache = KvCache {
        heads: 2,
        value_size: 9,
        window: Some(20),
        ..SMALL.cache
    };
    Case {
        heads: 150,
        cache,
        ..SMALL
    }
    .check();
    let cache = KvCache {
        window: Some(11),
        ..WIDE.cache
    };
    Case { cache, ..WIDE }.check();
}

#[test]
fn segments_merge_alike_on_one_thread_and_on_several() {
    for window in [None, Some(30)] {
        let cache = KvCache {
            value_size: 8,
            window,
            ..SMALL.cache
        };
        Case {
            heads: 2,
            cache,
            tokens: 600,
            ..SMALL
        }
        .check();
    }
}

#[test]
fn parallel_vectors_and_even_weights_do_not_overflow() {
    Case {
        range: [0.499, 0.501],
        ..WIDE
    }
    .check();
}
