//! A device that runs nothing, and records each submission.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use guanaco_gpu::{
    Capabilities, CoopmatSize, Device, Download, Launch, Source, Submission, Upload,
};
use guanaco_graph::{DeviceError, DeviceKind};

type Result<T> = std::result::Result<T, DeviceError>;

pub const GIB: u64 = 1 << 30;

pub struct Dispatch {
    pub source: Arc<Source>,
    pub launch: Launch,
    /// What its kernel reads from the step's metadata.
    pub origin: [u32; 2],
    pub segments: Range<u32>,
}

pub struct Recorder {
    pub name: &'static str,
    pub kind: DeviceKind,
    pub total_bytes: u64,
    pub capabilities: Capabilities,
    pub has_watchdog: bool,
    pub first_launches: Option<usize>,
    pub submissions: Mutex<Vec<Vec<Dispatch>>>,
    pub waits: AtomicU64,
    pub used_bytes: Arc<AtomicU64>,
    /// Allocations fail past this.
    pub limit_bytes: AtomicU64,
    /// The next submission fails with it.
    pub failure: Mutex<Option<DeviceError>>,
}

impl Recorder {
    pub fn new(kind: DeviceKind, total_bytes: u64) -> Self {
        let capabilities = Capabilities {
            subgroups: Some([32, 64]),
            coopmat_size: Some(CoopmatSize::square(16)),
            int8_dot: true,
            byte_permute: false,
            native: None,
            packs_weights: true,
            merges_dispatches: true,
            shared_bytes: 64 << 10,
            binding_bytes: 2 * GIB,
        };
        let (submissions, waits, used_bytes, failure) = Default::default();
        let (name, limit_bytes) = ("Recorder", u64::MAX.into());
        Self {
            name,
            kind,
            total_bytes,
            capabilities,
            has_watchdog: true,
            first_launches: None,
            submissions,
            waits,
            used_bytes,
            limit_bytes,
            failure,
        }
    }

    pub fn take(&self) -> Vec<Vec<Dispatch>> {
        std::mem::take(&mut self.submissions.lock().unwrap())
    }
}

pub struct Buffer {
    bytes: u64,
    used_bytes: Arc<AtomicU64>,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.used_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

pub struct Stream {
    staging: Buffer,
    slice: [u32; 4],
}

impl Device for Recorder {
    type Buffer = Buffer;
    type Pipeline = Arc<Source>;
    type Bound = Arc<Source>;
    type Stream = Stream;

    fn name(&self) -> &str {
        self.name
    }

    fn description(&self) -> String {
        self.name.into()
    }

    fn kind(&self) -> DeviceKind {
        self.kind
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    fn total_bytes(&self) -> Option<u64> {
        Some(self.total_bytes)
    }

    fn free_bytes(&self) -> Option<u64> {
        None
    }

    fn has_watchdog(&self) -> bool {
        self.has_watchdog
    }

    fn first_launches(&self) -> Option<usize> {
        self.first_launches
    }

    fn allocate(&self, bytes: u64, what: &'static str) -> Result<Buffer> {
        if self.used_bytes.load(Relaxed) + bytes > self.limit_bytes.load(Relaxed) {
            return Err(DeviceError::OutOfMemory {
                device: self.name.into(),
                what,
                bytes: bytes as usize,
            });
        }
        self.used_bytes.fetch_add(bytes, Relaxed);
        Ok(Buffer {
            bytes,
            used_bytes: self.used_bytes.clone(),
        })
    }

    fn write(&self, _: Upload<Buffer>) -> Result<()> {
        Ok(())
    }

    fn read(&self, _: &mut [Download<Buffer>]) -> Result<()> {
        Ok(())
    }

    fn copy(&self, _: &Buffer, _: Range<u64>, _: &Buffer, _: u64) -> Result<()> {
        Ok(())
    }

    fn compile(&self, source: &Source) -> Result<Arc<Source>> {
        Ok(Arc::new(source.clone()))
    }

    fn bind(&self, source: &Arc<Source>, _: &[u32], _: &[&Buffer]) -> Result<Arc<Source>> {
        Ok(source.clone())
    }

    fn stream(&self, upload_bytes: u64, _: u64) -> Result<Stream> {
        Ok(Stream {
            staging: self.allocate(upload_bytes, "staging memory")?,
            slice: [0; 4],
        })
    }

    fn submit(
        &self,
        stream: &mut Stream,
        submissions: &[Submission<Buffer>],
        kernels: &[Arc<Source>],
        _: &[Download<Buffer>],
    ) -> Result<()> {
        submissions
            .iter()
            .try_for_each(|&submission| self.record(stream, submission, kernels))
    }

    fn wait(&self, _: &mut Stream, _: &mut [Download<Buffer>]) -> Result<()> {
        self.waits.fetch_add(1, Relaxed);
        Ok(())
    }
}

impl Recorder {
    fn record(
        &self,
        stream: &mut Stream,
        (uploads, launches): Submission<Buffer>,
        kernels: &[Arc<Source>],
    ) -> Result<()> {
        self.failure.lock().unwrap().take().map_or(Ok(()), Err)?;
        assert!(
            uploads
                .iter()
                .all(|upload| upload.offset + upload.bytes.len() as u64 <= upload.buffer.bytes)
        );
        assert!(
            uploads
                .iter()
                .map(|upload| upload.bytes.len() as u64)
                .sum::<u64>()
                <= stream.staging.bytes
        );
        // The first upload is the metadata, or the words 8 to 11 of it.
        if let Some(Upload { offset, bytes, .. }) = uploads.first() {
            stream.slice = bytemuck::pod_read_unaligned(&bytes[32 - *offset as usize..][..16]);
        }
        let [x, y, first, end] = stream.slice;
        let dispatch = |&launch: &Launch| Dispatch {
            source: kernels[launch.kernel].clone(),
            launch,
            origin: [x, y],
            segments: first..end,
        };
        self.submissions
            .lock()
            .unwrap()
            .push(launches.iter().map(dispatch).collect());
        Ok(())
    }
}
