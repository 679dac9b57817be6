//! Lets the caller refuse a model by its config, tokenizer or GGUF header, before its weights are downloaded.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use guanaco_files::read_json_text;

use crate::choice::CONFIG;
use crate::error::at;
use crate::{Error, RepoId};

/// A header is checked once this much has arrived, and again each time that doubles.
const FIRST_BYTES: u64 = 4 << 10;
/// Real headers have up to some 16 MB. A longer one is left to the loader.
const MAX_BYTES: u64 = 128 << 20;

#[derive(Clone, Copy, Debug)]
pub enum Preview<'a> {
    /// A checkpoint's `config.json`.
    Config(&'a str),
    /// A folder that has all of a checkpoint but its weights.
    Tokenizer(&'a Path),
    /// The start of a GGUF model's first part, which may end within the header.
    GgufPrefix(&'a [u8]),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accept,
    /// Asks for a longer prefix. The model is accepted if there is none.
    NeedMore,
    Refuse(String),
}

pub type Precheck<'a> = dyn Fn(Preview<'_>) -> Verdict + 'a;

pub(crate) fn config(precheck: &Precheck<'_>, repo: &RepoId, path: &Path) -> Result<(), Error> {
    let (repo, file) = (repo.clone(), CONFIG.into());
    match read_json_text(path).map(|text| precheck(Preview::Config(&text))) {
        Ok(Verdict::Accept | Verdict::NeedMore) => Ok(()),
        Ok(Verdict::Refuse(reason)) => Err(Error::Unsupported { repo, file, reason }),
        Err(error) => Err(Error::Damaged {
            repo,
            file,
            problem: error.to_string(),
        }),
    }
}

pub(crate) fn tokenizer(
    precheck: &Precheck<'_>,
    repo: &RepoId,
    folder: &Path,
) -> Result<(), Error> {
    match precheck(Preview::Tokenizer(folder)) {
        Verdict::Accept | Verdict::NeedMore => Ok(()),
        Verdict::Refuse(reason) => Err(Error::Unsupported {
            repo: repo.clone(),
            file: "its tokenizer".into(),
            reason,
        }),
    }
}

/// Follows a GGUF file as it arrives, so that checking it takes no request of its own.
pub(crate) struct HeaderCheck<'a> {
    precheck: &'a Precheck<'a>,
    repo: &'a RepoId,
    file: &'a str,
    /// The length of the next prefix to show. `None` once there is a verdict.
    next: Option<u64>,
}

impl<'a> HeaderCheck<'a> {
    pub fn new(precheck: &'a Precheck<'a>, repo: &'a RepoId, file: &'a str) -> Self {
        Self {
            precheck,
            repo,
            file,
            next: Some(FIRST_BYTES),
        }
    }

    pub fn restart(&mut self) {
        self.next = Some(FIRST_BYTES);
    }

    pub fn check_whole(mut self, path: &Path) -> Result<(), Error> {
        self.check(path, fs::metadata(path).map_err(at(path))?.len(), true)
    }

    /// `path` holds the file's first `size` bytes.
    pub fn check(&mut self, path: &Path, size: u64, is_whole: bool) -> Result<(), Error> {
        while let Some(length) = self.next.filter(|&length| length <= size || is_whole) {
            let mut prefix = vec![];
            File::open(path)
                .and_then(|file| file.take(length).read_to_end(&mut prefix))
                .map_err(at(path))?;
            self.next = match (self.precheck)(Preview::GgufPrefix(&prefix)) {
                Verdict::NeedMore if length < MAX_BYTES && (length < size || !is_whole) => {
                    Some(2 * length)
                }
                Verdict::NeedMore | Verdict::Accept => None,
                Verdict::Refuse(reason) => {
                    return Err(Error::Unsupported {
                        repo: self.repo.clone(),
                        file: self.file.into(),
                        reason,
                    });
                }
            };
        }
        Ok(())
    }
}
