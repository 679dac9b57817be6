//! Which graphs may restore each other's slots.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use guanaco_engine::{Engine, Limits, Random, SlotError};
use guanaco_graph::{
    Attention, Builder, CacheType, CausalConv, Gating, KvCache, Matrix, Norm, NormKind, Pairing,
    PlanOptions, Recurrence, Reference, Rope, Route, Value,
};
use guanaco_quant::{RowSource, Tensor, WeightType};

use crate::support::{VOCAB_SIZE, generate, run, tokens, trigrams};

const WIDTH: usize = 4;
const EXPERTS: usize = 3;

/// A model of parallel branches, which can be built in any order.
struct Design {
    order: [usize; 6],
    table: Vec<f32>,
    norm: Norm,
    rope: Rope,
    scale: f32,
    softcap: Option<f32>,
    window: usize,
    taps: Vec<f32>,
    route: Route,
    bias: Vec<f32>,
    options: PlanOptions,
}

fn values(seed: usize, count: usize) -> Vec<f32> {
    let mut random = Random::new(seed as u64);
    (0..count).map(|_| random.fraction() as f32 - 0.5).collect()
}

fn matrix(seed: usize, dims: &[usize]) -> Matrix {
    Tensor::from_f32("weight", dims.into(), &values(seed, dims.iter().product()))
        .unwrap()
        .into()
}

impl Design {
    fn new() -> Self {
        Self {
            order: [0, 1, 2, 3, 4, 5],
            table: values(9, WIDTH * VOCAB_SIZE),
            norm: Norm {
                kind: NormKind::Rms,
                group: WIDTH,
                epsilon: 1e-5,
                weight: None,
                bias: None,
            },
            rope: Rope {
                head_size: WIDTH,
                pairing: Pairing::Halves,
                frequencies: [1.0, 0.1].into(),
                magnitude: 1.0,
                lag: 0,
            },
            scale: 1.0,
            softcap: None,
            window: 5,
            taps: values(8, WIDTH * 2),
            route: Route {
                top_k: 2,
                gating: Gating::Softmax,
                choice_bias: None,
                normalise: true,
                scale: 1.0,
                groups: None,
            },
            bias: vec![0.0; EXPERTS],
            options: PlanOptions::default(),
        }
    }

    /// Two caches in one pool and one in another, two recurrent states, and experts.
    fn branch(&self, builder: &mut Builder, index: usize, x: Value) -> Value {
        let x = builder.matmul(x, matrix(index, &[WIDTH, WIDTH]));
        match index {
            0..3 => {
                let (key, window) = (
                    builder.rope(x, self.rope.clone()),
                    (index == 2).then_some(self.window),
                );
                let cache = builder.cache(KvCache {
                    heads: 1,
                    key_size: WIDTH,
                    value_size: WIDTH,
                    window,
                });
                let (store, scale, softcap) = (Some([key, x]), self.scale, self.softcap);
                builder.attention(Attention {
                    query: key,
                    store,
                    cache,
                    scale,
                    softcap,
                    sinks: None,
                    bidirectional: false,
                    latent_query: None,
                    picks: None,
                })
            }
            3..5 => {
                let weight = self.taps.clone().into();
                builder.recurrent(Recurrence::CausalConv(CausalConv {
                    x,
                    taps: 2,
                    weight,
                    bias: None,
                }))
            }
            _ => {
                let router = Matrix {
                    bias: Some(self.bias.clone().into()),
                    ..matrix(6, &[WIDTH, EXPERTS])
                };
                let logits = builder.matmul(x, router);
                let routing = builder.route(logits, self.route.clone());
                let outputs =
                    builder.expert_matmul(x, routing, matrix(7, &[WIDTH, WIDTH, EXPERTS]));
                builder.combine(outputs, routing)
            }
        }
    }

    fn engine(&self) -> Engine {
        let mut builder = Builder::default();
        let x =
            builder.embed(Tensor::from_f32("table", vec![WIDTH, VOCAB_SIZE], &self.table).unwrap());
        let (x, mut results) = (builder.norm(x, self.norm.clone()), [x; 6]);
        for index in self.order {
            results[index] = self.branch(&mut builder, index, x);
        }
        let sum = results
            .into_iter()
            .fold(x, |sum, result| builder.add(sum, result));
        let logits = builder.matmul(sum, matrix(10, &[WIDTH, VOCAB_SIZE]));
        let graph = builder.finish(logits).unwrap();
        let limits = Limits::new(&graph, &self.options, 256);
        let mut engine = Engine::new(&Reference, &graph, &self.options, limits).unwrap();
        engine.set_slots(1);
        engine
    }

    fn save(&self, path: &Path) -> Engine {
        let mut engine = self.engine();
        run(&mut engine, generate(tokens(1, 70), 1));
        engine.save_slot(0, path).unwrap();
        engine
    }
}

#[test]
fn any_other_parameter_or_weight_is_another_model() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("slot");
    Design::new().save(&path);
    let assert_refused = |what: &str, change: &dyn Fn(&mut Design)| {
        let mut design = Design::new();
        change(&mut design);
        assert!(
            matches!(
                design.engine().restore_slot(0, &path),
                Err(SlotError::OtherModel)
            ),
            "{what}"
        );
    };
    assert_refused("epsilon", &|design| design.norm.epsilon = 1e-6);
    assert_refused("kind of norm", &|design| design.norm.kind = NormKind::Layer);
    assert_refused("bias of a norm", &|design| {
        design.norm.bias = Some([0.5; WIDTH].into())
    });
    assert_refused("attention scale", &|design| design.scale = 0.5);
    assert_refused("softcap", &|design| design.softcap = Some(50.0));
    assert_refused("window", &|design| design.window = 6);
    assert_refused("rope frequencies", &|design| {
        design.rope.frequencies = [1.0, 0.2].into()
    });
    assert_refused("rope magnitude", &|design| design.rope.magnitude = 1.1);
    assert_refused("rope pairing", &|design| {
        design.rope.pairing = Pairing::Adjacent
    });
    assert_refused("top-k", &|design| design.route.top_k = 1);
    assert_refused("gating", &|design| design.route.gating = Gating::Sigmoid);
    assert_refused("normalised routing", &|design| {
        design.route.normalise = false
    });
    assert_refused("bias of a matmul", &|design| design.bias[2] = 0.1);
    assert_refused("convolution", &|design| design.taps[7] += 0.1);
    assert_refused("key type", &|design| {
        design.options.key_type = CacheType::F32
    });
    assert_refused("value type", &|design| {
        design.options.value_type = CacheType::F32
    });
    for row in 0..VOCAB_SIZE {
        assert_refused(&format!("row {row}"), &|design| {
            design.table[row * WIDTH + row % WIDTH] += 0.001
        });
    }
    Design::new().engine().restore_slot(0, &path).unwrap();
}

#[test]
fn the_order_of_nodes_changes_neither_the_file_nor_what_follows() {
    let folder = tempfile::tempdir().unwrap();
    let (path, other_path) = (folder.path().join("slot"), folder.path().join("other"));
    let request = generate([tokens(1, 70), tokens(2, 3)].concat(), 4);
    let expected = run(&mut Design::new().save(&path), request.clone()).0;
    for order in [[5, 4, 3, 2, 1, 0], [1, 3, 0, 5, 4, 2], [2, 0, 4, 1, 3, 5]] {
        let design = Design {
            order,
            ..Design::new()
        };
        design.save(&other_path);
        assert!(
            std::fs::read(&path).unwrap() == std::fs::read(&other_path).unwrap(),
            "{order:?}"
        );

        let mut engine = design.engine();
        engine.fingerprint_job().unwrap()();
        assert!(engine.fingerprint_job().is_none());
        engine.restore_slot(0, &path).unwrap();
        let (output, summary) = run(&mut engine, request.clone());
        assert_eq!((&output, summary.cached_tokens), (&expected, 70));
    }
}

/// A table whose second half is all `fill`, and that counts the rows read.
struct CountedRows {
    fill: u8,
    reads: AtomicUsize,
}

const NGRAM_ROWS: usize = 320_000_000;

impl RowSource for CountedRows {
    fn row<'a>(&'a self, index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        assert!(self.reads.fetch_add(1, Ordering::Relaxed) < 20_000);
        scratch.fill(if index < NGRAM_ROWS / 2 { 0 } else { self.fill });
        scratch
    }
}

#[test]
fn an_ngram_table_is_told_from_another_by_a_sample_of_its_rows() {
    let engine = |fill| {
        let reads = AtomicUsize::new(0);
        let rows = Arc::new(CountedRows { fill, reads });
        let table = Tensor::new("ngrams", WeightType::F32, vec![WIDTH / 2, NGRAM_ROWS], rows);
        let mut builder = Builder::default();
        let ngrams = builder.embed_ngrams(table.unwrap(), trigrams([[0, NGRAM_ROWS]; 2]));
        let x = builder.embed(matrix(1, &[WIDTH, VOCAB_SIZE]).tensor);
        let x = builder.add(x, ngrams);
        let x = builder.recurrent(Recurrence::CausalConv(CausalConv {
            x,
            taps: 2,
            weight: [0.5; 2 * WIDTH].into(),
            bias: None,
        }));
        let logits = builder.matmul(x, matrix(2, &[WIDTH, VOCAB_SIZE]));
        let (graph, options) = (builder.finish(logits).unwrap(), PlanOptions::default());
        let limits = Limits::new(&graph, &options, 256);
        let mut engine = Engine::new(&Reference, &graph, &options, limits).unwrap();
        engine.set_slots(1);
        engine
    };
    let folder = tempfile::tempdir().unwrap();
    let (path, mut saved) = (folder.path().join("slot"), engine(1));
    run(&mut saved, generate(tokens(1, 10), 1));
    saved.save_slot(0, &path).unwrap();
    engine(1).restore_slot(0, &path).unwrap();
    let refused = engine(2).restore_slot(0, &path);
    assert!(matches!(refused, Err(SlotError::OtherModel)));
}
