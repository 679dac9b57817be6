//! The graphs that the report is about. No matrix is ever read, so they take no memory.

use std::sync::Arc;

use guanaco_gguf::{Contents, Metadata};
use guanaco_graph::{Builder, Gate, Graph, Norm, NormKind, Stage, Unary};
use guanaco_quant::WeightType::{F32, IQ2_XXS, NVFP4, Q4_K, Q6_K, Q8_0};
use guanaco_quant::{RowSource, Tensor, WeightType};

use crate::Result;

const CONV_TAPS: usize = 4;

/// `name` is a model's or a weight type's.
pub fn named(name: &str) -> Result<Graph> {
    let file = match name {
        "llama-8b" => llama(),
        "qwen3.8-27b" => qwen(),
        "bolt" => bolt(),
        _ => {
            let unknown = format!("{name} is neither a model nor a weight type");
            return sample(WeightType::from_name(name).ok_or(unknown)?);
        }
    };
    Ok(guanaco_models::build(&file.contents)?.graph)
}

struct Zeros;

impl RowSource for Zeros {
    fn row<'a>(&'a self, _index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        scratch.fill(0);
        scratch
    }
}

fn tensor(name: &str, ty: WeightType, dims: &[usize]) -> Tensor {
    Tensor::new(name, ty, dims.into(), Arc::new(Zeros)).expect("the shapes fill whole blocks")
}

/// A feed-forward block, which has a fused mat-vec and a plain one. At this width no thread is idle.
fn sample(ty: WeightType) -> Result<Graph> {
    const WIDTH: usize = 4096;
    let mut g = Builder::default();
    let x = g.embed(tensor("table", F32, &[WIDTH, 1]));
    g.begin_stage(Stage::Layer(0), x);
    let norm = Norm {
        kind: NormKind::Rms,
        group: WIDTH,
        epsilon: 1e-6,
        weight: Some(vec![1.0; WIDTH].into()),
        bias: None,
    };
    let x = g.norm(x, norm);
    let [gate, up] = [(); 2].map(|()| g.matmul(x, tensor("up", ty, &[WIDTH, WIDTH]).into()));
    let x = g.gated(gate, up, Gate::Plain(Unary::Silu));
    let x = g.matmul(x, tensor("down", ty, &[WIDTH, WIDTH]).into());
    Ok(g.finish(x)?)
}

/// The header of a GGUF file.
struct File {
    architecture: &'static str,
    contents: Contents,
    /// What the names of new tensors begin with.
    prefix: String,
}

impl File {
    /// With the tensors that belong to no layer. `types` are the embeddings' and the output's.
    fn new(architecture: &'static str, table: [usize; 2], types: [WeightType; 2]) -> Self {
        let (mut metadata, tensors) = (Metadata::new(), vec![]);
        metadata.set("general.architecture", architecture);
        let mut file = Self {
            architecture,
            contents: Contents { metadata, tensors },
            prefix: String::new(),
        };
        file.set("attention.layer_norm_rms_epsilon", 1e-5f32);
        file.counts(&[("embedding_length", table[0]), ("context_length", 1 << 17)]);
        file.matrix("token_embd", types[0], &table);
        file.matrix("output", types[1], &table);
        file.floats("output_norm.weight", &table[..1]);
        file
    }

    fn set(&mut self, key: &str, value: impl Into<guanaco_gguf::Value>) {
        let key = format!("{}.{key}", self.architecture);
        self.contents.metadata.set(key, value);
    }

    fn counts(&mut self, counts: &[(&str, usize)]) {
        for &(key, count) in counts {
            self.set(key, count as u32);
        }
    }

    fn begin_layer(&mut self, layer: usize, width: usize) {
        self.counts(&[("block_count", layer + 1)]);
        self.prefix = format!("blk.{layer}.");
        self.floats("attn_norm.weight", &[width]);
    }

    fn floats(&mut self, name: &str, dims: &[usize]) {
        let name = format!("{}{name}", self.prefix);
        self.contents.tensors.push(tensor(&name, F32, dims));
    }

    fn matrix(&mut self, stem: &str, ty: WeightType, dims: &[usize]) {
        let name = format!("{}{stem}.weight", self.prefix);
        self.contents.tensors.push(tensor(&name, ty, dims));
    }

    fn feed_forward(&mut self, width: usize, hidden: usize, down: WeightType) {
        self.matrix("ffn_gate", Q4_K, &[width, hidden]);
        self.matrix("ffn_up", Q4_K, &[width, hidden]);
        self.matrix("ffn_down", down, &[hidden, width]);
    }
}

/// The type of `attn_v` and `ffn_down` in a Q4_K_M file: Q6_K in the first and last eighth of the
/// layers, and in every third between them.
fn sensitive_type(layer: usize, layers: usize) -> WeightType {
    let middle = layers / 8..layers - layers / 8;
    if !middle.contains(&layer) || (layer - middle.start) % 3 == 2 {
        Q6_K
    } else {
        Q4_K
    }
}

/// Llama 3.1 8B in Q4_K_M.
fn llama() -> File {
    let (layers, width, hidden, cached) = (32, 4096, 14336, 1024);
    let mut file = File::new("llama", [width, 128_256], [Q4_K, Q6_K]);
    file.counts(&[
        ("feed_forward_length", hidden),
        ("attention.head_count", 32),
        ("attention.head_count_kv", 8),
    ]);
    for layer in 0..layers {
        let sensitive = sensitive_type(layer, layers);
        file.begin_layer(layer, width);
        file.matrix("attn_q", Q4_K, &[width, width]);
        file.matrix("attn_k", Q4_K, &[width, cached]);
        file.matrix("attn_v", sensitive, &[width, cached]);
        file.matrix("attn_output", Q4_K, &[width, width]);
        file.floats("ffn_norm.weight", &[width]);
        file.feed_forward(width, hidden, sensitive);
    }
    file
}

/// Qwen3.8-27B in Q4_K_M: three layers of Gated DeltaNet for each one of attention.
fn qwen() -> File {
    let (layers, width, hidden, interval) = (64, 5120, 17408, 4);
    let (heads, kv_heads, head_size) = (24, 4, 256);
    let (value_heads, key_heads, state_size) = (48, 16, 128);
    let (queries, values) = (heads * head_size, value_heads * state_size);
    let channels = 2 * key_heads * state_size + values;
    let mut file = File::new("qwen35", [width, 248_320], [Q4_K, Q6_K]);
    file.set("rope.dimension_sections", vec![11, 11, 10, 0]);
    file.counts(&[
        ("feed_forward_length", hidden),
        ("full_attention_interval", interval),
        ("attention.head_count", heads),
        ("attention.head_count_kv", kv_heads),
        ("attention.key_length", head_size),
        ("attention.value_length", head_size),
        ("rope.dimension_count", 64),
        ("ssm.conv_kernel", CONV_TAPS),
        ("ssm.inner_size", values),
        ("ssm.state_size", state_size),
        ("ssm.group_count", key_heads),
        ("ssm.time_step_rank", value_heads),
    ]);
    for layer in 0..layers {
        let sensitive = sensitive_type(layer, layers);
        file.begin_layer(layer, width);
        if (layer + 1).is_multiple_of(interval) {
            // The output's gate is among the queries.
            file.matrix("attn_q", Q4_K, &[width, 2 * queries]);
            file.matrix("attn_k", Q4_K, &[width, kv_heads * head_size]);
            file.matrix("attn_v", sensitive, &[width, kv_heads * head_size]);
            file.floats("attn_q_norm.weight", &[head_size]);
            file.floats("attn_k_norm.weight", &[head_size]);
            file.matrix("attn_output", Q4_K, &[queries, width]);
        } else {
            file.matrix("attn_qkv", sensitive, &[width, channels]);
            file.matrix("attn_gate", Q4_K, &[width, values]);
            file.matrix("ssm_alpha", Q4_K, &[width, value_heads]);
            file.matrix("ssm_beta", Q4_K, &[width, value_heads]);
            file.floats("ssm_conv1d.weight", &[CONV_TAPS, channels]);
            file.floats("ssm_dt.bias", &[value_heads]);
            file.floats("ssm_a", &[value_heads]);
            file.floats("ssm_norm.weight", &[state_size]);
            file.matrix("ssm_out", Q4_K, &[values, width]);
        }
        file.floats("post_attention_norm.weight", &[width]);
        file.feed_forward(width, hidden, sensitive);
    }
    file
}

/// Nemotron 3.5 Bolt, in the types of NVIDIA's file for 24 GB.
fn bolt() -> File {
    // Mamba-2, experts, or attention.
    let pattern =
        "MEMEMEM*EMEMEMEM*EMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEM*EMEMEMEME";
    let counts = [
        240, 240, 240, 304, 240, 240, 240, 304, 304, 432, 432, 240, 432, 304, 304, 432, 368, 368,
        368, 432, 368, 496, 432, 240, 368, 368, 304, 240, 240, 240, 240, 368, 368, 432, 432, 496,
        432, 432, 496, 368,
    ];
    let widths = [
        2048, 1536, 2048, 2304, 2304, 2048, 2048, 2304, 2048, 2560, 2304, 2048, 2304, 2560, 2304,
        2304, 2304, 2048, 2304, 2560, 2560, 2560, 2560, 2304, 2304, 2560, 2048, 2304, 2304, 2048,
        2048, 2048, 2304, 2304, 2560, 2560, 2560, 2560, 2560, 2560,
    ];
    let (width, heads, kv_heads, head_size) = (4096, 32, 2, 128);
    let (inner, mamba_heads, groups, state_size) = (8192, 128, 8, 128);
    let (shared, latent) = (5376, 1024);
    let channels = inner + 2 * groups * state_size;
    let mut file = File::new("nemotron_h_moe", [width, 131_072], [Q8_0; 2]);
    let mut routed = counts.into_iter().zip(widths);
    let experts_of = |kind| if kind == 'E' { routed.next() } else { None };
    let experts: Vec<_> = pattern.chars().map(experts_of).collect();
    let hidden = experts
        .iter()
        .map(|it| it.map_or(0, |(_, hidden)| hidden as u32));
    let hidden: Vec<_> = hidden.collect();
    let cached = pattern
        .chars()
        .map(|kind| u32::from(kind == '*') * kv_heads as u32);
    file.set("attention.head_count_kv", cached.collect::<Vec<_>>());
    file.set("feed_forward_length", hidden.clone());
    file.set("expert_feed_forward_length", hidden);
    file.set("expert_weights_norm", true);
    file.set("expert_weights_scale", 5f32);
    file.counts(&[
        ("attention.head_count", heads),
        ("attention.key_length", head_size),
        ("attention.value_length", head_size),
        ("ssm.conv_kernel", CONV_TAPS),
        ("ssm.inner_size", inner),
        ("ssm.state_size", state_size),
        ("ssm.group_count", groups),
        ("ssm.time_step_rank", mamba_heads),
        ("moe_latent_size", latent),
        ("expert_count", 496),
        ("expert_used_count", 9),
        ("expert_shared_count", 1),
        ("expert_shared_feed_forward_length", shared),
    ]);
    for (layer, kind) in pattern.chars().enumerate() {
        file.begin_layer(layer, width);
        match (kind, experts[layer]) {
            ('M', _) => {
                file.matrix("ssm_in", NVFP4, &[width, inner + channels + mamba_heads]);
                file.floats("ssm_in.scale", &[1]);
                file.floats("ssm_conv1d.weight", &[CONV_TAPS, channels]);
                file.floats("ssm_conv1d.bias", &[channels]);
                for name in ["ssm_dt.bias", "ssm_a", "ssm_d"] {
                    file.floats(name, &[mamba_heads]);
                }
                file.floats("ssm_norm.weight", &[inner / groups, groups]);
                file.matrix("ssm_out", NVFP4, &[inner, width]);
                file.floats("ssm_out.scale", &[1]);
            }
            (_, Some((experts, hidden))) => {
                file.matrix("ffn_gate_inp", F32, &[width, experts]);
                file.floats("exp_probs_b.bias", &[experts]);
                file.matrix("ffn_latent_down", Q8_0, &[width, latent]);
                file.matrix("ffn_up_exps", IQ2_XXS, &[latent, hidden, experts]);
                file.matrix("ffn_down_exps", IQ2_XXS, &[hidden, latent, experts]);
                file.matrix("ffn_latent_up", Q8_0, &[latent, width]);
                file.matrix("ffn_up_shexp", IQ2_XXS, &[width, shared]);
                file.matrix("ffn_down_shexp", IQ2_XXS, &[shared, width]);
            }
            _ => {
                file.matrix("attn_q", Q8_0, &[width, heads * head_size]);
                file.matrix("attn_k", Q8_0, &[width, kv_heads * head_size]);
                file.matrix("attn_v", Q8_0, &[width, kv_heads * head_size]);
                file.matrix("attn_output", Q8_0, &[heads * head_size, width]);
            }
        }
    }
    file
}
