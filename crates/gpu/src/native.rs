//! The place for a device layer's own kernels.
//!
//! Lowering describes a kernel, and the device's [`Profile`] may answer with a template of its own
//! and the sizes that suit it. Buffers, arguments and results are the same as for the portable
//! kernel, which runs where there is no answer. A native template may include the portable ones, so
//! each weight type still has one decoder.

use std::fmt::Debug;
use std::hash::{Hash, Hasher};

use guanaco_graph::CacheType;
use guanaco_quant::WeightType;

use crate::Capabilities;
use crate::kernel::TemplateParams;

/// A device's native kernels, and what their sizes depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Profile {
    pub kernels: &'static dyn NativeKernels,
    /// The device's generation, in its layer's own numbers.
    pub level: u32,
    pub compute_units: u32,
    /// Which kinds are in use. The self-check turns off one that is wrong.
    pub matmuls: bool,
    pub attention: bool,
}

/// All of them run on matrix units.
pub trait NativeKernels: Debug + Sync {
    /// Tells one device layer's from another's.
    fn name(&self) -> &'static str;

    /// Each template's file name and text.
    fn templates(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// The tiles for ever larger batches, of which the last takes all the rest. None at all leaves
    /// the matmul to the portable tile.
    fn matmul_tiles(&self, _matmul: &TiledMatMul, _on: &Capabilities) -> Vec<NativeTile> {
        vec![]
    }

    /// Whether the device runs a [`Gemm`], which then takes the place of dense matmuls' tiles.
    fn has_library_gemm(&self) -> bool {
        false
    }

    /// An error says why it has no kernel for this attention.
    fn prefill_attention(
        &self,
        _attention: &PrefillAttention,
        _on: &Capabilities,
    ) -> Result<NativeAttention, String> {
        Err(format!("{} has no attention", self.name()))
    }
}

impl PartialEq for dyn NativeKernels {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for dyn NativeKernels {}

impl Hash for dyn NativeKernels {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

#[derive(Clone, Debug)]
pub struct NativeKernel {
    /// Its file's name, without `.wgsl`.
    pub template: &'static str,
    pub threads: usize,
    /// Added to those that lowering gives every kernel of its kind.
    pub params: TemplateParams,
}

/// Matmuls that share an input. The kernel includes `matmul_tiling.wgsl`, which has its arguments.
#[derive(Clone, Copy, Debug)]
pub struct TiledMatMul<'a> {
    /// Each matrix's type and outputs. None is F32, and either all are floats or none is.
    pub matrices: &'a [(WeightType, usize)],
    pub inputs: usize,
    /// The shared memory that their lookup tables take, if the kernel sets `shared_tables`.
    pub table_bytes: usize,
    /// With experts, the pairs in a tile, which their grouping has fixed.
    pub expert_tile: Option<usize>,
}

/// The part of a matmul's input that a tile reads. `matmul_input.rs` draws them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TileInput {
    /// With its factors. Only a device with [`Capabilities::int8_dot`] has it.
    Int8,
    F16,
}

#[derive(Clone, Debug)]
pub struct NativeTile {
    pub kernel: NativeKernel,
    pub input: TileInput,
    /// What one workgroup computes.
    pub outputs: usize,
    pub tokens: usize,
    /// The largest batch that it is for.
    pub max_batch: usize,
}

/// A library's product of f16 weights and inputs, with f32 sums and results. The device is asked to
/// compile it as a [`Source`](crate::Source) named [`Gemm::NAME`], which has no WGSL. A launch's
/// height is its count of tokens.
///
/// Addresses count words, and strides count elements. Rows of weights have no gaps between them.
#[derive(Clone, Copy, Debug)]
pub struct Gemm {
    pub outputs: u32,
    pub inputs: u32,
    pub weights_at: u32,
    pub inputs_at: u32,
    pub input_stride: u32,
    pub results_at: u32,
    pub result_stride: u32,
}

impl Gemm {
    pub const NAME: &str = "library_gemm";

    pub(crate) fn to_args(self) -> [u32; 7] {
        [
            self.outputs,
            self.inputs,
            self.weights_at,
            self.inputs_at,
            self.input_stride,
            self.results_at,
            self.result_stride,
        ]
    }

    /// From what it is bound to. It comes with the buffers of its operands and of its results.
    pub fn from_binding<B: Copy>(args: &[u32], buffers: &[B]) -> Option<(Self, [B; 2])> {
        let [
            outputs,
            inputs,
            weights_at,
            inputs_at,
            input_stride,
            results_at,
            result_stride,
        ] = *args.first_chunk()?;
        let &[_metadata, activations, _constants, matmul_inputs] = buffers else {
            return None;
        };
        let gemm = Self {
            outputs,
            inputs,
            weights_at,
            inputs_at,
            input_stride,
            results_at,
            result_stride,
        };
        Some((gemm, [matmul_inputs, activations]))
    }
}

/// Attention of many tokens over the paged cache, with the arguments of `attention.wgsl`.
#[derive(Clone, Copy, Debug)]
pub struct PrefillAttention {
    pub key_type: CacheType,
    pub value_type: CacheType,
    /// With the latent, in latent attention.
    pub key_size: usize,
    pub value_size: usize,
    /// Query heads for each KV head.
    pub gqa_ratio: usize,
    /// Whether each row has keys of its own, so that a workgroup has only one row's queries.
    pub is_sparse: bool,
}

#[derive(Clone, Debug)]
pub struct NativeAttention {
    pub kernel: NativeKernel,
    /// The (token, query head) pairs in a workgroup.
    pub queries: usize,
}
