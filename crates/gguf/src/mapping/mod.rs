//! Read-only mappings of model files.

#![allow(unsafe_code)]

#[cfg(unix)]
mod faults;
mod watch;

/// Windows does not allow truncating a mapped file.
#[cfg(not(unix))]
mod faults {
    #[derive(Debug)]
    pub(super) struct Guard;

    impl Guard {
        pub(super) fn new(_bytes: &[u8]) -> Self {
            Self
        }

        pub(super) fn has_faulted(&self) -> bool {
            false
        }
    }
}

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use guanaco_quant::RowSource;
use memmap2::Mmap;

pub use self::watch::Watch;
use self::watch::Watched;
use crate::{Error, Problem};

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

/// A memory-mapped file of weights. Cheap to clone.
#[derive(Clone, Debug)]
pub struct MappedFile {
    /// Dropped before the mapping that it guards.
    _watched: Option<Arc<Watched>>,
    map: Arc<Mmap>,
}

impl MappedFile {
    /// Refuses what no format could use: anything but a file, an empty file, or a Git LFS pointer.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::map(path.as_ref()).map_err(|problem| problem.at(path.as_ref()))
    }

    fn map(path: &Path) -> Result<Self, Problem> {
        // Asked before opening, which would block on a named pipe.
        let info = fs::metadata(path)?;
        if info.is_dir() {
            return Err(Problem::Directory);
        } else if !info.is_file() {
            return Err(Problem::NotAFile);
        } else if info.len() == 0 {
            return Err(Problem::Empty);
        }
        let file = File::open(path)?;
        let stamp = watch::stamp(&file)?;
        // SAFETY: the mapping is read-only, and sound while nothing changes the file in place. Our
        // own writers replace files by renaming. Against other programs there is `Watch`: any bytes
        // are valid weights, and what was computed from changed ones is thrown away.
        let map = Arc::new(unsafe { Mmap::map(&file) }?);
        let watched = Watched::register(path, file, stamp, &map);
        if map.starts_with(LFS_POINTER) {
            return Err(Problem::LfsPointer);
        }
        Ok(Self {
            _watched: watched,
            map,
        })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// Consecutive rows of `row_bytes` each that fill `range`, or `None` if that is not inside the
    /// file.
    pub fn rows(&self, range: Range<usize>, row_bytes: usize) -> Option<Arc<dyn RowSource>> {
        self.map.get(range.clone())?;
        Some(Arc::new(MappedRows {
            file: self.clone(),
            range,
            row_bytes,
        }))
    }

    /// Drops the pages of `range` from this process's resident memory. They remain readable.
    #[cfg(unix)]
    pub fn release(&self, range: Range<usize>) {
        // A page fault also maps the pages around it, up to a huge page's worth, so reading `range`
        // has brought back neighbours that were released earlier.
        const MARGIN: usize = 2 << 20;
        let start = range.start.saturating_sub(MARGIN);
        let end = range.end.saturating_add(MARGIN).min(self.map.len());
        if start < end {
            // SAFETY: the range is inside a shared, read-only mapping of a file, so a dropped page
            // is read back with the same bytes and no borrow sees a change. A failure only leaves
            // the pages resident.
            let _ = unsafe {
                self.map.unchecked_advise_range(
                    memmap2::UncheckedAdvice::DontNeed,
                    start,
                    end - start,
                )
            };
        }
    }

    /// Leaves it to the system to trim unused file pages.
    #[cfg(not(unix))]
    pub fn release(&self, _range: Range<usize>) {}
}

struct MappedRows {
    file: MappedFile,
    range: Range<usize>,
    row_bytes: usize,
}

impl RowSource for MappedRows {
    fn row<'a>(&'a self, index: usize, _scratch: &'a mut [u8]) -> &'a [u8] {
        &self.file.bytes()[self.range.clone()][index * self.row_bytes..][..self.row_bytes]
    }

    fn release(&self, rows: Range<usize>) {
        let offset = |row: usize| {
            self.range.start + row.saturating_mul(self.row_bytes).min(self.range.len())
        };
        self.file.release(offset(rows.start)..offset(rows.end));
    }

    fn mapped(&self) -> Option<&[u8]> {
        Some(&self.file.bytes()[self.range.clone()])
    }
}
