//! Opens, alters and runs the project's tiny checkpoints.

use std::fs;
use std::path::{Path, PathBuf};

use guanaco_gguf::Contents;
use guanaco_graph::{
    Backend, Batch, CacheType, PAGE_TOKENS, PageTable, PlanOptions, Reference, Span,
};
use guanaco_models::{Error, build, open};
use guanaco_quant::Tensor;
use serde_json::{Map, Value as Json};
use tempfile::TempDir;

pub fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/models")
}

/// The names of the folders in `root`.
pub fn cases_in(root: &Path) -> Vec<String> {
    let folders = fs::read_dir(root)
        .unwrap()
        .map(Result::unwrap)
        .filter(|entry| entry.path().is_dir());
    let mut cases: Vec<_> = folders
        .map(|entry| entry.file_name().into_string().unwrap())
        .collect();
    cases.sort();
    assert!(!cases.is_empty());
    cases
}

pub fn contents(case: &str) -> Contents {
    open(fixtures().join(case)).unwrap()
}

pub fn remove(contents: &mut Contents, name: &str) -> Tensor {
    let index = contents
        .tensors
        .iter()
        .position(|tensor| tensor.name() == name);
    contents
        .tensors
        .remove(index.unwrap_or_else(|| panic!("no {name}")))
}

pub fn add(contents: &mut Contents, name: &str, dims: &[usize], values: &[f32]) {
    contents
        .tensors
        .push(Tensor::from_f32(name, dims.into(), values).unwrap());
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T, Error>, mentions: &[&str]) {
    let Err(error) = result else {
        panic!("accepted, but should mention {mentions:?}")
    };
    let message = error.to_string();
    assert!(
        mentions.iter().all(|part| message.contains(part)),
        "{message:?} should mention {mentions:?}"
    );
}

pub fn logits_of(contents: &Contents, tokens: Vec<u32>) -> Vec<f32> {
    let model = build(contents).unwrap();
    assert_eq!(model.warnings, [""; 0]);
    let count = tokens.len();
    let table = PageTable {
        skipped: 0,
        pages: (0..count.div_ceil(PAGE_TOKENS) as u32).collect(),
    };
    let span = Span {
        rows: 0..count,
        position: 0,
        tables: vec![table; model.graph.pools().len()],
        state_index: 0,
        history: vec![],
    };
    let options = PlanOptions {
        key_type: CacheType::F32,
        value_type: CacheType::F32,
        ..PlanOptions::default()
    };
    let mut plan = Reference.compile(&model.graph, &options).unwrap();
    plan.step(&Batch::new(tokens, vec![span], (0..count).collect()))
        .unwrap()
        .values[0]
        .to_vec()
}

pub fn logits(contents: &Contents) -> Vec<f32> {
    logits_of(contents, (0..12).map(|index| 7 + 13 * index).collect())
}

pub fn relative_l2(actual: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(actual.len(), expected.len());
    let error: f64 = actual
        .iter()
        .zip(expected)
        .map(|(a, b)| f64::from(a - b).powi(2))
        .sum();
    (error
        / expected
            .iter()
            .map(|&b| f64::from(b).powi(2))
            .sum::<f64>()
            .max(f64::MIN_POSITIVE))
    .sqrt()
}

/// A scratch copy of a fixture.
pub struct Checkpoint(TempDir);

impl Checkpoint {
    pub fn copy(case: &str) -> Self {
        let copy = Self(TempDir::new().unwrap());
        for entry in fs::read_dir(fixtures().join(case))
            .unwrap()
            .map(Result::unwrap)
        {
            fs::write(
                copy.0.path().join(entry.file_name()),
                fs::read(entry.path()).unwrap(),
            )
            .unwrap();
        }
        copy
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn open(&self) -> Result<Contents, Error> {
        open(self.0.path())
    }

    pub fn edit_config(&self, edit: impl FnOnce(&mut Json)) -> &Self {
        let mut config =
            serde_json::from_slice(&fs::read(self.file("config.json")).unwrap()).unwrap();
        edit(&mut config);
        fs::write(self.file("config.json"), config.to_string()).unwrap();
        self
    }

    /// Sets a key of the language model's config.
    pub fn set(&self, key: &str, value: Json) -> &Self {
        self.edit_config(|config| text_config(config)[key] = value)
    }

    /// The header's tensor entries, and the data that they point into.
    pub fn weights(&self) -> (Map<String, Json>, Vec<u8>) {
        let bytes = fs::read(self.file("model.safetensors")).unwrap();
        let (length, rest) = bytes.split_first_chunk().unwrap();
        let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
        let mut header: Map<_, _> = serde_json::from_slice(header).unwrap();
        header.remove("__metadata__");
        (header, data.into())
    }

    pub fn write_weights(&self, name: &str, header: &Map<String, Json>, data: &[u8]) {
        let header = serde_json::to_vec(header).unwrap();
        fs::write(
            self.file(name),
            [&(header.len() as u64).to_le_bytes()[..], &header, data].concat(),
        )
        .unwrap();
    }

    pub fn edit_header(&self, edit: impl FnOnce(&mut Map<String, Json>)) -> &Self {
        let (mut header, data) = self.weights();
        edit(&mut header);
        self.write_weights("model.safetensors", &header, &data);
        self
    }
}

pub fn text_config(config: &mut Json) -> &mut Json {
    match ["text_config", "llm_config"]
        .into_iter()
        .find(|key| config.get(key).is_some())
    {
        Some(key) => &mut config[key],
        None => config,
    }
}
