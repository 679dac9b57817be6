//! Atomic writes: a temporary file is renamed into place once complete, so a failure or a kill
//! leaves the old file intact.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempPath;

use crate::leftovers::{SUFFIX, WriterLock};

/// How much of the file's name the temporary one repeats. With more, that could be too long to
/// exist.
const NAME_BYTES: usize = 200;

/// Dropped unfinished, it leaves nothing behind. What a killed process leaves is removed by the
/// next one to write in that folder. Its errors never name the temporary file.
pub struct Replacement {
    file: File,
    names: Sealed,
}

/// A complete, synced file that has not been renamed into place. Dropping it removes it.
pub struct Sealed {
    temporary: TempPath,
    path: PathBuf,
    /// Last, so that it outlives the temporary file.
    _lock: Arc<WriterLock>,
}

impl Replacement {
    pub fn create(path: &Path) -> io::Result<Self> {
        Self::open(path, File::options())
    }

    /// With mode 0600 on Unix.
    pub fn create_private(path: &Path) -> io::Result<Self> {
        #[cfg_attr(not(unix), allow(unused_mut))]
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        Self::open(path, options)
    }

    fn open(path: &Path, mut options: OpenOptions) -> io::Result<Self> {
        // Renaming would fail on a directory only after all the work, and would replace a device.
        let replaceable = fs::metadata(path).map_or(true, |existing| existing.is_file());
        let (Some(folder), Some(name), true) = (path.parent(), path.file_name(), replaceable)
        else {
            return Err(io::Error::other(
                "it is a directory or device; give the name of a file",
            ));
        };
        if !folder.as_os_str().is_empty() && !folder.is_dir() {
            return Err(io::Error::other(format!(
                "the folder {} does not exist",
                folder.display()
            )));
        }
        let (name, lock) = (name.to_string_lossy(), WriterLock::on(folder)?);
        // In the same folder, so that renaming it is atomic.
        let (file, temporary) = tempfile::Builder::new()
            .prefix(&lock.prefix_for(&name[..name.floor_char_boundary(NAME_BYTES)]))
            .suffix(SUFFIX)
            .make_in(folder, |path| {
                options.write(true).create_new(true).open(path)
            })?
            .into_parts();
        Ok(Self {
            file,
            names: Sealed {
                temporary,
                path: path.into(),
                _lock: lock,
            },
        })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn seal(self) -> io::Result<Sealed> {
        self.file.sync_all().map(|()| self.names)
    }

    pub fn finish(self) -> io::Result<()> {
        self.seal()?.rename()
    }
}

impl Write for Replacement {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Sealed {
    pub fn rename(self) -> io::Result<()> {
        self.temporary
            .persist(self.path)
            .map_err(|error| error.error)
    }
}
