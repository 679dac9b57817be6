//! Checks a model's config, tokenizer or GGUF header before its weights are downloaded.

use std::path::Path;

use guanaco_gguf::Contents;
use guanaco_tokenizer::Tokenizer;

use crate::error::Error;
use crate::rotation::RotatedWeights;
use crate::{arch, checkpoint, ollama, parts, unread};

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
    let Some(mut contents) = Contents::of_prefix(bytes)? else {
        return Ok(Verdict::NeedsMore);
    };
    if contents
        .metadata
        .optional::<u16>("split.no")?
        .is_some_and(|part| part > 0)
    {
        return Ok(Verdict::Runs);
    }
    ollama::standardise(&mut contents)?;
    let metadata = &contents.metadata;
    let architecture = metadata.required("general.architecture")?;
    arch::named(architecture)?;
    // The first part of a split model may have any of its tensors.
    if metadata
        .optional::<u16>("split.count")?
        .is_none_or(|parts| parts < 2)
    {
        parts::refuse_lone_part(metadata, &contents.tensors, architecture)?;
    }
    unread::keys::refuse_unimplemented(metadata, architecture)?;
    RotatedWeights::read(metadata)?;
    Tokenizer::from_metadata(metadata)?;
    Ok(Verdict::Runs)
}
