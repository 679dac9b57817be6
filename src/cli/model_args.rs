//! The flags that say which model a command works on.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use guanaco_runtime::load::source::{HubModel, SourceError};

use super::progress::Reporter;
use super::toggle::toggle;
use super::{Usage, cache, suggest};

#[derive(Clone, clap::Args)]
pub struct ModelArgs {
    /// A GGUF file or a checkpoint folder [env: LLAMA_ARG_MODEL]
    #[arg(short, long, value_name = "PATH", conflicts_with_all = ["hf_repo", "hf_file"], help_heading = "Model")]
    model: Option<PathBuf>,
    /// A repository on the Hugging Face hub [env: LLAMA_ARG_HF_REPO]
    #[arg(long, aliases = ["hf", "hfr"], value_name = "REPO[:QUANT]", help_heading = "Model")]
    hf_repo: Option<String>,
    #[command(flatten)]
    hub: HubArgs,
}

/// How to use the hub.
#[derive(Clone, clap::Args)]
#[command(about = None)]
pub struct HubArgs {
    /// The GGUF file to take from the repository, instead of choosing by QUANT
    #[arg(
        long,
        alias = "hff",
        env = "LLAMA_ARG_HF_FILE",
        value_name = "FILE",
        help_heading = "Model"
    )]
    hf_file: Option<String>,
    /// An access token for gated and private repositories [env: HF_TOKEN]
    #[arg(long, alias = "hft", value_name = "TOKEN", help_heading = "Model")]
    hf_token: Option<String>,
    /// Use only what is in the cache [env: LLAMA_ARG_OFFLINE, HF_HUB_OFFLINE]
    #[arg(long, help_heading = "Model")]
    offline: bool,
}

/// Where a model is, before anything is downloaded.
#[derive(Clone)]
pub enum Location {
    Local(PathBuf),
    Hub(HubModel),
}

impl ModelArgs {
    /// The local path of the model, after any download and conversion.
    pub fn resolve(&self) -> Result<PathBuf> {
        self.locate(None)?.resolve()
    }

    /// Another repository, reached with the same token and the same cache.
    pub fn locate_another(&self, repository: &str, file: Option<&Path>) -> Result<Location> {
        HubArgs {
            hf_file: file.map(|file| file.to_string_lossy().into()),
            ..self.hub.clone()
        }
        .locate(repository)
    }

    /// The command line wins over the environment. `positional` is a path or a repository.
    pub fn locate(&self, positional: Option<&Path>) -> Result<Location> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        match (positional, &self.model, &self.hf_repo) {
            (Some(word), None, None) => match as_repository(word) {
                Some(repository) => self.hub.locate(repository),
                None => Ok(Location::Local(word.into())),
            },
            (None, Some(path), None) => Ok(Location::Local(path.clone())),
            (None, None, Some(repository)) => self.hub.locate(repository),
            (None, None, None) => {
                match (variable("LLAMA_ARG_HF_REPO"), variable("LLAMA_ARG_MODEL")) {
                    (Some(repository), _) => self.hub.locate(&repository.to_string_lossy()),
                    (None, Some(path)) => Ok(Location::Local(path.into())),
                    (None, None) => Err(Usage(
                        "no model was given; use -m PATH or -hf REPO[:QUANT]".into(),
                    )
                    .into()),
                }
            }
            _ => Err(Usage("more than one model was given".into()).into()),
        }
    }
}

impl HubArgs {
    /// `repository` is `REPO[:QUANT]`.
    pub fn locate(&self, repository: &str) -> Result<Location> {
        let mut model: HubModel = repository
            .parse()
            .map_err(|error| Usage(format!("{error}")))?;
        model.file = self.hf_file.clone().filter(|file| !file.is_empty());
        model.settings.offline |= toggle(self.offline, false, &["OFFLINE"])? == Some(true);
        if let Some(token) = &self.hf_token {
            model.settings.set_token(token);
        }
        Ok(Location::Hub(model))
    }
}

impl Location {
    /// See [`HubModel::takes_any_gguf`].
    pub fn taking_any_gguf(self, takes_any_gguf: bool) -> Self {
        match self {
            Self::Hub(model) => Self::Hub(HubModel {
                takes_any_gguf,
                ..model
            }),
            local => local,
        }
    }

    pub fn resolve(self) -> Result<PathBuf> {
        match self {
            Self::Local(path) => existing(path),
            Self::Hub(model) => model
                .resolve(&mut Reporter::default())
                .map_err(|error| advise(&model, error)),
        }
    }
}

/// A path that is missing with nothing like it nearby is left for its reader to report.
pub fn existing(path: PathBuf) -> Result<PathBuf> {
    match (suggest::path(&path), as_repository(&path)) {
        (Some(near), _) if near != path => {
            bail!(
                "{}: no such file; did you mean {}?",
                path.display(),
                near.display()
            )
        }
        (None, Some(repository)) => {
            bail!("{repository}: no such file; for a repository, use -hf {repository}")
        }
        _ => Ok(path),
    }
}

/// The hub refuses a repository that does not exist as it does a private one.
fn advise(model: &HubModel, error: SourceError) -> anyhow::Error {
    use guanaco_hub::Error::{Denied, NotCached, NotFound};
    let is_unknown = matches!(
        error,
        SourceError::Hub(NotFound { .. } | Denied { .. } | NotCached { .. })
    );
    let repos = is_unknown
        .then(|| guanaco_hub::inventory(&model.settings).ok())
        .flatten();
    match repos.and_then(|repos| cache::suggest_repo(model, &repos)) {
        Some(question) => anyhow!("{error}; {question}"),
        None => error.into(),
    }
}

/// Tells `owner/name[:quant]` from a path, including one that is mistyped.
fn as_repository(word: &Path) -> Option<&str> {
    let text = word.to_str()?;
    let (owner, name) = text.split_once('/')?;
    let is_path =
        owner.is_empty() || word.exists() || name.contains('/') || name.ends_with(".gguf");
    (!is_path && !owner.starts_with('.') && !name.is_empty()).then_some(text)
}
