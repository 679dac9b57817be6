//! Small models with each kind of state, and a record of what the engine reports.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use guanaco_cpu::Cpu;
use guanaco_engine::{
    Caching, Engine, Event, Generation, Limits, Random, Request, RequestError, RequestId, Sampling,
    Summary,
};
use guanaco_graph::{
    Attention, Backend, Builder, CausalConv, DeltaNet, Graph, KvCache, NgramHash, Pairing,
    PickBlocks, Picks, PlanOptions, Recurrence, Reference, Rope, Stage, Unary, Value,
};
use guanaco_quant::Tensor;

pub const VOCAB_SIZE: usize = 50;
/// Its embedding is not a number. The models never predict it.
pub const NAN_TOKEN: u32 = VOCAB_SIZE as u32;
pub const WINDOW: usize = 40;
const WIDTH: usize = 16;

#[derive(Clone, Copy, Debug)]
pub enum Layer {
    Full,
    Windowed,
    Recurrent,
    /// Attention to the blocks that an indexer picks.
    Sparse,
    /// Embeddings of the last three tokens.
    Ngrams,
}

pub const DENSE: &[Layer] = &[Layer::Full];
pub const HYBRID: &[Layer] = &[Layer::Recurrent, Layer::Windowed, Layer::Full];
pub const MODELS: [&[Layer]; 5] = [
    DENSE,
    &[Layer::Windowed, Layer::Full],
    &[Layer::Recurrent],
    HYBRID,
    &[Layer::Ngrams, Layer::Sparse],
];

pub fn backends() -> Vec<Box<dyn Backend>> {
    vec![Box::new(Reference), Box::new(Cpu::new().unwrap())]
}

pub fn on_every_model(test: impl Fn(&dyn Backend, &[Layer])) {
    for backend in backends() {
        for layers in MODELS {
            println!("{layers:?} on {}", backend.name());
            test(backend.as_ref(), layers);
        }
    }
}

struct GraphBuilder {
    builder: Builder,
    random: Random,
}

impl GraphBuilder {
    fn values(&mut self, count: usize) -> Vec<f32> {
        (0..count)
            .map(|_| self.random.fraction() as f32 - 0.5)
            .collect()
    }

    fn project(&mut self, x: Value, outputs: usize) -> Value {
        let tensor = Tensor::from_f32(
            "weight",
            vec![WIDTH, outputs],
            &self.values(WIDTH * outputs),
        );
        self.builder.matmul(x, tensor.unwrap().into())
    }

    fn attention(&mut self, x: Value, window: Option<usize>, picks: Option<Picks>) -> Value {
        let [query, key, value] = [WIDTH, 8, 8].map(|width| self.project(x, width));
        let frequencies = [1.0, 0.1, 0.01, 0.001].into();
        let rope = Rope {
            head_size: 8,
            pairing: Pairing::Halves,
            frequencies,
            magnitude: 1.0,
            lag: 0,
        };
        let [query, key] = [query, key].map(|x| self.builder.rope(x, rope.clone()));
        let cache = self.builder.cache(KvCache {
            heads: 1,
            key_size: 8,
            value_size: 8,
            window,
        });
        let store = Some([key, value]);
        self.builder.attention(Attention {
            query,
            store,
            cache,
            scale: 1.0,
            softcap: None,
            sinks: None,
            bidirectional: false,
            latent_query: None,
            picks,
        })
    }

    /// Its blocks of three straddle pages.
    fn indexer(&mut self, x: Value) -> Picks {
        let [query, key] = [WIDTH, 4].map(|width| self.project(x, width));
        let key = self.builder.recurrent(Recurrence::CausalConv(CausalConv {
            x: key,
            taps: 3,
            weight: [1.0 / 3.0; 12].into(),
            bias: None,
        }));
        let cache = self.builder.cache(KvCache {
            heads: 1,
            key_size: 4,
            value_size: 0,
            window: None,
        });
        self.builder.pick_blocks(PickBlocks {
            query,
            key,
            cache,
            block: 3,
            count: 5,
        })
    }

    fn recurrence(&mut self, x: Value) -> Value {
        let conv = CausalConv {
            x,
            taps: 4,
            weight: self.values(WIDTH * 4).into(),
            bias: None,
        };
        let x = self.builder.recurrent(Recurrence::CausalConv(conv));
        let [query, key, value, gate] =
            [WIDTH, WIDTH, WIDTH, 2].map(|width| self.project(x, width));
        let key = self.builder.unary(key, Unary::Softcap(0.3));
        let beta = self.builder.unary(gate, Unary::Sigmoid);
        let log_decay = self.builder.scale(beta, -0.01);
        let net = DeltaNet {
            query,
            key,
            value,
            log_decay,
            beta,
            key_heads: 2,
            scale: 1.0,
        };
        self.builder.recurrent(Recurrence::DeltaNet(net))
    }
}

pub fn trigrams(heads: [[usize; 2]; 2]) -> NgramHash {
    NgramHash {
        multipliers: [23_703_573_157_769, 20_109_073_645_365, 8_052_911_324_071].into(),
        heads: heads.into(),
        separator: 2,
    }
}

pub fn graph(layers: &[Layer], seed: u64) -> Graph {
    let mut model = GraphBuilder {
        builder: Builder::default(),
        random: Random::new(seed),
    };
    let table = [model.values(WIDTH * VOCAB_SIZE), vec![f32::NAN; WIDTH]].concat();
    let mut x = model
        .builder
        .embed(Tensor::from_f32("table", vec![WIDTH, VOCAB_SIZE + 1], &table).unwrap());
    for (index, layer) in layers.iter().enumerate() {
        model.builder.begin_stage(Stage::Layer(index), x);
        let mixed = match layer {
            Layer::Full => model.attention(x, None, None),
            Layer::Windowed => model.attention(x, Some(WINDOW), None),
            Layer::Recurrent => model.recurrence(x),
            Layer::Sparse => {
                let picks = model.indexer(x);
                model.attention(x, None, Some(picks))
            }
            Layer::Ngrams => {
                let table =
                    Tensor::from_f32("ngrams", vec![WIDTH / 2, 40], &model.values(WIDTH * 20));
                model
                    .builder
                    .embed_ngrams(table.unwrap(), trigrams([[0, 17], [17, 23]]))
            }
        };
        x = model.builder.add(x, mixed);
    }
    model.builder.begin_stage(Stage::Output, x);
    model.builder.mark_hidden(x);
    let logits = model.project(x, VOCAB_SIZE);
    model.builder.finish(logits).unwrap()
}

pub fn engine(backend: &dyn Backend, layers: &[Layer], adjust: impl FnOnce(&mut Limits)) -> Engine {
    seeded_engine(backend, layers, 7, adjust)
}

/// Another seed gives other weights.
pub fn seeded_engine(
    backend: &dyn Backend,
    layers: &[Layer],
    seed: u64,
    adjust: impl FnOnce(&mut Limits),
) -> Engine {
    let (graph, options) = (
        graph(layers, seed),
        PlanOptions {
            threads: Some(1),
            ..PlanOptions::default()
        },
    );
    let mut limits = Limits::new(&graph, &options, 1 << 20);
    adjust(&mut limits);
    Engine::new(backend, &graph, &options, limits).unwrap()
}

pub fn tokens(seed: u64, count: usize) -> Vec<u32> {
    Random::new(seed).tokens(count, VOCAB_SIZE)
}

pub fn generate(prompt: Vec<u32>, max_tokens: usize) -> Request {
    generate_with(prompt, max_tokens, |_| {})
}

pub fn generate_with(
    prompt: Vec<u32>,
    max_tokens: usize,
    adjust: impl FnOnce(&mut Generation),
) -> Request {
    let sampling = Sampling {
        seed: Some(3),
        ..Sampling::default()
    };
    let mut generation = Generation {
        sampling,
        max_tokens: Some(max_tokens),
        ..Generation::default()
    };
    adjust(&mut generation);
    Request::new(prompt, generation.into())
}

/// Everything that came out of a request, with logits as bits so that equal means identical.
#[derive(Debug, Default, PartialEq)]
pub struct Output {
    pub logits: Vec<(usize, Vec<u32>)>,
    pub tokens: Vec<u32>,
}

#[derive(Default)]
pub struct Record {
    pub outputs: BTreeMap<RequestId, Output>,
    pub endings: BTreeMap<RequestId, Result<Summary, RequestError>>,
}

impl Record {
    pub fn step(&mut self, engine: &mut Engine) {
        engine.step(|id, event| {
            let output = self.outputs.entry(id).or_default();
            match event {
                Event::Logits { position, logits } => {
                    output.logits.push((
                        position,
                        logits.iter().map(|logit| logit.to_bits()).collect(),
                    ));
                }
                Event::Hidden { position, row } => {
                    output
                        .logits
                        .push((position, row.iter().map(|x| x.to_bits()).collect()));
                }
                Event::Token(token) => output.tokens.push(token),
                Event::Started { .. }
                | Event::Progress { .. }
                | Event::Shortlist { .. }
                | Event::Sampled { .. } => {}
                Event::Ended(ending) => assert!(self.endings.insert(id, ending).is_none()),
            }
            ControlFlow::Continue(())
        });
    }

    pub fn drain(&mut self, engine: &mut Engine) {
        for steps in 0.. {
            if engine.is_idle() {
                return;
            }
            assert!(steps < 100_000, "the engine makes no progress");
            self.step(engine);
        }
    }
}

pub fn run(engine: &mut Engine, request: Request) -> (Output, Summary) {
    let id = engine.submit(request).unwrap();
    let mut record = Record::default();
    record.drain(engine);
    (
        record.outputs.remove(&id).unwrap(),
        record.endings.remove(&id).unwrap().unwrap(),
    )
}

/// What `request` gives alone, on a fresh engine.
pub fn cold(backend: &dyn Backend, layers: &[Layer], request: &Request) -> Output {
    let request = Request {
        caching: Caching::Off,
        ..request.clone()
    };
    run(&mut engine(backend, layers, |_| {}), request).0
}
