//! Fields of a checkpoint's `config.json` that its import did not read.

use serde_json::{Value as Json, json};

use super::matches_any;
use crate::checkpoint::Config;
use crate::error::Result;

/// These are about training, speed, generation, other modalities, or the program that wrote the
/// file.
const HARMLESS: &str = "_* architectures auto_map model_type *_version *dtype *_token_id *_token_ids *_token_index
    *dropout* *_pdrop *initializer* *_loss* *jitter* output_* return_dict* use_cache cache_implementation
    gradient_checkpointing pretraining_tp *chunk_size* use_mamba_kernels num_logits_to_keep residual_in_fp32
    rescale_prenorm_residual *time_step_floor *time_step_min *time_step_max mamba_dt_min mamba_dt_max
    mamba_dt_init_floor moe_shared_expert_overlap *mtp_* num_nextn_predict_layers id2label label2id num_labels
    problem_type sbert_* sentence_transformers unsloth_* transformers* is_llama_config name_or_path tokenizer_class
    finetuning_task task_specific_params torchscript use_bfloat16 tf_legacy_loss prefix max_length min_length
    do_sample early_stopping num_beam* num_return_sequences temperature top_k top_p typical_p *_penalty
    *no_repeat_ngram_size bad_words_ids *suppress_tokens remove_invalid_values tie_encoder_decoder
    cross_attention_hidden_size *_tp_plan *_pp_plan *_ep_plan *vision* *image* *video* *audio* mm_* mrope_*
    init_method quantization_config";

/// These repeat what the tensors show, or set up a part that the model lacks or has switched off.
const INERT: &str = "*_bias vocab_size* type_vocab_size tie_word_embeddings tie_embedding head_dim intermediate_size
    num_attention_heads num_key_value_heads attention_hidden_size expand mamba_expand mamba_d_* mamba_n_*
    time_step_rank num_experts* num_local_experts top_k_experts moe_* n_routed_experts n_shared_experts n_group
    topk_group norm_topk_prob routed_scaling_factor shared_* mlp_only_layers decoder_sparse_step
    global_head_dim num_global_key_value_heads attention_k_eq_v layer_types *sliding_window* max_window_layers
    max_position_embeddings original_max_position_embeddings rms_norm_eps norm_eps layer_norm_eps*
    rope_theta rope_local_base_freq rope_parameters rope_scaling partial_rotary_factor rope_type type factor
    finetuned full_attention sliding_attention hidden_act hidden_activation";

/// Published configs keep these from the code that the model was trained with, and transformers
/// reads none of them. Where they name a part, such as a norm on queries and keys, its tensors are
/// checked.
const LEFT_OVER: &str = "use_mrope use_qk_norm qk_layernorm norm_before_gate initial_context_length context_length
    max_sequence_length seq_length ffn_dim_multiplier multiple_of use_flash_attn mamba_num_groups mamba_state_dim
    num_query_groups activation_function directionality pooler_* is_decoder";

/// Fields that change the result, and the values at which they don't.
fn neutral(field: &str) -> Option<Json> {
    const OFF: &str = "*softcap* *soft_cap* clip_qkv alibi use_alibi attention_chunk_size llama_4_scaling*
        attn_temperature_tuning parallel_attn use_parallel_residual add_cross_attention is_encoder_decoder
        use_bidirectional_attention rope_interleaved num_kv_shared_layers no_rope_layers pruned_heads swiglu_limit
        q_lora_rank kv_lora_rank";
    const ONE: &str = "*_multiplier logits_scaling logit_scale scale_emb scale_depth num_loops";
    if matches_any(OFF, field) {
        Some(json!([false, 0, [], {}]))
    } else if matches_any(ONE, field) {
        Some(json!([1]))
    } else {
        (field == "is_causal").then(|| json!([true]))
    }
}

/// `config` is as the file has it, and shares its record of reads with the one that was imported.
/// Returns the fields of unknown meaning.
pub(crate) fn unknown(config: &Config) -> Result<Vec<String>> {
    let mut names = vec![];
    for field in config
        .unread()
        .into_iter()
        .filter(|field| !matches_any(LEFT_OVER, field))
    {
        match neutral(field) {
            Some(_) if field == "attention_multiplier" => {
                if !is_usual_attention_scale(config) {
                    config.only(field, json!([]))?;
                }
            }
            Some(values) => config.only(field, values)?,
            None if matches_any(HARMLESS, field) || matches_any(INERT, field) => {}
            None => names.push(config.name(field)),
        }
    }
    for field in [
        "rope_scaling",
        "rope_parameters",
        "full_attention",
        "sliding_attention",
    ] {
        if let Ok(Some(section)) = config.section(field) {
            names.extend(unknown(&section)?);
        }
    }
    Ok(names)
}

fn is_usual_attention_scale(config: &Config) -> bool {
    let number = |field| config.get(field).and_then(Json::as_f64);
    let head_size = number("head_dim")
        .or_else(|| Some(number("hidden_size")? / number("num_attention_heads")?));
    let scale = number("attention_multiplier");
    scale
        .zip(head_size)
        .is_some_and(|(scale, size)| (scale * size.sqrt() - 1.0).abs() < 1e-6)
}
