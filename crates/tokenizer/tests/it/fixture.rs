//! The tokenizers that tools/tokenizer_fixtures.py made.

use std::fs;
use std::sync::LazyLock;

use guanaco_gguf::Metadata;
use guanaco_tokenizer::{Error, Tokenizer, checkpoint};
use serde::Deserialize;
use serde_json::{Map, Value, json};

pub const SENTENCEPIECE_MODEL: &[u8] = include_bytes!("../fixtures/tokenizer.model");
pub const UNIGRAM_MODEL: &[u8] = include_bytes!("../fixtures/unigram.model");
/// More than any fixture needs, so that every one is padded.
pub const VOCAB_SIZE: usize = 1024;

pub static FIXTURE: LazyLock<Fixture> =
    LazyLock::new(|| serde_json::from_str(include_str!("../fixtures/tokenizers.json")).unwrap());

#[derive(Deserialize)]
pub struct Fixture {
    pub texts: Vec<String>,
    pub cases: Vec<Case>,
    pub sentencepiece_ids: Vec<Vec<u32>>,
    pub tiktoken: Tiktoken,
    models: Vec<Map<String, Value>>,
}

#[derive(Deserialize)]
pub struct Tiktoken {
    /// In base64, by rank.
    pub tokens: Vec<String>,
    pub kimi_ids: Vec<Vec<u32>>,
    pub tekken_ids: Vec<Vec<u32>>,
    pub tekken_pattern: String,
}

#[derive(Deserialize)]
pub struct Case {
    pub name: String,
    pub pre: Option<String>,
    pub ids: Vec<Vec<u32>>,
    model_type: Option<String>,
    model: usize,
    tokenizer: Value,
}

impl Case {
    pub fn named(name: &str) -> &'static Self {
        FIXTURE.cases.iter().find(|case| case.name == name).unwrap()
    }

    pub fn json(&self) -> Value {
        let mut json = self.tokenizer.clone();
        json["model"]
            .as_object_mut()
            .unwrap()
            .extend(FIXTURE.models[self.model].clone());
        json
    }

    pub fn metadata(&self) -> Metadata {
        import_json(&[
            ("tokenizer.json", self.json()),
            ("config.json", json!({"model_type": self.model_type})),
        ])
        .unwrap()
    }

    pub fn load(&self) -> Tokenizer {
        load(&self.metadata())
    }
}

pub fn load(metadata: &Metadata) -> Tokenizer {
    Tokenizer::from_metadata(metadata).unwrap()
}

/// Imports a folder with these files.
pub fn import(files: &[(&str, impl AsRef<[u8]>)]) -> Result<Metadata, Error> {
    let dir = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        fs::write(dir.path().join(name), bytes).unwrap();
    }
    let mut metadata = Metadata::new();
    checkpoint::import(dir.path(), VOCAB_SIZE, &mut metadata).map(|()| metadata)
}

pub fn import_json(files: &[(&str, Value)]) -> Result<Metadata, Error> {
    import(
        &files
            .iter()
            .map(|(name, json)| (*name, json.to_string()))
            .collect::<Vec<_>>(),
    )
}
