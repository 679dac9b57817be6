//! A step's uploads, launches and downloads, through pinned staging memory.

#![allow(unsafe_code)]

use std::sync::Arc;

use guanaco_gpu::{Download, SharedFallbacks, Submission, Upload};
use guanaco_graph::DeviceError;

use crate::context::Queue;
use crate::driver::GraphCalls;
use crate::graphs::{Graphs, launch_each};
use crate::kernel::Bound;
use crate::memory::{Buffer, Pinned};

/// Pinned memory cannot be swapped out, so a plan takes at most this for each direction. What does
/// not fit is copied from where it is, which is slower.
const MAX_PINNED_BYTES: u64 = 32 << 20;

pub struct Stream {
    queue: Arc<Queue>,
    upload_staging: Pinned,
    download_staging: Pinned,
    graphs: Option<Graphs>,
    /// Whether the device may be using the staging memory.
    is_in_flight: bool,
}

impl Stream {
    pub(crate) fn new(
        queue: &Arc<Queue>,
        [upload_bytes, download_bytes]: [u64; 2],
        graphs: Option<&'static GraphCalls>,
        fallbacks: &SharedFallbacks,
    ) -> Result<Self, DeviceError> {
        let pinned = |bytes: u64| Pinned::new(&queue.context, bytes.min(MAX_PINNED_BYTES) as usize);
        Ok(Self {
            queue: queue.clone(),
            upload_staging: pinned(upload_bytes)?,
            download_staging: pinned(download_bytes)?,
            graphs: graphs
                .map(|calls| Graphs::new(&queue.context, calls, fallbacks.clone()))
                .transpose()?,
            is_in_flight: false,
        })
    }

    pub(crate) fn submit(
        &mut self,
        submissions: &[Submission<Buffer>],
        kernels: &[Bound],
        downloads: &[Download<Buffer>],
    ) -> Result<(), DeviceError> {
        for (index, &submission) in submissions.iter().enumerate() {
            // All submissions share the staging memory and the graphs.
            self.synchronise()?;
            self.is_in_flight = true;
            let downloads = if index + 1 == submissions.len() {
                downloads
            } else {
                &[]
            };
            match self.enqueue(submission, kernels, downloads) {
                Ok(Staged::All) => {}
                // The device may still be reading borrowed bytes.
                result => result.and(self.synchronise())?,
            }
        }
        Ok(())
    }

    pub(crate) fn wait(&mut self, downloads: &mut [Download<Buffer>]) -> Result<(), DeviceError> {
        let mut room = self.download_staging.len();
        let waited = self.queue.run(|driver| {
            for Download {
                buffer,
                offset,
                bytes,
            } in downloads.iter_mut()
            {
                match room.checked_sub(bytes.len()) {
                    Some(left) => room = left,
                    // SAFETY: the bytes are borrowed, and not touched, until `run` has waited.
                    None => unsafe { buffer.download(driver, *offset, bytes) }?,
                }
            }
            Ok(())
        });
        self.is_in_flight = false;
        waited?;
        let mut room = self.download_staging.bytes();
        for download in downloads {
            if let Some(staged) = take(&mut room, download.bytes.len()) {
                download.bytes.copy_from_slice(staged);
            }
        }
        Ok(())
    }

    /// Leaves the downloads that do not fit the staging memory to [`wait`](Self::wait).
    fn enqueue(
        &mut self,
        (uploads, launches): Submission<Buffer>,
        kernels: &[Bound],
        downloads: &[Download<Buffer>],
    ) -> Result<Staged, DeviceError> {
        let context = &self.queue.context;
        if let Some(launch) = launches
            .iter()
            .find(|launch| launch.kernel >= kernels.len())
        {
            return Err(context
                .adapter
                .unsupported(format!("{launch:?} of {} kernels", kernels.len())));
        }
        let (driver, mut staged) = (context.enter()?, Staged::All);
        let mut room = self.upload_staging.bytes();
        for &Upload {
            buffer,
            offset,
            mut bytes,
        } in uploads
        {
            match take(&mut room, bytes.len()) {
                Some(pinned) => {
                    pinned.copy_from_slice(bytes);
                    bytes = pinned;
                }
                None => staged = Staged::NotAll,
            }
            // SAFETY: staging memory is neither written nor freed while `is_in_flight`, and
            // `submit` waits before it returns if the bytes are its caller's.
            unsafe { buffer.upload(driver, offset, bytes) }?;
        }

        let each = launches
            .iter()
            .map(|launch| (&kernels[launch.kernel], launch.grid));
        match &mut self.graphs {
            Some(graphs) if launches.len() > 1 => graphs.launch(driver, &self.queue, each)?,
            _ => launch_each(driver, &self.queue, each)?,
        }

        let mut room = self.download_staging.bytes();
        for download in downloads {
            if let Some(pinned) = take(&mut room, download.bytes.len()) {
                // SAFETY: staging memory is neither touched nor freed while `is_in_flight`.
                unsafe { download.buffer.download(driver, download.offset, pinned) }?;
            }
        }
        Ok(staged)
    }

    fn synchronise(&mut self) -> Result<(), DeviceError> {
        if std::mem::take(&mut self.is_in_flight) {
            self.queue.run(|_| Ok(()))
        } else {
            Ok(())
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.synchronise();
    }
}

/// Whether a submission's uploads fitted the staging memory.
enum Staged {
    All,
    NotAll,
}

fn take<'a>(room: &mut &'a mut [u8], len: usize) -> Option<&'a mut [u8]> {
    room.split_off_mut(..len)
}
