//! Tells the temporary files of a killed writer from those of a live one, and removes the former.
//!
//! While a process writes in a folder, it holds a lock file there, `.guanaco-ID.incomplete`. Its
//! files are `.NAME.guanaco-ID-RANDOM.incomplete`. One lock covers them all, since a split model
//! may have more parts than a process may have open files. The system releases the lock however the
//! process ends.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use tempfile::NamedTempFile;

pub(crate) const SUFFIX: &str = ".incomplete";
const TAG: &str = ".guanaco-";
/// The length of an ID, and of the random part of a name.
const RANDOM_BYTES: usize = 6;
/// Version 0.1 wrote `.NAME.RANDOM.incomplete` and took no lock, so only time tells that its writer
/// is gone.
const UNLOCKED_AGE: Duration = Duration::from_secs(60 * 60);

static LOCKS: Mutex<Vec<Weak<WriterLock>>> = Mutex::new(Vec::new());

pub(crate) struct WriterLock {
    folder: PathBuf,
    id: String,
    _file: NamedTempFile,
}

impl WriterLock {
    /// This process's lock in `folder`. Taking it first removes stale temporary files there.
    pub fn on(folder: &Path) -> io::Result<Arc<Self>> {
        let folder = std::path::absolute(Path::new(".").join(folder))?;
        let mut locks = LOCKS.lock().unwrap_or_else(PoisonError::into_inner);
        locks.retain(|lock| lock.strong_count() > 0);
        if let Some(lock) = locks
            .iter()
            .filter_map(Weak::upgrade)
            .find(|lock| lock.folder == folder)
        {
            return Ok(lock);
        }
        remove_leftovers(&folder);
        loop {
            let file = tempfile::Builder::new()
                .prefix(TAG)
                .rand_bytes(RANDOM_BYTES)
                .suffix(SUFFIX)
                .make_in(&folder, |path| File::create_new(path))?;
            // Where locks do not work, nobody else gets one either, and so nothing is removed.
            let _ = file.as_file().lock();
            // Until it was locked, another process could take it for a leftover.
            if file.path().try_exists()? {
                let name = file
                    .path()
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy();
                let id = name[TAG.len()..][..RANDOM_BYTES].to_owned();
                let lock = Arc::new(Self {
                    folder,
                    id,
                    _file: file,
                });
                locks.push(Arc::downgrade(&lock));
                return Ok(lock);
            }
        }
    }

    /// How the temporary name of the file `name` starts.
    pub fn prefix_for(&self, name: &str) -> String {
        format!(".{name}{TAG}{}-", self.id)
    }
}

/// Removes the temporary files that killed processes left in `folder`. What cannot be removed
/// stays.
pub fn remove_leftovers(folder: &Path) {
    let is_random = |text: &str| {
        text.len() == RANDOM_BYTES && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let stem = name
            .to_str()
            .and_then(|name| name.strip_suffix(SUFFIX))
            .filter(|stem| stem.starts_with('.'));
        let Some((target, ending)) =
            stem.and_then(|stem| stem.rfind('.').map(|dot| stem.split_at(dot)))
        else {
            continue;
        };
        let Some(info) = entry.metadata().ok().filter(fs::Metadata::is_file) else {
            continue;
        };
        let id = ending
            .strip_prefix(TAG)
            .filter(|rest| rest.split('-').all(is_random));
        if let Some(id) = id.map(|rest| &rest[..RANDOM_BYTES]) {
            let lock = folder.join(format!("{TAG}{id}{SUFFIX}"));
            // Held until the file is gone.
            let lock = File::options().read(true).write(true).open(lock);
            let is_abandoned = match &lock {
                Ok(lock) => lock.try_lock().is_ok(),
                Err(error) => error.kind() == io::ErrorKind::NotFound,
            };
            if is_abandoned {
                let _ = fs::remove_file(entry.path());
            }
        } else if !target.is_empty()
            && is_random(&ending[1..])
            // A plain word in that place is a user's own, as in `.notes.backup.incomplete`.
            && (target.ends_with(".gguf") || ending.bytes().any(|byte| byte.is_ascii_uppercase()))
            && info.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > UNLOCKED_AGE))
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}
