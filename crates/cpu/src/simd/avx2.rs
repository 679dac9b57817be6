//! AVX2 with FMA and F16C, and with or without AVX-VNNI. A vector is two registers.

#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Shl, Shr, Sub};

use bytemuck::must_cast;

use super::dot::{add_scaled, dot_by_quads};
use super::{Dot, DotOperands, Floats, Ints, LANES, Simd, byte_picks, each, inlined, unrolled};

#[derive(Clone, Copy)]
pub struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && (!VNNI || is_x86_feature_detected!("avxvnni"));
        present.then_some(Self(()))
    }
}

#[derive(Clone, Copy)]
pub struct I([__m256i; 2]);

#[derive(Clone, Copy)]
pub struct F([__m256; 2]);

/// Calls intrinsics that take no pointer.
macro_rules! avx2 {
    ($call:expr) => {
        // SAFETY: only methods of `Avx2`, `I` and `F` use this, and no value of those types exists
        // unless `Avx2::detect` found the features. Only `Avx2<true>` reaches AVX-VNNI.
        unsafe { $call }
    };
}

/// Evaluates the expression for both registers of the named vectors.
macro_rules! both {
    ($($name:ident = $vector:expr),+ => $call:expr) => {
        [{ $(let $name = $vector[0];)+ avx2!($call) }, { $(let $name = $vector[1];)+ avx2!($call) }]
    };
}

macro_rules! operators {
    ($($vector:ident: $operator:ident $method:ident $intrinsic:ident,)*) => {$(
        impl $operator for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(both!(a = self.0, b = other.0 => $intrinsic(a, b)))
            }
        }
    )*};
}

operators! {
    I: Add add _mm256_add_epi32,
    I: Mul mul _mm256_mullo_epi32,
    I: BitOr bitor _mm256_or_si256,
    I: BitXor bitxor _mm256_xor_si256,
    F: Add add _mm256_add_ps,
    F: Sub sub _mm256_sub_ps,
    F: Mul mul _mm256_mul_ps,
    F: Div div _mm256_div_ps,
}

impl BitAnd<u32> for I {
    type Output = Self;

    #[inline(always)]
    fn bitand(self, mask: u32) -> Self {
        Self(both!(a = self.0 => _mm256_and_si256(a, _mm256_set1_epi32(mask as i32))))
    }
}

impl Shl<usize> for I {
    type Output = Self;

    #[inline(always)]
    fn shl(self, bits: usize) -> Self {
        Self(both!(a = self.0 => _mm256_sll_epi32(a, _mm_cvtsi32_si128(bits as i32))))
    }
}

impl Shr<usize> for I {
    type Output = Self;

    #[inline(always)]
    fn shr(self, bits: usize) -> Self {
        Self(both!(a = self.0 => _mm256_srl_epi32(a, _mm_cvtsi32_si128(bits as i32))))
    }
}

/// Returns `sums` unchanged, but hides where it came from. Left alone, the compiler regroups
/// integer sums into trees whose partial sums spill out of the sixteen registers.
#[inline]
#[target_feature(enable = "avx2")]
fn pinned(mut sums: __m256i) -> __m256i {
    // SAFETY: the assembly is a comment.
    unsafe {
        std::arch::asm!("/* {0} */", inout(ymm_reg) sums, options(nomem, nostack, preserves_flags))
    };
    sums
}

/// Pinned, so that it stays one load and does not become a slower insertion.
#[inline]
#[target_feature(enable = "avx2")]
fn broadcast(value: &u32) -> __m256i {
    let mut lanes = _mm256_set1_epi32(*value as i32);
    // SAFETY: the assembly is a comment.
    unsafe {
        std::arch::asm!("/* {0} */", inout(ymm_reg) lanes, options(pure, nomem, nostack, preserves_flags))
    };
    lanes
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type I = I;
    type F = F;

    const DOT: Dot = if VNNI { Dot::UnsignedQuads } else { Dot::Pairs };

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn with_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        if VNNI {
            avx2!(with_vnni(body))
        } else {
            avx2!(enabled(body))
        }
    }

    #[inline(always)]
    fn int(self, value: u32) -> I {
        I([avx2!(_mm256_set1_epi32(value as i32)); 2])
    }

    #[inline(always)]
    fn load_ints(self, bytes: &[u8; 4 * LANES]) -> I {
        I(must_cast(*bytes))
    }

    #[inline(always)]
    fn load_u16(self, bytes: &[u8; 2 * LANES]) -> I {
        let halves: [__m128i; 2] = must_cast(*bytes);
        I(both!(half = halves => _mm256_cvtepu16_epi32(half)))
    }

    #[inline(always)]
    fn load_u8(self, bytes: &[u8; LANES]) -> I {
        let halves: [i64; 2] = must_cast(*bytes);
        I(both!(half = halves => _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(half))))
    }

    #[inline(always)]
    fn load_i8(self, bytes: &[u8; LANES]) -> I {
        let halves: [i64; 2] = must_cast(*bytes);
        I(both!(half = halves => _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(half))))
    }

    #[inline(always)]
    fn float(self, value: f32) -> F {
        F([avx2!(_mm256_set1_ps(value)); 2])
    }

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> F {
        F(must_cast(*values))
    }

    #[inline(always)]
    fn load_f16(self, bytes: &[u8; 2 * LANES]) -> F {
        let halves: [__m128i; 2] = must_cast(*bytes);
        F(both!(half = halves => _mm256_cvtph_ps(half)))
    }

    /// Separate loads are about twice as fast as the gather instruction on AMD's cores.
    #[inline(always)]
    fn gather_by_byte(self, words: &[u8; 4 * LANES], byte: usize, table: &[u32; 256]) -> I {
        let eight = inlined(
            #[inline(always)]
            |first: usize| {
                let [a, b, c, d, e, f, g, h] = each(
                    [0, 1, 2, 3, 4, 5, 6, 7],
                    #[inline(always)]
                    |lane| {
                        avx2!(broadcast(
                            &table[usize::from(words[4 * (first + lane) + byte])]
                        ))
                    },
                );
                avx2!({
                    let low = _mm256_blend_epi32::<0xcc>(
                        _mm256_blend_epi32::<0xaa>(a, b),
                        _mm256_blend_epi32::<0xaa>(c, d),
                    );
                    let high = _mm256_blend_epi32::<0xcc>(
                        _mm256_blend_epi32::<0xaa>(e, f),
                        _mm256_blend_epi32::<0xaa>(g, h),
                    );
                    _mm256_blend_epi32::<0xf0>(low, high)
                })
            },
        );
        I([eight(0), eight(8)])
    }

    #[inline(always)]
    fn dot<const G: usize, const T: usize>(
        self,
        operands: DotOperands<impl Fn(usize, usize) -> I, T>,
        scales: Option<[I; G]>,
        totals: &mut [[I; T]; G],
    ) {
        if !VNNI {
            let scales = scales.unwrap_or([self.int(0x0001_0001); G]);
            for group in 0..G {
                self.dot_by_pairs(operands.of_group(group), scales[group], &mut totals[group]);
            }
            return;
        }
        let sums = dot_by_quads(
            self,
            operands,
            #[inline(always)]
            |sum, codes, inputs, quad| {
                let inputs = self.int(must_cast(inputs[quad]));
                I(
                    both!(sum = sum.0, w = codes.0, x = inputs.0 => _mm256_dpbusd_avx_epi32(sum, w, x)),
                )
            },
        );
        add_scaled(sums, scales, totals);
    }
}

impl<const VNNI: bool> Avx2<VNNI> {
    /// The products of bytes are summed in 16 bits for as many quads as cannot overflow, and the
    /// multiply that widens them applies the scale for free. A quad adds two products of at most
    /// `127 * max_code` to each sum.
    #[inline(always)]
    fn dot_by_pairs<const T: usize>(
        self,
        operands: DotOperands<impl Fn(usize) -> I, T>,
        scale: I,
        totals: &mut [I; T],
    ) {
        type S = Avx2<false>;
        let run = operands
            .quads
            .len()
            .min(1 << (i16::MAX as u32 / (2 * 127 * operands.max_code)).ilog2());
        let mut sums = [self.int(0); T];
        unrolled!(quad in 8 => {
            if operands.quads.contains(&quad) {
                let weights = (operands.codes)(quad);
                for token in 0..T {
                    let inputs = self.int(must_cast(operands.activations[token][quad]));
                    let mut sum = both!(w = weights.0, x = inputs.0 => _mm256_maddubs_epi16(w, x));
                    if quad & (run - 1) > 0 {
                        sum = both!(new = sum, old = sums[token].0 => pinned(_mm256_add_epi16(old, new)));
                    }
                    sums[token] = I(sum);
                    if (quad + 1) & (run - 1) == 0 {
                        let total = totals[token] + sums[token].dot_halves(scale);
                        totals[token] = I(both!(total = total.0 => pinned(total)));
                    }
                }
            }
        });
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
        must_cast(avx2!({
            let words =
                _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi32(self.0[0], self.0[1]));
            _mm_packs_epi16(
                _mm256_castsi256_si128(words),
                _mm256_extracti128_si256::<1>(words),
            )
        }))
    }

    #[inline(always)]
    fn as_floats(self) -> F {
        F(must_cast(self.0))
    }

    #[inline(always)]
    fn to_floats(self) -> F {
        F(both!(a = self.0 => _mm256_cvtepi32_ps(a)))
    }

    #[inline(always)]
    fn max_unsigned(self, other: Self) -> Self {
        Self(both!(a = self.0, b = other.0 => _mm256_max_epu32(a, b)))
    }

    #[inline(always)]
    fn largest_unsigned(self) -> u32 {
        avx2!({
            let eight = _mm256_max_epu32(self.0[0], self.0[1]);
            let four = _mm_max_epu32(
                _mm256_castsi256_si128(eight),
                _mm256_extracti128_si256::<1>(eight),
            );
            let two = _mm_max_epu32(four, _mm_srli_si128::<8>(four));
            _mm_cvtsi128_si32(_mm_max_epu32(two, _mm_srli_si128::<4>(two))) as u32
        })
    }

    #[inline(always)]
    fn sum(self) -> i32 {
        avx2!({
            let eight = _mm256_add_epi32(self.0[0], self.0[1]);
            let four = _mm_add_epi32(
                _mm256_castsi256_si128(eight),
                _mm256_extracti128_si256::<1>(eight),
            );
            let two = _mm_add_epi32(four, _mm_srli_si128::<8>(four));
            _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_srli_si128::<4>(two)))
        })
    }

    #[inline(always)]
    fn add_halves(self, addend: i16) -> Self {
        Self(both!(a = self.0 => _mm256_add_epi16(a, _mm256_set1_epi16(addend))))
    }

    #[inline(always)]
    fn mul_halves(self, factor: i16) -> Self {
        Self(both!(a = self.0 => _mm256_mullo_epi16(a, _mm256_set1_epi16(factor))))
    }

    #[inline(always)]
    fn dot_halves(self, other: Self) -> Self {
        Self(both!(a = self.0, b = other.0 => _mm256_madd_epi16(a, b)))
    }

    #[inline(always)]
    fn equal_bytes(self, pattern: u32) -> Self {
        Self(both!(a = self.0 => _mm256_cmpeq_epi8(a, _mm256_set1_epi32(pattern as i32))))
    }

    #[inline(always)]
    fn shuffle(self, pattern: [u8; 4]) -> Self {
        Self(both!(a = self.0 => _mm256_shuffle_epi8(a, must_cast([byte_picks(pattern); 2]))))
    }

    #[inline(always)]
    fn look_up(self, table: &[u8; 16]) -> Self {
        Self(both!(a = self.0 => _mm256_shuffle_epi8(must_cast([*table; 2]), a)))
    }

    #[inline(always)]
    fn gather<const N: usize>(self, table: &[u32; N]) -> Self {
        const { assert!(N.is_power_of_two()) };
        let [low, high] = (self & (N as u32 - 1)).0;
        let base = table.as_ptr().cast();
        // SAFETY: the mask keeps every index inside the table, and `self` proves that AVX2 is
        // present.
        Self(unsafe {
            [
                _mm256_i32gather_epi32::<4>(base, low),
                _mm256_i32gather_epi32::<4>(base, high),
            ]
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
        must_cast(both!(a = self.0 => _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(a)))
    }

    #[inline(always)]
    fn as_ints(self) -> I {
        I(must_cast(self.0))
    }

    #[inline(always)]
    fn round(self) -> I {
        I(both!(a = self.0 => _mm256_cvtps_epi32(a)))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(both!(a = self.0, b = factor.0, c = addend.0 => _mm256_fmadd_ps(a, b, c)))
    }

    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        Self(both!(a = self.0, bound = bound.0 => _mm256_max_ps(bound, a)))
    }

    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        Self(both!(a = self.0, bound = bound.0 => _mm256_min_ps(bound, a)))
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        avx2!({
            let eight = _mm256_add_ps(self.0[0], self.0[1]);
            let four = _mm_add_ps(
                _mm256_castps256_ps128(eight),
                _mm256_extractf128_ps::<1>(eight),
            );
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        })
    }

    #[inline(always)]
    fn largest(self) -> f32 {
        avx2!({
            let eight = _mm256_max_ps(self.0[0], self.0[1]);
            let four = _mm_max_ps(
                _mm256_castps256_ps128(eight),
                _mm256_extractf128_ps::<1>(eight),
            );
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        })
    }
}
