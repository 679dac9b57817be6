//! Notices a mapped file that another program has written to, as `cp` does when it copies over one.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use super::faults::Guard;

thread_local! {
    static RECORDING: RefCell<Option<Watch>> = const { RefCell::new(None) };
}

/// Watches a set of files for as long as they stay mapped.
///
/// Reading one of them past its end gives zeros, where it would otherwise end the process. So
/// whatever was computed from them counts only if [`changed`](Self::changed) is `None` afterwards.
#[derive(Clone, Debug, Default)]
pub struct Watch(Vec<Weak<Watched>>);

impl Watch {
    /// Watches every file that `open` maps on this thread.
    pub fn over<T>(open: impl FnOnce() -> T) -> (T, Self) {
        let outer = RECORDING.replace(Some(Self::default()));
        let opened = open();
        (opened, RECORDING.replace(outer).unwrap_or_default())
    }

    /// A file whose contents have changed since it was mapped. Renaming or deleting one is no
    /// change.
    pub fn changed(&self) -> Option<PathBuf> {
        self.0
            .iter()
            .filter_map(Weak::upgrade)
            .find(|file| file.has_changed())
            .map(|file| file.path.clone())
    }
}

#[derive(Debug)]
pub(super) struct Watched {
    path: PathBuf,
    file: File,
    stamp: Stamp,
    guard: Guard,
}

pub(super) type Stamp = (u64, Option<SystemTime>);

pub(super) fn stamp(file: &File) -> io::Result<Stamp> {
    file.metadata()
        .map(|info| (info.len(), info.modified().ok()))
}

impl Watched {
    /// `None` outside [`Watch::over`]. `stamp` is from before `bytes` were mapped.
    pub(super) fn register(
        path: &Path,
        file: File,
        stamp: Stamp,
        bytes: &[u8],
    ) -> Option<Arc<Self>> {
        RECORDING.with_borrow_mut(|watch| {
            let watch = watch.as_mut()?;
            let watched = Arc::new(Self {
                path: path.into(),
                file,
                stamp,
                guard: Guard::new(bytes),
            });
            watch.0.push(Arc::downgrade(&watched));
            Some(watched)
        })
    }

    fn has_changed(&self) -> bool {
        self.guard.has_faulted() || stamp(&self.file).is_ok_and(|now| now != self.stamp)
    }
}
