//! Finds the moments at which to kill a process that writes files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// The size of each file and link under `folder`, which may be changing.
pub fn files_in(folder: &Path) -> BTreeMap<PathBuf, u64> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(info) if info.is_dir() => files.extend(files_in(&entry.path())),
            Ok(info) => drop(files.insert(entry.path(), info.len())),
            Err(_) => {}
        }
    }
    files
}

/// Calls `start`, and returns its result once `folder` has been seen to change `count` times, or
/// the work is over.
pub fn wait_for_changes<T>(
    folder: &Path,
    count: usize,
    start: impl FnOnce() -> T,
    mut is_over: impl FnMut(&mut T) -> bool,
) -> T {
    let (mut last, mut seen) = (files_in(folder), 0);
    let mut work = start();
    while seen < count && !is_over(&mut work) {
        std::thread::sleep(std::time::Duration::from_micros(20));
        let now = files_in(folder);
        seen += usize::from(now != last);
        last = now;
    }
    work
}
