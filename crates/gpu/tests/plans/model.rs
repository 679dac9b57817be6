//! Models whose weights are never read, and batches for them.

use std::sync::Arc;

use guanaco_graph::{
    Attention, Batch, Builder, Gate, Gating, Graph, KvCache, PAGE_TOKENS, PageTable, Route, Span,
    Stage, Unary,
};
use guanaco_quant::{RowSource, Tensor, WeightType};

struct Unread;

impl RowSource for Unread {
    fn row<'a>(&'a self, _index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        scratch
    }
}

pub fn tensor(dims: &[usize]) -> Tensor {
    Tensor::new("weight", WeightType::Q4_K, dims.into(), Arc::new(Unread)).unwrap()
}

/// Llama 3 8B's matmuls and attention, or with `experts`, that many in place of its feed-forward
/// block, of which a token takes two. Layers share their tensors, which makes loading quick and
/// changes no work.
pub fn eight_billion(experts: Option<usize>) -> Graph {
    let (mut g, table) = (Builder::default(), tensor(&[4096, 128_256]));
    let (square, narrow) = (tensor(&[4096, 4096]), tensor(&[4096, 1024]));
    let [up, down] =
        [[4096, 14336], [14336, 4096]].map(|dims| tensor(&[&dims, experts.as_slice()].concat()));
    let router = experts.map(|experts| tensor(&[4096, experts]));
    let mut x = g.embed(table.clone());
    for layer in 0..32 {
        g.begin_stage(Stage::Layer(layer), x);
        let [query, key, value] =
            [&square, &narrow, &narrow].map(|weight| g.matmul(x, weight.clone().into()));
        let cache = g.cache(KvCache {
            heads: 8,
            key_size: 128,
            value_size: 128,
            window: None,
        });
        let y = g.attention(plain_attention(query, [key, value], cache));
        let y = g.matmul(y, square.clone().into());
        x = g.add(x, y);
        let routing = router.clone().map(|router| {
            let logits = g.matmul(x, router.into());
            g.route(
                logits,
                Route {
                    top_k: 2,
                    gating: Gating::Softmax,
                    choice_bias: None,
                    normalise: true,
                    scale: 1.0,
                    groups: None,
                },
            )
        });
        let linear = |g: &mut Builder, x, weight: &Tensor| match routing {
            Some(routing) => g.expert_matmul(x, routing, weight.clone().into()),
            None => g.matmul(x, weight.clone().into()),
        };
        let [gate, up] = [(); 2].map(|()| linear(&mut g, x, &up));
        let y = g.gated(gate, up, Gate::Plain(Unary::Silu));
        let y = linear(&mut g, y, &down);
        let y = routing.map_or(y, |routing| g.combine(y, routing));
        x = g.add(x, y);
    }
    g.begin_stage(Stage::Output, x);
    let logits = g.matmul(x, table.into());
    g.finish(logits).unwrap()
}

fn plain_attention(
    query: guanaco_graph::Value,
    store: [guanaco_graph::Value; 2],
    cache: guanaco_graph::CacheId,
) -> Attention {
    Attention {
        query,
        store: Some(store),
        cache,
        scale: 1.0,
        softcap: None,
        sinks: None,
        bidirectional: false,
        latent_query: None,
        picks: None,
    }
}

/// Two layers of one head each.
pub fn attention_only(key_size: usize, value_size: usize) -> Graph {
    let mut g = Builder::default();
    let mut x = g.embed(tensor(&[256, 8]));
    for _ in 0..2 {
        let [key, value] =
            [key_size, value_size].map(|size| g.matmul(x, tensor(&[256, size]).into()));
        let cache = g.cache(KvCache {
            heads: 1,
            key_size,
            value_size,
            window: None,
        });
        let y = g.attention(plain_attention(key, [key, value], cache));
        let weight = Tensor::new(
            "weight",
            WeightType::F16,
            vec![value_size, 256],
            Arc::new(Unread),
        )
        .unwrap();
        x = g.matmul(y, weight.into());
    }
    g.finish(x).unwrap()
}

/// A span for each position and token count, and the logits of the last `outputs` rows.
pub fn batch(graph: &Graph, spans: &[(usize, usize)], outputs: usize) -> Batch {
    let (mut rows, mut pages) = (0..0, 0..0);
    let span = |(state_index, &(position, tokens)): (u32, &(usize, usize))| {
        rows = rows.end..rows.end + tokens;
        pages = pages.end..pages.end + (position + tokens).div_ceil(PAGE_TOKENS) as u32;
        let tables = vec![
            PageTable {
                skipped: 0,
                pages: pages.clone().collect()
            };
            graph.pools().len()
        ];
        Span {
            rows: rows.clone(),
            position,
            tables,
            state_index,
            history: vec![],
        }
    };
    let spans = (0..).zip(spans).map(span).collect();
    Batch::new(
        vec![0; rows.end],
        spans,
        (rows.end - outputs..rows.end).collect(),
    )
}
