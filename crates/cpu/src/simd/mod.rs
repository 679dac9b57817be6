//! The vector operations that every kernel is written in, once for all instruction sets.
//!
//! A vector always has [`LANES`] 32-bit lanes, however many registers that takes, so layouts and
//! the order of float sums are the same everywhere. A value of a [`Simd`] type proves that the CPU
//! has its instructions, and vectors can only be made through one.
//!
//! Vector code is fast only when it is inlined into [`Simd::run`]: every function and closure on
//! the way there is `#[inline(always)]`.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod dot;
mod hints;
mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Shl, Shr, Sub};

use bytemuck::{Pod, Zeroable, must_cast};
pub use dot::{Dot, DotOperands};
pub use hints::{opaque, prefetch, prefetch_near};
pub use math::{exp, gate, unary};
#[cfg(target_arch = "aarch64")]
pub use neon::Neon;
pub use portable::Portable;
use wide::i32x4;
#[cfg(target_arch = "x86_64")]
pub use {avx2::Avx2, avx512::Avx512};

pub const LANES: usize = 16;

/// In a pattern for [`Ints::shuffle`], a byte that becomes 0.
pub const ZERO: u8 = 0x80;

/// One vector in memory, on its own cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Line(pub [u8; 4 * LANES]);

pub trait Simd: Copy + Send + Sync + 'static {
    type I: Ints<F = Self::F>;
    type F: Floats<I = Self::I>;

    const DOT: Dot;

    /// Whether registers hold 32 vectors, and so tiles are larger.
    const WIDE: bool = false;

    /// How many groups of [`LANES`] rows an integer tile has.
    const TILE_GROUPS: usize = if Self::WIDE { 2 } else { 1 };

    /// Whether [`unrolled`] writes loops out. Without real vector instructions that only bloats the
    /// code.
    const UNROLLS: bool = true;

    /// Runs `body`, compiled for this instruction set.
    fn run<R>(self, body: impl FnOnce() -> R) -> R;

    fn int(self, value: u32) -> Self::I;
    fn load_ints(self, bytes: &[u8; 4 * LANES]) -> Self::I;
    fn load_u16(self, bytes: &[u8; 2 * LANES]) -> Self::I;
    fn load_u8(self, bytes: &[u8; LANES]) -> Self::I;
    fn load_i8(self, bytes: &[u8; LANES]) -> Self::I;
    fn float(self, value: f32) -> Self::F;
    fn load(self, values: &[f32; LANES]) -> Self::F;
    fn load_f16(self, bytes: &[u8; 2 * LANES]) -> Self::F;

    /// For each lane of `words`, the entry that its byte number `byte` names.
    #[inline(always)]
    fn gather_by_byte(self, words: &[u8; 4 * LANES], byte: usize, table: &[u32; 256]) -> Self::I {
        (self.load_ints(words) >> (8 * byte)).gather(table)
    }

    /// Puts an even quad of codes and the next in the order that [`Self::dot`] takes fastest.
    #[inline(always)]
    fn arrange(self, quads: [Self::I; 2]) -> [Self::I; 2] {
        quads
    }

    /// The inner tile. For each group of rows, token and lane, adds to `totals` the exact sum of
    /// the codes times the activations, times the lane's scale.
    fn dot<const G: usize, const T: usize>(
        self,
        operands: DotOperands<impl Fn(usize, usize) -> Self::I, T>,
        scales: Option<[Self::I; G]>,
        totals: &mut [[Self::I; T]; G],
    );

    /// Lane `j` of vector `i` becomes lane `i` of vector `j`.
    #[inline(always)]
    fn transpose(self, mut square: [Self::I; LANES]) -> [Self::I; LANES] {
        let mut out = [[i32x4::ZERO; 4]; LANES];
        for (down, rows) in square.as_chunks::<4>().0.iter().enumerate() {
            let rows: [[i32x4; 4]; 4] = must_cast(each(*rows, Ints::to_bytes));
            for (across, out) in out.as_chunks_mut::<4>().0.iter_mut().enumerate() {
                let quads = i32x4::transpose(each(rows, |row| row[across]));
                out.iter_mut()
                    .zip(quads)
                    .for_each(|(out, quad)| out[down] = quad);
            }
        }
        for (vector, out) in square.iter_mut().zip(out) {
            *vector = self.load_ints(&must_cast(out));
        }
        square
    }

    /// Up to [`LANES`] values, with zeros after them.
    #[inline(always)]
    fn load_partial(self, values: &[f32]) -> Self::F {
        match values.first_chunk() {
            Some(whole) => self.load(whole),
            None => {
                let mut padded = [0.0; LANES];
                padded[..values.len()].copy_from_slice(values);
                self.load(&padded)
            }
        }
    }
}

/// Lanes of 32 bits. `+` and `*` wrap, and `>>` brings in zeros.
pub trait Ints:
    Copy
    + Add<Output = Self>
    + Mul<Output = Self>
    + BitAnd<u32, Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Shl<usize, Output = Self>
    + Shr<usize, Output = Self>
{
    type F;

    fn to_bytes(self) -> [u8; 4 * LANES];
    /// Lanes must be within the range of i8.
    fn to_i8(self) -> [i8; LANES];
    fn as_floats(self) -> Self::F;
    /// Converts signed lanes.
    fn to_floats(self) -> Self::F;
    fn max_unsigned(self, other: Self) -> Self;
    fn largest_unsigned(self) -> u32;
    fn sum(self) -> i32;
    /// Adds to both 16-bit halves of each lane, wrapping.
    fn add_halves(self, addend: i16) -> Self;
    /// Multiplies both 16-bit halves of each lane, wrapping.
    fn mul_halves(self, factor: i16) -> Self;
    /// The sum of the products of the signed 16-bit halves.
    fn dot_halves(self, other: Self) -> Self;
    /// `self + a.dot_halves(b)`
    #[inline(always)]
    fn add_dot_halves(self, a: Self, b: Self) -> Self {
        self + a.dot_halves(b)
    }
    /// 0xff in each byte that equals its byte of `pattern`, else 0.
    fn equal_bytes(self, pattern: u32) -> Self;
    /// Byte `i` of each lane becomes that lane's byte `pattern[i]`, or [`ZERO`].
    fn shuffle(self, pattern: [u8; 4]) -> Self;
    /// Replaces each byte, which must be below 16, by its entry.
    fn look_up(self, table: &[u8; 16]) -> Self;
    /// Replaces each lane, modulo `N`, by its entry. `N` is a power of two.
    fn gather<const N: usize>(self, table: &[u32; N]) -> Self;
}

pub trait Floats:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    type I;

    fn to_array(self) -> [f32; LANES];
    fn to_f16(self) -> [u16; LANES];
    fn as_ints(self) -> Self::I;
    /// To the nearest integer, ties to even. Lanes must be within ±2^22.
    fn round(self) -> Self::I;
    /// `self * factor + addend`, fused where the hardware can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// Keeps a NaN in `self`, as [`Self::at_most`] does.
    fn at_least(self, bound: Self) -> Self;
    fn at_most(self, bound: Self) -> Self;
    fn sum(self) -> f32;
    fn largest(self) -> f32;

    /// The sum of each, which may round differently from [`Self::sum`].
    #[inline(always)]
    fn sums<const N: usize>(vectors: [Self; N]) -> [f32; N] {
        each(vectors, Self::sum)
    }

    /// Writes as many lanes as fit.
    #[inline(always)]
    fn store(self, out: &mut [f32]) {
        match out.first_chunk_mut() {
            Some(whole) => *whole = self.to_array(),
            None => out.copy_from_slice(&self.to_array()[..out.len()]),
        }
    }
}

/// `array.map(f)`, but certain to be inlined.
#[inline(always)]
pub fn each<A: Copy, B: Copy, const N: usize>(array: [A; N], f: impl Fn(A) -> B) -> [B; N] {
    let mut out = [f(array[0]); N];
    for index in 1..N {
        out[index] = f(array[index]);
    }
    out
}

/// The indices that make a table look-up do [`Ints::shuffle`] on four lanes.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn byte_picks(pattern: [u8; 4]) -> [u32; 4] {
    let lane = u32::from_le_bytes(pattern);
    [
        lane,
        lane + 0x0404_0404,
        lane + 0x0808_0808,
        lane + 0x0c0c_0c0c,
    ]
}

/// Returns the closure. Stable Rust takes `#[inline(always)]` on one only where it is an argument.
#[inline(always)]
pub fn inlined<F>(closure: F) -> F {
    closure
}

/// `for $index in 0..$count`, for a constant count up to 8, with the body written out so that
/// everything computed from the index folds away. The compiler won't unroll bodies this large by
/// itself. `S` names the instruction set where this is used.
///
/// The body is a closure, since nested copies of its text would take minutes to type-check.
macro_rules! unrolled {
    ($index:ident in $count:expr => $body:block) => {
        $crate::simd::unrolled!(@each [0 1 2 3 4 5 6 7] $index, $count, $body)
    };
    (@each [$($value:literal)*] $index:ident, $count:expr, $body:block) => {{
        let mut step = $crate::simd::inlined(#[inline(always)] |$index: usize| $body);
        if const { S::UNROLLS } {
            $(if const { $value < $count } {
                step($value);
            })*
        } else {
            (0..$count).for_each(&mut step);
        }
    }};
}
pub(crate) use unrolled;
