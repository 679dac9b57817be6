//! Checks a model's config, tokenizer or GGUF header before its weights are downloaded.

use std::path::Path;

use guanaco_gguf::Contents;
use guanaco_tokenizer::Tokenizer;

use crate::error::Error;
use crate::{arch, checkpoint, ollama, unread};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing in the header is refused. The tensors' names and shapes are checked on loading.
    Runs,
    /// The header goes on past these bytes.
    NeedsMore,
}

/// Refuses a checkpoint whose `config.json` has an architecture, quantisation or setting that
/// cannot be run.
pub fn check_config(config_json: &str) -> Result<(), Error> {
    checkpoint::check_config(config_json)
}

/// Refuses a checkpoint whose tokenizer cannot be run. `folder` needs no weights.
pub fn check_tokenizer(folder: &Path) -> Result<(), Error> {
    Ok(guanaco_tokenizer::checkpoint::check(folder)?)
}

/// Refuses a GGUF file whose first bytes show a weight type, architecture, key or tokenizer that
/// cannot be run. The later parts of a split model have only weight types to check.
pub fn check_gguf_prefix(bytes: &[u8]) -> Result<Verdict, Error> {
    let Some(metadata) = guanaco_gguf::metadata_of_prefix(bytes)? else {
        return Ok(Verdict::NeedsMore);
    };
    if metadata
        .optional::<u16>("split.no")?
        .is_some_and(|part| part > 0)
    {
        return Ok(Verdict::Runs);
    }
    let mut contents = Contents {
        metadata,
        tensors: vec![],
    };
    ollama::standardise(&mut contents)?;
    let metadata = &contents.metadata;
    let architecture = metadata.required("general.architecture")?;
    arch::named(architecture)?;
    unread::keys::refuse_unimplemented(metadata, architecture)?;
    Tokenizer::from_metadata(metadata)?;
    Ok(Verdict::Runs)
}
