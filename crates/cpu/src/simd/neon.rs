//! NEON with dotprod, and with or without i8mm. A vector is four registers.

#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Shl, Shr, Sub};

use bytemuck::must_cast;

use super::dot::{add_scaled, dot_by_quads};
use super::{Dot, DotOperands, Floats, Ints, LANES, Simd, byte_picks, unrolled};

#[derive(Clone, Copy)]
pub struct Neon<const I8MM: bool>(());

impl<const I8MM: bool> Neon<I8MM> {
    pub fn detect() -> Option<Self> {
        let present = is_aarch64_feature_detected!("dotprod")
            && (!I8MM || is_aarch64_feature_detected!("i8mm"));
        present.then_some(Self(()))
    }
}

#[derive(Clone, Copy)]
pub struct I([uint32x4_t; 4]);

#[derive(Clone, Copy)]
pub struct F([float32x4_t; 4]);

/// Calls functions that need the features, and take no pointer.
macro_rules! neon {
    ($call:expr) => {
        // SAFETY: only methods of `Neon`, `I` and `F` use this, and no value of those types exists
        // unless `Neon::detect` found the features. Only `Neon<true>` reaches i8mm.
        unsafe { $call }
    };
}

/// Evaluates the expression for each quarter of the named vectors. All are cast to the types that
/// it needs.
macro_rules! quarters {
    ($($name:ident = $vector:expr),+ => $call:expr) => {
        must_cast([
            { $(let $name = must_cast($vector[0]);)+ neon!($call) },
            { $(let $name = must_cast($vector[1]);)+ neon!($call) },
            { $(let $name = must_cast($vector[2]);)+ neon!($call) },
            { $(let $name = must_cast($vector[3]);)+ neon!($call) },
        ])
    };
}

macro_rules! operators {
    ($($vector:ident: $operator:ident $method:ident $intrinsic:ident,)*) => {$(
        impl $operator for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(quarters!(a = self.0, b = other.0 => $intrinsic(a, b)))
            }
        }
    )*};
}

operators! {
    I: Add add vaddq_u32,
    I: Mul mul vmulq_u32,
    I: BitOr bitor vorrq_u32,
    I: BitXor bitxor veorq_u32,
    F: Add add vaddq_f32,
    F: Sub sub vsubq_f32,
    F: Mul mul vmulq_f32,
    F: Div div vdivq_f32,
}

impl BitAnd<u32> for I {
    type Output = Self;

    #[inline(always)]
    fn bitand(self, mask: u32) -> Self {
        Self(quarters!(a = self.0 => vandq_u32(a, vdupq_n_u32(mask))))
    }
}

impl Shl<usize> for I {
    type Output = Self;

    #[inline(always)]
    fn shl(self, bits: usize) -> Self {
        Self(quarters!(a = self.0 => vshlq_u32(a, vdupq_n_s32(bits as i32))))
    }
}

impl Shr<usize> for I {
    type Output = Self;

    #[inline(always)]
    fn shr(self, bits: usize) -> Self {
        Self(quarters!(a = self.0 => vshlq_u32(a, vdupq_n_s32(-(bits as i32)))))
    }
}

/// Adds to each lane its four codes times quad `LANE` of the inputs. Stable Rust has no intrinsic
/// for it.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot<const LANE: usize>(
    mut sums: uint32x4_t,
    codes: int8x16_t,
    inputs: int8x16_t,
) -> uint32x4_t {
    // SAFETY: one instruction of the enabled feature, on registers alone.
    unsafe {
        asm!("sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[{3}]", inout(vreg) sums, in(vreg) codes, in(vreg) inputs,
            const LANE, options(pure, nomem, nostack, preserves_flags))
    };
    sums
}

/// Adds two tokens times two rows, over eight values. The first token's sums come first.
#[inline]
#[target_feature(enable = "i8mm")]
fn smmla(mut sums: uint32x4_t, tokens: int8x16_t, rows: int8x16_t) -> uint32x4_t {
    // SAFETY: as in `sdot`.
    unsafe {
        asm!("smmla {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sums, in(vreg) tokens, in(vreg) rows,
            options(pure, nomem, nostack, preserves_flags))
    };
    sums
}

#[inline(always)]
fn widen_f16(halves: uint16x4_t) -> float32x4_t {
    let floats;
    // SAFETY: one baseline instruction, on registers alone.
    unsafe {
        asm!("fcvtl {0:v}.4s, {1:v}.4h", out(vreg) floats, in(vreg) halves, options(pure, nomem, nostack))
    };
    floats
}

#[inline(always)]
fn narrow_to_f16(floats: float32x4_t) -> uint16x4_t {
    let halves;
    // SAFETY: as in `widen_f16`.
    unsafe {
        asm!("fcvtn {0:v}.4h, {1:v}.4s", out(vreg) halves, in(vreg) floats, options(pure, nomem, nostack))
    };
    halves
}

impl<const I8MM: bool> Neon<I8MM> {
    /// For arranged codes. Tokens go in twos, and an odd one out is its own partner.
    #[inline(always)]
    fn dot_by_matrices<const T: usize>(
        self,
        operands: DotOperands<impl Fn(usize) -> I, T>,
    ) -> [I; T] {
        type S = Neon<true>;
        let mut by_token = [self.int(0); T];
        let mut sums = [[self.int(0); 2]; T];
        unrolled!(octet in 4 => {
            if operands.quads.contains(&(2 * octet)) {
                let rows = [(operands.codes)(2 * octet), (operands.codes)(2 * octet + 1)];
                for (pair, sums) in sums.iter_mut().enumerate().take(T.div_ceil(2)) {
                    let [first, second] = [2 * pair, (2 * pair + 1).min(T - 1)];
                    let tokens: int8x16_t = must_cast([
                        operands.activations[first].as_chunks::<2>().0[octet],
                        operands.activations[second].as_chunks::<2>().0[octet],
                    ]);
                    for (sums, rows) in sums.iter_mut().zip(rows) {
                        *sums = I(quarters!(sum = sums.0, rows = rows.0 => smmla(sum, tokens, rows)));
                    }
                }
            }
        });
        for (token, out) in by_token.iter_mut().enumerate() {
            let [low, high] = sums[token / 2];
            *out = I(if token % 2 == 0 {
                quarters!(a = low.0, b = high.0 => vzip1q_u64(a, b))
            } else {
                quarters!(a = low.0, b = high.0 => vzip2q_u64(a, b))
            });
        }
        by_token
    }
}

impl<const I8MM: bool> Simd for Neon<I8MM> {
    type I = I;
    type F = F;

    const DOT: Dot = Dot::SignedQuads;

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        fn with_dotprod<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[target_feature(enable = "dotprod,i8mm")]
        fn with_i8mm<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        if I8MM {
            neon!(with_i8mm(body))
        } else {
            neon!(with_dotprod(body))
        }
    }

    #[inline(always)]
    fn int(self, value: u32) -> I {
        I([neon!(vdupq_n_u32(value)); 4])
    }

    #[inline(always)]
    fn load_ints(self, bytes: &[u8; 4 * LANES]) -> I {
        I(must_cast(*bytes))
    }

    #[inline(always)]
    fn load_u16(self, bytes: &[u8; 2 * LANES]) -> I {
        let parts: [uint16x4_t; 4] = must_cast(*bytes);
        I(quarters!(part = parts => vmovl_u16(part)))
    }

    #[inline(always)]
    fn load_u8(self, bytes: &[u8; LANES]) -> I {
        let bytes: uint8x16_t = must_cast(*bytes);
        self.load_u16(&must_cast(neon!([
            vmovl_u8(vget_low_u8(bytes)),
            vmovl_high_u8(bytes)
        ])))
    }

    #[inline(always)]
    fn load_i8(self, bytes: &[u8; LANES]) -> I {
        let bytes: int8x16_t = must_cast(*bytes);
        let parts: [int16x4_t; 4] =
            must_cast(neon!([vmovl_s8(vget_low_s8(bytes)), vmovl_high_s8(bytes)]));
        I(quarters!(part = parts => vmovl_s16(part)))
    }

    #[inline(always)]
    fn float(self, value: f32) -> F {
        F([neon!(vdupq_n_f32(value)); 4])
    }

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> F {
        F(must_cast(*values))
    }

    #[inline(always)]
    fn load_f16(self, bytes: &[u8; 2 * LANES]) -> F {
        let [a, b, c, d]: [uint16x4_t; 4] = must_cast(*bytes);
        F([widen_f16(a), widen_f16(b), widen_f16(c), widen_f16(d)])
    }

    /// With i8mm, a register holds both quads of two rows.
    #[inline(always)]
    fn arrange(self, [first, second]: [I; 2]) -> [I; 2] {
        if !I8MM {
            return [first, second];
        }
        [
            I(quarters!(a = first.0, b = second.0 => vzip1q_u32(a, b))),
            I(quarters!(a = first.0, b = second.0 => vzip2q_u32(a, b))),
        ]
    }

    #[inline(always)]
    fn dot<const G: usize, const T: usize>(
        self,
        operands: DotOperands<impl Fn(usize, usize) -> I, T>,
        scales: Option<[I; G]>,
        totals: &mut [[I; T]; G],
    ) {
        if I8MM && operands.arranged {
            let mut sums = [[self.int(0); T]; G];
            for (group, sums) in sums.iter_mut().enumerate() {
                *sums = self.dot_by_matrices(operands.of_group(group));
            }
            return add_scaled(sums, scales, totals);
        }
        let sums = dot_by_quads(
            self,
            operands,
            #[inline(always)]
            |sum, codes, inputs, quad| {
                let inputs: int8x16_t = must_cast(inputs.as_chunks::<4>().0[quad / 4]);
                I(match quad % 4 {
                    0 => quarters!(sum = sum.0, codes = codes.0 => sdot::<0>(sum, codes, inputs)),
                    1 => quarters!(sum = sum.0, codes = codes.0 => sdot::<1>(sum, codes, inputs)),
                    2 => quarters!(sum = sum.0, codes = codes.0 => sdot::<2>(sum, codes, inputs)),
                    _ => quarters!(sum = sum.0, codes = codes.0 => sdot::<3>(sum, codes, inputs)),
                })
            },
        );
        add_scaled(sums, scales, totals);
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
        let [a, b, c, d]: [uint16x8_t; 4] = must_cast(self.0);
        must_cast(neon!(vuzp1q_u8(
            must_cast(vuzp1q_u16(a, b)),
            must_cast(vuzp1q_u16(c, d))
        )))
    }

    #[inline(always)]
    fn as_floats(self) -> F {
        F(must_cast(self.0))
    }

    #[inline(always)]
    fn to_floats(self) -> F {
        F(quarters!(a = self.0 => vcvtq_f32_s32(a)))
    }

    #[inline(always)]
    fn max_unsigned(self, other: Self) -> Self {
        Self(quarters!(a = self.0, b = other.0 => vmaxq_u32(a, b)))
    }

    #[inline(always)]
    fn largest_unsigned(self) -> u32 {
        let [a, b, c, d] = self.0;
        neon!(vmaxvq_u32(vmaxq_u32(vmaxq_u32(a, b), vmaxq_u32(c, d))))
    }

    #[inline(always)]
    fn sum(self) -> i32 {
        let [a, b, c, d] = self.0;
        neon!(vaddvq_u32(vaddq_u32(vaddq_u32(a, b), vaddq_u32(c, d))) as i32)
    }

    #[inline(always)]
    fn add_halves(self, addend: i16) -> Self {
        Self(quarters!(a = self.0 => vaddq_s16(a, vdupq_n_s16(addend))))
    }

    #[inline(always)]
    fn mul_halves(self, factor: i16) -> Self {
        Self(quarters!(a = self.0 => vmulq_n_s16(a, factor)))
    }

    #[inline(always)]
    fn dot_halves(self, other: Self) -> Self {
        Self(quarters!(a = self.0, b = other.0 => {
            vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b))
        }))
    }

    #[inline(always)]
    fn equal_bytes(self, pattern: u32) -> Self {
        Self(quarters!(a = self.0 => vceqq_u8(a, must_cast([pattern; 4]))))
    }

    #[inline(always)]
    fn shuffle(self, pattern: [u8; 4]) -> Self {
        Self(quarters!(a = self.0 => vqtbl1q_u8(a, must_cast(byte_picks(pattern)))))
    }

    #[inline(always)]
    fn look_up(self, table: &[u8; 16]) -> Self {
        Self(quarters!(a = self.0 => vqtbl1q_u8(must_cast(*table), a)))
    }

    #[inline(always)]
    fn gather<const N: usize>(self, table: &[u32; N]) -> Self {
        let mut lanes: [u32; LANES] = must_cast(self.0);
        for lane in &mut lanes {
            *lane = table[*lane as usize % N];
        }
        Self(must_cast(lanes))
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
        must_cast(self.0.map(narrow_to_f16))
    }

    #[inline(always)]
    fn as_ints(self) -> I {
        I(must_cast(self.0))
    }

    #[inline(always)]
    fn round(self) -> I {
        I(quarters!(a = self.0 => vcvtnq_s32_f32(a)))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(quarters!(a = self.0, b = factor.0, c = addend.0 => vfmaq_f32(c, a, b)))
    }

    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        Self(quarters!(a = self.0, b = bound.0 => vmaxq_f32(a, b)))
    }

    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        Self(quarters!(a = self.0, b = bound.0 => vminq_f32(a, b)))
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        let [a, b, c, d] = self.0;
        neon!(vaddvq_f32(vaddq_f32(vaddq_f32(a, b), vaddq_f32(c, d))))
    }

    #[inline(always)]
    fn largest(self) -> f32 {
        let [a, b, c, d] = self.0;
        neon!(vmaxvq_f32(vmaxq_f32(vmaxq_f32(a, b), vmaxq_f32(c, d))))
    }
}
