//! Qwen3-Reranker: a decoder that is asked whether a document fits a query, and scored by how it
//! would answer.

use std::path::Path;

use guanaco_files::read_text;
use guanaco_gguf::Metadata;

use super::{Import, general};
use crate::blocks::embedding::{CLASSIFIER, pooling};
use crate::error::{Error, Result};
use crate::views;

/// The model was trained on this prompt. The instruction is the publisher's default.
const PROMPT: &str = "<|im_start|>system\nJudge whether the Document meets the requirements based on \
    the Query and the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n\
    <|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant passages that answer the \
    query\n<Query>: {query}\n<Document>: {document}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";
const ARCHITECTURE: &str = "qwen3";
const NAME: &str = "qwen3-reranker";

/// Its config is that of any Qwen3, so unless it has a classifier only its name tells it apart.
pub(super) fn import(folder: &Path, architecture: &str, import: &mut Import) -> Result {
    if architecture != ARCHITECTURE || import.keys.contains("pooling_type") {
        return Ok(());
    }
    let readme = read_text(&folder.join("README.md")).unwrap_or_default();
    let titles = readme.lines().filter_map(|line| line.strip_prefix("# "));
    let own_name = general::model_name(folder);
    let is_named = (own_name.as_deref().into_iter())
        .chain(import.config.text("_name_or_path")?)
        .chain(titles.take(1))
        .any(|name| name.to_lowercase().contains(NAME));
    let Some(table) = import.tensors.get("token_embd.weight").filter(|_| is_named) else {
        return Ok(());
    };

    let mut tokenizer = Metadata::new();
    guanaco_tokenizer::checkpoint::import(folder, table.rows(), &mut tokenizer)?;
    let tokens: &[String] = tokenizer.required("tokenizer.ggml.tokens")?;
    let id = |answer: &str| {
        let found = tokens.iter().position(|token| token == answer);
        found.ok_or_else(|| Error::Checkpoint {
            path: folder.into(),
            problem: format!("this is named as a reranker, but has no token for {answer:?}"),
        })
    };
    score_by_tokens(import, id("yes")?, Some(id("no")?))
}

/// Replaces the LM head by its rows for these tokens.
pub(super) fn score_by_tokens(import: &mut Import, yes: usize, no: Option<usize>) -> Result {
    let (stem, head) = match import.tensors.shift_remove("output.weight") {
        Some(head) => ("output", Some(head)),
        None => (
            "token_embd",
            import.tensors.get("token_embd.weight").cloned(),
        ),
    };
    let ids: Vec<usize> = [yes].into_iter().chain(no).collect();
    let Some(head) = head.filter(|head| ids.iter().all(|&id| id < head.rows())) else {
        let name = format!("{stem}.weight with the rows {ids:?}");
        return Err(Error::MissingTensor { name });
    };
    let dims = vec![head.cols(), ids.len()];
    import.add(views::rows(&head, CLASSIFIER, dims, move |row| ids[row])?);
    if let Some(scale) = import.tensors.shift_remove("output.scale") {
        let dims = scale.dims().into();
        import.add(views::rows(&scale, "cls.output.scale", dims, |row| row)?);
    }
    import.set_count("pooling_type", pooling::RANK);
    if no.is_some() {
        import.set("classifier.output_labels", vec!["yes", "no"]);
    }
    Ok(())
}

/// Follows the import of the checkpoint's own templates.
pub(super) fn add_prompt(architecture: &str, import: &Import, metadata: &mut Metadata) -> Result {
    const TEMPLATE: &str = "tokenizer.chat_template.rerank";
    const NAMES: &str = "tokenizer.chat_templates";
    if architecture == ARCHITECTURE && import.made(CLASSIFIER) && !metadata.contains(TEMPLATE) {
        let mut names = Vec::from(metadata.optional::<&[String]>(NAMES)?.unwrap_or_default());
        names.push("rerank".into());
        metadata.set(NAMES, names);
        metadata.set(TEMPLATE, PROMPT);
    }
    Ok(())
}
