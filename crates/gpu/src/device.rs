//! What the lowering asks of a device layer: memory, a compiler and a queue.

use std::ops::Range;

use guanaco_graph::{DeviceError, DeviceKind, Fallback};
use guanaco_quant::Tensor;

use crate::native::Profile;

/// The shape of a cooperative-matrix product: A is M x K, B is K x N, and the sums are M x N.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CoopmatSize {
    pub m: u32,
    pub n: u32,
    pub k: u32,
    /// The f16s in an element of the arrays that A and B can be loaded from: 4 where the API takes
    /// vectors, so that tiles can be written with wide stores, and otherwise 1.
    pub element_f16s: u32,
}

impl CoopmatSize {
    pub const fn square(side: u32) -> Self {
        Self {
            m: side,
            n: side,
            k: side,
            element_f16s: 1,
        }
    }
}

/// What kernels may use. All of it is queried from the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Capabilities {
    /// The smallest and largest size that a subgroup may have, if there are subgroup shuffles.
    pub subgroups: Option<[u32; 2]>,
    /// The shape of cooperative matrices that multiply f16 and add in f32. Each side is 8 or 16.
    /// WGSL's types are square, so see [`Source`] for other shapes.
    pub coopmat_size: Option<CoopmatSize>,
    /// Whether a packed int8 dot product is faster than floats.
    pub int8_dot: bool,
    /// Whether the device's compiler makes `byte_permute` of `header.wgsl` one instruction.
    pub byte_permute: bool,
    /// The device layer's own kernels, if it has any.
    pub native: Option<Profile>,
    /// Whether weights are rearranged for 16-byte loads as they are uploaded. If not, they keep the
    /// file's layout, so that [`Device::map`] can use them in place.
    pub packs_weights: bool,
    /// Whether one token's mat-vecs and attention take in the row-wise ops around them.
    pub merges_dispatches: bool,
    pub shared_bytes: u32,
    /// The most that one binding can cover.
    pub binding_bytes: u64,
}

impl Capabilities {
    /// The side of its cooperative matrices, if they are square.
    pub fn coopmat_side(&self) -> Option<usize> {
        let CoopmatSize { m, n, k, .. } = self.coopmat_size?;
        (m == n && n == k).then_some(m as usize)
    }

    /// Without cooperative matrices or native kernels.
    pub fn without_matrix_units(self) -> Self {
        Self {
            coopmat_size: None,
            native: None,
            ..self
        }
    }

    pub fn native_matmuls(&self) -> Option<Profile> {
        self.native.filter(|profile| profile.matmuls)
    }

    pub fn native_attention(&self) -> Option<Profile> {
        self.native.filter(|profile| profile.attention)
    }

    pub(crate) fn has_library_gemm(&self) -> bool {
        self.native_matmuls()
            .is_some_and(|profile| profile.kernels.has_library_gemm())
    }

    /// Whether matmul inputs need the factors that native int8 tiles read.
    pub(crate) fn needs_input_factors(&self) -> bool {
        self.int8_dot && self.native_matmuls().is_some() && !self.has_library_gemm()
    }

    /// Whether some tiled matmul may run on matrix units.
    pub(crate) fn has_matrix_tiles(&self) -> bool {
        self.coopmat_size.is_some() || self.native_matmuls().is_some()
    }

    /// Whether matmul inputs need a scale per group, for int8 or to be fitted to f16.
    pub(crate) fn needs_input_scales(&self) -> bool {
        self.int8_dot || self.has_matrix_tiles()
    }
}

/// One kernel, specialised and ready to compile.
///
/// Its entry point is `main`. In group 0, binding 0 is a uniform of [`Self::args`] words, and
/// storage buffers follow from 1 on. It needs no bounds checks, no bounded loops and no zeroed
/// workgroup memory. If it declares the constant `RESIDENT_WORKGROUPS`, a compute unit should hold
/// that many at once, and each may use all of its share of the registers.
///
/// If it declares `COOPMAT_M`, `COOPMAT_N` and `COOPMAT_K`, its cooperative matrices have that shape,
/// whatever their types' names say. It is the shape that the device's capabilities give.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// The kernel's family and variant, for people.
    pub name: String,
    pub wgsl: String,
    /// A multiple of 4.
    pub args: usize,
    /// For each storage buffer, whether the kernel may write it. There are at most 8.
    pub writes: Vec<bool>,
}

/// A buffer's bytes that travel to or from the host. Offset and length are multiples of 4, and may
/// be 0.
pub struct Transfer<'a, B, Bytes> {
    pub buffer: &'a B,
    pub offset: u64,
    pub bytes: Bytes,
}

pub type Upload<'a, B> = Transfer<'a, B, &'a [u8]>;
pub type Download<'a, B> = Transfer<'a, B, &'a mut [u8]>;

/// Uploads, and then launches in order.
pub type Submission<'a, B> = (&'a [Upload<'a, B>], &'a [Launch]);

/// One dispatch of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    /// An index into the step's bound kernels.
    pub kernel: usize,
    /// Workgroups along each axis, from 1 to 65,535.
    pub grid: [u32; 3],
}

/// Calls take effect in the order in which they are made. No failure of the device is a panic.
pub trait Device: Send + Sync + 'static {
    type Buffer: Send + Sync;
    type Pipeline: Send + Sync;
    /// A pipeline with its arguments and buffers. Its user keeps the buffers alive.
    type Bound: Send;
    /// What one plan keeps from step to step, such as staging memory.
    type Stream: Send;

    /// What `-dev` calls it.
    fn name(&self) -> &str;

    fn description(&self) -> String;

    fn kind(&self) -> DeviceKind;

    fn capabilities(&self) -> Capabilities;

    fn total_bytes(&self) -> Option<u64>;

    fn free_bytes(&self) -> Option<u64>;

    /// The memory that firmware has set aside for an integrated device, which the system's does not
    /// include.
    fn dedicated_bytes(&self) -> u64 {
        0
    }

    /// Whether the driver resets the device when a submission runs too long. If not, a step is
    /// never cut.
    fn has_watchdog(&self) -> bool {
        true
    }

    /// The work that one submission may have, if the device knows better than its kind and memory
    /// tell.
    fn submission_flops(&self) -> Option<u64> {
        None
    }

    /// The most launches in a step's first submission, if the host takes so long to encode them that
    /// the device should start on a few while it encodes the others.
    fn first_launches(&self) -> Option<usize> {
        None
    }

    /// What this layer does in a slower way than it should. Every plan reports it.
    fn fallbacks(&self) -> Vec<Fallback> {
        vec![]
    }

    /// Zeroed. `bytes` is a multiple of 16, from 16 to [`Capabilities::binding_bytes`].
    fn allocate(&self, bytes: u64, what: &'static str) -> Result<Self::Buffer, DeviceError>;

    /// A read-only buffer over these bytes of a [mapped](Tensor::mapped) tensor, with no copy, and
    /// where they start in it. With that offset it may be up to 128 KiB longer than they are.
    fn map(&self, _tensor: &Tensor, _bytes: Range<usize>) -> Option<(Self::Buffer, u32)> {
        None
    }

    /// Holds a bounded amount of host memory, however much is written.
    fn write(&self, upload: Upload<Self::Buffer>) -> Result<(), DeviceError>;

    fn read(&self, downloads: &mut [Download<Self::Buffer>]) -> Result<(), DeviceError>;

    /// `to` may be the buffer `from`, but the two ranges never overlap.
    fn copy(
        &self,
        from: &Self::Buffer,
        bytes: Range<u64>,
        to: &Self::Buffer,
        offset: u64,
    ) -> Result<(), DeviceError>;

    /// May be called from several threads at once.
    fn compile(&self, source: &Source) -> Result<Self::Pipeline, DeviceError>;

    /// Says that a plan's kernels are all compiled, so that a cache of them can be saved.
    fn compiled(&self) {}

    /// Binds whole buffers. A buffer that the kernel may write is given only once.
    fn bind(
        &self,
        pipeline: &Self::Pipeline,
        args: &[u32],
        buffers: &[&Self::Buffer],
    ) -> Result<Self::Bound, DeviceError>;

    /// For steps that move at most this much in each direction.
    fn stream(&self, upload_bytes: u64, download_bytes: u64) -> Result<Self::Stream, DeviceError>;

    /// Queues `submissions` in order and then `downloads`, allocates no device memory, and need not
    /// wait. There is at least one submission, and together they stay within the stream's sizes.
    /// After a success, the stream's next use must be [`wait`](Self::wait).
    fn submit(
        &self,
        stream: &mut Self::Stream,
        submissions: &[Submission<Self::Buffer>],
        kernels: &[Self::Bound],
        downloads: &[Download<Self::Buffer>],
    ) -> Result<(), DeviceError>;

    /// Waits for what was submitted, and fills `downloads`, which name the same ranges as then.
    fn wait(
        &self,
        stream: &mut Self::Stream,
        downloads: &mut [Download<Self::Buffer>],
    ) -> Result<(), DeviceError>;

    /// Makes one submission, and waits for it.
    fn step<'a>(
        &self,
        stream: &mut Self::Stream,
        uploads: impl Iterator<Item = Upload<'a, Self::Buffer>>,
        kernels: &[Self::Bound],
        launches: &[Launch],
        downloads: &mut [Download<Self::Buffer>],
    ) -> Result<(), DeviceError> {
        self.submit(
            stream,
            &[(&uploads.collect::<Vec<_>>(), launches)],
            kernels,
            downloads,
        )?;
        self.wait(stream, downloads)
    }
}
