//! Removes partial files that nothing will finish. It is housekeeping, so a failure only leaves the
//! file.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::blob::Blob;
use crate::cache::{RepoCache, entries};
use crate::listing::Files;
use crate::{OWN_FOLDER, RepoId};

/// `huggingface_hub` writes `CHECKSUM.RANDOM.incomplete`, and never resumes one. It does not rely
/// on the lock, which some file systems grant to all, so neither do we.
const UNRESUMABLE_AGE: Duration = Duration::from_secs(60 * 60);

/// In the whole cache. `listed` is what the hub now has in `listed_repo`.
pub(crate) fn remove(root: &Path, listed_repo: &RepoId, listed: Option<&Files>) {
    for repo in entries(root).filter_map(|folder| RepoId::from_folder(&folder)) {
        let cache = RepoCache::new(root, &repo);
        remove_downloads(&cache, listed.filter(|_| repo == *listed_repo));
        let own = cache.folder.join(OWN_FOLDER);
        for version in entries(&own).map(|name| own.join(name)) {
            entries(&version)
                .for_each(|commit| guanaco_files::remove_leftovers(&version.join(commit)));
        }
    }
}

fn remove_downloads(cache: &RepoCache, listed: Option<&Files>) {
    for name in entries(&cache.blobs()) {
        let Some(stem) = name.strip_suffix(".incomplete") else {
            continue;
        };
        let (path, id) = (
            cache.blobs().join(&name),
            stem.split_once('.').map_or(stem, |(id, _)| id),
        );
        let (Ok(info), Some(_)) = (path.symlink_metadata(), Blob::new(id, 0)) else {
            continue;
        };
        let is_stale = if id == stem {
            // A file whose checksum the listing leaves out may be this one.
            let is_other = |blob: &Option<Blob>| blob.as_ref().is_some_and(|blob| blob.id() != id);
            fs::metadata(cache.blobs().join(id)).is_ok_and(|whole| whole.len() >= info.len())
                || listed.is_some_and(|files| files.values().all(is_other))
        } else {
            info.modified()
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > UNRESUMABLE_AGE))
        };
        // Both programs hold the blob's lock while they download it.
        if is_stale && let Some(_lock) = cache.try_lock(id) {
            let _ = fs::remove_file(path);
        }
    }
}
