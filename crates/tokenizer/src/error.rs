use std::path::PathBuf;

/// Why a tokenizer could not be loaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Metadata(#[from] guanaco_gguf::MetadataError),
    #[error("{key} {problem}")]
    InvalidKey { key: &'static str, problem: String },
    #[error(
        "unsupported tokenizer kind `{0}`; the supported kinds are gpt2, llama, gemma4, rwkv, bert and t5"
    )]
    UnsupportedKind(String),
    #[error("this model sets {key}, which is not supported in a tokenizer of the kind `{kind}`")]
    UnsupportedKey { key: &'static str, kind: String },
    #[error(
        "unknown pre-tokenizer `{0}` in tokenizer.ggml.pre; docs/tokenizers.md lists the known ones"
    )]
    UnknownPreTokenizer(String),
    #[error(
        "{} has no tokenizer: expected tokenizer.json, tokenizer.model, sentencepiece.bpe.model, \
         tekken.json, tiktoken.model, vocab.json with merges.txt, or rwkv_vocab*.txt",
        .0.display()
    )]
    NoTokenizerFiles(PathBuf),
    #[error("cannot read {}: {source}", path.display())]
    Read {
        path: PathBuf,
        source: std::io::Error,
    },
    #[error("{} is invalid: {problem}", path.display())]
    InvalidFile { path: PathBuf, problem: String },
    #[error("{} uses {feature}, which is not supported", path.display())]
    UnsupportedFile { path: PathBuf, feature: String },
}
