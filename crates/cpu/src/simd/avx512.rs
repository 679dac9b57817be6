//! AVX-512 with VNNI. A vector is one register.

#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Shl, Shr, Sub};

use bytemuck::must_cast;

use super::dot::{add_scaled, dot_by_quads};
use super::{Dot, DotOperands, Floats, Ints, LANES, Simd, byte_picks};

#[derive(Clone, Copy)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let present = super::Avx2::<false>::detect().is_some()
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        present.then_some(Self(()))
    }
}

#[derive(Clone, Copy)]
pub struct I(__m512i);

#[derive(Clone, Copy)]
pub struct F(__m512);

/// Calls intrinsics that take no pointer.
macro_rules! avx512 {
    ($call:expr) => {
        // SAFETY: only methods of `Avx512`, `I` and `F` use this, and no value of those types
        // exists unless `Avx512::detect` found the features.
        unsafe { $call }
    };
}

macro_rules! operators {
    ($($vector:ident: $operator:ident $method:ident $intrinsic:ident,)*) => {$(
        impl $operator for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(avx512!($intrinsic(self.0, other.0)))
            }
        }
    )*};
}

operators! {
    I: Add add _mm512_add_epi32,
    I: Mul mul _mm512_mullo_epi32,
    I: BitOr bitor _mm512_or_si512,
    I: BitXor bitxor _mm512_xor_si512,
    F: Add add _mm512_add_ps,
    F: Sub sub _mm512_sub_ps,
    F: Mul mul _mm512_mul_ps,
    F: Div div _mm512_div_ps,
}

impl BitAnd<u32> for I {
    type Output = Self;

    #[inline(always)]
    fn bitand(self, mask: u32) -> Self {
        Self(avx512!(_mm512_and_si512(
            self.0,
            _mm512_set1_epi32(mask as i32)
        )))
    }
}

impl Shl<usize> for I {
    type Output = Self;

    #[inline(always)]
    fn shl(self, bits: usize) -> Self {
        Self(avx512!(_mm512_sll_epi32(
            self.0,
            _mm_cvtsi32_si128(bits as i32)
        )))
    }
}

impl Shr<usize> for I {
    type Output = Self;

    #[inline(always)]
    fn shr(self, bits: usize) -> Self {
        Self(avx512!(_mm512_srl_epi32(
            self.0,
            _mm_cvtsi32_si128(bits as i32)
        )))
    }
}

impl Simd for Avx512 {
    type I = I;
    type F = F;

    const DOT: Dot = Dot::UnsignedQuads;
    const WIDE: bool = true;

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        avx512!(enabled(body))
    }

    #[inline(always)]
    fn int(self, value: u32) -> I {
        I(avx512!(_mm512_set1_epi32(value as i32)))
    }

    #[inline(always)]
    fn load_ints(self, bytes: &[u8; 4 * LANES]) -> I {
        I(must_cast(*bytes))
    }

    #[inline(always)]
    fn load_u16(self, bytes: &[u8; 2 * LANES]) -> I {
        I(avx512!(_mm512_cvtepu16_epi32(must_cast(*bytes))))
    }

    #[inline(always)]
    fn load_u8(self, bytes: &[u8; LANES]) -> I {
        I(avx512!(_mm512_cvtepu8_epi32(must_cast(*bytes))))
    }

    #[inline(always)]
    fn load_i8(self, bytes: &[u8; LANES]) -> I {
        I(avx512!(_mm512_cvtepi8_epi32(must_cast(*bytes))))
    }

    #[inline(always)]
    fn float(self, value: f32) -> F {
        F(avx512!(_mm512_set1_ps(value)))
    }

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> F {
        F(must_cast(*values))
    }

    #[inline(always)]
    fn load_f16(self, bytes: &[u8; 2 * LANES]) -> F {
        F(avx512!(_mm512_cvtph_ps(must_cast(*bytes))))
    }

    /// Interleaving the first eight vectors with the last eight rotates the bits of a number's row
    /// and column by one, so four rounds swap them.
    #[inline(always)]
    fn transpose(self, mut square: [I; LANES]) -> [I; LANES] {
        const PICKS: [__m512i; 2] = must_cast([
            [0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23],
            [8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31],
        ]);
        for _ in 0..4 {
            let old = square;
            for (row, out) in square.iter_mut().enumerate() {
                let (a, b) = (old[row / 2].0, old[row / 2 + LANES / 2].0);
                *out = I(avx512!(_mm512_permutex2var_epi32(a, PICKS[row % 2], b)));
            }
        }
        square
    }

    #[inline(always)]
    fn dot<const G: usize, const T: usize>(
        self,
        operands: DotOperands<impl Fn(usize, usize) -> I, T>,
        scales: Option<[I; G]>,
        totals: &mut [[I; T]; G],
    ) {
        let sums = dot_by_quads(
            self,
            operands,
            #[inline(always)]
            |sum, codes, inputs, quad| {
                I(avx512!(_mm512_dpbusd_epi32(
                    sum.0,
                    codes.0,
                    self.int(must_cast(inputs[quad])).0
                )))
            },
        );
        add_scaled(sums, scales, totals);
    }
}

impl I {
    /// Of the two vectors, the second in lanes where `self` has the bit.
    #[inline(always)]
    fn choose(self, bit: i32, without: Self, with: Self) -> Self {
        Self(avx512!({
            _mm512_mask_blend_epi32(
                _mm512_test_epi32_mask(self.0, _mm512_set1_epi32(bit)),
                without.0,
                with.0,
            )
        }))
    }

    /// Each lane's entry, modulo 64, of the table's first 64.
    #[inline(always)]
    fn look_up_64(self, table: &[u32]) -> Self {
        let [a, b, c, d]: [__m512i; 4] = must_cast(table.as_chunks::<64>().0[0]);
        let low = Self(avx512!(_mm512_permutex2var_epi32(a, self.0, b)));
        self.choose(
            32,
            low,
            Self(avx512!(_mm512_permutex2var_epi32(c, self.0, d))),
        )
    }
}

impl Ints for I {
    type F = F;

    #[inline(always)]
    fn to_bytes(self) -> [u8; 4 * LANES] {
        must_cast(self.0)
    }

    #[inline(always)]
    fn to_i8(self) -> [i8; LANES] {
        must_cast(avx512!(_mm512_cvtepi32_epi8(self.0)))
    }

    #[inline(always)]
    fn as_floats(self) -> F {
        F(must_cast(self.0))
    }

    #[inline(always)]
    fn to_floats(self) -> F {
        F(avx512!(_mm512_cvtepi32_ps(self.0)))
    }

    #[inline(always)]
    fn max_unsigned(self, other: Self) -> Self {
        Self(avx512!(_mm512_max_epu32(self.0, other.0)))
    }

    #[inline(always)]
    fn largest_unsigned(self) -> u32 {
        avx512!(_mm512_reduce_max_epu32(self.0))
    }

    #[inline(always)]
    fn sum(self) -> i32 {
        avx512!(_mm512_reduce_add_epi32(self.0))
    }

    #[inline(always)]
    fn add_halves(self, addend: i16) -> Self {
        Self(avx512!(_mm512_add_epi16(self.0, _mm512_set1_epi16(addend))))
    }

    #[inline(always)]
    fn mul_halves(self, factor: i16) -> Self {
        Self(avx512!(_mm512_mullo_epi16(
            self.0,
            _mm512_set1_epi16(factor)
        )))
    }

    #[inline(always)]
    fn dot_halves(self, other: Self) -> Self {
        Self(avx512!(_mm512_madd_epi16(self.0, other.0)))
    }

    #[inline(always)]
    fn add_dot_halves(self, a: Self, b: Self) -> Self {
        // The compiler splits the intrinsic into a multiply and an add, to shorten its latency.
        #[inline]
        #[target_feature(enable = "avx512f,avx512vnni")]
        fn fused(mut sums: __m512i, a: __m512i, b: __m512i) -> __m512i {
            // SAFETY: the function's features include the instruction, which touches only registers.
            unsafe {
                std::arch::asm!(
                    "vpdpwssd {0}, {1}, {2}",
                    inout(zmm_reg) sums, in(zmm_reg) a, in(zmm_reg) b,
                    options(pure, nomem, nostack, preserves_flags),
                )
            };
            sums
        }
        Self(avx512!(fused(self.0, a.0, b.0)))
    }

    #[inline(always)]
    fn equal_bytes(self, pattern: u32) -> Self {
        Self(avx512!(_mm512_movm_epi8(_mm512_cmpeq_epi8_mask(
            self.0,
            _mm512_set1_epi32(pattern as i32)
        ))))
    }

    #[inline(always)]
    fn shuffle(self, pattern: [u8; 4]) -> Self {
        Self(avx512!(_mm512_shuffle_epi8(
            self.0,
            must_cast([byte_picks(pattern); 4])
        )))
    }

    #[inline(always)]
    fn look_up(self, table: &[u8; 16]) -> Self {
        Self(avx512!(_mm512_shuffle_epi8(must_cast([*table; 4]), self.0)))
    }

    #[inline(always)]
    fn gather<const N: usize>(self, table: &[u32; N]) -> Self {
        const { assert!(N.is_power_of_two()) };
        // Permuting a small table is several times as fast as the gather instruction.
        if N == 256 {
            let low = self.choose(64, self.look_up_64(table), self.look_up_64(&table[64..]));
            let high = self.choose(
                64,
                self.look_up_64(&table[128..]),
                self.look_up_64(&table[192..]),
            );
            return self.choose(128, low, high);
        }
        // SAFETY: the mask keeps every index inside the table, and `self` proves that AVX-512 is
        // present.
        Self(unsafe {
            _mm512_i32gather_epi32::<4>((self & (N as u32 - 1)).0, table.as_ptr().cast())
        })
    }
}

impl Floats for F {
    type I = I;

    #[inline(always)]
    fn to_array(self) -> [f32; LANES] {
        must_cast(self.0)
    }

    #[inline(always)]
    fn to_f16(self) -> [u16; LANES] {
        must_cast(avx512!(_mm512_cvtps_ph::<
            { _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC },
        >(self.0)))
    }

    #[inline(always)]
    fn as_ints(self) -> I {
        I(must_cast(self.0))
    }

    #[inline(always)]
    fn round(self) -> I {
        I(avx512!(_mm512_cvtps_epi32(self.0)))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(avx512!(_mm512_fmadd_ps(self.0, factor.0, addend.0)))
    }

    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        Self(avx512!(_mm512_max_ps(bound.0, self.0)))
    }

    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        Self(avx512!(_mm512_min_ps(bound.0, self.0)))
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        avx512!(_mm512_reduce_add_ps(self.0))
    }

    #[inline(always)]
    fn largest(self) -> f32 {
        avx512!(_mm512_reduce_max_ps(self.0))
    }
}
