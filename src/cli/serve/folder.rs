//! The models of `--models-dir`. A request chooses among those that are found there, so its name is
//! never a path.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::anyhow;
use guanaco_runtime::{BoxError, LoadedModel, ModelSource};

use super::loader::{LoadFailure, Loader};
use super::scan::{scan, stem};
use crate::cli::{Usage, suggest};

pub struct ModelFolder {
    path: PathBuf,
    loader: Loader,
}

impl ModelFolder {
    pub fn new(path: PathBuf, loader: Loader) -> Result<Self, Usage> {
        match fs::read_dir(&path) {
            Ok(_) => Ok(Self { path, loader }),
            Err(error) => Err(Usage(format!("--models-dir {}: {error}", path.display()))),
        }
    }

    fn with_path<T>(
        &self,
        name: &str,
        act: impl FnOnce(&Path) -> anyhow::Result<T>,
    ) -> Result<T, BoxError> {
        let path = scan(&self.path)
            .remove(name)
            .ok_or_else(|| anyhow!("it is no longer in the folder"));
        path.and_then(|path| act(&path))
            .map_err(|error| LoadFailure(error).into())
    }
}

impl fmt::Display for ModelFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.names()[..] {
            [] => write!(
                f,
                "{} has no GGUF file or checkpoint folder yet",
                self.path.display()
            ),
            names => write!(
                f,
                "these models are loaded when asked for: {}",
                names.join(", ")
            ),
        }
    }
}

impl ModelSource for ModelFolder {
    fn names(&self) -> Vec<String> {
        scan(&self.path).into_keys().collect()
    }

    fn resolve(&self, name: Option<&str>) -> Result<String, String> {
        let names = self.names();
        let choices = || match &names[..] {
            [] => "the server's folder has no models".into(),
            _ => format!("the models are {}", names.join(", ")),
        };
        let Some(name) = name else {
            return if let [only] = &names[..] {
                Ok(only.clone())
            } else {
                Err(format!("is required; {}", choices()))
            };
        };
        let found = [name, stem(name)]
            .into_iter()
            .find(|&name| names.iter().any(|known| known == name));
        found.map(Into::into).ok_or_else(|| {
            format!(
                "there is no model {name:.200}; {}",
                suggest::question(name, &names).unwrap_or_else(choices)
            )
        })
    }

    fn has_room_for(&self, name: &str) -> Result<bool, BoxError> {
        self.with_path(name, |path| self.loader.has_room_for(path))
    }

    fn load(&self, name: &str) -> Result<LoadedModel, BoxError> {
        self.with_path(name, |path| self.loader.load(path, name))
    }
}
