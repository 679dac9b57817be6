//! Checking a model before its weights are downloaded.

use std::fs;

use guanaco_gguf::Contents;
use guanaco_models::{Verdict, check_config, check_gguf_prefix};
use guanaco_quant::{Tensor, WeightType};
use serde_json::json;

use crate::support::{Checkpoint, assert_refused, cases_in, contents, fixtures};

fn bytes_of(contents: &Contents) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    contents.write(folder.path().join("model.gguf")).unwrap();
    fs::read(folder.path().join("model.gguf")).unwrap()
}

fn position(bytes: &[u8], name: &str) -> usize {
    bytes
        .windows(name.len())
        .position(|window| window == name.as_bytes())
        .unwrap()
}

#[test]
fn a_config_is_checked_without_weights() {
    for case in cases_in(&fixtures()) {
        check_config(&fs::read_to_string(fixtures().join(case).join("config.json")).unwrap())
            .unwrap();
    }
    for (field, value, word) in [
        ("model_type", json!("alpaca"), "alpaca"),
        (
            "quantization_config",
            json!({ "quant_method": "awq" }),
            "awq",
        ),
        (
            "rope_scaling",
            json!({ "type": "dynamic", "factor": 2 }),
            "dynamic",
        ),
        ("clip_qkv", json!(8), "clip_qkv"),
    ] {
        let config = fs::read_to_string(
            Checkpoint::copy("llama")
                .set(field, value)
                .file("config.json"),
        )
        .unwrap();
        assert_refused(check_config(&config), &[word]);
    }
    assert_refused(check_config("<html>"), &["config.json", "JSON"]);
}

#[test]
fn a_header_runs_once_it_is_whole() {
    let contents = contents("llama");
    let bytes = bytes_of(&contents);
    let last_entry = position(&bytes, contents.tensors.last().unwrap().name());
    for end in (0..last_entry).step_by(7) {
        assert_eq!(
            check_gguf_prefix(&bytes[..end]).unwrap(),
            Verdict::NeedsMore,
            "{end}"
        );
    }
    assert_eq!(
        check_gguf_prefix(&bytes[..last_entry + 100]).unwrap(),
        Verdict::Runs
    );
}

#[test]
fn a_header_that_cannot_run_is_refused() {
    for (key, value, word) in [
        ("general.architecture", "alpaca", "alpaca"),
        ("tokenizer.ggml.model", "plamo2", "plamo2"),
        ("tokenizer.ggml.pre", "martian", "martian"),
        ("llama.tensor_data_layout", "novel", "tensor_data_layout"),
        ("prism.hadamard.seed", "1", "prism.hadamard.seed"),
    ] {
        let mut contents = contents("llama");
        contents.metadata.set(key, value);
        assert_refused(check_gguf_prefix(&bytes_of(&contents)), &[word]);
    }
    assert_refused(check_gguf_prefix(b"<!DOCTYPE html>"), &["HTML"]);
}

#[test]
fn weight_types_are_checked() {
    let tensor =
        |name| Tensor::from_bytes(name, WeightType::Q2_0, vec![1024, 4], vec![0; 64 * 18]).unwrap();
    let bytes = bytes_of(&Contents {
        tensors: vec![tensor("first"), tensor("second")],
        ..contents("llama")
    });
    let with = |at: usize, value: u32| {
        let mut bytes = bytes.clone();
        bytes[at..][..4].copy_from_slice(&value.to_le_bytes());
        check_gguf_prefix(&bytes)
    };
    let ty = position(&bytes, "\0second") + "\0second".len() + 4 + 2 * 8;
    assert_refused(with(ty, 142), &["second", "PQ2_0", "fork", "142"]);
    assert_refused(with(ty, 144), &["second", "ik_llama.cpp"]);
    assert_refused(with(ty + 4, 32 * 34), &["first", "blocks of 128"]);
}
