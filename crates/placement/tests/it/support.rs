//! A small model with every kind of state, and devices to put it on.

use std::sync::Arc;

use guanaco_graph::*;
use guanaco_placement::{
    Device, Devices, Placement, PlacementError, PlacementOptions, Report, Requirements,
};
use guanaco_quant::Tensor;

pub const LAYERS: usize = 4;
pub const WIDTH: usize = 32;
/// Its row of the table is NaN.
pub const SPOILT_TOKEN: u32 = 99;

fn numbers(count: usize, seed: usize) -> Vec<f32> {
    (0..count)
        .map(|index| ((index * index * 31 + index * 7 + seed * 101) % 61) as f32 / 150.0 - 0.2)
        .collect()
}

fn matrix(name: String, dims: &[usize]) -> Matrix {
    let seed = name.bytes().map(usize::from).sum();
    Tensor::from_f32(name, dims.into(), &numbers(dims.iter().product(), seed))
        .unwrap()
        .into()
}

/// Layer 1 has a window, and layer 3 reads the cache of layer 2.
pub fn model(experts: usize) -> Graph {
    let mut ops = Builder::default();
    let mut table = numbers(100 * WIDTH, 0);
    table[SPOILT_TOKEN as usize * WIDTH] = f32::NAN;
    let mut x = ops.embed(Tensor::from_f32("token_embd.weight", vec![WIDTH, 100], &table).unwrap());
    let mut cache = CacheId(0);
    for layer in 0..LAYERS {
        ops.begin_stage(Stage::Layer(layer), x);
        let weight =
            |name: &str, dims: &[usize]| matrix(format!("blk.{layer}.{name}.weight"), dims);
        let taps = 2 + layer;
        let conv = CausalConv {
            x,
            taps,
            weight: numbers(taps * WIDTH, layer).into(),
            bias: None,
        };
        let mixed = ops.recurrent(Recurrence::CausalConv(conv));
        let query = ops.matmul(mixed, weight("attn_q", &[WIDTH, WIDTH]));
        let store = (layer < 3).then(|| {
            cache = ops.cache(KvCache {
                heads: 1,
                key_size: WIDTH,
                value_size: WIDTH,
                window: (layer == 1).then_some(3),
            });
            [mixed, x]
        });
        let attended = ops.attention(Attention {
            query,
            store,
            cache,
            scale: 1.0,
            softcap: None,
            sinks: None,
            bidirectional: false,
            latent_query: None,
            picks: None,
        });
        x = ops.add(x, attended);
        let fed = if experts == 0 {
            ops.matmul(x, weight("ffn_up", &[WIDTH, WIDTH]))
        } else {
            let logits = ops.matmul(x, weight("ffn_gate_inp", &[WIDTH, experts]));
            let route = Route {
                top_k: 2,
                gating: Gating::Softmax,
                choice_bias: None,
                normalise: true,
                scale: 1.0,
                groups: None,
            };
            let routing = ops.route(logits, route);
            let mut matmul =
                |name| ops.expert_matmul(x, routing, weight(name, &[WIDTH, WIDTH, experts]));
            let (gate, up) = (matmul("ffn_gate_exps"), matmul("ffn_up_exps"));
            let hidden = ops.gated(gate, up, Gate::Plain(Unary::Silu));
            ops.combine(hidden, routing)
        };
        x = ops.add(x, fed);
        if layer == 1 {
            ops.mark_output(OutputKind::Layer(1), x);
        }
    }
    ops.begin_stage(Stage::Output, x);
    let hidden = ops.unary(x, Unary::Tanh);
    ops.mark_hidden(hidden);
    let logits = ops.matmul(hidden, matrix("output.weight".into(), &[WIDTH, 100]));
    ops.finish(logits).unwrap()
}

pub type Refuse = Arc<dyn Fn(&Node, usize) -> bool + Send + Sync>;

#[derive(Clone)]
pub struct StandIn {
    pub name: &'static str,
    pub kind: DeviceKind,
    pub free: Option<u64>,
    pub refuses: Refuse,
    pub runs_out: bool,
}

impl StandIn {
    pub fn new(name: &'static str, free: u64) -> Self {
        let kind = if name == "CPU" {
            DeviceKind::Host
        } else {
            DeviceKind::Discrete
        };
        Self {
            name,
            kind,
            free: Some(free),
            refuses: Arc::new(|_, _| false),
            runs_out: false,
        }
    }

    pub fn roomy(name: &'static str) -> Self {
        Self::new(name, 1 << 30)
    }
}

impl Backend for StandIn {
    fn name(&self) -> &str {
        self.name
    }

    fn description(&self) -> String {
        "a stand-in".into()
    }

    fn kind(&self) -> DeviceKind {
        self.kind
    }

    fn total_bytes(&self) -> Option<u64> {
        self.free
    }

    fn free_bytes(&self) -> Option<u64> {
        self.free
    }

    fn refusal(&self, graph: &Graph, node: Value, _: &PlanOptions) -> Option<String> {
        (self.refuses)(&graph.nodes()[node.0], node.0).then(|| "no kernel".into())
    }

    fn compile(&self, graph: &Graph, options: &PlanOptions) -> Result<Box<dyn Plan>, DeviceError> {
        if self.runs_out {
            return Err(DeviceError::OutOfMemory {
                device: self.name.into(),
                what: "a weight",
                bytes: 1,
            });
        }
        Reference.compile(graph, options)
    }
}

pub fn devices<const N: usize>(targets: [StandIn; N], options: PlacementOptions) -> Devices {
    let targets = targets.map(|target| Arc::new(target) as Device);
    let mut devices = Devices::new(targets.into(), Arc::new(StandIn::roomy("CPU")));
    devices.options = options;
    devices
}

pub fn needs(context: usize) -> Requirements {
    Requirements {
        options: PlanOptions {
            max_tokens: 8,
            ..PlanOptions::default()
        },
        context,
        context_is_given: true,
    }
}

pub fn place(graph: &Graph, devices: &Devices) -> Result<Report, PlacementError> {
    Placement::new(graph, devices, &needs(64)).map(|placement| placement.report)
}

/// For each stage, the first letters of its devices.
pub fn outline(report: &Report) -> String {
    let stages = report.stages.iter().map(|place| {
        let mut letters: Vec<_> = place
            .parts
            .iter()
            .map(|part| &report.shares[part.share].device[..1])
            .collect();
        letters.sort_unstable();
        letters.concat()
    });
    stages.collect::<Vec<_>>().join(" ")
}

pub fn fallbacks(report: &Report) -> Vec<String> {
    report.fallbacks.iter().map(ToString::to_string).collect()
}

/// What the whole model takes on one device.
pub fn whole_bytes(graph: &Graph) -> u64 {
    place(
        graph,
        &devices([StandIn::roomy("A")], PlacementOptions::default()),
    )
    .unwrap()
    .shares[0]
        .bytes()
}
