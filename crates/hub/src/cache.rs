//! One repository's folder in the cache, laid out as `huggingface_hub` does it.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::blob::Blob;
use crate::error::at;
use crate::names::is_commit;
use crate::{Error, RepoId};

/// Keeps other processes out until it is dropped, or its process ends in any way.
pub struct Lock {
    _file: File,
}

impl Lock {
    /// Calls `on_wait` first if another process holds the lock.
    pub(crate) fn take(path: &Path, on_wait: impl FnOnce()) -> io::Result<Self> {
        let file = Self::open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                on_wait();
                file.lock()?;
            }
            // Some network file systems have no locks, and are still of use to one process at a
            // time.
            Err(TryLockError::Error(error)) if error.kind() == io::ErrorKind::Unsupported => {}
            Err(TryLockError::Error(error)) => return Err(error),
        }
        Ok(Self { _file: file })
    }

    fn open(path: &Path) -> io::Result<File> {
        File::options()
            .create(true)
            .append(true)
            .read(true)
            .open(path)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct RepoCache {
    /// The whole cache.
    pub root: PathBuf,
    pub folder: PathBuf,
    locks: PathBuf,
}

impl RepoCache {
    pub fn new(cache: &Path, repo: &RepoId) -> Self {
        Self {
            root: cache.into(),
            folder: cache.join(repo.folder()),
            locks: cache.join(".locks").join(repo.folder()),
        }
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn blob(&self, blob: &Blob) -> PathBuf {
        self.blobs().join(blob.id())
    }

    pub fn blobs(&self) -> PathBuf {
        self.folder.join("blobs")
    }

    /// The commits that have a snapshot: the one that `main` names, then the others, newest first.
    pub fn commits(&self) -> Vec<String> {
        let main = self.main();
        let mut commits: Vec<_> = entries(&self.folder.join("snapshots"))
            .filter(|name| is_commit(name))
            .collect();
        commits.sort_by_cached_key(|commit| {
            let modified = fs::metadata(self.snapshot(commit))
                .and_then(|info| info.modified())
                .ok();
            Reverse((main.as_ref() == Some(commit), modified))
        });
        commits
    }

    /// The files in a snapshot, without those whose blob is gone.
    pub fn files(&self, commit: &str) -> Vec<String> {
        files_under(&self.snapshot(commit))
    }

    pub fn set_main(&self, commit: &str) -> Result<(), Error> {
        if self.main().as_deref() == Some(commit) {
            return Ok(());
        }
        let _lock = self.lock("refs", || ())?;
        let (staged, main) = (
            self.folder.join("main.incomplete"),
            self.folder.join("refs/main"),
        );
        create_parent(&main)?;
        fs::write(&staged, commit)
            .and_then(|()| fs::rename(&staged, &main))
            .map_err(at(&main))
    }

    /// Gives a stored blob its name in a snapshot.
    pub fn link(&self, commit: &str, file: &str, blob: &Blob) -> Result<(), Error> {
        let link = self.snapshot(commit).join(file);
        create_parent(&link)?;
        if link.symlink_metadata().is_ok() {
            fs::remove_file(&link).map_err(at(&link))?;
        }
        let up_to_repo: PathBuf = std::iter::repeat_n("..", file.split('/').count() + 1).collect();
        // Windows needs a privilege for symbolic links, and some file systems have no links at all.
        symlink(&up_to_repo.join("blobs").join(blob.id()), &link)
            .or_else(|_| fs::hard_link(self.blob(blob), &link))
            .or_else(|_| fs::rename(self.blob(blob), &link))
            .map_err(at(&link))
    }

    /// Calls `on_wait` first if another process holds the lock.
    pub fn lock(&self, name: &str, on_wait: impl FnOnce()) -> Result<Lock, Error> {
        let path = self.locks.join(format!("{name}.lock"));
        create_parent(&path)?;
        Lock::take(&path, on_wait).map_err(at(&path))
    }

    /// `None` if another process holds it, or if that cannot be determined.
    pub fn try_lock(&self, name: &str) -> Option<Lock> {
        fs::create_dir_all(&self.locks).ok()?;
        let file = Lock::open(&self.locks.join(format!("{name}.lock"))).ok()?;
        file.try_lock().ok().map(|()| Lock { _file: file })
    }

    /// `None` if a download or conversion is under way.
    pub fn lock_all(&self) -> Option<Vec<Lock>> {
        let files = entries(&self.locks).filter_map(|name| File::open(self.locks.join(name)).ok());
        let is_free = |file: &File| !matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        files
            .map(|file| is_free(&file).then_some(Lock { _file: file }))
            .collect()
    }

    fn main(&self) -> Option<String> {
        fs::read_to_string(self.folder.join("refs/main"))
            .ok()
            .map(|commit| commit.trim().into())
    }
}

pub(crate) fn create_parent(path: &Path) -> Result<(), Error> {
    path.parent().map_or(Ok(()), |parent| {
        fs::create_dir_all(parent).map_err(at(parent))
    })
}

/// In order, with `/` between the parts of each path. Links to folders are not followed.
pub(crate) fn files_under(root: &Path) -> Vec<String> {
    let mut files = Vec::new();
    let mut unvisited: Vec<_> = entries(root).collect();
    while let Some(name) = unvisited.pop() {
        let path = root.join(&name);
        if path.is_file() {
            files.push(name);
        } else if !path.is_symlink() {
            unvisited.extend(entries(&path).map(|child| format!("{name}/{child}")));
        }
    }
    files.sort();
    files
}

/// Where the files under `root` really are, once every link is followed.
pub(crate) fn targets_under(root: &Path) -> BTreeSet<PathBuf> {
    files_under(root)
        .iter()
        .filter_map(|file| root.join(file).canonicalize().ok())
        .collect()
}

/// The names in a folder; none if it cannot be read.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
}

#[cfg(unix)]
fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

#[cfg(windows)]
fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::windows::fs::symlink_file(target, link)
}
