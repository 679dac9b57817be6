//! Models that say a fixed text. Unlike a GBNF grammar, they leave the grammar of tool calls in
//! force.

use std::path::PathBuf;

use guanaco_gguf::{Array, Contents, Metadata, Value};
use guanaco_quant::Tensor;
use tempfile::TempDir;

use crate::support::fixture;

const WIDTH: usize = 32;
const USER_DEFINED: i32 = 4;

/// A model's file, which is deleted with this.
pub struct ModelFile {
    pub path: PathBuf,
    _folder: TempDir,
}

impl ModelFile {
    pub fn new(contents: &Contents) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("model.gguf");
        contents.write(&path).unwrap();
        Self {
            path,
            _folder: folder,
        }
    }

    pub fn saying(pieces: &[&str]) -> Self {
        Self::new(&script(pieces))
    }
}

/// A model that says `pieces`, a token each, and ends. They must differ, and are its vocabulary's
/// last tokens.
///
/// Its one layer adds nothing, so the next token depends on the last alone: a piece is followed by
/// the next piece, and any other token by the first.
pub fn script(pieces: &[&str]) -> Contents {
    assert!(pieces.len() < WIDTH);
    let source = guanaco_models::open(fixture("llama")).unwrap().metadata;
    let vocabulary = source
        .iter()
        .filter(|(key, _)| key.starts_with("tokenizer."));
    let mut metadata: Metadata = vocabulary
        .map(|(key, value)| (key, value.clone()))
        .collect();
    let mut tokens = source
        .required::<&[String]>("tokenizer.ggml.tokens")
        .unwrap()
        .to_vec();
    let mut types: Vec<i32> = source.required("tokenizer.ggml.token_type").unwrap();
    let (first, count) = (tokens.len(), tokens.len() + pieces.len());
    tokens.extend(pieces.iter().map(|&piece| piece.into()));
    types.resize(count, USER_DEFINED);
    metadata.set("tokenizer.ggml.tokens", Value::Array(Array::String(tokens)));
    metadata.set("tokenizer.ggml.token_type", Value::Array(Array::I32(types)));
    metadata.set("general.architecture", "llama");
    metadata.set("llama.attention.layer_norm_rms_epsilon", 1e-6f32);
    for (key, size) in [
        ("block_count", 1),
        ("context_length", 8192),
        ("embedding_length", WIDTH),
        ("feed_forward_length", WIDTH),
        ("attention.head_count", 1),
    ] {
        metadata.set(format!("llama.{key}"), size as u32);
    }

    let end: usize = source.required("tokenizer.ggml.eos_token_id").unwrap();
    let next: Vec<usize> = (first..count).chain([end]).collect();
    let tensor = |name: &str, dims: &[usize], entry: &dyn Fn(usize, usize) -> f32| {
        let values: Vec<_> = (0..dims.iter().product())
            .map(|at| entry(at / WIDTH, at % WIDTH))
            .collect();
        Tensor::from_f32(format!("{name}.weight"), dims.into(), &values).unwrap()
    };
    let mut tensors = vec![
        tensor("token_embd", &[WIDTH, count], &|id, at| {
            (at == (id + 1).saturating_sub(first)).into()
        }),
        tensor("output", &[WIDTH, count], &|id, at| {
            5.0 * f32::from(next.get(at) == Some(&id))
        }),
    ];
    for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"] {
        tensors.push(tensor(name, &[WIDTH], &|_, _| 1.0));
    }
    for name in [
        "attn_q",
        "attn_k",
        "attn_v",
        "attn_output",
        "ffn_gate",
        "ffn_up",
        "ffn_down",
    ] {
        tensors.push(tensor(
            &format!("blk.0.{name}"),
            &[WIDTH, WIDTH],
            &|_, _| 0.0,
        ));
    }
    Contents { metadata, tensors }
}
