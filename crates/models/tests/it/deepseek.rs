//! Latent attention and DeepSeek's experts, in the forms of published files that the fixtures lack.

use guanaco_gguf::Contents;
use guanaco_graph::{ExpertGroups, Op};
use guanaco_models::build;
use guanaco_quant::{Tensor, WeightType, quantise};
use serde_json::{Value as Json, json};

use crate::support::{Checkpoint, add, assert_refused, contents, logits, relative_l2, remove};

#[test]
fn the_cache_holds_only_the_latent_and_the_shared_key() {
    let graph = build(&contents("deepseek_v2")).unwrap().graph;
    let sizes = graph
        .caches()
        .iter()
        .map(|cache| cache.heads * (cache.key_size + cache.value_size));
    assert_eq!(sizes.collect::<Vec<_>>(), [32 + 8; 2]);
}

#[test]
fn older_files_have_one_matrix_for_keys_and_values() {
    // The fixture's sizes.
    let (heads, latent, key, value) = (3, 32, 10, 6);
    for ty in [WeightType::BF16, WeightType::Q8_0] {
        let (mut older, mut split) = (contents("deepseek_v2"), contents("deepseek_v2"));
        for name in ["key_length", "value_length"] {
            let newer = format!("deepseek2.attention.{name}_mla");
            let size: u32 = older.metadata.required(&newer).unwrap();
            older.metadata.remove(&newer);
            older
                .metadata
                .set(format!("deepseek2.attention.{name}"), size);
        }
        for layer in 0..2 {
            let [keys, values, both] =
                ["k_b", "v_b", "kv_b"].map(|stem| format!("blk.{layer}.attn_{stem}.weight"));
            for contents in [&mut older, &mut split] {
                remove(contents, &keys);
                remove(contents, &values);
            }
            let dims = vec![latent, heads * (key + value)];
            let numbers: Vec<_> = (0..dims[0] * dims[1])
                .map(|at| ((at * at) as f32).sin() / 4.0)
                .collect();
            let mut bytes = vec![0; ty.bytes_for(numbers.len()).unwrap()];
            quantise(ty, &numbers, None, &mut bytes).unwrap();
            let fused = Tensor::from_bytes(both, ty, dims, bytes).unwrap();

            let (mut transposed, mut rest) = (vec![], vec![]);
            for head in fused.to_f32().chunks(latent * (key + value)) {
                transposed.extend((0..latent * key).map(|at| head[at % key * latent + at / key]));
                rest.extend(&head[latent * key..]);
            }
            add(&mut split, &keys, &[key, latent, heads], &transposed);
            add(&mut split, &values, &[latent, value, heads], &rest);
            older.tensors.push(fused);
        }
        assert!(relative_l2(&logits(&older), &logits(&split)) < 1e-6, "{ty}");
    }
}

/// One value wide, with the depth, heads and experts of DeepSeek V3.
fn narrow_v3() -> Contents {
    let mut model = Contents {
        metadata: [("general.architecture", "deepseek2")]
            .into_iter()
            .collect(),
        tensors: vec![],
    };
    model
        .metadata
        .set("deepseek2.attention.layer_norm_rms_epsilon", 1e-6f32);
    for (key, count) in [
        ("block_count", 61u32),
        ("context_length", 64),
        ("embedding_length", 1),
        ("attention.head_count", 128),
        ("attention.key_length", 3),
        ("attention.value_length", 1),
        ("attention.kv_lora_rank", 1),
        ("rope.dimension_count", 2),
        ("expert_count", 256),
        ("expert_used_count", 8),
        ("expert_feed_forward_length", 1),
    ] {
        model.metadata.set(format!("deepseek2.{key}"), count);
    }
    let mut zeros =
        |name: &str, dims: &[usize]| add(&mut model, name, dims, &vec![0.0; dims.iter().product()]);
    zeros("token_embd.weight", &[1, 2]);
    zeros("output_norm.weight", &[1]);
    for layer in 0..61 {
        for (stems, dims) in [
            ("attn_norm attn_kv_a_norm ffn_norm", &[1][..]),
            ("attn_q", &[1, 384]),
            ("attn_kv_a_mqa", &[1, 3]),
            ("attn_kv_b ffn_gate_inp", &[1, 256]),
            ("attn_output", &[128, 1]),
            ("ffn_gate_exps ffn_up_exps ffn_down_exps", &[1, 1, 256]),
        ] {
            stems
                .split(' ')
                .for_each(|stem| zeros(&format!("blk.{layer}.{stem}.weight"), dims));
        }
        zeros(&format!("blk.{layer}.exp_probs_b.bias"), &[256]);
    }
    model
}

#[test]
fn early_files_of_v3_route_within_the_groups_that_they_do_not_state() {
    let groups = |model: &Contents| {
        let graph = build(model).unwrap().graph;
        let first = graph.nodes().iter().find_map(|node| match &node.op {
            Op::Route { route, .. } => Some(route.groups),
            _ => None,
        });
        first.unwrap()
    };
    let mut model = narrow_v3();
    assert_eq!(
        groups(&model),
        Some(ExpertGroups {
            count: 8,
            used: 4,
            ranked_by: 2
        })
    );
    model
        .metadata
        .set("deepseek2.expert_group_used_count", 2u32);
    assert_refused(build(&model), &["expert_group_count"]);
    model.metadata.set("deepseek2.expert_group_count", 2u32);
    assert_eq!(groups(&model), None);
}

#[test]
fn v2_never_renormalises_unless_its_file_declares_the_router() {
    let checkpoint = Checkpoint::copy("deepseek_v2");
    let mut model = checkpoint
        .set("norm_topk_prob", json!(true))
        .open()
        .unwrap();
    let expected = logits(&contents("deepseek_v2"));
    assert_eq!(logits(&model), expected);
    model.metadata.set("deepseek2.expert_weights_norm", true);
    assert_ne!(logits(&model), expected);
    model.metadata.remove("deepseek2.expert_gating_func");
    assert_eq!(logits(&model), expected);
}

#[test]
fn a_published_draft_layer_is_skipped() {
    for case in ["glm4_moe", "glm4_moe_lite"] {
        let checkpoint = Checkpoint::copy(case);
        checkpoint.edit_header(|header| {
            let empty = json!({ "dtype": "F32", "shape": [0], "data_offsets": [0, 0] });
            header.insert("model.layers.2.eh_proj.weight".into(), empty);
        });
        assert_eq!(logits(&checkpoint.open().unwrap()), logits(&contents(case)));
    }
}

#[test]
fn kimi_linear_as_transformers_holds_it() {
    let checkpoint = Checkpoint::copy("kimi_linear");
    let (mut header, mut data) = checkpoint.weights();
    let start = data.len();
    for part in ["q", "k", "v"] {
        let entry = header
            .remove(&format!("model.layers.0.self_attn.{part}_conv1d.weight"))
            .unwrap();
        let [from, to]: [usize; 2] = serde_json::from_value(entry["data_offsets"].clone()).unwrap();
        data.extend_from_within(from..to);
    }
    let joined =
        json!({ "dtype": "BF16", "shape": [3 * 36, 1, 3], "data_offsets": [start, data.len()] });
    header.insert("model.layers.0.self_attn.conv1d.weight".into(), joined);
    let renamed = |(name, entry): (String, Json)| {
        let name = ["f_a_proj", "f_b_proj", "dt_bias", "A_log"]
            .iter()
            .fold(name, |name, part| {
                name.replace(part, &format!("forget_gate.{part}"))
            });
        // Each form of saving gives dense and routed layers one name, unlike the published model.
        let name = name.replace("0.mlp", "0.block_sparse_moe");
        (name.replace("1.block_sparse_moe", "1.mlp"), entry)
    };
    checkpoint.write_weights(
        "model.safetensors",
        &header.into_iter().map(renamed).collect(),
        &data,
    );
    checkpoint
        .set("linear_attn_config", Json::Null)
        .set("layer_types", json!(["linear_attention", "full_attention"]))
        .set("linear_head_dim", json!(12))
        .set("linear_num_heads", json!(3))
        .set("linear_conv_kernel_dim", json!(3));
    assert_eq!(
        logits(&checkpoint.open().unwrap()),
        logits(&contents("kimi_linear"))
    );
}

#[test]
fn a_relative_that_differs_is_refused() {
    for (case, key, value) in [
        ("deepseek_v2", "scoring_func", json!("sigmoid")),
        ("deepseek_v3", "topk_method", json!("greedy")),
        ("kimi_linear", "attn_res_block_size", json!(12)),
        ("kimi_linear", "mla_use_nope", json!(false)),
        ("minimax_m2", "attn_type_list", json!([0, 1])),
        ("minimax_m2", "rotary_dim", json!(12)),
    ] {
        assert_refused(Checkpoint::copy(case).set(key, value).open(), &[key]);
    }
}

#[test]
fn a_conversion_has_the_keys_that_llama_cpp_insists_on() {
    let checkpoint = Checkpoint::copy("deepseek_v2");
    let model = checkpoint.set("topk_group", json!(4)).open().unwrap();
    for (key, value) in [
        ("attention.q_lora_rank", 0u32),
        ("expert_group_count", 1),
        ("expert_gating_func", 1),
    ] {
        assert_eq!(
            model.metadata.required(&format!("deepseek2.{key}")),
            Ok(value)
        );
    }
}
