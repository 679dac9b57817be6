//! Where inputs come from, and where they are put for parsers that read files.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// More than the weights of any fixture.
pub const WEIGHT_BYTES: u64 = 256 << 10;

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

/// Sorted, so that a seed means the same on every system.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.sort();
    paths
}

/// The folders of the project's tiny models.
pub fn checkpoints() -> Vec<PathBuf> {
    let folders = ["tests/fixtures/models", "tests/fixtures/encoders"].map(in_repository);
    folders
        .iter()
        .flat_map(|folder| entries(folder))
        .filter(|path| path.is_dir())
        .collect()
}

pub fn folder() -> TempDir {
    tempfile::tempdir().unwrap()
}

/// Zeros stand in for weights, which keeps inputs short and their every byte worth changing.
pub fn write_padded(path: &Path, bytes: &[u8], zeros: u64) {
    let mut file = File::create(path).unwrap();
    file.write_all(bytes).unwrap();
    file.set_len(bytes.len() as u64 + zeros).unwrap();
}
