//! Metadata keys that the graph did not read.

use guanaco_gguf::{FromValue, Metadata, Value};
use guanaco_graph::{Graph, Op};

use super::matches_any;
use crate::error::{Error, Result};

/// These describe the file, or are read by the sampler or the chat template.
const HARMLESS: &str =
    "quantize.* split.* clip.* training.* mradermacher.* tokenizer.chat_template*
    tokenizer.ggml.suppress_tokens";
const SAMPLING: &str =
    "sequence temp top_k top_p min_p penalty_repeat penalty_last_n mirostat mirostat_tau
    mirostat_eta xtc_probability xtc_threshold";
/// Whole features that no architecture here has, whatever their values.
const FOREIGN: &str = "adapter.* xielu.* lilicorr.*";

// The rest are given without the architecture's name.

/// Converters copy these from any config. They repeat what the tensors' shapes show, or set up a
/// part that the model lacks or that text does not pass through.
const INERT: &str = "vocab_size feed_forward_length pooling_type normalize_embeddings classifier.output_labels
    attention.head_count attention.head_count_kv attention.key_length attention.value_length attention.head_dim
    attention.layer_norm_epsilon attention.layer_norm_rms_epsilon attention.sliding_window_pattern
    expert_count expert_used_count expert_shared_count expert_feed_forward_length
    expert_shared_feed_forward_length expert_group_count expert_group_used_count expert_gating_func
    expert_weights_norm expert_weights_scale moe_latent_size leading_dense_block_count full_attention_interval
    ssm.conv_kernel ssm.inner_size ssm.state_size ssm.time_step_rank ssm.group_count shortconv.l_cache
    rope.freq_base rope.dimension_count rope.scale_linear rope.scaling.type rope.scaling.factor
    rope.scaling.attn_factor rope.scaling.original_context_length rope.scaling.finetuned rope.scaling.yarn_*
    rope.dimension_sections rope.section_order rope.mrope_* mrope_sections n_deepstack_layers deepstack_mapping
    attention.kv_lora_rank attention.q_lora_rank attention.key_length_mla attention.value_length_mla kda.head_dim
    attention.indexer.head_count attention.indexer.key_length attention.indexer.top_k ple.image_token_id
    vision.* audio.* mm.* image_token_id vision_start_token_id vision_end_token_id";

/// The value at which a key changes nothing.
#[derive(Clone, Copy)]
enum Neutral {
    Numbers(&'static [f32]),
    Texts(&'static [&'static str]),
    /// That of this other key.
    SameAs(&'static str),
}

const OFF: Neutral = Neutral::Numbers(&[0.0]);
/// 0 is how GGUF files switch a factor off.
const ONE: Neutral = Neutral::Numbers(&[0.0, 1.0]);

/// These change the result, and only the architectures in [`IMPLEMENTED`] read them.
const UNIMPLEMENTED: &[(&str, Neutral)] = &[
    (
        "attention.clamp_kqv attention.max_alibi_bias attention.temperature_scale attn_logit_softcapping
        router_logit_softcapping final_logit_sigmoid_capping swiglu_clamp* attention.qk_clip attention.xsa_epsilon
        attention.relative_* attention.log_scale_* attention.indexer.*
        attention.kv_lora_rank attention.q_lora_rank attention.key_length_mla attention.value_length_mla
        kda.gate_lower_bound kda.safe_gate
        attention.kv_source_* attention.compress_* use_parallel_residual swin_norm ssm.dt_b_c_rms
        classifier_free_guidance hash_layer_count adapters.* hyper_connection.* engram.* ple.*
        loop.* hrm.* metis.* mudd.* attn_res.* activation.situ_* decision.* target_layers",
        OFF,
    ),
    ("attention.output_scale attention.value_scale num_loops", ONE),
    ("attention.rope_pattern ssm.v_head_reordered", Neutral::Numbers(&[1.0])),
    ("vocab_size_unpadded", Neutral::SameAs("vocab_size")),
    ("ssm.norm_epsilon post_norm_epsilon", Neutral::SameAs("attention.layer_norm_rms_epsilon")),
    ("tensor_data_layout", Neutral::Texts(&["reference", "Meta AI original pth"])),
];

/// The keys of [`UNIMPLEMENTED`] that each architecture does read.
const IMPLEMENTED: &[(&str, &str)] = &[
    ("deepseek2", "*_lora_rank *_length_mla"),
    ("gemma2", "attn_logit_softcapping"),
    ("kimi-linear", "*_lora_rank *_length_mla"),
    ("laguna", "router_logit_softcapping"),
    ("mistral3", "attention.temperature_scale"),
    ("muse-glimmer", "attention.rope_pattern post_norm_epsilon"),
    ("qwen4", QWEN4),
    ("qwen4exp", QWEN4),
    ("smollm3", "attention.rope_pattern"),
];
const QWEN4: &str = "attention.compress_ratios attention.indexer.head_count attention.indexer.key_length
    attention.indexer.top_k hyper_connection.count hyper_connection.low_rank ple.layers ple.ngram_size
    ple.heads_per_ngram ple.conv_kernel ple.layer_multipliers ple.head_offsets ple.head_vocab_sizes
    ple.eos_token_id ple.image_token_id";

/// These change the result, and only some architectures read them.
const ARCHITECTURE_SPECIFIC: &[(&str, Neutral)] = &[
    ("embedding_scale residual_scale logit_scale", ONE),
    (
        "final_logit_softcapping attention.shared_kv_layers embedding_length_per_layer_input rescale_every_n_layers
        swiglu_limit swiglu_alpha attention.recurrent_layers attention.scale attention.sliding_window",
        OFF,
    ),
    ("dense_2_* dense_3_*", OFF),
    ("embedding_length_out", Neutral::SameAs("embedding_length")),
    ("classifier.activation", Neutral::Texts(&["tanh"])),
    ("classifier.pooling_type", Neutral::Numbers(&[2.0])),
];

/// Refuses what `architecture` does not implement. Needs no graph, so the head of a file is enough.
pub(crate) fn refuse_unimplemented(metadata: &Metadata, architecture: &str) -> Result {
    for (key, value) in metadata.iter() {
        if matches_any(FOREIGN, key) {
            return Err(unsupported(key, value));
        }
        let name = own_name(key, architecture).filter(|name| !implements(architecture, name));
        if let Some(neutral) = name.and_then(|name| neutral_in(UNIMPLEMENTED, name)) {
            require(metadata, architecture, key, neutral)?;
        }
    }
    Ok(())
}

fn implements(architecture: &str, name: &str) -> bool {
    IMPLEMENTED
        .iter()
        .any(|&(reader, names)| reader == architecture && matches_any(names, name))
}

/// Checks the keys that building `graph` left unread. Returns those of unknown meaning.
pub(crate) fn unknown<'a>(
    metadata: &'a Metadata,
    architecture: &str,
    graph: &Graph,
) -> Result<Vec<&'a str>> {
    let slides = graph.caches().iter().any(|cache| cache.window.is_some());
    let mut unknown = vec![];
    for key in metadata.unread().collect::<Vec<_>>() {
        let Some(name) = own_name(key, architecture) else {
            unknown.extend((!is_harmless(key)).then_some(key));
            continue;
        };
        let neutral = match name {
            _ if matches_any(INERT, name) => continue,
            "rope.freq_base_swa"
            | "rope.dimension_count_swa"
            | "attention.key_length_swa"
            | "attention.value_length_swa"
                if !slides =>
            {
                continue;
            }
            "rope.freq_base_swa" => Neutral::SameAs("rope.freq_base"),
            "rope.dimension_count_swa" => Neutral::SameAs("rope.dimension_count"),
            "attention.key_length_swa" => Neutral::SameAs("attention.key_length"),
            "attention.value_length_swa" => Neutral::SameAs("attention.value_length"),
            "attention.sliding_window" if is_unused_window(metadata, architecture) => continue,
            "attention.scale" if is_scale_in_use(metadata, key, graph) => continue,
            "hidden_activation" => Neutral::Texts(activation(architecture)),
            _ => {
                let Some(neutral) = neutral_in(ARCHITECTURE_SPECIFIC, name) else {
                    unknown.push(key);
                    continue;
                };
                neutral
            }
        };
        require(metadata, architecture, key, neutral)?;
    }
    Ok(unknown)
}

fn is_harmless(key: &str) -> bool {
    match key.strip_prefix("general.sampling.") {
        Some(name) => matches_any(SAMPLING, name),
        None => {
            key.starts_with("general.")
                || matches_any(HARMLESS, key)
                || guanaco_tokenizer::is_known_key(key)
        }
    }
}

/// Whether the window is as long as the context, or the pattern gives it to no layer.
fn is_unused_window(metadata: &Metadata, architecture: &str) -> bool {
    // A clone, so that the keys stay unread.
    let metadata = metadata.clone();
    let read = |name| {
        metadata
            .get(&format!("{architecture}.{name}"))
            .and_then(numbers)
    };
    let least = |name| read(name).and_then(|values| values.into_iter().reduce(f32::min));
    let pattern =
        metadata.optional::<Vec<bool>>(&format!("{architecture}.attention.sliding_window_pattern"));
    least("attention.sliding_window") >= least("context_length")
        || pattern.is_ok_and(|slides| slides.is_some_and(|slides| !slides.contains(&true)))
}

fn is_scale_in_use(metadata: &Metadata, key: &str, graph: &Graph) -> bool {
    let Ok(stated) = metadata.clone().required::<f32>(key) else {
        return false;
    };
    graph.nodes().iter().all(|node| match &node.op {
        Op::Attention(attention) => (stated / attention.scale - 1.0).abs() < 1e-6,
        _ => true,
    })
}

fn activation(architecture: &str) -> &'static [&'static str] {
    match architecture {
        "gemma2" | "gemma3" | "gemma4" | "gemma-embedding" => {
            &["gelu_pytorch_tanh", "gelu_new", "geglu"]
        }
        "nemotron_h" | "nemotron_h_moe" | "rwkv6" => &["relu2"],
        _ => &["silu", "swish", "swiglu"],
    }
}

fn own_name<'a>(key: &'a str, architecture: &str) -> Option<&'a str> {
    key.strip_prefix(architecture)?.strip_prefix('.')
}

fn neutral_in(table: &[(&str, Neutral)], name: &str) -> Option<Neutral> {
    table
        .iter()
        .find(|(patterns, _)| matches_any(patterns, name))
        .map(|&(_, neutral)| neutral)
}

/// Counts as reading the key, so that an override may switch it off.
fn require(metadata: &Metadata, architecture: &str, key: &str, neutral: Neutral) -> Result {
    let Some(value) = metadata.get(key) else {
        return Ok(());
    };
    let is_neutral = match neutral {
        Neutral::Numbers(allowed) => {
            numbers(value).is_some_and(|all| all.iter().all(|one| allowed.contains(one)))
        }
        Neutral::Texts(allowed) => {
            <&str>::from_value(value).is_some_and(|text| allowed.contains(&text))
        }
        Neutral::SameAs(name) => {
            let other = metadata
                .iter()
                .find(|(key, _)| own_name(key, architecture) == Some(name));
            other.is_some_and(|(_, other)| numbers(other) == numbers(value))
        }
    };
    if is_neutral {
        Ok(())
    } else {
        Err(unsupported(key, value))
    }
}

/// A number or flag, or an array of them.
fn numbers(value: &Value) -> Option<Vec<f32>> {
    let number =
        |value: &Value| f32::from_value(value).or_else(|| bool::from_value(value).map(f32::from));
    match value {
        Value::Array(array) => array.iter().map(|item| number(&item)).collect(),
        _ => number(value).map(|number| vec![number]),
    }
}

fn unsupported(key: &str, value: &Value) -> Error {
    let shown = match value {
        Value::String(text) => text.chars().take(80).collect(),
        Value::Bool(flag) => flag.to_string(),
        Value::Array(array) => format!("an array of {}", array.len()),
        _ => f32::from_value(value).map_or_else(|| value.type_name(), |number| number.to_string()),
    };
    Error::Unsupported {
        key: key.into(),
        value: shown,
    }
}
