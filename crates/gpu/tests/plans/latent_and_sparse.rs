//! Latent and sparse attention at the sizes of published models.

use guanaco_gpu::{Capabilities, Gpu};
use guanaco_graph::{
    Attention, Backend, Builder, DeviceKind, Graph, KvCache, PickBlocks, PlanOptions, Value,
};

use crate::fallbacks::{nvidia, portable};
use crate::model::{batch, tensor};
use crate::recorder::{Dispatch, GIB, Recorder};

fn inputs<const N: usize>(g: &mut Builder, widths: [usize; N]) -> [Value; N] {
    let x = g.embed(tensor(&[256, 8]));
    widths.map(|width| g.matmul(x, tensor(&[256, width]).into()))
}

fn cache(heads: usize, key_size: usize, value_size: usize) -> KvCache {
    KvCache {
        heads,
        key_size,
        value_size,
        window: None,
    }
}

fn latent(heads: usize) -> Graph {
    let mut g = Builder::default();
    let [query, own, key, latent] = inputs(&mut g, [heads * 64, heads * 256, 64, 512]);
    let latent_query = Some(g.head_matmul(own, tensor(&[256, 512, heads]).into()));
    let cache = g.cache(cache(1, 64, 512));
    let y = g.attention(Attention {
        latent_query,
        ..Attention::plain(query, Some([key, latent]), cache, 1.0)
    });
    let y = g.head_matmul(y, tensor(&[512, 128, heads]).into());
    g.finish(y).unwrap()
}

fn sparse() -> Graph {
    let mut g = Builder::default();
    let [index_query, index_key, query, key, value] =
        inputs(&mut g, [512, 128, 24 * 256, 512, 512]);
    let [index_cache, cache] = [cache(1, 128, 0), cache(2, 256, 256)].map(|shape| g.cache(shape));
    let indexer = PickBlocks {
        query: index_query,
        key: index_key,
        cache: index_cache,
        block: 4,
        count: 512,
    };
    let picks = Some(g.pick_blocks(indexer));
    let y = g.attention(Attention {
        picks,
        ..Attention::plain(query, Some([key, value]), cache, 1.0)
    });
    g.finish(y).unwrap()
}

/// The launches of a step at this position, which must have no fallback.
fn step(on: Capabilities, graph: &Graph, position: usize, tokens: usize) -> Vec<Dispatch> {
    let mut card = Recorder::new(DeviceKind::Discrete, 4 * GIB);
    card.capabilities = on;
    let gpu = Gpu::new(card);
    let mut plan = gpu.compile(graph, &PlanOptions::default()).unwrap();
    plan.step(&batch(graph, &[(position, tokens)], 1)).unwrap();
    assert!(
        plan.fallbacks().is_empty(),
        "{:?} on {on:?}",
        plan.fallbacks()
    );
    gpu.device().take().into_iter().flatten().collect()
}

fn count(launches: &[Dispatch], template: &str) -> usize {
    let has_template = |launch: &&Dispatch| launch.source.name.split(' ').next() == Some(template);
    launches.iter().filter(has_template).count()
}

fn cards() -> [(Capabilities, &'static str); 4] {
    [
        (nvidia("sm_89"), "attention_mma"),
        (nvidia("sm_75"), "attention_mma"),
        (portable([8, 8, 8], [32, 32]), "attention_coopmat"),
        (portable([16, 16, 16], [32, 64]), "attention_coopmat"),
    ]
}

#[test]
fn latent_attention_is_on_the_matrix_units_and_its_matmuls_need_no_routing() {
    for (on, kernel) in cards() {
        for (heads, tokens) in [(20, 1), (128, 100)] {
            let launches = step(on, &latent(heads), 100, tokens);
            let counts = [kernel, "attention", "route", "group_by_expert"]
                .map(|name| count(&launches, name));
            assert_eq!(counts, [1, 0, 0, 0], "{heads} heads on {on:?}");
        }
    }
}

#[test]
fn only_the_indexer_has_more_work_in_a_longer_context() {
    for (on, kernel) in cards() {
        let [near, far] = [4096, 1 << 18].map(|position| step(on, &sparse(), position, 512));
        // Work above the watchdog's budget is launched in slices.
        assert!(count(&far, "pick_blocks") > count(&near, "pick_blocks"));
        assert!(count(&near, kernel) > 0);
        assert_eq!(count(&far, kernel), count(&near, kernel));
    }
}
