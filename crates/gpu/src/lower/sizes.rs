//! Sizes that several kernel families share. Each family's own are in its builder.

/// Weights are decoded, and activations quantised, in groups of this many values. It is the
/// smallest block of any quantised type.
pub const GROUP_SIZE: usize = 32;
/// The most workgroups along one axis of a grid, on every API.
pub const MAX_GRID: usize = 65_535;
/// A warp, which is also the usual subgroup of other vendors.
pub const WARP: usize = 32;
/// The largest workgroup that every WebGPU device has.
pub const MAX_THREADS: usize = 256;
/// The side of the tensor cores' matrices, in the kernels named `mma`.
pub const MMA_SIZE: usize = 16;
/// Added to each row of an f16 tile in shared memory. A row is then an odd number of 16-byte units,
/// so the 8 rows that a matrix load reads together are in different banks.
pub const F16_ROW_PADDING: usize = 16 / F16_BYTES;
/// A matmul input's f16 copy is padded to a multiple of this many groups.
pub const F16_STAGE_GROUPS: usize = 2;
pub const F16_BYTES: usize = 2;
pub const F32_BYTES: usize = 4;
/// What Metal offers a workgroup is 32 KiB. Kernels give half to their largest f32 array.
pub const HALF_SHARED_FLOATS: usize = (16 << 10) / F32_BYTES;
/// The softmax's maximum and denominator, which follow each head's output in a split of attention.
pub const SOFTMAX_STATS: usize = 2;

/// The workgroup size for a kernel that loops over `items`, one per thread. It is a power of two,
/// as reductions need.
pub fn threads_for(items: usize) -> usize {
    items.next_power_of_two().clamp(WARP, MAX_THREADS)
}
