//! Kernels written for NVIDIA's tensor cores. They are WGSL templates that call the intrinsics of
//! `kernels/intrinsics.wgsl`.

mod attention;
mod matmul_f16;
mod matmul_int8;

use guanaco_gpu::Capabilities;
use guanaco_gpu::native::{
    NativeAttention, NativeKernels, NativeTile, PrefillAttention, TiledMatMul,
};

/// The first with `mma.sync` on int8, and with `ldmatrix`.
pub(crate) const TURING: u32 = 75;
/// The first with `mma.sync.m16n8k16`, and with `cp.async`.
pub(crate) const AMPERE: u32 = 80;

macro_rules! templates {
    ($($name:literal)*) => { &[$((concat!($name, ".wgsl"), include_str!(concat!("kernels/", $name, ".wgsl")))),*] };
}

#[derive(Debug)]
pub(crate) struct TensorCores;

impl NativeKernels for TensorCores {
    fn name(&self) -> &'static str {
        "tensor cores"
    }

    fn templates(&self) -> &'static [(&'static str, &'static str)] {
        templates! {
            "attention_mma"
            "intrinsics"
            "matmul_tile_int8"
            "matmul_tile_mma"
        }
    }

    fn matmul_tiles(&self, matmul: &TiledMatMul, on: &Capabilities) -> Vec<NativeTile> {
        let is_int8 = on.int8_dot && matmul.matrices.iter().all(|(ty, _)| ty.has_integer_codes());
        match on.native {
            Some(profile) if is_int8 => matmul_int8::tiles(matmul, on, profile),
            _ => matmul_f16::tiles(matmul, on),
        }
    }

    fn prefill_attention(
        &self,
        attention: &PrefillAttention,
        on: &Capabilities,
    ) -> Result<NativeAttention, String> {
        attention::kernel(attention, on)
    }
}
