//! Progress reports from downloads and conversions.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Download,
    Convert,
}

/// `done` of `total` bytes of the file `name` are ready.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    pub task: Task,
    pub name: &'a str,
    pub done: u64,
    pub total: u64,
}

pub trait Observer {
    fn progress(&mut self, _progress: Progress<'_>) {}

    /// Asked during a conversion, which then stops and leaves nothing behind.
    fn is_cancelled(&self) -> bool {
        false
    }
}

/// Ignores progress.
impl Observer for () {}
