//! Loaded kernels, and their launches.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use guanaco_gpu::Source;
use guanaco_gpu::native::Gemm;
use guanaco_graph::DeviceError;

use crate::context::{Context, Queue};
use crate::driver::{self, Driver, OverlapCalls};
use crate::library::Handle;
use crate::memory::Buffer;
use crate::mublas::MuBlas;
use crate::overlap::{LaunchConfig, MAY_OVERLAP};
use crate::translate::{ENTRY, Translation};

const MAX_BUFFERS: usize = 8;

pub struct Kernel {
    context: Arc<Context>,
    name: String,
    module: Handle,
    function: Handle,
    threads: u32,
    shared_bytes: u32,
    args: usize,
    buffers: usize,
    overlap: Option<&'static OverlapCalls>,
}

impl Kernel {
    /// `image` is what a compiler made of `translation`.
    pub(crate) fn load(
        context: &Arc<Context>,
        source: &Source,
        translation: &Translation,
        mut image: Vec<u8>,
        overlap: Option<&'static OverlapCalls>,
    ) -> Result<Self, DeviceError> {
        let Translation {
            threads,
            shared_bytes,
            ..
        } = *translation;
        let (name, buffers) = (source.name.clone(), source.writes.len());
        if threads > context.adapter.max_threads || buffers > MAX_BUFFERS {
            let what = format!("the kernel {name}, with {threads} threads and {buffers} buffers");
            return Err(context.adapter.unsupported(what));
        }
        let (driver, mut module) = (context.enter()?, Handle::NULL);
        // PTX is a C string.
        image.push(0);
        // SAFETY: the image is a compiler's whole output, which the driver copies.
        let status = unsafe {
            let image = image.as_ptr().cast();
            match &driver.fat_binaries {
                Some(calls) if (calls.load)(&mut module, image) == 0 => 0,
                _ => (driver.load_module)(&mut module, image),
            }
        };
        // With lazy loading, the driver may not look at the kernel before the later calls.
        let check = |status| match status {
            0 | driver::ERROR_OUT_OF_MEMORY => {
                context.check_memory("a kernel", image.len(), status)
            }
            _ => Err(context.adapter.unsupported(format!(
                "the kernel {}: {}",
                source.name,
                driver.describe(status)
            ))),
        };
        check(status)?;

        let (context, function, args) = (context.clone(), Handle::NULL, source.args);
        let mut kernel = Self {
            context,
            name,
            module,
            function,
            threads,
            shared_bytes,
            args,
            buffers,
            overlap,
        };
        // SAFETY: the module is loaded, and `function` is valid to write.
        check(unsafe { (driver.function)(&mut kernel.function, module, ENTRY.as_ptr()) })?;
        if shared_bytes > kernel.context.adapter.default_shared_bytes {
            let attribute = driver::FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function is alive.
            check(unsafe {
                (driver.set_function_attribute)(kernel.function, attribute, shared_bytes as c_int)
            })?;
        }
        Ok(kernel)
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        if let Ok(driver) = self.context.enter() {
            // SAFETY: the module is ours, and every step that launched it has been waited for.
            unsafe { (driver.unload_module)(self.module) };
        }
    }
}

#[derive(Clone)]
pub enum Pipeline {
    Kernel(Arc<Kernel>),
    Gemm(Arc<MuBlas>),
}

pub struct Bound {
    /// Never used twice, so that a captured graph cannot be mistaken for one of other buffers.
    pub(crate) id: u64,
    pub(crate) pipeline: Pipeline,
    args: Vec<u32>,
    addresses: Vec<u64>,
}

impl Bound {
    pub(crate) fn new(
        pipeline: &Pipeline,
        args: &[u32],
        buffers: &[&Buffer],
    ) -> Result<Self, DeviceError> {
        static BOUND: AtomicU64 = AtomicU64::new(0);
        let mut args = args.to_vec();
        if let Pipeline::Kernel(kernel) = pipeline {
            if args.len() > kernel.args || buffers.len() != kernel.buffers {
                let what = format!(
                    "the kernel {} with {} words and {} buffers",
                    kernel.name,
                    args.len(),
                    buffers.len()
                );
                return Err(kernel.context.adapter.unsupported(what));
            }
            args.resize(kernel.args.max(1), 0);
        }
        let addresses = buffers
            .iter()
            .map(|buffer| buffer.address(0, 0))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            id: BOUND.fetch_add(1, Ordering::Relaxed),
            pipeline: pipeline.clone(),
            args,
            addresses,
        })
    }

    /// If it `follows_kernel`, it may start before that one ends, and itself waits for it.
    pub(crate) fn launch(
        &self,
        driver: &Driver,
        queue: &Queue,
        [x, y, z]: [u32; 3],
        follows_kernel: bool,
    ) -> Result<(), DeviceError> {
        let kernel = match &self.pipeline {
            Pipeline::Kernel(kernel) => kernel,
            Pipeline::Gemm(mublas) => {
                let (gemm, buffers) =
                    Gemm::from_binding(&self.args, &self.addresses).ok_or_else(|| {
                        queue
                            .context
                            .adapter
                            .unsupported("a matrix product with other arguments")
                    })?;
                return mublas.multiply(queue, gemm, y, buffers);
            }
        };
        let Kernel {
            function,
            threads,
            shared_bytes,
            overlap,
            ..
        } = **kernel;
        let mut parameters = [Handle(self.args.as_ptr().cast_mut().cast()); 1 + MAX_BUFFERS];
        for (parameter, address) in parameters[1..].iter_mut().zip(&self.addresses) {
            *parameter = Handle(std::ptr::from_ref(address).cast_mut().cast());
        }
        let config = LaunchConfig {
            grid: [x, y, z],
            block: [threads, 1, 1],
            shared_bytes,
            stream: queue.raw,
            attributes: &MAY_OVERLAP,
            attribute_count: 1,
        };
        let (config, parameters) = (std::ptr::from_ref(&config).cast(), parameters.as_mut_ptr());
        // SAFETY: there is a value for each parameter, and at least as long; the driver only reads
        // them and the configuration, and now.
        let status = unsafe {
            match overlap.filter(|_| follows_kernel) {
                Some(calls) => (calls.launch)(config, function, parameters, null_mut()),
                None => (driver.launch)(
                    function,
                    x,
                    y,
                    z,
                    threads,
                    1,
                    1,
                    shared_bytes,
                    queue.raw,
                    parameters,
                    null_mut(),
                ),
            }
        };
        if status == 0 {
            Ok(())
        } else {
            queue
                .context
                .check(&format!("launching {}", kernel.name), status)
        }
    }
}
