//! [`Device`] on wgpu.

use std::ops::{Deref, Range};
use std::sync::{Mutex, MutexGuard, OnceLock};

use guanaco_gpu::{Capabilities, Device, Download, Source, Submission, Upload};
use guanaco_graph::{DeviceError, DeviceKind, Fallback};
use guanaco_quant::Tensor;
use wgpu::BufferUsages as Usage;

use crate::kernel::{Bound, Pipeline};
use crate::native::{Residency, Resident};
use crate::pipeline_cache::PipelineCache;
use crate::queue::Queue;
use crate::stream::{FIRST_LAUNCHES, Stream, counting_kernel};
use crate::{Adapter, capabilities, native};

/// Transfers outside a step are staged in chunks of this size.
const CHUNK_BYTES: usize = 4 << 20;

pub struct Buffer {
    _resident: Option<Resident>,
    raw: wgpu::Buffer,
}

impl Buffer {
    /// One that is in no residency set.
    pub(crate) fn plain(raw: wgpu::Buffer) -> Self {
        Self {
            _resident: None,
            raw,
        }
    }
}

impl Deref for Buffer {
    type Target = wgpu::Buffer;

    fn deref(&self) -> &wgpu::Buffer {
        &self.raw
    }
}

pub fn storage(what: &str, size: u64) -> wgpu::BufferDescriptor<'_> {
    let usage = Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST;
    wgpu::BufferDescriptor {
        label: Some(what),
        size,
        usage,
        mapped_at_creation: false,
    }
}

pub struct Wgpu {
    adapter: Adapter,
    capabilities: Capabilities,
    cache: OnceLock<Option<PipelineCache>>,
    counting: Pipeline,
    transfers: Mutex<Stream>,
    /// wgpu copies only from one buffer to another.
    scratch: wgpu::Buffer,
    /// An error says why a device that supports residency sets failed to create one.
    residency: Result<Option<Residency>, String>,
    submission_flops: Option<u64>,
    queue: Queue,
}

impl Wgpu {
    pub(crate) fn new(adapter: &Adapter) -> Result<Self, DeviceError> {
        let capabilities = capabilities::capabilities(&adapter.raw);
        let queue = Queue::new(adapter, capabilities::features(&adapter.raw, capabilities))?;
        let counting = Pipeline::compile(&queue, &counting_kernel(), None)?;
        let chunk = CHUNK_BYTES as u64;
        Ok(Self {
            adapter: adapter.clone(),
            capabilities,
            cache: OnceLock::new(),
            transfers: Mutex::new(Stream::new(&queue, &counting, chunk, chunk)?),
            counting,
            scratch: queue.buffer("staging memory", chunk, Usage::COPY_SRC | Usage::COPY_DST)?,
            residency: Residency::new(&queue.device),
            submission_flops: native::submission_flops(&adapter.raw),
            queue,
        })
    }

    /// Loses the device, for tests of what follows.
    pub fn destroy(&self) {
        self.queue.destroy();
    }

    /// Plans made from now on put at most this much work in one submission.
    pub fn with_submission_flops(self, flops: u64) -> Self {
        Self {
            submission_flops: Some(flops),
            ..self
        }
    }

    fn resident(&self, raw: wgpu::Buffer) -> Buffer {
        match &self.residency {
            Ok(Some(residency)) => Buffer {
                _resident: residency.add(&raw),
                raw,
            },
            _ => Buffer::plain(raw),
        }
    }

    fn transfers(&self) -> Result<MutexGuard<'_, Stream>, DeviceError> {
        self.queue.check()?;
        self.transfers
            .lock()
            .map_err(|_| self.queue.lose("a transfer was interrupted"))
    }

    fn memory(&self) -> native::Memory {
        let own = native::memory(&self.adapter.raw);
        if self.kind() == DeviceKind::Discrete {
            own
        } else {
            own.within(native::Memory::of_system())
        }
    }
}

impl Device for Wgpu {
    type Buffer = Buffer;
    type Pipeline = Pipeline;
    type Bound = Bound;
    type Stream = Stream;

    fn name(&self) -> &str {
        self.adapter.name()
    }

    fn description(&self) -> String {
        self.adapter.description()
    }

    fn kind(&self) -> DeviceKind {
        self.adapter.kind()
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    fn total_bytes(&self) -> Option<u64> {
        self.memory().total
    }

    fn free_bytes(&self) -> Option<u64> {
        self.queue.check().ok()?;
        self.memory().free
    }

    fn dedicated_bytes(&self) -> u64 {
        self.memory().dedicated
    }

    fn first_launches(&self) -> Option<usize> {
        Some(FIRST_LAUNCHES)
    }

    fn submission_flops(&self) -> Option<u64> {
        self.submission_flops
    }

    fn fallbacks(&self) -> Vec<Fallback> {
        let fallback = |error| Fallback {
            what: format!(
                "the buffers of {} are wired again after each pause",
                self.name()
            ),
            reason: format!("there is no residency set: {error}"),
        };
        self.residency
            .as_ref()
            .err()
            .map(fallback)
            .into_iter()
            .collect()
    }

    fn allocate(&self, bytes: u64, what: &'static str) -> Result<Buffer, DeviceError> {
        self.queue.check()?;
        if bytes > self.capabilities.binding_bytes {
            return Err(self.queue.out_of_memory(what, bytes));
        }
        let (adapter, descriptor) = (&self.adapter.raw, storage(what, bytes));
        let other_heap = || {
            let allocate =
                || native::allocate_in_other_heap(adapter, &self.queue.device, &descriptor);
            self.queue.attempt(what, bytes, allocate).ok().flatten()
        };
        let buffer = match (!native::has_room(adapter, bytes))
            .then(other_heap)
            .flatten()
        {
            Some(buffer) => buffer,
            None => self
                .queue
                .buffer(what, bytes, descriptor.usage)
                .or_else(|error| other_heap().ok_or(error))?,
        };
        // Left to itself, wgpu would zero it during the first step, or not at all if it is from
        // another heap.
        self.queue.clear(&buffer)?;
        Ok(self.resident(buffer))
    }

    fn map(&self, tensor: &Tensor, bytes: Range<usize>) -> Option<(Buffer, u32)> {
        let import = || {
            native::import(
                &self.queue.device,
                tensor,
                bytes,
                self.capabilities.binding_bytes,
            )
        };
        let (raw, offset) = self.queue.attempt("weights", 0, import).ok()??;
        Some((self.resident(raw), offset))
    }

    fn write(
        &self,
        Upload {
            buffer,
            offset,
            bytes,
        }: Upload<Buffer>,
    ) -> Result<(), DeviceError> {
        let mut stream = self.transfers()?;
        for (offset, bytes) in (offset..)
            .step_by(CHUNK_BYTES)
            .zip(bytes.chunks(CHUNK_BYTES))
        {
            stream.step(
                &self.queue,
                &[(
                    &[Upload {
                        buffer,
                        offset,
                        bytes,
                    }],
                    &[],
                )],
                &[],
                &mut [],
            )?;
        }
        Ok(())
    }

    fn read(&self, downloads: &mut [Download<Buffer>]) -> Result<(), DeviceError> {
        let mut stream = self.transfers()?;
        let mut fetch =
            |batch: &mut [Download<Buffer>]| stream.step(&self.queue, &[(&[], &[])], &[], batch);
        let (mut batch, mut batch_bytes) = (vec![], 0);
        for Download {
            buffer,
            offset,
            bytes,
        } in downloads
        {
            for (offset, bytes) in (*offset..)
                .step_by(CHUNK_BYTES)
                .zip(bytes.chunks_mut(CHUNK_BYTES))
            {
                if batch_bytes + bytes.len() > CHUNK_BYTES {
                    fetch(&mut batch)?;
                    (batch, batch_bytes) = (vec![], 0);
                }
                batch_bytes += bytes.len();
                batch.push(Download {
                    buffer,
                    offset,
                    bytes,
                });
            }
        }
        fetch(&mut batch)
    }

    fn copy(
        &self,
        from: &Buffer,
        bytes: Range<u64>,
        to: &Buffer,
        offset: u64,
    ) -> Result<(), DeviceError> {
        if bytes.is_empty() {
            return self.queue.check();
        }
        let (commands, ()) = self.queue.record("a copy", |encoder| {
            if from.raw != to.raw {
                return encoder.copy_buffer_to_buffer(
                    from,
                    bytes.start,
                    to,
                    offset,
                    bytes.end - bytes.start,
                );
            }
            for start in bytes.clone().step_by(CHUNK_BYTES) {
                let chunk = (bytes.end - start).min(CHUNK_BYTES as u64);
                encoder.copy_buffer_to_buffer(from, start, &self.scratch, 0, chunk);
                encoder.copy_buffer_to_buffer(
                    &self.scratch,
                    0,
                    to,
                    offset + (start - bytes.start),
                    chunk,
                );
            }
        })?;
        self.queue.submit(commands)
    }

    fn compile(&self, source: &Source) -> Result<Pipeline, DeviceError> {
        let cache = self.cache.get_or_init(|| PipelineCache::load(&self.queue));
        Pipeline::compile(&self.queue, source, cache.as_ref().map(|cache| &cache.raw))
    }

    fn compiled(&self) {
        if let Some(Some(cache)) = self.cache.get() {
            cache.save_if_due();
        }
    }

    fn bind(
        &self,
        pipeline: &Pipeline,
        args: &[u32],
        buffers: &[&Buffer],
    ) -> Result<Bound, DeviceError> {
        pipeline.bind(
            &self.queue,
            args,
            &buffers.iter().map(|buffer| &buffer.raw).collect::<Vec<_>>(),
        )
    }

    fn stream(&self, upload_bytes: u64, download_bytes: u64) -> Result<Stream, DeviceError> {
        Stream::new(&self.queue, &self.counting, upload_bytes, download_bytes)
    }

    fn submit(
        &self,
        stream: &mut Stream,
        submissions: &[Submission<Buffer>],
        kernels: &[Bound],
        downloads: &[Download<Buffer>],
    ) -> Result<(), DeviceError> {
        if let Ok(Some(residency)) = &self.residency {
            residency.renew();
        }
        stream.submit(&self.queue, submissions, kernels, downloads)
    }

    fn wait(
        &self,
        stream: &mut Stream,
        downloads: &mut [Download<Buffer>],
    ) -> Result<(), DeviceError> {
        stream.wait(&self.queue, downloads)
    }
}
