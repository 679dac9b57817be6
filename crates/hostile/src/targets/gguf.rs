//! A GGUF header, through to logits, tokens and a prompt.

use std::fs;

use guanaco_chat::ChatTemplate;
use guanaco_gguf::Contents;
use guanaco_tokenizer::Tokenizer;

use super::{Outcome, Target, model, refusal, template, tokenizer};
use crate::{mutate, scratch};

pub static GGUF: Target = Target {
    run,
    seeds,
    mutate: mutate::gguf::mutate,
    words: "block_count context_length embedding_length feed_forward_length attention.head_count \
            attention.head_count_kv attention.key_length attention.value_length attention.sliding_window \
            attention.sliding_window_pattern rope.dimension_count rope.scaling.type yarn expert_count \
            expert_used_count pooling_type general.alignment tokenizer.ggml.eos_token_id",
    sources: &[
        "crates/gguf/src",
        "crates/models/src/arch",
        "crates/models/src/blocks",
        "crates/tokenizer/src/keys.rs",
    ],
};

/// One of each kind. A tokenizer is most of a header, and slow to load.
const WITH_TOKENIZER: [&str; 5] = ["llama", "gemma3", "gemma4", "rwkv6", "bert"];

fn run(header: &[u8]) -> Outcome {
    let folder = scratch::folder();
    let path = folder.path().join("model.gguf");
    scratch::write_padded(&path, header, scratch::WEIGHT_BYTES);
    let contents = Contents::open(&path).map_err(refusal)?;
    if let Ok(tokenizer) = Tokenizer::from_metadata(&contents.metadata).map_err(refusal) {
        tokenizer::encode_and_decode(&tokenizer, tokenizer::TEXT);
        let template = ChatTemplate::from_metadata(&contents.metadata).map_err(refusal)?;
        template::chat(template, &tokenizer)?;
    }
    model::convert_and_run(&contents)
}

fn seeds() -> Vec<Vec<u8>> {
    let header = |checkpoint: &std::path::PathBuf| {
        let mut contents = guanaco_models::open(checkpoint).unwrap();
        if !WITH_TOKENIZER.iter().any(|name| checkpoint.ends_with(name)) {
            let kept = contents
                .metadata
                .iter()
                .filter(|(key, _)| !key.starts_with("tokenizer."));
            contents.metadata = kept.map(|(key, value)| (key, value.clone())).collect();
        }
        let folder = scratch::folder();
        let path = folder.path().join("model.gguf");
        contents.write(&path).unwrap();
        let mut bytes = fs::read(path).unwrap();
        let weights: usize = contents
            .tensors
            .iter()
            .map(|tensor| tensor.size().next_multiple_of(32))
            .sum();
        bytes.truncate(bytes.len() - weights);
        bytes
    };
    scratch::checkpoints().iter().map(header).collect()
}
