//! Quantises activations to int8, for matmuls with quantised weights.
//!
//! Each block of a token's row gets one scale, `max |x| / 127`, and the codes
//! `q = round(x / scale)`. -128 is never a code, which the bound on AVX2's 16-bit sums relies on.
//! Weights with 256-value super-blocks have integer sub-block scales, so activation blocks of 256
//! let a whole super-block be summed in integers. All other weight types get blocks of 32.
//!
//! Weight codes are unsigned, so a dot product needs `Σ q` to take their offset out or to apply
//! their minimum. That sum is the same for every weight row, so it is computed once, here.
//!
//! ```text
//! SmallBlock, 48 bytes   | 32 codes  | scale | -128·scale·Σq of values 0..32, 0..16, 16..32 |
//!                          i8          f32     3 × f32
//!
//! LargeBlock, 308 bytes  | 256 codes | scale | Σq of each 16 values | Σq of each 32 values |
//!                          i8          f32     16 × i16               8 × i16
//! ```

use bytemuck::{Pod, Zeroable, must_cast};

use crate::simd::{Floats, Ints, LANES, Simd};

/// The codes of 32 values, as eight quads. A quad is what one lane multiplies in one instruction.
pub type Chunk = [[i8; 4]; 8];

/// For weights whose blocks are shorter than 256.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SmallBlock {
    pub codes: Chunk,
    pub scale: f32,
    /// -128 times the sum of the dequantised values: of all 32, of the first 16, and of the last
    /// 16. Adding one of them to a dot product removes an offset of 128 from the weight codes.
    pub corrections: [f32; 3],
}

/// For weights with 256-value super-blocks.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LargeBlock {
    pub codes: [Chunk; 8],
    pub scale: f32,
    /// Sums of codes, in pairs, so that one [`Ints::dot_halves`] serves two sub-blocks. They are at
    /// most 32 × 127 in magnitude, which fits an i16.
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
        let corrections = [sums[0].wrapping_add(sums[1]), sums[0], sums[1]]
            .map(|sum| -128.0 * f32::from(sum) * scale);
        Self {
            codes: must_cast(codes),
            scale,
            corrections,
        }
    }
}

impl Quantised for LargeBlock {
    const VALUES: usize = 256;

    #[inline(always)]
    fn quantise<S: Simd>(s: S, values: &[f32]) -> Self {
        let (scale, codes, sums) = round_to_codes::<S, 16>(s, values);
        let sums_of_16: [[i16; 2]; 8] = must_cast(sums);
        let sums_of_32 = must_cast(sums_of_16.map(|[first, second]| first.wrapping_add(second)));
        Self {
            codes: must_cast(codes),
            scale,
            sums_of_16,
            sums_of_32,
        }
    }
}

#[inline(always)]
fn round_to_codes<S: Simd, const N: usize>(
    s: S,
    values: &[f32],
) -> (f32, [[i8; LANES]; N], [i16; N]) {
    let vectors = &values.as_chunks::<LANES>().0[..N];
    // Compared as integers, a NaN is the largest magnitude, so it reaches the scale and every
    // output.
    let mut magnitudes = s.int(0);
    for vector in vectors {
        magnitudes = magnitudes.max_unsigned(s.load(vector).as_ints() & 0x7fff_ffff);
    }
    let largest = f32::from_bits(magnitudes.largest_unsigned());
    let inverse = s.float(if largest > 1e-30 {
        127.0 / largest
    } else {
        0.0
    });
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
