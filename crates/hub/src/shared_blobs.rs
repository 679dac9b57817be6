//! The store in which `huggingface_hub` keeps one copy of a file that several repositories have.
//!
//! A repository's `blobs/CHECKSUM` is then a link to the cache's `blobs/XX/HASH`. Beside that,
//! `HASH.refs` lists such links, one a line, and `HASH.lock` is held by whoever adds one or removes
//! the blob.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};

use crate::cache::{RepoCache, entries, targets_under};
use crate::error::undeletable;
use crate::names::is_hex;
use crate::{Error, Lock};

const MARKER: &str = ".huggingface-shared-blobs";
const LAYOUT_VERSION: &str = "1";

/// The canonical path and size of each shared blob that a repository links to.
pub(crate) fn used_by(cache: &RepoCache) -> BTreeMap<PathBuf, u64> {
    let Ok(store) = cache.root.canonicalize().map(|root| root.join("blobs")) else {
        return BTreeMap::new();
    };
    if !fs::read_to_string(store.join(MARKER)).is_ok_and(|version| version.trim() == LAYOUT_VERSION)
    {
        return BTreeMap::new();
    }
    let with_size = |blob: PathBuf| {
        let hash = blob.file_name()?.to_str().filter(|name| is_hex(name, 64))?;
        let info = fs::metadata(&blob)
            .ok()
            .filter(|_| blob == store.join(&hash[..2]).join(hash))?;
        Some((blob, info.len()))
    };
    targets_under(&cache.folder)
        .into_iter()
        .filter_map(with_size)
        .collect()
}

/// Removes those of `blobs` that nothing links to any more, and returns the bytes freed.
pub(crate) fn free<'a>(
    root: &Path,
    blobs: impl Iterator<Item = &'a PathBuf>,
) -> Result<u64, Error> {
    let mut blobs = blobs.peekable();
    if blobs.peek().is_none() {
        return Ok(0);
    }
    // The lists of links are only hints, so every repository is searched: those of datasets and
    // spaces too.
    let repos = entries(root).filter(|folder| folder.contains("--"));
    let used: BTreeSet<_> = repos
        .flat_map(|folder| targets_under(&root.join(folder)))
        .collect();
    let mut freed = 0;
    for blob in blobs.filter(|blob| !used.contains(*blob)) {
        let _lock = Lock::take(&blob.with_extension("lock"), || ()).map_err(undeletable(blob))?;
        if let Ok(info) = fs::metadata(blob)
            && !may_have_listed_link(root, blob)
        {
            fs::remove_file(blob).map_err(undeletable(blob))?;
            freed += info.len();
            // Without its blob the list is harmless, and there may be none.
            let _ = fs::remove_file(blob.with_extension("refs"));
        }
    }
    Ok(freed)
}

/// Finds a link that was made since the search, or that is in a folder which this user cannot read.
fn may_have_listed_link(root: &Path, blob: &Path) -> bool {
    let may_lead_here = |link| match root.join(link).canonicalize() {
        Ok(target) => target == blob,
        Err(error) => error.kind() != NotFound,
    };
    match fs::read_to_string(blob.with_extension("refs")) {
        Ok(links) => links.lines().any(may_lead_here),
        Err(error) => error.kind() != NotFound,
    }
}
