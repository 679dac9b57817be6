//! Each family of embedding models and rerankers, against what `tools/fixtures/make_embedders.py`
//! got from transformers.

use std::path::{Path, PathBuf};

use guanaco::{EmbedOptions, GenerateOptions, LoadOptions, Model};
use guanaco_engine::Pooling;
use guanaco_graph::CacheType;
use guanaco_runtime::LoadedModel;
use guanaco_tokenizer::EncodeOptions;
use serde_json::{Value, from_value};

use super::embeddings::{embed_together, path, start_with};
use crate::support::{guanaco, succeed};

pub struct Embedder {
    pub folder: PathBuf,
    pub query: String,
    pub texts: Vec<String>,
    /// For a reranker, each has one score.
    pub expected: Vec<Vec<f32>>,
}

impl Embedder {
    pub fn open(name: &str) -> Self {
        let folder = path("encoders").join(name);
        let text = std::fs::read_to_string(folder.join("expected.json")).unwrap();
        let mut json: Value = text.parse().unwrap();
        Self {
            folder,
            query: from_value(json["query"].take()).unwrap(),
            texts: from_value(json["texts"].take()).unwrap(),
            expected: from_value(json["vectors"].take()).unwrap(),
        }
    }

    /// The relative L2 error of the texts' vectors, which must not depend on their batch.
    fn error(&self, model: &Path, device: &str, cache: CacheType) -> f32 {
        let LoadedModel {
            mut engine,
            pooling,
            ..
        } = start_with(model, device, cache);
        let (pooling, tokenizer) = (pooling.unwrap(), engine.tokenizer().clone());
        let options = EncodeOptions {
            add_special: true,
            parse_special: false,
        };
        let encode = |text: &String| match pooling {
            Pooling::Rank => tokenizer.encode_pair(&self.query, text),
            _ => tokenizer.encode(text, options),
        };
        let inputs: Vec<_> = self.texts.iter().map(encode).collect();
        let vectors = embed_together(&mut engine, &inputs, pooling.name());
        if device == "CPU" {
            assert_eq!(
                embed_together(&mut engine, &inputs[2..], pooling.name()),
                vectors[2..]
            );
        }
        relative_error(&vectors.concat(), &self.expected.concat())
    }
}

fn relative_error(actual: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len());
    let off = actual.iter().zip(expected).map(|(a, b)| (a - b).powi(2));
    (off.sum::<f32>() / expected.iter().map(|x| x * x).sum::<f32>()).sqrt()
}

fn matches_transformers(name: &str, has_peers_file: bool) {
    let (case, folder) = (Embedder::open(name), tempfile::tempdir().unwrap());
    let [own, quantised] = ["f32.gguf", "q8_0.gguf"].map(|name| folder.path().join(name));
    succeed(
        guanaco()
            .arg("convert")
            .arg(&case.folder)
            .args(["--outtype", "f32", "-o"])
            .arg(&own),
    );
    succeed(
        guanaco()
            .arg("quantize")
            .args([&own, &quantised])
            .arg("Q8_0"),
    );
    let peers = has_peers_file.then(|| path("converted").join(format!("{name}.gguf")));
    for device in ["reference", "CPU"] {
        for model in [&case.folder, &own].into_iter().chain(&peers) {
            let error = case.error(model, device, CacheType::F32);
            assert!(error < 1e-4, "{error} from {} on {device}", model.display());
        }
    }
    let error = case.error(&quantised, "reference", CacheType::F16);
    assert!(error < 6e-2, "{error} in Q8_0");
}

macro_rules! cases {
    ($($name:ident: $has_peers_file:literal,)*) => {
        $(#[test]
        fn $name() {
            matches_transformers(stringify!($name), $has_peers_file);
        })*

        /// Runs each on `device` with no fallback.
        pub fn check_all_on(device: &str) {
            for name in [$(stringify!($name)),*] {
                let case = Embedder::open(name);
                let error = case.error(&case.folder, device, CacheType::F16);
                assert!(error < 1e-2, "{error} from {name}");
            }
        }
    };
}

// With whether llama.cpp's converter keeps all of the model.
cases! {
    gemma_embedding: true,
    modern_bert: true,
    modern_bert_reranker: true,
    nomic_bert: true,
    nomic_bert_moe: false,
    qwen3_embedding: false,
    qwen3_encoder: true,
    qwen3_reranker: true,
    roberta_dense: false,
    xlm_roberta: true,
    xlm_roberta_reranker: true,
}

#[test]
fn a_decoder_without_a_head_embeds_and_does_not_generate() {
    let case = Embedder::open("qwen3_embedding");
    let model = Model::load(&case.folder, &LoadOptions::default()).unwrap();
    let mut options = EmbedOptions::default();
    options.normalize = false;
    let vectors = model.embed(&case.texts, &options).unwrap();
    assert!(relative_error(&vectors.concat(), &case.expected.concat()) < 1e-2);
    let refusal = model
        .complete("the", &GenerateOptions::default())
        .unwrap_err();
    assert!(refusal.to_string().contains("cannot generate"), "{refusal}");
}
