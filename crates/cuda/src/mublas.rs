//! muBLAS, through which prefill reaches MUSA's matrix units.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::{Arc, Mutex, PoisonError};

use guanaco_gpu::native::{Gemm, NativeKernels};
use guanaco_graph::DeviceError;

use crate::Vendor;
use crate::context::{Context, Queue};
use crate::library::{Handle, Library, functions};

functions! {
    Calls {
        create = Create(*mut Handle);
        destroy = Destroy(Handle);
        set_stream = SetStream(Handle, Handle);
        multiply = GemmEx(
            Handle, c_int, c_int, c_int, c_int, c_int, *const f32, u64, c_int, c_int, u64, c_int, c_int,
            *const f32, u64, c_int, c_int, c_int, c_int
        );
    }
}

// These two and the algorithm are numbered unlike cuBLAS's.
const OP_N: c_int = 111;
const OP_T: c_int = 112;
const GEMM_DEFAULT: c_int = 0;
const R_32F: c_int = 0;
const R_16F: c_int = 2;
const COMPUTE_32F: c_int = 68;

/// MUSA's profile, which has no templates.
#[derive(Debug)]
pub(crate) struct LibraryGemm;

impl NativeKernels for LibraryGemm {
    fn name(&self) -> &'static str {
        "muBLAS"
    }

    fn has_library_gemm(&self) -> bool {
        true
    }
}

pub struct MuBlas {
    context: Arc<Context>,
    calls: Calls,
    /// Locked from setting its stream until the product is queued.
    handle: Mutex<Handle>,
}

impl MuBlas {
    /// An error says why there is none.
    pub(crate) fn open(context: &Arc<Context>) -> Result<Self, String> {
        let library = Library::find(Vendor::Musa, &["libmublas.so.1", "libmublas.so"])
            .next()
            .ok_or("muBLAS was not found: install the MUSA SDK, and set MUSA_HOME if it is not in /usr/local/musa")?;
        let (calls, mut handle) = (Calls::load(&library, "mublas")?, Handle::NULL);
        context.enter().map_err(|error| error.to_string())?;
        // SAFETY: the context is current, and `handle` is valid to write.
        match unsafe { (calls.create)(&mut handle) } {
            0 => Ok(Self {
                context: context.clone(),
                calls,
                handle: Mutex::new(handle),
            }),
            status => Err(format!("muBLAS does not start: error {status}")),
        }
    }

    /// `operands` and `results` are the addresses of the buffers that `gemm` lies in.
    pub(crate) fn multiply(
        &self,
        queue: &Queue,
        gemm: Gemm,
        tokens: u32,
        [operands, results]: [u64; 2],
    ) -> Result<(), DeviceError> {
        let address = |start: u64, words: u32| start + size_of::<u32>() as u64 * u64::from(words);
        // All of them fit, since a buffer is at most 2 GiB.
        let [outputs, tokens, inputs, input_stride, result_stride] = [
            gemm.outputs,
            tokens,
            gemm.inputs,
            gemm.input_stride,
            gemm.result_stride,
        ]
        .map(u32::cast_signed);
        let handle = self.handle.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the context is current, lowering keeps the matrices inside their buffers, which
        // outlive the work, and the two factors are read now. BLAS's columns are our rows.
        let status = unsafe {
            match (self.calls.set_stream)(*handle, queue.raw) {
                0 => (self.calls.multiply)(
                    *handle,
                    OP_T,
                    OP_N,
                    outputs,
                    tokens,
                    inputs,
                    &1.0,
                    address(operands, gemm.weights_at),
                    R_16F,
                    inputs,
                    address(operands, gemm.inputs_at),
                    R_16F,
                    input_stride,
                    &0.0,
                    address(results, gemm.results_at),
                    R_32F,
                    result_stride,
                    COMPUTE_32F,
                    GEMM_DEFAULT,
                ),
                failure => failure,
            }
        };
        match status {
            0 => Ok(()),
            _ => Err(self.context.adapter.unsupported(format!(
                "muBLAS's product of {outputs} x {inputs} by {tokens} tokens: error {status}"
            ))),
        }
    }
}

impl Drop for MuBlas {
    fn drop(&mut self) {
        let handle = *self
            .handle
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner);
        if self.context.enter().is_ok() {
            // SAFETY: the handle is ours, and every step that used it has been waited for.
            unsafe { (self.calls.destroy)(handle) };
        }
    }
}
