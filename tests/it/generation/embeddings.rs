//! Embeddings and reranking, against what `tools/fixtures/make_encoders.py` got from transformers.

use std::path::{Path, PathBuf};

use guanaco::{EmbedOptions, ErrorKind, GenerateOptions, LoadOptions, Model, Pooling};
use guanaco_engine::{CacheOptions, EmbeddingRequest, TextEngine, TextEvent};
use guanaco_graph::{CacheType, PlanOptions};
use guanaco_runtime::LoadedModel;
use guanaco_runtime::load::{EngineSettings, OpenModel, select_devices};
use guanaco_runtime::report::collect_warnings;
use guanaco_tokenizer::EncodeOptions;
use serde_json::{Value, from_value};

use crate::support::{guanaco, succeed};

pub(super) fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(name)
}

fn expected() -> (Value, Vec<String>) {
    let expected: Value =
        serde_json::from_slice(&std::fs::read(path("encoders/expected.json")).unwrap()).unwrap();
    let texts = from_value(expected["texts"].clone()).unwrap();
    (expected, texts)
}

/// With an exact cache, and steps that are shorter than the texts.
fn start(path: &Path, device: &str) -> LoadedModel {
    start_with(path, device, CacheType::F32)
}

pub(super) fn start_with(path: &Path, device: &str, cache: CacheType) -> LoadedModel {
    let plan = PlanOptions {
        max_tokens: 7,
        threads: Some(1),
        key_type: cache,
        value_type: cache,
        ..Default::default()
    };
    let settings = EngineSettings {
        plan,
        context: Some(400),
        cache: CacheOptions::default(),
        strict: true,
    };
    let devices = select_devices(Some(device)).unwrap();
    let ((model, contents), warnings) = collect_warnings(|| OpenModel::open(path).unwrap());
    assert_eq!(warnings, [""; 0]);
    LoadedModel::load(&model, contents, &devices, &settings).unwrap()
}

pub(super) fn embed_together(
    engine: &mut TextEngine,
    inputs: &[Vec<u32>],
    pooling: &str,
) -> Vec<Vec<f32>> {
    for tokens in inputs.iter().cloned() {
        engine
            .embed(EmbeddingRequest {
                tokens,
                pooling: pooling.parse().unwrap(),
                normalize: false,
            })
            .unwrap();
    }
    let mut vectors = std::collections::BTreeMap::new();
    while !engine.engine().is_idle() {
        engine.step(|id, event| {
            if let TextEvent::Embedding(rows) = event {
                vectors.insert(id, rows.concat());
            }
        });
    }
    vectors.into_values().collect()
}

#[track_caller]
fn assert_near(actual: &[f32], expected: &[f32], tolerance: f32) {
    let is_near = actual.len() == expected.len()
        && actual
            .iter()
            .zip(expected)
            .all(|(a, b)| (a - b).abs() < tolerance);
    assert!(is_near, "{actual:?} is not {expected:?}");
}

#[test]
fn every_pooling_matches_transformers() {
    let (expected, texts) = expected();
    for (name, by_pooling) in expected["embeddings"].as_object().unwrap() {
        for device in ["reference", "CPU"] {
            let mut engine = start(&path(name), device).engine;
            let options = EncodeOptions {
                add_special: true,
                parse_special: false,
            };
            let inputs: Vec<_> = texts
                .iter()
                .map(|text| engine.tokenizer().encode(text, options))
                .collect();
            for (pooling, vectors) in by_pooling.as_object().unwrap() {
                let together = embed_together(&mut engine, &inputs, pooling);
                assert_near(
                    &together.concat(),
                    &from_value::<Vec<Vec<f32>>>(vectors.clone())
                        .unwrap()
                        .concat(),
                    1e-4,
                );
                assert_eq!(
                    embed_together(&mut engine, &inputs[1..2], pooling)[0],
                    together[1]
                );
            }
            let rows = embed_together(&mut engine, &inputs[..1], "none");
            assert_eq!(
                rows[0].len(),
                inputs[0].len() * engine.engine().hidden_size()
            );
        }
    }
}

#[test]
fn a_reranker_matches_transformers_before_and_after_conversion() {
    let (expected, texts) = expected();
    let (folder, checkpoint) = (tempfile::tempdir().unwrap(), path("encoders/bert_reranker"));
    let gguf = folder.path().join("reranker.gguf");
    succeed(
        guanaco()
            .arg("convert")
            .arg(&checkpoint)
            .args(["--outtype", "f32", "-o"])
            .arg(&gguf),
    );
    for path in [checkpoint, gguf] {
        let LoadedModel {
            mut engine,
            pooling,
            ..
        } = start(&path, "CPU");
        let pair = |text: &String| {
            engine
                .tokenizer()
                .encode_pair(expected["query"].as_str().unwrap(), text)
        };
        let pairs: Vec<_> = texts[..2].iter().map(pair).collect();
        let scores = embed_together(&mut engine, &pairs, pooling.unwrap().name());
        assert_near(
            &scores.concat(),
            &from_value::<Vec<f32>>(expected["scores"].clone()).unwrap(),
            1e-4,
        );
    }
}

#[test]
fn the_library_embeds_with_the_pooling_that_the_checkpoint_names() {
    let (expected, texts) = expected();
    let model = Model::load(path("encoders/bert"), &LoadOptions::default()).unwrap();
    assert_eq!(model.warnings(), [""; 0]);
    assert_eq!(
        model
            .embed(&["the", &"the ".repeat(99)], &EmbedOptions::default())
            .unwrap_err()
            .kind(),
        ErrorKind::PromptTooLong
    );
    let refusal = model
        .complete("the", &GenerateOptions::default())
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("cannot generate"), "{refusal}");

    let mut options = EmbedOptions::default();
    for (pooling, name) in [(None, "cls"), (Some(Pooling::Mean), "mean")] {
        options.pooling = pooling;
        let vectors: Vec<Vec<f32>> =
            from_value(expected["embeddings"]["encoders/bert"][name].clone()).unwrap();
        let unit = |vector: &Vec<f32>| {
            let length = vector.iter().map(|x| x * x).sum::<f32>().sqrt();
            vector.iter().map(|x| x / length).collect::<Vec<_>>()
        };
        let units: Vec<_> = vectors.iter().flat_map(unit).collect();
        assert_near(
            &model.embed(&texts, &options).unwrap().concat(),
            &units,
            2e-3,
        );
    }
}
