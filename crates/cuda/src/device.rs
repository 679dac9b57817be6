//! The device layer under the shared lowering.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use guanaco_files::DiskCache;
use guanaco_gpu::native::Gemm;
use guanaco_gpu::{Capabilities, Device, Download, SharedFallbacks, Source, Submission, Upload};
use guanaco_graph::{DeviceError, DeviceKind, Fallback};

use crate::context::{Context, Queue};
use crate::driver::{GraphCalls, OverlapCalls};
use crate::kernel::{Bound, Kernel, Pipeline};
use crate::memory::Buffer;
use crate::mublas::MuBlas;
use crate::stream::Stream;
use crate::{Adapter, Compiler, Translation, Vendor, graphs, overlap, translate};

const CACHE_BYTES: u64 = 512 << 20;
/// The first with `dp4a`.
const OLDEST_CUDA_LEVEL: u32 = 61;

/// An opened CUDA or MUSA device. Its clones share one queue.
#[derive(Clone)]
pub struct Cuda {
    pub(crate) queue: Arc<Queue>,
    pub(crate) compiler: Arc<Compiler>,
    /// Looked for when the first one fails.
    pub(crate) fallback_compiler: Arc<OnceLock<Option<Compiler>>>,
    pub(crate) cache: Option<DiskCache>,
    pub(crate) graphs: Option<&'static GraphCalls>,
    pub(crate) overlap: Option<&'static OverlapCalls>,
    pub(crate) fallbacks: SharedFallbacks,
    pub(crate) mublas: Option<Arc<MuBlas>>,
}

impl Cuda {
    pub(crate) fn new(adapter: &Adapter) -> Result<Self, DeviceError> {
        let Adapter {
            driver,
            architecture,
            target,
            ..
        } = *adapter;
        if driver.vendor == Vendor::Cuda && architecture.level < OLDEST_CUDA_LEVEL {
            return Err(adapter.unsupported(format!(
                "kernels: it is {architecture}, older than sm_{OLDEST_CUDA_LEVEL}"
            )));
        }
        if !target.warp.is_power_of_two() {
            return Err(adapter.unsupported(format!(
                "kernels: its driver reports warps of {}",
                target.warp
            )));
        }
        let compiler = Compiler::find(architecture, Some(driver.version))
            .map_err(|error| adapter.unsupported(format!("kernels without a compiler: {error}")))?;
        let wants_graphs = match std::env::var_os("GUANACO_GRAPHS") {
            Some(value) if value == "0" => false,
            Some(value) if value == "1" && driver.graphs.is_none() => {
                return Err(
                    adapter.unsupported("with GUANACO_GRAPHS=1: its driver is too old for graphs")
                );
            }
            Some(value) if value == "1" => true,
            Some(value) if !value.is_empty() => {
                return Err(adapter.unsupported(format!(
                    "with GUANACO_GRAPHS={}: use 0 or 1",
                    value.display()
                )));
            }
            _ => driver.vendor == Vendor::Cuda,
        };
        let fallbacks = SharedFallbacks::default();
        if wants_graphs && driver.graphs.is_none() {
            fallbacks.add(graphs::fallback(
                adapter,
                "its driver is too old for them".into(),
            ));
        }
        let graphs = driver.graphs.as_ref().filter(|_| wants_graphs);
        let context = Context::new(adapter)?;
        let without_mublas = |reason| {
            let what = format!("{} runs without matrix units", adapter.name());
            fallbacks.add(Fallback { what, reason });
        };
        let mublas = match driver.vendor {
            Vendor::Musa => MuBlas::open(&context).map_err(without_mublas).ok(),
            Vendor::Cuda => None,
        };
        Ok(Self {
            overlap: overlap::choose(adapter, graphs.is_some(), &fallbacks)?,
            mublas: mublas.map(Arc::new),
            fallback_compiler: Arc::default(),
            queue: Arc::new(Queue::new(&context)?),
            compiler: Arc::new(compiler),
            cache: DiskCache::of_user("cuda", CACHE_BYTES),
            graphs,
            fallbacks,
        })
    }

    pub(crate) fn adapter(&self) -> &Adapter {
        &self.queue.context.adapter
    }

    pub(crate) fn wait(&self) -> Result<(), DeviceError> {
        self.queue.run(|_| Ok(()))
    }

    fn compile_with(
        &self,
        compiler: &Compiler,
        source: &Source,
        translation: &Translation,
    ) -> Result<Arc<Kernel>, DeviceError> {
        let load = |image| {
            Kernel::load(
                &self.queue.context,
                source,
                translation,
                image,
                self.overlap,
            )
            .map(Arc::new)
        };
        // The driver's version stands for that of a compiler that tells none.
        let key = format!(
            "{} {}\n{}",
            compiler.identity(),
            self.adapter().driver.version,
            translation.code
        );
        if let Some(Ok(kernel)) = self
            .cache
            .as_ref()
            .and_then(|cache| cache.read(&key))
            .map(load)
        {
            return Ok(kernel);
        }
        let image = compiler
            .compile(translation)
            .map_err(|error| self.refuse(source, error))?
            .image;
        if let Some(cache) = &self.cache {
            let _ = cache.write(&key, &image);
        }
        load(image)
    }

    fn refuse(&self, source: &Source, why: impl std::fmt::Display) -> DeviceError {
        self.adapter()
            .unsupported(format!("the kernel {}: {why}", source.name))
    }
}

impl Device for Cuda {
    type Buffer = Buffer;
    type Pipeline = Pipeline;
    type Bound = Bound;
    type Stream = Stream;

    fn name(&self) -> &str {
        self.adapter().name()
    }

    fn description(&self) -> String {
        let graphs = if self.graphs.is_some() {
            "graphs"
        } else {
            "no graphs"
        };
        format!(
            "{}, {}, {graphs}",
            self.adapter().description(),
            self.compiler.name()
        )
    }

    fn kind(&self) -> DeviceKind {
        self.adapter().kind()
    }

    fn capabilities(&self) -> Capabilities {
        let all = self.adapter().target.capabilities();
        if self.adapter().vendor() == Vendor::Musa && self.mublas.is_none() {
            return all.without_matrix_units();
        }
        all
    }

    fn total_bytes(&self) -> Option<u64> {
        self.queue.context.memory().ok().map(|(_, total)| total)
    }

    fn free_bytes(&self) -> Option<u64> {
        // There the driver counts the page cache as taken, so the system's own figure is the true
        // one.
        let is_undercounted = cfg!(target_os = "linux") && self.kind() == DeviceKind::Integrated;
        self.queue
            .context
            .memory()
            .ok()
            .filter(|_| !is_undercounted)
            .map(|(free, _)| free)
    }

    fn has_watchdog(&self) -> bool {
        self.adapter().has_watchdog
    }

    fn allocate(&self, bytes: u64, what: &'static str) -> Result<Buffer, DeviceError> {
        Buffer::zeroed(&self.queue, bytes, what)
    }

    fn write(&self, upload: Upload<Buffer>) -> Result<(), DeviceError> {
        // SAFETY: the bytes are borrowed until `run` has waited.
        self.queue
            .run(|driver| unsafe { upload.buffer.upload(driver, upload.offset, upload.bytes) })
    }

    fn read(&self, downloads: &mut [Download<Buffer>]) -> Result<(), DeviceError> {
        self.queue.run(|driver| {
            // SAFETY: the bytes are borrowed, and not touched, until `run` has waited.
            downloads.iter_mut().try_for_each(|each| unsafe {
                each.buffer.download(driver, each.offset, each.bytes)
            })
        })
    }

    fn copy(
        &self,
        from: &Buffer,
        bytes: Range<u64>,
        to: &Buffer,
        offset: u64,
    ) -> Result<(), DeviceError> {
        if bytes.is_empty() {
            return Ok(());
        }
        let (context, len) = (&self.queue.context, bytes.end - bytes.start);
        let (from, to) = (from.address(bytes.start, len)?, to.address(offset, len)?);
        // SAFETY: both ranges are inside their buffers, which wait for the queue before they are
        // freed.
        context.check("a copy", unsafe {
            (context.enter()?.copy)(to, from, len as usize, self.queue.raw)
        })
    }

    fn compile(&self, source: &Source) -> Result<Pipeline, DeviceError> {
        if let Some(mublas) = self.mublas.as_ref().filter(|_| source.name == Gemm::NAME) {
            return Ok(Pipeline::Gemm(mublas.clone()));
        }
        let Adapter {
            target,
            architecture,
            ..
        } = *self.adapter();
        let translation = translate(source, target).map_err(|error| self.refuse(source, error))?;
        let first = self.compile_with(&self.compiler, source, &translation);
        if let Err(DeviceError::Unsupported { .. }) = first
            && let Some(fallback) = self
                .fallback_compiler
                .get_or_init(|| self.compiler.fallback(architecture))
        {
            return self
                .compile_with(fallback, source, &translation)
                .or(first)
                .map(Pipeline::Kernel);
        }
        first.map(Pipeline::Kernel)
    }

    fn bind(
        &self,
        pipeline: &Pipeline,
        args: &[u32],
        buffers: &[&Buffer],
    ) -> Result<Bound, DeviceError> {
        Bound::new(pipeline, args, buffers)
    }

    fn stream(&self, upload_bytes: u64, download_bytes: u64) -> Result<Stream, DeviceError> {
        Stream::new(
            &self.queue,
            [upload_bytes, download_bytes],
            self.graphs,
            &self.fallbacks,
        )
    }

    fn submit(
        &self,
        stream: &mut Stream,
        submissions: &[Submission<Buffer>],
        kernels: &[Bound],
        downloads: &[Download<Buffer>],
    ) -> Result<(), DeviceError> {
        stream.submit(submissions, kernels, downloads)
    }

    fn wait(
        &self,
        stream: &mut Stream,
        downloads: &mut [Download<Buffer>],
    ) -> Result<(), DeviceError> {
        stream.wait(downloads)
    }
}
