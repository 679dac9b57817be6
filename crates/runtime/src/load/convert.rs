//! Writes a converted model, and keeps an [`Observer`] informed.

use std::ops::ControlFlow;
use std::path::Path;

use guanaco_convert::{Deviation, Error, Plan};

use super::progress::{Observer, Progress, Task};
use crate::report;

/// See [`Plan::write`].
pub fn write<'a>(
    plan: &'a Plan,
    path: &Path,
    observer: &mut dyn Observer,
) -> Result<Vec<(&'a str, Deviation)>, Error> {
    plan.notices.iter().for_each(report::note);
    let name = &path.file_name().unwrap_or_default().to_string_lossy();
    plan.write(path, |guanaco_convert::Progress { done, total }| {
        observer.progress(Progress {
            task: Task::Convert,
            name,
            done,
            total,
        });
        if observer.is_cancelled() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })
}
