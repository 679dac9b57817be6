//! `/infill`: a completion between two pieces of code.

use guanaco_tokenizer::{EncodeOptions, Tokenizer};

use super::completion;
use crate::api::Encoder;
use crate::error::{ApiError, Kind, Result};
use crate::field::Field;
use crate::generation::{Request, read_tokens};
use crate::model::Model;

const PLAIN: EncodeOptions = EncodeOptions { add_special: false, parse_special: false };

/// As Qwen, Granite and StarCoder, DeepSeek, Code Llama and GLM spell them.
const PREFIX: &[&str] =
    &["<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", "<PRE>", "<|code_prefix|>"];
const SUFFIX: &[&str] =
    &["<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "<SUF>", "<|code_suffix|>"];
const MIDDLE: &[&str] =
    &["<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", "<MID>", "<|code_middle|>"];
const REPOSITORY: &[&str] = &["<|repo_name|>", "<|fim_repo|>", "<reponame>"];
const FILE: &[&str] = &["<|file_sep|>"];

pub fn read(body: &Field<'_>, model: &Model) -> Result<(Request, Box<dyn Encoder>)> {
    let tokenizer = &model.tokenizer;
    let [Some(prefix), Some(suffix), Some(middle)] =
        [PREFIX, SUFFIX, MIDDLE].map(|names| find(names, tokenizer))
    else {
        return Err(ApiError::new(Kind::NotSupported, "the model has no tokens for filling in the middle"));
    };
    let [before, after] = ["input_prefix", "input_suffix"].map(|name| body.get(name));
    if !before.is_present() && !after.is_present() {
        return Err(before.error("is required"));
    }
    let mut tokens = Vec::from_iter(tokenizer.bos().filter(|_| tokenizer.adds_bos()));
    tokens.extend(other_files(&body.get("input_extra"), tokenizer)?);
    tokens.push(prefix);
    tokens.extend(read_tokens(&before, PLAIN, model)?);
    tokens.extend(read_tokens(&body.get("prompt"), PLAIN, model)?);
    tokens.push(suffix);
    tokens.extend(read_tokens(&after, PLAIN, model)?);
    tokens.push(middle);
    completion::continuing(vec![tokens], body, model)
}

/// In the layout of a repository, for a model that was trained on one.
fn other_files(files: &Field<'_>, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
    let headed = |marker: u32, text: String| [vec![marker], tokenizer.encode(&text, PLAIN)].concat();
    let separator = find(FILE, tokenizer);
    let repository = separator.and(find(REPOSITORY, tokenizer));
    let mut tokens = repository.map(|marker| headed(marker, "project\n".into())).unwrap_or_default();
    for file in files.items()? {
        let (name, text) = (file.get("filename").or("file")?, file.get("text").text()?);
        tokens.extend(match separator {
            Some(marker) => headed(marker, format!("{name}\n{text}")),
            None => tokenizer.encode(&format!("{text}\n\n"), PLAIN),
        });
    }
    tokens.extend(separator.into_iter().flat_map(|marker| headed(marker, "current\n".into())));
    Ok(tokens)
}

/// Goes by pieces, since some files do not mark these tokens as special.
fn find(spellings: &[&str], tokenizer: &Tokenizer) -> Option<u32> {
    let is_spelled = |id: &u32| {
        let piece = tokenizer.piece(*id).trim_ascii_start();
        spellings.iter().any(|spelling| spelling.as_bytes() == piece)
    };
    (0..tokenizer.len() as u32).find(is_spelled)
}
