use guanaco_check::CaseBuilder;
use guanaco_graph::{Attention, CacheType, KvCache, PickBlocks, Picks};

use crate::check;

fn picks(case: &mut CaseBuilder, heads: usize, block: usize, count: usize) -> Picks {
    let key_size = 20;
    let [query, key] = [heads, 1].map(|heads| case.input(heads * key_size, -1.0, 1.0));
    let cache = case.graph.cache(KvCache {
        heads: 1,
        key_size,
        value_size: 0,
        window: None,
    });
    case.graph.pick_blocks(PickBlocks {
        query,
        key,
        cache,
        block,
        count,
    })
}

fn check_sparse(
    tokens: usize,
    [block, count]: [usize; 2],
    heads: usize,
    cache: KvCache,
    ty: CacheType,
) {
    let name = format!("{count} blocks of {block} from {cache:?} in {ty:?}");
    check(&name, tokens, 1e-5, |case| {
        (case.options.key_type, case.options.value_type) = (ty, ty);
        let picks = picks(case, 2, block, count);
        let widths = [
            heads * cache.key_size,
            cache.heads * cache.key_size,
            cache.heads * cache.value_size,
        ];
        let [query, key, value] = widths.map(|width| case.input(width, -2.0, 2.0));
        let dense = Attention::plain(query, Some([key, value]), case.graph.cache(cache), 0.2);
        let sparse = case.graph.attention(Attention {
            picks: Some(picks),
            ..dense.clone()
        });
        // The cache's layout is for sparse attention, but any op may read it.
        let dense = case.graph.attention(Attention {
            store: None,
            ..dense
        });
        case.graph.concat(&[sparse, dense])
    });
}

#[test]
fn the_indexer_picks_and_breaks_ties_as_the_reference_does() {
    // Tokens repeat, so many blocks have equal keys. One head scores half the blocks 0.
    for (tokens, heads, block, count) in [(90, 4, 4, 5), (90, 7, 3, 40), (600, 1, 1, 70)] {
        check(&format!("{count} blocks of {block}"), tokens, 0.0, |case| {
            picks(case, heads, block, count).blocks
        });
    }
}

#[test]
fn every_cache_type() {
    let cache = KvCache {
        heads: 2,
        key_size: 40,
        value_size: 24,
        window: None,
    };
    for (ty, blocks) in CacheType::ALL
        .into_iter()
        .zip([[4, 17], [3, 5], [1, 65], [70, 1]])
    {
        check_sparse(150, blocks, 6, cache, ty);
    }
}

#[test]
fn picks_that_fill_several_segments() {
    let cache = KvCache {
        heads: 1,
        key_size: 5,
        value_size: 3,
        window: None,
    };
    check_sparse(620, [32, 16], 2, cache, CacheType::F16);
}
