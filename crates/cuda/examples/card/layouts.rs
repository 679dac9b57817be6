//! The tensors and keys of the three models, which load in guanaco and in llama.cpp.

use guanaco_quant::WeightType::{self, F32, IQ2_XXS, NVFP4, Q4_K, Q6_K, Q8_0};

use crate::model::Model;

/// Below 1, so that depth does not amplify rounding.
const GAIN: f32 = 0.5;
const CONV_KERNEL: usize = 4;

/// In Q4_K_M, the type of a layer's value and down projections: Q6_K in the first and last eighth
/// of the layers, and in every third between.
fn sensitive_type(layer: usize, layers: usize) -> WeightType {
    let middle = layers / 8..7 * layers / 8;
    if middle.contains(&layer) && (layer - middle.start) % 3 != 2 {
        Q4_K
    } else {
        Q6_K
    }
}

fn norm(model: &mut Model, stem: &str, dims: &[usize]) {
    model.constant(format!("{stem}.weight"), dims, 1.0);
}

fn q4_k_m_ends(model: &mut Model, width: usize, embedding_deviation: f32) {
    model.embeddings(Q4_K, width, embedding_deviation);
    norm(model, "output_norm", &[width]);
    model.matrix("output", Q6_K, &[width, model.vocab_size], GAIN);
}

fn feed_forward(model: &mut Model, layer: usize, [width, hidden]: [usize; 2], down: WeightType) {
    for (stem, ty, dims) in [
        ("ffn_gate", Q4_K, [width, hidden]),
        ("ffn_up", Q4_K, [width, hidden]),
        ("ffn_down", down, [hidden, width]),
    ] {
        model.matrix(&format!("blk.{layer}.{stem}"), ty, &dims, GAIN);
    }
}

/// The convolution and decay that Mamba-2 and DeltaNet share. A negative `ssm_a` keeps the state
/// bounded.
fn recurrence(model: &mut Model, layer: usize, channels: usize, decay_dims: &[usize]) {
    let name = |stem: &str| format!("blk.{layer}.{stem}");
    model.matrix(&name("ssm_conv1d"), F32, &[CONV_KERNEL, channels], 1.0);
    model.constant(name("ssm_dt.bias"), &[decay_dims.iter().product()], -3.0);
    model.constant(name("ssm_a"), decay_dims, -1.0);
}

pub fn llama(is_tiny: bool) -> Model {
    let [layers, width, hidden, heads, kv_heads, vocab_size] = match is_tiny {
        true => [2, 256, 512, 4, 2, 512],
        false => [32, 4096, 14336, 32, 8, 128_256],
    };
    let head_size = width / heads;
    let mut model = Model::new("llama", "Llama 3 8B in Q4_K_M", "llama", vocab_size);
    model.set("attention.layer_norm_rms_epsilon", 1e-5f32);
    model.set("rope.freq_base", 500_000f32);
    model.set_counts(&[
        ("block_count", layers),
        ("embedding_length", width),
        ("feed_forward_length", hidden),
        ("attention.head_count", heads),
        ("attention.head_count_kv", kv_heads),
    ]);
    q4_k_m_ends(&mut model, width, GAIN / (width as f32).sqrt());
    for layer in 0..layers {
        let name = |stem: &str| format!("blk.{layer}.{stem}");
        let sensitive = sensitive_type(layer, layers);
        norm(&mut model, &name("attn_norm"), &[width]);
        for (stem, ty, outputs) in [
            ("attn_q", Q4_K, width),
            ("attn_k", Q4_K, kv_heads * head_size),
            ("attn_v", sensitive, kv_heads * head_size),
            ("attn_output", Q4_K, width),
        ] {
            model.matrix(&name(stem), ty, &[width, outputs], GAIN);
        }
        model.count_attention(heads, kv_heads, head_size);
        norm(&mut model, &name("ffn_norm"), &[width]);
        feed_forward(&mut model, layer, [width, hidden], sensitive);
    }
    model
}

/// Three layers of Gated DeltaNet for each of attention.
pub fn delta_net(is_tiny: bool) -> Model {
    const ATTENTION_INTERVAL: usize = 4;
    const HEAD_SIZE: usize = 256;
    const STATE_SIZE: usize = 128;
    let ([layers, width, hidden, vocab_size], [heads, kv_heads], [key_heads, value_heads]) =
        match is_tiny {
            true => ([4, 256, 256, 512], [2, 1], [1, 2]),
            false => ([8, 5120, 17408, 31_040], [24, 4], [16, 48]),
        };
    let inner = value_heads * STATE_SIZE;
    let channels = inner + 2 * key_heads * STATE_SIZE;
    let description = "an eighth of Qwen3.8-27B in Q4_K and Q6_K";
    let mut model = Model::new("deltanet", description, "qwen35", vocab_size);
    model.set("attention.layer_norm_rms_epsilon", 1e-6f32);
    model.set("rope.freq_base", 1e7f32);
    model.set("rope.dimension_sections", vec![11i32, 11, 10, 0]);
    model.set_counts(&[
        ("block_count", layers),
        ("embedding_length", width),
        ("feed_forward_length", hidden),
        ("full_attention_interval", ATTENTION_INTERVAL),
        ("attention.head_count", heads),
        ("attention.head_count_kv", kv_heads),
        ("attention.key_length", HEAD_SIZE),
        ("attention.value_length", HEAD_SIZE),
        ("rope.dimension_count", 64),
        ("ssm.conv_kernel", CONV_KERNEL),
        ("ssm.inner_size", inner),
        ("ssm.state_size", STATE_SIZE),
        ("ssm.group_count", key_heads),
        ("ssm.time_step_rank", value_heads),
    ]);
    // A random DeltaNet amplifies rounding, so its output must not dominate the residual stream.
    q4_k_m_ends(&mut model, width, GAIN);
    for layer in 0..layers {
        let name = |stem: &str| format!("blk.{layer}.{stem}");
        let sensitive = sensitive_type(layer, layers);
        norm(&mut model, &name("attn_norm"), &[width]);
        let matrices = if (layer + 1).is_multiple_of(ATTENTION_INTERVAL) {
            norm(&mut model, &name("attn_q_norm"), &[HEAD_SIZE]);
            norm(&mut model, &name("attn_k_norm"), &[HEAD_SIZE]);
            model.count_attention(heads, kv_heads, HEAD_SIZE);
            vec![
                // It holds the output's gate too.
                ("attn_q", Q4_K, [width, 2 * heads * HEAD_SIZE]),
                ("attn_k", Q4_K, [width, kv_heads * HEAD_SIZE]),
                ("attn_v", sensitive, [width, kv_heads * HEAD_SIZE]),
                ("attn_output", Q4_K, [heads * HEAD_SIZE, width]),
            ]
        } else {
            recurrence(&mut model, layer, channels, &[value_heads]);
            norm(&mut model, &name("ssm_norm"), &[STATE_SIZE]);
            model.count_state(inner * STATE_SIZE);
            vec![
                ("attn_qkv", sensitive, [width, channels]),
                ("attn_gate", Q4_K, [width, inner]),
                ("ssm_alpha", Q4_K, [width, value_heads]),
                ("ssm_beta", Q4_K, [width, value_heads]),
                ("ssm_out", Q4_K, [inner, width]),
            ]
        };
        for (stem, ty, dims) in matrices {
            model.matrix(&name(stem), ty, &dims, GAIN);
        }
        norm(&mut model, &name("post_attention_norm"), &[width]);
        feed_forward(&mut model, layer, [width, hidden], sensitive);
    }
    model
}

/// The shapes and types of `bolt-slice.gguf` in `tools/make-speed-models.py`.
pub fn bolt(is_tiny: bool) -> Model {
    const TOP_K: usize = 9;
    const HEAD_SIZE: usize = 128;
    const KV_HEADS: usize = 2;
    const MAMBA_HEAD_SIZE: usize = 64;
    const STATE_SIZE: usize = 128;
    /// Each layer adds little to the residual stream. Otherwise all tokens grow alike and are
    /// routed to the same few experts, which stay in the cache and flatter the speed.
    const OUTPUT_GAIN: f32 = 0.15;
    // A layer is Mamba-2, experts, or attention.
    let pattern = if is_tiny { "ME*" } else { "MEMEM*EMEME" };
    let ([width, heads, vocab_size], [mamba_heads, groups], [experts, hidden, shared, latent]) =
        match is_tiny {
            true => ([256, 2, 512], [8, 2], [12, 256, 256, 256]),
            false => ([4096, 32, 50_257], [128, 8], [240, 2048, 5376, 1024]),
        };
    let inner = mamba_heads * MAMBA_HEAD_SIZE;
    let channels = inner + 2 * groups * STATE_SIZE;
    let description = "an eighth of Nemotron 3.5 Bolt in NVFP4, IQ2_XXS and Q8_0";
    let mut model = Model::new("bolt", description, "nemotron_h_moe", vocab_size);
    // These two arrays tell a loader each layer's kind.
    let only_in = |kind: char, count: usize| {
        let counts = pattern
            .chars()
            .map(|own| u32::from(own == kind) * count as u32);
        Vec::from_iter(counts)
    };
    model.set("attention.head_count_kv", only_in('*', KV_HEADS));
    model.set("feed_forward_length", only_in('E', hidden));
    model.set("attention.layer_norm_rms_epsilon", 1e-5f32);
    model.set("attention.layer_norm_epsilon", 1e-5f32);
    model.set("expert_weights_norm", true);
    model.set("expert_weights_scale", 5f32);
    model.set_counts(&[
        ("block_count", pattern.len()),
        ("embedding_length", width),
        ("attention.head_count", heads),
        ("attention.key_length", HEAD_SIZE),
        ("attention.value_length", HEAD_SIZE),
        ("rope.dimension_count", HEAD_SIZE),
        ("ssm.conv_kernel", CONV_KERNEL),
        ("ssm.inner_size", inner),
        ("ssm.state_size", STATE_SIZE),
        ("ssm.group_count", groups),
        ("ssm.time_step_rank", mamba_heads),
        ("moe_latent_size", latent),
        ("expert_count", experts),
        ("expert_used_count", TOP_K),
        ("expert_feed_forward_length", hidden),
        ("expert_shared_count", 1),
        ("expert_shared_feed_forward_length", shared),
    ]);
    model.embeddings(Q8_0, width, 1.0);
    norm(&mut model, "output_norm", &[width]);
    model.matrix("output", Q8_0, &[width, vocab_size], 1.0);
    for (layer, kind) in pattern.chars().enumerate() {
        let name = |stem: &str| format!("blk.{layer}.{stem}");
        norm(&mut model, &name("attn_norm"), &[width]);
        let matrices = match kind {
            'M' => {
                recurrence(&mut model, layer, channels, &[1, mamba_heads]);
                model.constant(name("ssm_conv1d.bias"), &[channels], 0.0);
                model.constant(name("ssm_d"), &[1, mamba_heads], 1.0);
                norm(&mut model, &name("ssm_norm"), &[inner / groups, groups]);
                model.count_state(inner * STATE_SIZE);
                let outputs = inner + channels + mamba_heads;
                vec![
                    ("ssm_in", NVFP4, [width, outputs], 1.0),
                    ("ssm_out", NVFP4, [inner, width], OUTPUT_GAIN),
                ]
            }
            'E' => {
                let used = TOP_K as f64 / experts as f64;
                for (stem, dims, gain) in [
                    ("ffn_up_exps", [latent, hidden, experts], 1.0),
                    ("ffn_down_exps", [hidden, latent, experts], OUTPUT_GAIN),
                ] {
                    model.experts(&name(stem), IQ2_XXS, &dims, gain, used);
                }
                model.constant(name("exp_probs_b.bias"), &[experts], 0.0);
                vec![
                    ("ffn_gate_inp", F32, [width, experts], 1.0),
                    ("ffn_latent_down", Q8_0, [width, latent], 1.0),
                    ("ffn_latent_up", Q8_0, [latent, width], OUTPUT_GAIN),
                    ("ffn_up_shexp", IQ2_XXS, [width, shared], 1.0),
                    ("ffn_down_shexp", IQ2_XXS, [shared, width], OUTPUT_GAIN),
                ]
            }
            _ => {
                model.count_attention(heads, KV_HEADS, HEAD_SIZE);
                vec![
                    ("attn_q", Q8_0, [width, heads * HEAD_SIZE], 1.0),
                    ("attn_k", Q8_0, [width, KV_HEADS * HEAD_SIZE], 1.0),
                    ("attn_v", Q8_0, [width, KV_HEADS * HEAD_SIZE], 1.0),
                    ("attn_output", Q8_0, [heads * HEAD_SIZE, width], OUTPUT_GAIN),
                ]
            }
        };
        for (stem, ty, dims, gain) in matrices {
            model.matrix(&name(stem), ty, &dims, gain);
        }
    }
    model
}
