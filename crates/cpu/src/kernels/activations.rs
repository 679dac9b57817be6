//! Activations as int8, in blocks that match the weights'.

use bytemuck::{Pod, Zeroable, must_cast};

use crate::simd::{Floats, Ints, LANES, Simd};

/// The codes of 32 values.
pub type Chunk = [[i8; 4]; 8];

/// For weights whose blocks are shorter than 256.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SmallBlock {
    pub codes: Chunk,
    pub scale: f32,
    /// -128 times the sum of the rounded values: of all, of the first half, and of the second. They correct for
    /// the offset or minimum of unsigned weight codes.
    pub corrections: [f32; 3],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LargeBlock {
    pub codes: [Chunk; 8],
    pub scale: f32,
    pub sums_of_16: [[i16; 2]; 8],
    pub sums_of_32: [[i16; 2]; 4],
}

pub trait Quantised: Pod + Send {
    const VALUES: usize;

    fn quantise<S: Simd>(s: S, values: &[f32]) -> Self;
}

impl Quantised for SmallBlock {
    const VALUES: usize = 32;

    #[inline(always)]
    fn quantise<S: Simd>(s: S, values: &[f32]) -> Self {
        let (scale, codes, sums) = round_to_codes::<S, 2>(s, values);
        let corrections =
            [sums[0].wrapping_add(sums[1]), sums[0], sums[1]].map(|sum| -128.0 * f32::from(sum) * scale);
        Self { codes: must_cast(codes), scale, corrections }
    }
}

impl Quantised for LargeBlock {
    const VALUES: usize = 256;

    #[inline(always)]
    fn quantise<S: Simd>(s: S, values: &[f32]) -> Self {
        let (scale, codes, sums) = round_to_codes::<S, 16>(s, values);
        let sums_of_16: [[i16; 2]; 8] = must_cast(sums);
        let sums_of_32 = must_cast(sums_of_16.map(|[first, second]| first.wrapping_add(second)));
        Self { codes: must_cast(codes), scale, sums_of_16, sums_of_32 }
    }
}

#[inline(always)]
fn round_to_codes<S: Simd, const N: usize>(s: S, values: &[f32]) -> (f32, [[i8; LANES]; N], [i16; N]) {
    let vectors = &values.as_chunks::<LANES>().0[..N];
    // Compared as integers, a NaN is the largest magnitude, so it reaches the scale and every output.
    let mut magnitudes = s.int(0);
    for vector in vectors {
        magnitudes = magnitudes.max_unsigned(s.load(vector).as_ints() & 0x7fff_ffff);
    }
    let largest = f32::from_bits(magnitudes.largest_unsigned());
    let inverse = s.float(if largest > 1e-30 { 127.0 / largest } else { 0.0 });
    let (mut codes, mut sums) = ([[0; LANES]; N], [0; N]);
    for (index, vector) in vectors.iter().enumerate() {
        let rounded = (s.load(vector) * inverse).round();
        (codes[index], sums[index]) = (rounded.to_i8(), rounded.sum() as i16);
    }
    (largest * (1.0 / 127.0), codes, sums)
}

pub fn quantise<S: Simd, B: Quantised>(s: S, values: &[f32], out: &mut [B]) {
    s.run(
        #[inline(always)]
        || {
            for (block, values) in out.iter_mut().zip(values.chunks_exact(B::VALUES)) {
                *block = B::quantise(s, values);
            }
        },
    )
}
