//! Metadata and tensors that do not add up to a model.

use guanaco_gguf::{Contents, Value};
use guanaco_graph::{Node, Stage};
use guanaco_models::build;

use crate::support::{add, assert_refused, cases_in, contents, fixtures, remove};

fn with(case: &str, key: &str, value: impl Into<Value>) -> Contents {
    let mut contents = contents(case);
    contents.metadata.set(key, value);
    contents
}

#[test]
fn an_unknown_architecture_is_named_beside_the_known_ones() {
    assert_refused(
        build(&with("llama", "general.architecture", "alpaca")),
        &["alpaca", "gemma4", "rwkv6"],
    );
}

#[test]
fn a_bad_key_is_named() {
    let cases: [(&str, &str, Value, &str); 16] = [
        (
            "qwen3moe",
            "qwen3moe.expert_used_count",
            500u32.into(),
            "above the layer's expert count",
        ),
        (
            "qwen3moe",
            "qwen3moe.expert_used_count",
            0u32.into(),
            "is 0",
        ),
        (
            "nemotron_bolt",
            "nemotron_h_moe.expert_used_count",
            500u32.into(),
            "above the layer's expert count",
        ),
        (
            "nemotron_bolt",
            "nemotron_h_moe.expert_used_count",
            vec![3, 3].into(),
            "has 2 entries",
        ),
        (
            "nemotron_bolt",
            "nemotron_h_moe.expert_count",
            1u32.into(),
            "a layer has",
        ),
        (
            "nemotron_bolt",
            "nemotron_h_moe.expert_group_count",
            4u32.into(),
            "equal groups",
        ),
        (
            "nemotron_h",
            "nemotron_h.attention.head_count_kv",
            vec![0; 99].into(),
            "has 99 entries",
        ),
        (
            "llama",
            "llama.block_count",
            u32::MAX.into(),
            "above the limit",
        ),
        ("llama", "llama.embedding_length", (-1).into(), "-1"),
        (
            "llama",
            "llama.attention.head_count_kv",
            1000u32.into(),
            "does not divide",
        ),
        (
            "llama",
            "llama.attention.layer_norm_rms_epsilon",
            f32::NAN.into(),
            "finite",
        ),
        (
            "llama",
            "llama.rope.dimension_count",
            1000u32.into(),
            "head size",
        ),
        (
            "llama",
            "llama.rope.scaling.type",
            "longrope".into(),
            "longrope",
        ),
        (
            "llama",
            "llama.attention.causal",
            false.into(),
            "not supported",
        ),
        (
            "gemma4",
            "gemma4.attention.shared_kv_layers",
            99u32.into(),
            "no earlier layer",
        ),
        (
            "qwen35",
            "qwen35.nextn_predict_layers",
            99u32.into(),
            "block_count",
        ),
    ];
    for (case, key, value, problem) in cases {
        assert_refused(build(&with(case, key, value)), &[key, problem]);
    }
}

#[test]
fn no_value_of_any_key_panics() {
    let values: [Value; 9] = [
        0u32.into(),
        1u32.into(),
        3u32.into(),
        (1u32 << 20).into(),
        u64::MAX.into(),
        f32::INFINITY.into(),
        "many".into(),
        Vec::<i32>::new().into(),
        vec![1, 2, 3].into(),
    ];
    let encoders = cases_in(&fixtures().join("../encoders")).into_iter();
    let encoders = encoders.map(|case| format!("../encoders/{case}"));
    for case in cases_in(&fixtures()).into_iter().chain(encoders) {
        let mut contents = contents(&case);
        let prefix = format!("{}.", build(&contents).unwrap().architecture);
        for (key, original) in contents
            .metadata
            .clone()
            .iter()
            .filter(|(key, _)| key.starts_with(&prefix))
        {
            contents.metadata.remove(key);
            let _ = build(&contents);
            for value in &values {
                contents.metadata.set(key, value.clone());
                let _ = build(&contents);
            }
            contents.metadata.set(key, original.clone());
        }
        build(&contents).unwrap();
    }
}

#[test]
fn every_missing_or_misshapen_tensor_is_named() {
    // A model without one of these is a different model, but a valid one.
    let optional = [
        ".bias",
        "output.weight",
        "rope_freqs.weight",
        "layer_output_scale.weight",
        "_exps.scale",
    ];
    for case in cases_in(&fixtures()) {
        let whole = contents(&case);
        let graph = build(&whole).unwrap().graph;
        let unread = |name: &str| {
            let is_read = graph
                .nodes()
                .iter()
                .any(|node| node.op.tensor().is_some_and(|read| read.name() == name));
            case.starts_with("gemma4")
                && [".attn_k", ".attn_v"]
                    .iter()
                    .any(|part| name.contains(part))
                && !is_read
        };
        let ends_layer = |node: &&Node| node.ends_stage && matches!(node.stage, Stage::Layer(_));
        let layers = graph.nodes().iter().filter(ends_layer).count();
        let is_draft = |name: &str| name.starts_with(&format!("blk.{layers}."));
        for tensor in whole
            .tensors
            .iter()
            .filter(|tensor| !unread(tensor.name()) && !is_draft(tensor.name()))
        {
            let (name, mut contents) = (tensor.name(), whole.clone());
            remove(&mut contents, name);
            let keys_may_be_values = case.starts_with("gemma4") && name.ends_with("attn_v.weight");
            let is_optional = optional.iter().any(|end| name.ends_with(end))
                && !name.ends_with("attn_output.weight");
            if !is_optional && !keys_may_be_values {
                assert_refused(build(&contents), &[name, "missing"]);
            }
            let dims = [&[tensor.cols() + 1], &tensor.dims()[1..]].concat();
            add(
                &mut contents,
                name,
                &dims,
                &vec![0.0; dims.iter().product()],
            );
            assert_refused(
                build(&contents),
                &[name, &format!("has shape {dims:?}, expected [")],
            );
        }
    }
}
