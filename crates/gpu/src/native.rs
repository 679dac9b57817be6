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
    fn templates(&self) -> &'static [(&'static str, &'static str)];

    /// The tiles for ever larger batches, of which the last takes all the rest. None at all leaves
    /// the matmul to the portable tile.
    fn matmul_tiles(&self, matmul: &TiledMatMul, on: &Capabilities) -> Vec<NativeTile>;

    /// An error says why it has no kernel for this attention.
    fn prefill_attention(
        &self,
        attention: &PrefillAttention,
        on: &Capabilities,
    ) -> Result<NativeAttention, String>;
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
    /// Each matrix's type and outputs. None is F32.
    pub matrices: &'a [(WeightType, usize)],
    pub inputs: usize,
    /// With experts, the pairs in a tile, which their grouping has fixed.
    pub expert_tile: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct NativeTile {
    pub kernel: NativeKernel,
    /// What one workgroup computes.
    pub outputs: usize,
    pub tokens: usize,
    /// The largest batch that it is for.
    pub max_batch: usize,
}

/// Attention of many tokens over the paged cache, with the arguments of `attention.wgsl`.
#[derive(Clone, Copy, Debug)]
pub struct PrefillAttention {
    pub key_type: CacheType,
    pub value_type: CacheType,
    pub key_size: usize,
    pub value_size: usize,
    /// Query heads for each KV head.
    pub gqa_ratio: usize,
}

#[derive(Clone, Debug)]
pub struct NativeAttention {
    pub kernel: NativeKernel,
    /// The (token, query head) pairs in a workgroup.
    pub queries: usize,
}
