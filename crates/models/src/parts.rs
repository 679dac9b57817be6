//! The files of llama.cpp's converter that hold only part of a model.

use std::path::Path;

use guanaco_gguf::{Contents, Metadata};
use guanaco_quant::Tensor;

use crate::error::{Error, Result};

const TABLE: &str = "per_layer_token_embd.weight";

/// Refuses a file that is meant to accompany a model.
pub(crate) fn refuse_lone_part(
    metadata: &Metadata,
    tensors: &[Tensor],
    architecture: &str,
) -> Result {
    let has = |part: &str| tensors.iter().any(|tensor| tensor.name().contains(part));
    // A clone, so that the key stays unread.
    let drafts = metadata
        .clone()
        .required::<usize>(&format!("{architecture}.nextn_predict_layers"));
    let has_first_layer = tensors
        .iter()
        .any(|tensor| tensor.name().starts_with("blk.0."));
    let what = if drafts.is_ok_and(|drafts| drafts > 0) && has(".nextn.") && !has_first_layer {
        "a multi-token prediction (MTP) draft block"
    } else if tensors.len() == 1 && has(TABLE) {
        "a per-layer embedding table"
    } else {
        return Ok(());
    };
    Err(Error::LonePart { what })
}

/// `--no-ple` and `--ple-only` write a model as `no-ple-NAME.gguf` and its per-layer embedding table
/// as `ple-NAME.gguf`. Adds the table to the `contents` of the former.
pub(crate) fn join_table(path: &Path, contents: &mut Contents) -> Result {
    let name = path.file_name().and_then(|name| name.to_str());
    let Some(name) = name.and_then(|name| name.strip_prefix("no-ple-")) else {
        return Ok(());
    };
    if contents.tensor(TABLE).is_some() {
        return Ok(());
    }
    let sibling = path.with_file_name(format!("ple-{}.gguf", without_ending(name)));
    // Without it the graph reports the missing tensor, and `inspect` still works.
    if sibling.exists() {
        let table = Contents::open(&sibling)?.tensor(TABLE).cloned();
        contents.tensors.extend(table);
    }
    Ok(())
}

/// `NAME` of `NAME.gguf`, or of a split model's `NAME-00001-of-00002.gguf`.
fn without_ending(name: &str) -> &str {
    let stem = name.trim_end_matches(".gguf");
    let is_number = |text: &str| text.len() == 5 && text.bytes().all(|byte| byte.is_ascii_digit());
    match stem.rsplitn(4, '-').collect::<Vec<_>>()[..] {
        [parts, "of", part, whole] if is_number(part) && is_number(parts) => whole,
        _ => stem,
    }
}
