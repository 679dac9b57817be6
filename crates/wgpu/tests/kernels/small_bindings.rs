//! With a tiny binding limit, tensors are split into shards and a step runs in sub-batches.

use guanaco_gpu::Capabilities;
use guanaco_graph::{
    Attention, Backend, Batch, Builder, CacheType, CausalConv, DeviceError, Gating, Graph, KvCache,
    Matrix, PageTable, PlanOptions, Recurrence, Reference, Route, Span, Vector,
};
use guanaco_quant::{Tensor, WeightType, encode};

use crate::gpu_with;

const BINDING_BYTES: u64 = 64 << 10;
const WIDTH: usize = 32;
pub const VOCAB_SIZE: usize = 5003;
const EXPERTS: usize = 70;

pub fn numbers(count: usize) -> Vector {
    (0..count)
        .map(|index| ((index * index + count) % 1009) as f32 / 1009.0 - 0.5)
        .collect()
}

fn tensor(ty: WeightType, dims: &[usize]) -> Tensor {
    let values = numbers(dims.iter().product());
    let mut bytes = vec![0; ty.bytes_for(values.len()).unwrap()];
    encode(ty, &values, &mut bytes).unwrap();
    Tensor::from_bytes("weight", ty, dims.into(), bytes).unwrap()
}

pub fn model() -> Graph {
    let (mut g, table) = (
        Builder::default(),
        tensor(WeightType::Q8_0, &[WIDTH, VOCAB_SIZE]),
    );
    let x = g.embed(table.clone());
    let logits = g.matmul(x, tensor(WeightType::F32, &[WIDTH, EXPERTS]).into());
    let route = Route {
        top_k: 5,
        gating: Gating::Softmax,
        choice_bias: None,
        normalise: true,
        scale: 1.0,
        groups: None,
    };
    let routing = g.route(logits, route);
    let (scale, bias) = (Some(numbers(EXPERTS)), Some(numbers(EXPERTS * WIDTH)));
    let x = g.expert_matmul(
        x,
        routing,
        Matrix {
            tensor: tensor(WeightType::Q8_0, &[WIDTH, WIDTH, EXPERTS]),
            scale,
            bias,
        },
    );
    let x = g.combine(x, routing);
    let x = g.recurrent(Recurrence::CausalConv(CausalConv {
        x,
        taps: 4,
        weight: numbers(4 * WIDTH),
        bias: None,
    }));
    let cache = g.cache(KvCache {
        heads: 2,
        key_size: 16,
        value_size: 16,
        window: None,
    });
    let store = Some([x, x]);
    let x = g.attention(Attention {
        query: x,
        store,
        cache,
        scale: 9.0,
        softcap: None,
        sinks: None,
        bidirectional: false,
        latent_query: None,
        picks: None,
    });
    let logits = g.matmul(
        x,
        Matrix {
            tensor: table,
            scale: None,
            bias: Some(numbers(VOCAB_SIZE)),
        },
    );
    g.finish(logits).unwrap()
}

pub fn span(rows: std::ops::Range<usize>, pages: &[u32], state_index: u32) -> Span {
    Span {
        rows,
        position: 0,
        tables: vec![PageTable {
            skipped: 0,
            pages: pages.into(),
        }],
        state_index,
        history: vec![],
    }
}

#[test]
#[ignore = "needs a device"]
fn the_results_are_the_same_and_state_past_the_limit_is_refused() {
    let gpu = gpu_with(|own| Capabilities {
        binding_bytes: BINDING_BYTES,
        coopmat_size: None,
        int8_dot: false,
        ..own
    });
    let options = PlanOptions {
        key_type: CacheType::F32,
        value_type: CacheType::F32,
        guarded: true,
        ..Default::default()
    };
    let (graph, tokens) = (
        model(),
        (0..200)
            .map(|index| index * 977 % VOCAB_SIZE as u32)
            .collect(),
    );
    let spans = vec![
        span(0..130, &[3, 0, 5], 1),
        span(130..131, &[1], 2),
        span(131..200, &[4, 2], 0),
    ];
    let batch = Batch::new(tokens, spans, vec![0, 1, 2, 3, 64, 129, 130, 199]);
    let expected = Reference
        .compile(&graph, &options)
        .unwrap()
        .step(&batch)
        .unwrap()
        .values[0]
        .to_vec();

    let mut plan = gpu.compile(&graph, &options).unwrap();
    let actual = plan.step(&batch).unwrap().values[0].to_vec();
    assert_eq!(actual.len(), expected.len());
    assert!(
        actual
            .iter()
            .zip(expected)
            .all(|(actual, expected)| (actual - expected).abs() < 1e-5)
    );
    assert!(plan.traffic().unwrap().submissions > 4);

    // Keys and values have a buffer each.
    let pages = 2 * BINDING_BYTES as u32 / plan.page_bytes(0) as u32;
    assert!(plan.state_limit().unwrap() <= 2 * BINDING_BYTES as usize);
    let on_page = |page| Batch::new(vec![1], vec![span(0..1, &[page], 0)], vec![0]);
    assert!(matches!(
        plan.step(&on_page(pages)),
        Err(DeviceError::OutOfMemory { .. })
    ));
    plan.step(&on_page(pages - 1)).unwrap();
}
