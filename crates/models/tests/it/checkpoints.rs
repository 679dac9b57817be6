//! Checkpoints that are sharded, damaged, or configured in ways that are not implemented.

use std::fs;

use guanaco_models::{build, open};
use serde_json::{Map, Value as Json, json};

use crate::support::{
    Checkpoint, assert_refused, cases_in, contents, fixtures, logits, text_config,
};

const INDEX: &str = "model.safetensors.index.json";
const SHARDS: [&str; 2] = [
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
];
const UP: &str = "model.layers.0.mlp.up_proj.weight";

/// Deals the tensors out in turn, so that a layer's experts lie in both shards.
fn sharded(case: &str) -> Checkpoint {
    let checkpoint = Checkpoint::copy(case);
    let (header, data) = checkpoint.weights();
    let mut files = Map::new();
    for (first, shard) in SHARDS.into_iter().enumerate() {
        let part: Map<_, _> = header
            .clone()
            .into_iter()
            .skip(first)
            .step_by(SHARDS.len())
            .collect();
        files.extend(part.keys().map(|name| (name.clone(), json!(shard))));
        checkpoint.write_weights(shard, &part, &data);
    }
    fs::write(
        checkpoint.file(INDEX),
        json!({ "weight_map": files }).to_string(),
    )
    .unwrap();
    fs::remove_file(checkpoint.file("model.safetensors")).unwrap();
    checkpoint
}

#[test]
fn shards_open_from_the_folder_or_any_file_with_or_without_an_index() {
    let (checkpoint, expected) = (sharded("qwen3moe"), logits(&contents("qwen3moe")));
    for has_index in [true, false] {
        if !has_index {
            fs::remove_file(checkpoint.file(INDEX)).unwrap();
        }
        assert_eq!(logits(&checkpoint.open().unwrap()), expected);
        assert_eq!(logits(&open(checkpoint.file(SHARDS[1])).unwrap()), expected);
    }
}

#[test]
fn a_damaged_or_missing_shard_is_named() {
    let checkpoint = sharded("llama");
    let bytes = fs::read(checkpoint.file(SHARDS[1])).unwrap();
    for (damaged, problem) in [
        (&bytes[..bytes.len() / 2], "truncated"),
        (&bytes[..100], "truncated"),
        (&bytes[..3], "truncated"),
        (b"", "empty"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
            "Git LFS",
        ),
        (b"<!DOCTYPE html><html></html>", "not a safetensors file"),
        (b"\x02\0\0\0\0\0\0\0{]", "damaged"),
    ] {
        fs::write(checkpoint.file(SHARDS[1]), damaged).unwrap();
        assert_refused(checkpoint.open(), &[SHARDS[1], problem]);
    }
    fs::remove_file(checkpoint.file(SHARDS[1])).unwrap();
    assert_refused(checkpoint.open(), &[SHARDS[1], "missing"]);
    fs::write(
        checkpoint.file(INDEX),
        json!({ "weight_map": { UP: "../other" } }).to_string(),
    )
    .unwrap();
    assert_refused(checkpoint.open(), &[INDEX, "same folder"]);
}

#[test]
fn a_folder_that_is_no_checkpoint_says_what_it_lacks() {
    let checkpoint = Checkpoint::copy("llama");
    fs::remove_file(checkpoint.file("model.safetensors")).unwrap();
    assert_refused(checkpoint.open(), &["no .safetensors file"]);
    fs::write(checkpoint.file("config.json"), "{").unwrap();
    assert_refused(checkpoint.open(), &["config.json", "JSON"]);
    fs::remove_file(checkpoint.file("config.json")).unwrap();
    assert_refused(checkpoint.open(), &["no config.json"]);
}

#[test]
fn a_module_cannot_lead_outside_the_folder() {
    let (checkpoint, outside) = (Checkpoint::copy("llama"), tempfile::tempdir().unwrap());
    fs::write(
        outside.path().join("config.json"),
        r#"{"pooling_mode": "mean"}"#,
    )
    .unwrap();
    let sibling = format!("../{}", outside.path().file_name().unwrap().display());
    for path in [&sibling, outside.path().to_str().unwrap()] {
        let modules = json!([{"type": "sentence_transformers.models.Pooling", "path": path}]);
        fs::write(checkpoint.file("modules.json"), modules.to_string()).unwrap();
        assert_refused(checkpoint.open(), &["modules.json", "leads outside"]);
    }
}

#[test]
fn a_file_of_settings_must_be_a_file_of_sane_size() {
    for name in [
        "config.json",
        "generation_config.json",
        "modules.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ] {
        let checkpoint = Checkpoint::copy("llama");
        let path = checkpoint.file(name);
        fs::write(&path, format!("[{}0]", "0,".repeat(1 << 22))).unwrap();
        assert_refused(checkpoint.open(), &[name, "over the limit of", "values"]);
        fs::File::create(&path)
            .unwrap()
            .set_len((128 << 20) + 1)
            .unwrap();
        assert_refused(checkpoint.open(), &[name, "over the limit of", "MiB"]);
        #[cfg(unix)]
        {
            fs::remove_file(&path).unwrap();
            assert!(
                std::process::Command::new("mkfifo")
                    .arg(&path)
                    .status()
                    .unwrap()
                    .success()
            );
            assert_refused(checkpoint.open(), &[name, "not a file"]);
        }
    }
}

#[test]
fn a_bad_tensor_is_named_as_the_checkpoint_names_it() {
    let edited =
        |edit: fn(&mut Map<String, Json>)| Checkpoint::copy("llama").edit_header(edit).open();
    assert_refused(
        edited(|header| drop(header.remove(UP))),
        &["layers.0.mlp.up_proj.weight", "missing"],
    );
    assert_refused(
        edited(|header| header[UP]["dtype"] = json!("F8_E4M3")),
        &[UP, "F8_E4M3"],
    );
    assert_refused(
        edited(|header| header[UP]["shape"].as_array_mut().unwrap().reverse()),
        &[UP, "expected"],
    );
    assert_refused(
        edited(|header| header[UP]["shape"] = json!([u64::MAX, 2])),
        &[UP, "does not fit"],
    );
    assert_refused(
        edited(|header| header[UP]["shape"] = json!(vec![1; 9])),
        &[UP, "9 dimensions"],
    );
    let aliased = edited(|header| drop(header.insert("twin".into(), header[UP].clone())));
    assert_refused(aliased, &[UP, "overlaps twin"]);

    let untied = Checkpoint::copy("llama");
    untied
        .set("tie_word_embeddings", json!(false))
        .edit_header(|header| drop(header.remove("lm_head.weight")));
    assert_refused(untied.open(), &["lm_head.weight", "missing"]);
}

#[test]
fn a_setting_that_is_wrong_or_not_implemented_is_named() {
    for (case, key, value, mentions) in [
        (
            "llama",
            "model_type",
            json!("alpaca"),
            &["alpaca", "qwen3_moe"][..],
        ),
        (
            "llama",
            "architectures",
            json!(["AlpacaForCausalLM"]),
            &["AlpacaForCausalLM"],
        ),
        (
            "llama",
            "quantization_config",
            json!({ "quant_method": "awq" }),
            &["quantization_config", "awq"],
        ),
        (
            "llama",
            "hidden_act",
            json!("relu"),
            &["hidden_act", "relu"],
        ),
        (
            "llama",
            "rope_scaling",
            json!({ "type": "dynamic", "factor": 2 }),
            &["rope_scaling", "dynamic"],
        ),
        (
            "llama",
            "num_hidden_layers",
            json!(0),
            &["num_hidden_layers"],
        ),
        (
            "llama",
            "num_hidden_layers",
            json!(1e12),
            &["num_hidden_layers"],
        ),
        (
            "llama",
            "vocab_size",
            json!(7),
            &["embed_tokens", "expected"],
        ),
        (
            "qwen3moe",
            "num_experts_per_tok",
            json!(500),
            &["num_experts_per_tok", "expert count"],
        ),
        (
            "mamba2",
            "time_step_limit",
            json!([0.001, 100]),
            &["time_step_limit"],
        ),
        (
            "gemma3",
            "attn_logit_softcapping",
            json!(50),
            &["attn_logit_softcapping"],
        ),
        (
            "gemma3",
            "layer_types",
            json!(["full_attention"]),
            &["layer_types", "1 entries"],
        ),
    ] {
        assert_refused(Checkpoint::copy(case).set(key, value).open(), mentions);
    }
}

#[test]
fn no_value_of_any_setting_panics() {
    for case in cases_in(&fixtures()) {
        let checkpoint = Checkpoint::copy(&case);
        let mut original = Map::new();
        checkpoint
            .edit_config(|config| original = text_config(config).as_object().unwrap().clone());
        for (key, value) in original {
            for odd in [
                json!(null),
                json!(0),
                json!(1),
                json!(3),
                json!(1 << 20),
                json!([]),
                json!({}),
            ] {
                let _ = checkpoint.set(&key, odd).open();
            }
            checkpoint.set(&key, value);
        }
        checkpoint.open().unwrap();
    }
}

#[test]
fn pythons_infinity_is_read() {
    let checkpoint = Checkpoint::copy("mamba2");
    checkpoint
        .set("time_step_limit", json!([0.0, { "__float__": "Infinity" }]))
        .open()
        .unwrap();
    let config = fs::read_to_string(checkpoint.file("config.json")).unwrap();
    fs::write(
        checkpoint.file("config.json"),
        config.replace(r#"{"__float__":"Infinity"}"#, "Infinity"),
    )
    .unwrap();
    checkpoint.open().unwrap();
}

#[test]
fn only_unexpected_tensors_get_a_warning_and_none_is_converted() {
    let checkpoint = Checkpoint::copy("llama");
    checkpoint.edit_header(|header| {
        for name in [
            "vision_tower.blocks.0.weight",
            "model.rotary_emb.inv_freq",
            "mtp.fc.weight",
            "score.weight",
        ] {
            header.insert(
                name.into(),
                json!({"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}),
            );
        }
    });
    let opened = checkpoint.open().unwrap();
    assert_eq!(opened.tensors.len(), contents("llama").tensors.len());
    assert_eq!(
        build(&opened).unwrap().warnings,
        ["tensor score.weight is not used by the llama architecture"]
    );
}
