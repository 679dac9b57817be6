//! A step's submissions with their uploads and downloads, through persistent staging buffers.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use guanaco_gpu::{Download, Launch, Source, Submission, Upload};
use guanaco_graph::DeviceError;
use wgpu::{BufferUsages as Usage, CommandEncoder, MapMode};

use crate::device::Buffer;
use crate::kernel::{Bound, Pipeline};
use crate::queue::Queue;

/// wgpu takes about 2 µs to encode a dispatch, so these take about as long as submitting them does.
pub const FIRST_LAUNCHES: usize = 32;
/// The count of finished passes comes back ahead of the downloads.
const COUNT_BYTES: u64 = 16;

/// The last kernel of every pass. wgpu reports a pass that Metal gave up on, for lack of memory or
/// time, as finished, and without this a step would return the outputs of the one before.
pub fn counting_kernel() -> Source {
    let wgsl = "@group(0) @binding(1) var<storage, read_write> passes: u32;
        @compute @workgroup_size(1) fn main() { passes += 1u; }";
    Source {
        name: "count_passes".into(),
        wgsl: wgsl.into(),
        args: 0,
        writes: vec![true],
    }
}

pub struct Stream {
    /// Mapped between steps.
    upload_staging: wgpu::Buffer,
    download_staging: wgpu::Buffer,
    counter: Bound,
    count: wgpu::Buffer,
    passes: u32,
}

impl Stream {
    pub fn new(
        queue: &Queue,
        counting: &Pipeline,
        upload_bytes: u64,
        download_bytes: u64,
    ) -> Result<Self, DeviceError> {
        let staging = |bytes: u64, usage| {
            let what = "staging memory";
            if bytes > queue.device.limits().max_buffer_size - 2 * COUNT_BYTES {
                return Err(queue.out_of_memory(what, bytes));
            }
            queue.buffer(what, bytes.next_multiple_of(16) + COUNT_BYTES, usage)
        };
        let upload_staging = staging(upload_bytes, Usage::MAP_WRITE | Usage::COPY_SRC)?;
        let download_staging = staging(download_bytes, Usage::MAP_READ | Usage::COPY_DST)?;
        let count = queue.buffer("a counter", COUNT_BYTES, Usage::STORAGE | Usage::COPY_SRC)?;
        let counter = counting.bind(queue, &[], &[&count])?;
        map(
            queue,
            &[(&upload_staging, MapMode::Write, upload_staging.size())],
        )?;
        Ok(Self {
            upload_staging,
            download_staging,
            counter,
            count,
            passes: 0,
        })
    }

    pub fn step(
        &mut self,
        queue: &Queue,
        submissions: &[Submission<Buffer>],
        kernels: &[Bound],
        downloads: &mut [Download<Buffer>],
    ) -> Result<(), DeviceError> {
        self.submit(queue, submissions, kernels, downloads)?;
        self.wait(queue, downloads)
    }

    /// Each submission is encoded while the ones before it run.
    pub fn submit(
        &mut self,
        queue: &Queue,
        submissions: &[Submission<Buffer>],
        kernels: &[Bound],
        downloads: &[Download<Buffer>],
    ) -> Result<(), DeviceError> {
        if submissions.is_empty() {
            return self.submit(queue, &[(&[], &[])], kernels, downloads);
        }
        queue.check()?;
        self.stage(queue, submissions.iter().flat_map(|&(uploads, _)| uploads))?;
        let mut staged = 0;
        for (index, &(uploads, launches)) in submissions.iter().enumerate() {
            let recorded = queue.record("a step", |encoder| {
                staged = self.record_uploads(encoder, uploads, staged);
                self.record_launches(queue, encoder, kernels, launches)?;
                if index + 1 == submissions.len() {
                    self.record_downloads(encoder, downloads);
                }
                Ok(())
            });
            let commands = match recorded.and_then(|(commands, result)| result.map(|()| commands)) {
                Ok(commands) => commands,
                Err(error) if index == 0 => return Err(error),
                // Half a step has run, which nothing can undo.
                Err(error) => return Err(queue.lose(error)),
            };
            if index == 0 {
                self.upload_staging.unmap();
            }
            queue.submit(commands)?;
            self.passes = self.passes.wrapping_add(u32::from(!launches.is_empty()));
        }
        Ok(())
    }

    pub fn wait(
        &mut self,
        queue: &Queue,
        downloads: &mut [Download<Buffer>],
    ) -> Result<(), DeviceError> {
        let download_bytes = COUNT_BYTES
            + downloads
                .iter()
                .map(|each| each.bytes.len() as u64)
                .sum::<u64>();
        let upload_staging = (
            &self.upload_staging,
            MapMode::Write,
            self.upload_staging.size(),
        );
        map(
            queue,
            &[
                upload_staging,
                (&self.download_staging, MapMode::Read, download_bytes),
            ],
        )?;

        let view = self
            .download_staging
            .get_mapped_range(..download_bytes)
            .map_err(|error| queue.lose(error))?;
        let (count, mut rest) = view.split_at(COUNT_BYTES as usize);
        if !count.starts_with(&self.passes.to_le_bytes()) {
            return Err(queue.lose("it abandoned a step, perhaps for lack of memory or time"));
        }
        for download in downloads {
            let bytes;
            (bytes, rest) = rest.split_at(download.bytes.len());
            download.bytes.copy_from_slice(bytes);
        }
        drop(view);
        self.download_staging.unmap();
        queue.check()
    }

    /// Puts the uploads one after another into staging memory.
    fn stage<'a>(
        &self,
        queue: &Queue,
        uploads: impl Iterator<Item = &'a Upload<'a, Buffer>>,
    ) -> Result<(), DeviceError> {
        let mut view = self
            .upload_staging
            .get_mapped_range_mut(..)
            .map_err(|error| queue.lose(error))?;
        let mut start = 0;
        for Upload { bytes, .. } in uploads {
            let end = start + bytes.len();
            if end > view.len() {
                return Err(queue.unsupported("a step that uploads more than was planned".into()));
            }
            view.slice(start..end).copy_from_slice(bytes);
            start = end;
        }
        Ok(())
    }

    /// They are staged from `start` on. Returns where they end.
    fn record_uploads(
        &self,
        encoder: &mut CommandEncoder,
        uploads: &[Upload<Buffer>],
        mut start: u64,
    ) -> u64 {
        for &Upload {
            buffer,
            offset,
            bytes,
        } in uploads.iter().filter(|upload| !upload.bytes.is_empty())
        {
            encoder.copy_buffer_to_buffer(
                &self.upload_staging,
                start,
                buffer,
                offset,
                bytes.len() as u64,
            );
            start += bytes.len() as u64;
        }
        start
    }

    fn record_launches(
        &self,
        queue: &Queue,
        encoder: &mut CommandEncoder,
        kernels: &[Bound],
        launches: &[Launch],
    ) -> Result<(), DeviceError> {
        if launches.is_empty() {
            return Ok(());
        }
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for launch in launches {
            let unbound =
                || queue.unsupported(format!("kernel {} of {}", launch.kernel, kernels.len()));
            kernels
                .get(launch.kernel)
                .ok_or_else(unbound)?
                .launch(&mut pass, launch.grid);
        }
        self.counter.launch(&mut pass, [1; 3]);
        Ok(())
    }

    fn record_downloads(&self, encoder: &mut CommandEncoder, downloads: &[Download<Buffer>]) {
        encoder.copy_buffer_to_buffer(&self.count, 0, &self.download_staging, 0, COUNT_BYTES);
        let mut end = COUNT_BYTES;
        for download in downloads
            .iter()
            .filter(|download| !download.bytes.is_empty())
        {
            let bytes = download.bytes.len() as u64;
            encoder.copy_buffer_to_buffer(
                download.buffer,
                download.offset,
                &self.download_staging,
                end,
                bytes,
            );
            end += bytes;
        }
    }
}

/// Maps the first bytes of each buffer, in one wait for the device.
fn map(queue: &Queue, buffers: &[(&wgpu::Buffer, MapMode, u64)]) -> Result<(), DeviceError> {
    let (sender, results) = mpsc::channel();
    for &(buffer, mode, bytes) in buffers {
        let sender = sender.clone();
        buffer.map_async(mode, ..bytes, move |result| {
            let _ = sender.send(result);
        });
    }
    drop(sender);
    queue.wait()?;
    // Another thread's wait may have taken over the callbacks, and be yet to call them.
    loop {
        match results.recv_timeout(Duration::from_millis(10)) {
            Ok(result) => result.map_err(|error| queue.lose(error))?,
            Err(RecvTimeoutError::Timeout) => queue.wait()?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs a device"]
    fn a_pass_that_does_not_reach_its_end_loses_the_device() {
        let queue = crate::queue::tests::queue();
        let idle = Source {
            wgsl: "@compute @workgroup_size(1) fn main() {}".into(),
            ..counting_kernel()
        };
        let idle = Pipeline::compile(&queue, &idle, None).unwrap();
        let data = queue.buffer("data", 16, Usage::STORAGE).unwrap();
        let kernels = [idle.bind(&queue, &[], &[&data]).unwrap()];
        let mut stream = Stream::new(&queue, &idle, 0, 0).unwrap();
        let launches = [Launch {
            kernel: 0,
            grid: [1; 3],
        }];
        for launches in [&launches[..], &[]] {
            let error = stream
                .step(&queue, &[(&[], launches)], &kernels, &mut [])
                .unwrap_err();
            assert!(
                matches!(error, DeviceError::DeviceLost { reason, .. } if reason.contains("abandoned"))
            );
        }
    }
}
