//! Turns `REPO[:QUANT]` into a local path.

use std::fs;
use std::path::PathBuf;
use std::str::FromStr;

use guanaco_convert::{OutType, ParseError, Plan};
use guanaco_hub::{
    Checkpoints, Download, Event, Format, OWN_FOLDER, Preview, RepoId, Request, Settings, Verdict,
};

use super::convert;
use super::progress::{Observer, Progress, Task};
use crate::report;

/// Names the folder of conversions. Raise it when the same checkpoint would convert to other bytes.
const CONVERSIONS: &str = "v1";

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error(transparent)]
    Hub(#[from] guanaco_hub::Error),
    #[error("{0:?} has no QUANT after its colon; write REPO or REPO:QUANT")]
    EmptyQuant(String),
    #[error(
        "{repo} is a safetensors checkpoint: {cause}, or leave QUANT out to use the weights as they are"
    )]
    Quant { repo: RepoId, cause: ParseError },
    #[error(transparent)]
    Checkpoint(Box<guanaco_models::Error>),
    #[error(transparent)]
    Convert(#[from] guanaco_convert::Error),
}

/// A model on the Hugging Face hub. Parsing one takes its settings from the environment.
#[derive(Clone)]
pub struct HubModel {
    pub repo: RepoId,
    pub quant: Option<String>,
    /// A GGUF file's path in the repository. It overrides `quant`.
    pub file: Option<String>,
    pub settings: Settings,
    /// Downloads a GGUF file even if its header shows that it cannot be run: for a command that
    /// does not run it, or that overrides its keys.
    pub takes_any_gguf: bool,
}

impl FromStr for HubModel {
    type Err = SourceError;

    fn from_str(text: &str) -> Result<Self, SourceError> {
        let name = ["https://huggingface.co/", "hf.co/"]
            .iter()
            .find_map(|site| text.strip_prefix(site));
        let name = name.unwrap_or(text);
        let (repo, quant) = match name.split_once(':') {
            Some((_, "")) => return Err(SourceError::EmptyQuant(text.into())),
            Some((repo, quant)) if quant.eq_ignore_ascii_case("latest") => (repo, None),
            Some((repo, quant)) => (repo, Some(quant.into())),
            None => (name, None),
        };
        Ok(Self {
            repo: repo.parse()?,
            quant,
            file: None,
            settings: Settings::from_env(),
            takes_any_gguf: false,
        })
    }
}

impl HubModel {
    /// The GGUF file or checkpoint folder to load, downloaded and converted as needed.
    pub fn resolve(&self, observer: &mut dyn Observer) -> Result<PathBuf, SourceError> {
        match self.fetch(Checkpoints::Accept, observer)? {
            (download, Some(out_type)) => self.converted(&download, out_type, observer),
            (download, None) => Ok(download.path),
        }
    }

    /// The repository's checkpoint if it has one, unconverted, and the type that QUANT asks for.
    pub fn download(
        &self,
        observer: &mut dyn Observer,
    ) -> Result<(PathBuf, Option<OutType>), SourceError> {
        // Converting a GGUF file only changes the types of its weights.
        let model = Self {
            takes_any_gguf: true,
            ..self.clone()
        };
        model
            .fetch(Checkpoints::Prefer, observer)
            .map(|(download, out_type)| (download.path, out_type))
    }

    fn fetch(
        &self,
        checkpoints: Checkpoints,
        observer: &mut dyn Observer,
    ) -> Result<(Download, Option<OutType>), SourceError> {
        let out_type = self.quant.as_deref().and_then(|quant| quant.parse().ok());
        // A checkpoint that we could not convert is not worth downloading.
        let checkpoints = if self.quant.is_some() && out_type.is_none() {
            Checkpoints::Refuse
        } else {
            checkpoints
        };
        let request = Request {
            repo: self.repo.clone(),
            quant: self.quant.clone(),
            file: self.file.clone(),
            checkpoints,
        };
        let check = |preview: Preview<'_>| self.check_preview(preview);
        let download =
            guanaco_hub::download(&self.settings, &request, &check, &mut |event| match event {
                Event::Notice(text) => report::note(text),
                Event::Progress { file, done, total } => {
                    observer.progress(Progress {
                        task: Task::Download,
                        name: file,
                        done,
                        total,
                    });
                }
            });
        match download {
            Ok(download) if download.format == Format::Checkpoint => Ok((download, out_type)),
            Ok(download) => Ok((download, None)),
            Err(guanaco_hub::Error::OnlyCheckpoint { repo, quant }) => Err(SourceError::Quant {
                repo,
                cause: ParseError::Mix(quant),
            }),
            Err(error) => Err(error.into()),
        }
    }

    fn check_preview(&self, preview: Preview<'_>) -> Verdict {
        let verdict = match preview {
            Preview::Config(json) => guanaco_models::check_config(json).map(|()| Verdict::Accept),
            Preview::Tokenizer(folder) => {
                guanaco_models::check_tokenizer(folder).map(|()| Verdict::Accept)
            }
            Preview::GgufPrefix(_) if self.takes_any_gguf => Ok(Verdict::Accept),
            Preview::GgufPrefix(bytes) => {
                guanaco_models::check_gguf_prefix(bytes).map(|verdict| match verdict {
                    guanaco_models::Verdict::Runs => Verdict::Accept,
                    guanaco_models::Verdict::NeedsMore => Verdict::NeedMore,
                })
            }
        };
        verdict.unwrap_or_else(|error| Verdict::Refuse(error.to_string()))
    }

    fn converted(
        &self,
        checkpoint: &Download,
        out_type: OutType,
        observer: &mut dyn Observer,
    ) -> Result<PathBuf, SourceError> {
        let folder = checkpoint
            .repo_folder()
            .join(OWN_FOLDER)
            .join(CONVERSIONS)
            .join(&checkpoint.commit);
        let path = folder.join(format!("{}-{out_type}.gguf", self.repo.name()));
        if path.is_file() {
            return Ok(path);
        }
        let waiting = format!("waiting for another process to convert {}", self.repo);
        let _lock = checkpoint.lock("guanaco-convert", || report::note(&waiting))?;
        if !path.is_file() {
            let contents = guanaco_models::open(&checkpoint.path)
                .map_err(|error| SourceError::Checkpoint(error.into()))?;
            fs::create_dir_all(&folder).map_err(|cause| guanaco_hub::Error::Cache {
                path: folder,
                cause,
            })?;
            convert::write(&Plan::convert(contents, out_type)?, &path, observer)?;
        }
        Ok(path)
    }
}
