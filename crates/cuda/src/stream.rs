//! One step: uploads, launches and downloads, with a single wait.

#![allow(unsafe_code)]

use std::sync::Arc;

use guanaco_gpu::{Download, Launch, SharedFallbacks, Upload};
use guanaco_graph::DeviceError;

use crate::context::Queue;
use crate::driver::GraphCalls;
use crate::graphs::{Graphs, launch_each};
use crate::kernel::Bound;
use crate::memory::{Buffer, Pinned};

/// Pinned memory cannot be swapped out, so a plan takes at most this for each direction. What does not fit is
/// copied from where it is, which is slower.
const MAX_PINNED_BYTES: u64 = 32 << 20;

pub struct Stream {
    queue: Arc<Queue>,
    upload_staging: Pinned,
    download_staging: Pinned,
    graphs: Option<Graphs>,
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
            graphs: graphs.map(|calls| Graphs::new(&queue.context, calls, fallbacks.clone())).transpose()?,
        })
    }

    pub(crate) fn step<'a>(
        &mut self,
        uploads: impl Iterator<Item = Upload<'a, Buffer>>,
        kernels: &[Bound],
        launches: &[Launch],
        downloads: &mut [Download<Buffer>],
    ) -> Result<(), DeviceError> {
        if let Some(launch) = launches.iter().find(|launch| launch.kernel >= kernels.len()) {
            return Err(self
                .queue
                .context
                .adapter
                .unsupported(format!("{launch:?} of {} kernels", kernels.len())));
        }
        self.queue.run(|driver| {
            let mut room = self.upload_staging.bytes();
            for Upload { buffer, offset, mut bytes } in uploads {
                if let Some(staged) = take(&mut room, bytes.len()) {
                    staged.copy_from_slice(bytes);
                    bytes = staged;
                }
                // SAFETY: the bytes are borrowed, and not written, until `run` has waited.
                unsafe { buffer.upload(driver, offset, bytes) }?;
            }

            let each = launches.iter().map(|launch| (&kernels[launch.kernel], launch.grid));
            match &mut self.graphs {
                Some(graphs) if launches.len() > 1 => graphs.launch(driver, &self.queue, each)?,
                _ => launch_each(driver, &self.queue, each)?,
            }

            let mut room = self.download_staging.bytes();
            downloads.iter_mut().try_for_each(|download| {
                let bytes = take(&mut room, download.bytes.len()).unwrap_or(download.bytes);
                // SAFETY: the bytes are borrowed, and not touched, until `run` has waited.
                unsafe { download.buffer.download(driver, download.offset, bytes) }
            })
        })?;

        let mut room = self.download_staging.bytes();
        for download in downloads {
            if let Some(staged) = take(&mut room, download.bytes.len()) {
                download.bytes.copy_from_slice(staged);
            }
        }
        Ok(())
    }
}

fn take<'a>(room: &mut &'a mut [u8], len: usize) -> Option<&'a mut [u8]> {
    room.split_off_mut(..len)
}
