//! Presents a checkpoint's tokenizer files as the `tokenizer.*` keys of a GGUF.

mod identify;
mod rwkv_vocab;
mod sentencepiece_model;
mod settings;
mod table;
mod templates;
mod tiktoken;
mod tokenizer_json;
mod unigram_json;

use std::path::{Path, PathBuf};
use std::{fs, io};

use guanaco_gguf::Metadata;
use serde::de::DeserializeOwned;

use self::settings::Settings;
use self::table::{MAX_TOKENS, Table};
use self::tokenizer_json::TokenizerJson;
use crate::Error;

/// Adds the tokenizer in `dir` to `metadata`, padded to the model's `vocab_size` tokens.
pub fn import(dir: &Path, vocab_size: usize, metadata: &mut Metadata) -> Result<(), Error> {
    let settings = Settings::read(dir)?;
    let mut table = read_vocabulary(dir, &settings, vocab_size, metadata)?;
    settings.import(&mut table, metadata);
    table.write(metadata);
    templates::import(dir, &settings, metadata)
}

/// Refuses a tokenizer that [`import`] would refuse whatever the model's size.
pub fn check(dir: &Path) -> Result<(), Error> {
    read_vocabulary(dir, &Settings::read(dir)?, MAX_TOKENS, &mut Metadata::new()).map(drop)
}

fn read_vocabulary(
    dir: &Path,
    settings: &Settings,
    vocab_size: usize,
    metadata: &mut Metadata,
) -> Result<Table, Error> {
    let mut table = Table::new(dir, vocab_size)?;
    let sentencepiece_path = dir.join("tokenizer.model");
    let file = |name| Some(dir.join(name)).filter(|path| path.is_file());

    if let Some(json) = TokenizerJson::read(dir)? {
        json.import(settings, &sentencepiece_path, &mut table, metadata)?;
    } else if let Some(path) = file("tekken.json") {
        tiktoken::import_tekken(&path, &mut table, metadata)?;
    } else if let Some(path) = file("tiktoken.model") {
        tiktoken::import_kimi(&path, settings, &mut table, metadata)?;
    } else if let Some(path) = sentencepiece_model::FILE_NAMES.into_iter().find_map(file) {
        sentencepiece_model::import(&path, settings, &mut table, metadata)?;
    } else if let Some(path) = files_named(dir, "rwkv_vocab", ".txt")?.pop() {
        rwkv_vocab::import(&path, &mut table, metadata)?;
    } else if let Some(json) = TokenizerJson::from_vocab_and_merges(dir, settings)? {
        json.import(settings, &sentencepiece_path, &mut table, metadata)?;
    } else {
        return Err(Error::NoTokenizerFiles(dir.into()));
    }
    Ok(table)
}

fn invalid(path: &Path, problem: impl ToString) -> Error {
    Error::InvalidFile {
        path: path.into(),
        problem: problem.to_string(),
    }
}

fn unsupported(path: &Path, feature: impl Into<String>) -> Error {
    Error::UnsupportedFile {
        path: path.into(),
        feature: feature.into(),
    }
}

/// `None` if there is no such file.
fn if_present<T>(path: &Path, read: io::Result<T>) -> Result<Option<T>, Error> {
    match read {
        Ok(contents) => Ok(Some(contents)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(source) => Err(Error::Read {
            path: path.into(),
            source,
        }),
    }
}

fn read_bytes(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    if_present(path, guanaco_files::read_bytes(path))
}

fn read_text(path: &Path) -> Result<Option<String>, Error> {
    if_present(path, guanaco_files::read_text(path))
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
    let text = if_present(path, guanaco_files::read_json_text(path))?;
    text.map(|text| serde_json::from_str(&text))
        .transpose()
        .map_err(|error| invalid(path, error))
}

/// Sorted by name. A missing folder has none.
fn files_named(dir: &Path, prefix: &str, suffix: &str) -> Result<Vec<PathBuf>, Error> {
    if !dir.is_dir() {
        return Ok(Vec::new());
    }
    let entries = fs::read_dir(dir).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut paths: Vec<PathBuf> = entries
        .map_err(|source| Error::Read {
            path: dir.into(),
            source,
        })?
        .iter()
        .filter(|entry| {
            entry
                .file_name()
                .to_str()
                .is_some_and(|name| name.starts_with(prefix) && name.ends_with(suffix))
        })
        .map(fs::DirEntry::path)
        .collect();
    paths.sort();
    Ok(paths)
}
