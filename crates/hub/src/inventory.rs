//! What is in the cache, and taking it out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::cache::{RepoCache, entries, files_under, targets_under};
use crate::choice::{self, gguf_models_in, has_checkpoint};
use crate::error::{at, undeletable};
use crate::{Error, RepoId, Settings, shared_blobs};

/// The subfolder of a repository that holds guanaco's conversions.
pub const OWN_FOLDER: &str = "guanaco";

pub struct CachedRepo {
    pub repo: RepoId,
    /// With older versions, unfinished downloads and blobs that it shares with other repositories.
    pub bytes: u64,
    pub models: Vec<CachedModel>,
    cache: RepoCache,
    own_bytes: u64,
    /// With their sizes.
    shared: BTreeMap<PathBuf, u64>,
}

pub struct CachedModel {
    /// A file's name. `None` for a checkpoint.
    pub file: Option<String>,
    pub is_conversion: bool,
    pub path: PathBuf,
    pub bytes: u64,
    parts: Vec<PathBuf>,
}

/// Every model repository, whichever program downloaded it, in the order of their names.
pub fn inventory(settings: &Settings) -> Result<Vec<CachedRepo>, Error> {
    let root = settings.cache.as_deref().ok_or(Error::NoCacheFolder)?;
    if root.exists() {
        fs::read_dir(root).map_err(at(root))?;
    }
    let mut repos: Vec<_> = entries(root)
        .filter_map(|folder| RepoId::from_folder(&folder))
        .collect();
    repos.sort_by_key(|repo| repo.to_string().to_lowercase());
    Ok(repos
        .into_iter()
        .map(|repo| CachedRepo::read(root, repo))
        .collect())
}

/// What they take on disk: a blob that several share counts once.
pub fn total_bytes(repos: &[CachedRepo]) -> u64 {
    let shared: BTreeMap<_, _> = repos.iter().flat_map(|repo| &repo.shared).collect();
    repos
        .iter()
        .map(|repo| &repo.own_bytes)
        .chain(shared.into_values())
        .sum()
}

impl CachedModel {
    fn new(file: Option<&str>, is_conversion: bool, path: PathBuf, parts: Vec<PathBuf>) -> Self {
        let bytes = parts
            .iter()
            .filter_map(|part| fs::metadata(part).ok())
            .map(|info| info.len())
            .sum();
        Self {
            file: file.map(Into::into),
            is_conversion,
            path,
            bytes,
            parts,
        }
    }

    /// As `-hf REPO:QUANT` would match it, or by the whole of its file's name.
    pub fn is_named(&self, word: &str) -> bool {
        self.file
            .as_ref()
            .is_some_and(|file| file == word || choice::has_word(file, word))
    }
}

impl CachedRepo {
    fn read(root: &Path, repo: RepoId) -> Self {
        let (cache, mut models) = (RepoCache::new(root, &repo), vec![]);
        for commit in cache.commits() {
            let (folder, files) = (cache.snapshot(&commit), cache.files(&commit));
            let paths = |files: &[String]| files.iter().map(|file| folder.join(file)).collect();
            for file in gguf_models_in(&folder, &files) {
                models.push(CachedModel::new(
                    Some(file),
                    false,
                    folder.join(file),
                    paths(&choice::parts(file)),
                ));
            }
            if has_checkpoint(&files) {
                let weights: Vec<_> = files
                    .iter()
                    .filter(|file| file.ends_with(".safetensors"))
                    .cloned()
                    .collect();
                models.push(CachedModel::new(
                    None,
                    false,
                    folder.clone(),
                    paths(&weights),
                ));
            }
        }
        let own = cache.folder.join(OWN_FOLDER);
        for file in files_under(&own)
            .iter()
            .filter(|file| file.ends_with(".gguf"))
        {
            models.push(CachedModel::new(
                file.rsplit('/').next(),
                true,
                own.join(file),
                vec![own.join(file)],
            ));
        }
        let (own_bytes, shared) = (stored_bytes(&cache.folder), shared_blobs::used_by(&cache));
        Self {
            repo,
            bytes: own_bytes + shared.values().sum::<u64>(),
            models,
            cache,
            own_bytes,
            shared,
        }
    }

    /// Returns the bytes freed.
    pub fn remove(&self) -> Result<u64, Error> {
        let _locks = self.cache.lock_all().ok_or_else(|| Error::InUse {
            repo: self.repo.clone(),
        })?;
        // Snapshots are removed before blobs, so an interruption never leaves what looks like a
        // whole model.
        for folder in [
            self.cache.folder.join("snapshots"),
            self.cache.folder.clone(),
        ] {
            if folder.exists() {
                fs::remove_dir_all(&folder).map_err(undeletable(&folder))?;
            }
        }
        Ok(self.own_bytes + shared_blobs::free(&self.cache.root, self.shared.keys())?)
    }

    /// Removes the GGUF files that `word` [names](CachedModel::is_named), and returns the bytes
    /// freed.
    pub fn remove_named(&self, word: &str) -> Result<u64, Error> {
        let _locks = self.cache.lock_all().ok_or_else(|| Error::InUse {
            repo: self.repo.clone(),
        })?;
        let mut orphans = BTreeSet::new();
        for part in self
            .models
            .iter()
            .filter(|model| model.is_named(word))
            .flat_map(|model| &model.parts)
        {
            let Ok(target) = part.canonicalize() else {
                continue;
            };
            fs::remove_file(part).map_err(undeletable(part))?;
            orphans.insert(target);
        }
        let used = targets_under(&self.cache.folder.join("snapshots"));
        // A link may lead anywhere, and only what is in `blobs` is ours to delete.
        let blobs = entries(&self.cache.blobs()).map(|name| self.cache.blobs().join(name));
        let is_unused = |target: PathBuf| orphans.contains(&target) && !used.contains(&target);
        for blob in blobs
            .filter(|blob| blob.canonicalize().is_ok_and(is_unused))
            .collect::<Vec<_>>()
        {
            fs::remove_file(&blob).map_err(undeletable(&blob))?;
        }
        let shared = self.shared.keys().filter(|blob| orphans.contains(*blob));
        let freed = self
            .own_bytes
            .saturating_sub(stored_bytes(&self.cache.folder));
        Ok(freed + shared_blobs::free(&self.cache.root, shared)?)
    }
}

fn stored_bytes(folder: &Path) -> u64 {
    let files = files_under(folder)
        .into_iter()
        .filter_map(|file| folder.join(file).symlink_metadata().ok());
    files
        .filter(|info| info.is_file())
        .map(|info| info.len())
        .sum()
}
