//! The published vocabularies and the conformance models.

use std::fs;
use std::path::PathBuf;

use guanaco_gguf::{Contents, Metadata};
use guanaco_tokenizer::checkpoint;
use serde_json::Value;

use crate::PLAIN;
use crate::fixture::load;

fn entries(folder: &str) -> Vec<PathBuf> {
    let folder = PathBuf::from(std::env::var_os("GUANACO_CONFORMANCE").unwrap()).join(folder);
    let paths: Vec<PathBuf> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(!paths.is_empty());
    paths
}

#[test]
#[ignore = "needs GUANACO_CONFORMANCE"]
fn published_vocabularies_give_exact_ids() {
    for path in entries("vocab")
        .iter()
        .filter(|path| path.extension().unwrap() == "gguf")
    {
        let tokenizer = load(&Contents::open(path).unwrap().metadata);
        let [inputs, outputs] =
            ["inp", "out"].map(|end| fs::read_to_string(path.with_added_extension(end)).unwrap());
        let texts: Vec<&str> = inputs.split_terminator("\n__ggml_vocab_test__\n").collect();
        assert_eq!(texts.len(), outputs.lines().count());
        for (text, line) in texts.into_iter().zip(outputs.lines()) {
            let ids: Vec<u32> = line
                .split_whitespace()
                .map(|id| id.parse().unwrap())
                .collect();
            assert_eq!(
                tokenizer.encode(text, PLAIN),
                ids,
                "{} on {text:?}",
                path.display()
            );
        }
    }
}

#[test]
#[ignore = "needs GUANACO_CONFORMANCE"]
fn models_agree_from_gguf_and_from_checkpoint() {
    for dir in entries("models") {
        let expected: Value =
            serde_json::from_slice(&fs::read(dir.join("expected.json")).unwrap()).unwrap();
        let converted = Contents::open(dir.join("model.gguf")).unwrap().metadata;
        let mut imported = Metadata::new();
        checkpoint::import(
            &dir,
            expected["vocab_size"].as_u64().unwrap() as usize,
            &mut imported,
        )
        .unwrap();

        let check = &expected["tokenizer_check"];
        for metadata in [&converted, &imported] {
            let ids = load(metadata).encode(check["text"].as_str().unwrap(), PLAIN);
            assert_eq!(Value::from(ids), check["ids"], "{}", dir.display());
        }
        for name in [
            "model",
            "tokens",
            "token_type",
            "merges",
            "bos_token_id",
            "eos_token_id",
        ] {
            let key = format!("tokenizer.ggml.{name}");
            assert_eq!(
                imported.get(&key),
                converted.get(&key),
                "{key} of {}",
                dir.display()
            );
        }
    }
}
