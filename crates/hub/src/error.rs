//! Why a download failed.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::RepoId;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not a repository name; it should look like owner/name")]
    RepoName(String),
    #[error("the hub's address is not an http or https URL; check MODEL_ENDPOINT and HF_ENDPOINT")]
    Endpoint,
    #[error(
        "the access token has characters that no token has; check HF_TOKEN, or that the stored token is one \
         line of UTF-8"
    )]
    Token,
    #[error("cannot read the access token in {}: {cause}", path.display())]
    TokenFile { path: PathBuf, cause: io::Error },
    #[error("there is no home folder to keep the cache in; set HF_HOME")]
    NoCacheFolder,
    #[error("cannot get {what} from {host}: {cause}; check the connection and try again")]
    Network {
        what: String,
        host: String,
        cause: String,
    },
    #[error("{host} turned down {what} for now ({cause}); try again in {} s", wait.as_secs())]
    Busy {
        what: String,
        host: String,
        cause: String,
        wait: Duration,
    },
    #[error("{host} has no {what} ({cause}); check the name, and set HF_TOKEN if it is private")]
    NotFound {
        what: String,
        host: String,
        cause: String,
    },
    #[error(
        "{host} refused {what} ({cause}); check the name, and if the model is gated or private, \
         get access on its page and set HF_TOKEN"
    )]
    Denied {
        what: String,
        host: String,
        cause: String,
    },
    #[error("{host} gave an unusable answer for {what}: {problem}")]
    Protocol {
        what: String,
        host: String,
        problem: String,
    },
    #[error(
        "{file} arrived damaged and was discarded: its checksum is {actual}, not {expected}; try again"
    )]
    Checksum {
        file: String,
        expected: String,
        actual: String,
    },
    #[error("{repo} is not in the cache at {}, or only in part, and offline mode is on; download it first", cache.display())]
    NotCached { repo: RepoId, cache: PathBuf },
    #[error("offline mode is on, and the cached copy of {0}")]
    Offline(Box<Error>),
    #[error("{repo} has no {wanted} file; choose one of these with :QUANT or -hff: {}", available.join(", "))]
    NoMatch {
        repo: RepoId,
        wanted: String,
        available: Vec<String>,
    },
    #[error(
        "{repo} has no {wanted} model: {file} looks like a drafter or another side file; -hff takes it anyway{others}"
    )]
    OnlySideFile {
        repo: RepoId,
        wanted: String,
        file: String,
        others: String,
    },
    #[error("{repo} cannot be run, so its weights were not downloaded: {file}: {reason}")]
    Unsupported {
        repo: RepoId,
        file: String,
        reason: String,
    },
    #[error("{repo} has a safetensors checkpoint, but no {quant} file")]
    OnlyCheckpoint { repo: RepoId, quant: String },
    #[error("{repo} has neither a GGUF model nor a safetensors checkpoint")]
    NoModel { repo: RepoId },
    #[error("{repo} lacks the file {file}")]
    MissingFile { repo: RepoId, file: String },
    #[error("{repo} has a damaged {file}: {problem}")]
    Damaged {
        repo: RepoId,
        file: String,
        problem: String,
    },
    #[error("cannot use {}: {cause}; make room there, or set HF_HUB_CACHE to another folder", path.display())]
    Cache { path: PathBuf, cause: io::Error },
    #[error("another process is downloading or converting {repo}; try again when it has ended")]
    InUse { repo: RepoId },
    #[error("cannot remove {}: {cause}", path.display())]
    Remove { path: PathBuf, cause: io::Error },
}

impl Error {
    /// Whether the hub, and not the request or the cache, is at fault.
    pub(crate) fn is_hub_failure(&self) -> bool {
        self.is_transient()
            || matches!(
                self,
                Self::NotFound { .. } | Self::Denied { .. } | Self::Protocol { .. }
            )
    }

    /// Whether the same request may succeed later.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Network { .. } | Self::Busy { .. })
    }
}

/// For `map_err`: blames a path in the cache.
pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Cache {
        path: path.into(),
        cause,
    }
}

pub(crate) fn undeletable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Remove {
        path: path.into(),
        cause,
    }
}
