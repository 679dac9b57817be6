//! Lets the caller refuse a model by what it says of itself, before its weights are fetched.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use guanaco_files::read_json_text;

use crate::choice::CONFIG;
use crate::error::at;
use crate::{Error, RepoId};

/// A header is judged once this much has come, and again each time that has doubled.
const FIRST_BYTES: u64 = 4 << 10;
/// Real headers have up to some 16 MB. A longer one is left to the loader.
const MOST_BYTES: u64 = 128 << 20;

#[derive(Clone, Copy, Debug)]
pub enum Evidence<'a> {
    /// A checkpoint's `config.json`.
    Config(&'a str),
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

pub type Judge<'a> = dyn Fn(Evidence<'_>) -> Verdict + 'a;

pub(crate) fn config(judge: &Judge<'_>, repo: &RepoId, path: &Path) -> Result<(), Error> {
    let (repo, file) = (repo.clone(), CONFIG.into());
    match read_json_text(path).map(|text| judge(Evidence::Config(&text))) {
        Ok(Verdict::Accept | Verdict::NeedMore) => Ok(()),
        Ok(Verdict::Refuse(reason)) => Err(Error::Unsupported { repo, file, reason }),
        Err(error) => Err(Error::Damaged { repo, file, problem: error.to_string() }),
    }
}

/// Follows a GGUF file as it arrives, so that judging it takes no request of its own.
pub(crate) struct HeaderCheck<'a> {
    judge: &'a Judge<'a>,
    repo: &'a RepoId,
    file: &'a str,
    /// The length of the next prefix to show. `None` once there is a verdict.
    next: Option<u64>,
}

impl<'a> HeaderCheck<'a> {
    pub fn new(judge: &'a Judge<'a>, repo: &'a RepoId, file: &'a str) -> Self {
        Self { judge, repo, file, next: Some(FIRST_BYTES) }
    }

    pub fn restart(&mut self) {
        self.next = Some(FIRST_BYTES);
    }

    pub fn see_whole(mut self, path: &Path) -> Result<(), Error> {
        self.see(path, fs::metadata(path).map_err(at(path))?.len(), true)
    }

    /// `path` holds the file's first `size` bytes.
    pub fn see(&mut self, path: &Path, size: u64, is_whole: bool) -> Result<(), Error> {
        while let Some(length) = self.next.filter(|&length| length <= size || is_whole) {
            let mut prefix = vec![];
            File::open(path).and_then(|file| file.take(length).read_to_end(&mut prefix)).map_err(at(path))?;
            self.next = match (self.judge)(Evidence::GgufPrefix(&prefix)) {
                Verdict::NeedMore if length < MOST_BYTES && (length < size || !is_whole) => Some(2 * length),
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
