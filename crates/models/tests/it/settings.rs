//! Settings of published models that the fixtures do not have.

use guanaco_gguf::Contents;
use guanaco_graph::Op;
use guanaco_models::build;
use serde_json::{Value as Json, json};

use crate::support::{Checkpoint, add, contents, logits, text_config};

fn windows(checkpoint: &Checkpoint) -> Vec<Option<usize>> {
    let graph = build(&checkpoint.open().unwrap()).unwrap().graph;
    graph.caches().iter().map(|cache| cache.window).collect()
}

#[test]
fn mistral_slides_and_llama_does_not() {
    let checkpoint = Checkpoint::copy("llama");
    assert_eq!(
        windows(checkpoint.set("sliding_window", json!(9))),
        [None, None]
    );
    assert_eq!(
        windows(checkpoint.set("model_type", json!("mistral"))),
        [Some(9), Some(9)]
    );
    let kinds = json!(["full_attention", "sliding_attention"]);
    checkpoint.set("model_type", json!("ministral"));
    assert_eq!(
        windows(checkpoint.set("layer_types", kinds)),
        [None, Some(9)]
    );
    assert_eq!(
        windows(checkpoint.set("sliding_window", Json::Null)),
        [None, None]
    );
}

#[test]
fn qwen_slides_only_when_asked_to() {
    let checkpoint = Checkpoint::copy("qwen2");
    checkpoint
        .set("layer_types", Json::Null)
        .set("sliding_window", json!(9))
        .set("max_window_layers", json!(1));
    assert_eq!(
        windows(checkpoint.set("use_sliding_window", json!(false)))[..2],
        [None, None]
    );
    assert_eq!(
        windows(checkpoint.set("use_sliding_window", json!(true)))[..2],
        [None, Some(9)]
    );
}

#[test]
fn mixtral_is_granite_without_its_scale_factors() {
    let checkpoint = Checkpoint::copy("granitemoe");
    for key in [
        "embedding_multiplier",
        "residual_multiplier",
        "logits_scaling",
    ] {
        checkpoint.set(key, json!(1));
    }
    let head_size = build(&checkpoint.open().unwrap()).unwrap().graph.caches()[0].key_size;
    checkpoint.set(
        "attention_multiplier",
        json!((head_size as f32).sqrt().recip()),
    );
    let expected = logits(&checkpoint.open().unwrap());

    checkpoint
        .set("model_type", json!("mixtral"))
        .edit_header(|header| {
            let renamed = |name: String| {
                name.replace(
                    "block_sparse_moe.input_linear.weight",
                    "mlp.experts.gate_up_proj",
                )
                .replace(
                    "block_sparse_moe.output_linear.weight",
                    "mlp.experts.down_proj",
                )
                .replace("block_sparse_moe.router.layer", "mlp.gate")
            };
            *header = std::mem::take(header)
                .into_iter()
                .map(|(name, entry)| (renamed(name), entry))
                .collect();
        });
    assert_eq!(logits(&checkpoint.open().unwrap()), expected);
}

#[test]
fn gemma4_head_sizes_listed_by_layer() {
    let checkpoint = Checkpoint::copy("gemma4");
    checkpoint.edit_config(|config| {
        let config = text_config(config);
        let own = json!({ "head_dim": config["global_head_dim"].take() });
        let kinds = config["layer_types"].as_array().unwrap().iter().enumerate();
        let full = kinds.filter(|(_, kind)| *kind == "full_attention");
        config["per_layer_config"] = full
            .map(|(layer, _)| (layer.to_string(), own.clone()))
            .collect();
    });
    assert_eq!(
        logits(&checkpoint.open().unwrap()),
        logits(&contents("gemma4"))
    );
}

#[test]
fn gemma3_at_62_layers_scales_by_width_per_head() {
    let tiny = contents("gemma3");
    let key = |name: &str| {
        tiny.metadata
            .required::<usize>(&format!("gemma3.{name}"))
            .unwrap()
    };
    let scale_at = |layers: u32| {
        let mut deep = Contents {
            metadata: tiny.metadata.clone(),
            tensors: vec![],
        };
        deep.metadata.set("gemma3.block_count", layers);
        deep.metadata.remove("gemma3.attention.scale");
        deep.metadata
            .remove("gemma3.attention.sliding_window_pattern");
        for tensor in &tiny.tensors {
            if let Some(name) = tensor.name().strip_prefix("blk.0.") {
                for layer in 0..layers {
                    add(
                        &mut deep,
                        &format!("blk.{layer}.{name}"),
                        tensor.dims(),
                        &tensor.to_f32(),
                    );
                }
            } else if !tensor.name().starts_with("blk.") {
                deep.tensors.push(tensor.clone());
            }
        }
        let graph = build(&deep).unwrap().graph;
        graph.nodes().iter().find_map(|node| {
            if let Op::Attention(op) = &node.op {
                Some(op.scale)
            } else {
                None
            }
        })
    };
    let inverse_root = |size: usize| Some((size as f32).sqrt().recip());
    assert_eq!(scale_at(48), inverse_root(key("attention.key_length")));
    assert_eq!(
        scale_at(62),
        inverse_root(key("embedding_length") / key("attention.head_count"))
    );
    assert_ne!(scale_at(48), scale_at(62));
}

#[test]
fn laguna_slides_where_its_keys_show_without_a_pattern() {
    let slides = |contents: &Contents| {
        let graph = build(contents).unwrap().graph;
        Vec::from_iter(graph.caches().iter().map(|cache| cache.window.is_some()))
    };
    let mut contents = contents("laguna");
    let stated = slides(&contents);
    contents
        .metadata
        .remove("laguna.attention.sliding_window_pattern");
    assert_eq!(slides(&contents), stated);

    // Its layers have the same heads.
    let mut alike = crate::support::contents("laguna_irregular");
    alike
        .metadata
        .remove("laguna.attention.sliding_window_pattern");
    assert_eq!(slides(&alike), [false, true]);
    for key in [
        "laguna.rope.freq_base_swa",
        "laguna.rope.dimension_count_swa",
    ] {
        alike.metadata.remove(key);
    }
    assert_eq!(slides(&alike), [false, false]);
}

#[test]
fn qwen4_takes_the_earlier_name_of_its_attention_layers() {
    let checkpoint = Checkpoint::copy("qwen4exp");
    let expected = logits(&checkpoint.open().unwrap());
    checkpoint.edit_config(|config| {
        for kind in text_config(config)["layer_types"].as_array_mut().unwrap() {
            if kind != "linear_attention" {
                *kind = json!("qwen_sparse_attention");
            }
        }
    });
    assert_eq!(logits(&checkpoint.open().unwrap()), expected);
}
