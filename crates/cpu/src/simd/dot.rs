//! The byte dot products of the integer tile, which differ most between instruction sets.

use std::ops::Range;

use super::{Ints, Simd, inlined, unrolled};

/// How an instruction set multiplies bytes.
#[derive(Clone, Copy)]
pub enum Dot {
    /// AVX2: unsigned codes up to 128, summed in pairs to 16 bits, which larger codes could
    /// saturate. A scale is one i16, twice.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    Pairs,
    /// VNNI: any unsigned codes, summed in fours to 32 bits. A scale is an i32.
    UnsignedQuads,
    /// NEON: the same, with signed codes.
    #[cfg_attr(not(target_arch = "aarch64"), allow(dead_code))]
    SignedQuads,
}

/// The weight codes of some row groups, and the activation codes of `T` tokens, for one chunk.
pub struct DotOperands<'a, C, const T: usize> {
    /// All of `0..8`, or one half.
    pub quads: Range<usize>,
    /// For a group and a quad, gives the four codes in each lane.
    pub codes: C,
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    pub max_code: u32,
    /// Whether the codes went through [`Simd::arrange`].
    #[cfg_attr(not(target_arch = "aarch64"), allow(dead_code))]
    pub arranged: bool,
    /// Within ±127.
    pub activations: [&'a [[i8; 4]; 8]; T],
}

impl<'a, I, C: Fn(usize, usize) -> I, const T: usize> DotOperands<'a, C, T> {
    /// The operands of one group, whose codes are given by quad alone.
    #[inline(always)]
    pub fn of_group(&self, group: usize) -> DotOperands<'a, impl Fn(usize) -> I, T> {
        let Self {
            max_code,
            arranged,
            activations,
            ..
        } = *self;
        let codes = inlined(
            #[inline(always)]
            move |quad| (self.codes)(group, quad),
        );
        DotOperands {
            quads: self.quads.clone(),
            codes,
            max_code,
            arranged,
            activations,
        }
    }
}

/// The sums of [`Simd::dot`], given a way to add one quad of a token's products to each lane.
///
/// Row groups are innermost so that they share each broadcast, which would otherwise keep the load
/// ports as busy as the multipliers.
#[inline(always)]
pub fn dot_by_quads<S: Simd, const G: usize, const T: usize>(
    s: S,
    operands: DotOperands<impl Fn(usize, usize) -> S::I, T>,
    add_quad: impl Fn(S::I, S::I, &[[i8; 4]; 8], usize) -> S::I,
) -> [[S::I; T]; G] {
    let mut sums = [[s.int(0); T]; G];
    unrolled!(quad in 8 => {
        if operands.quads.contains(&quad) {
            let mut codes = [s.int(0); G];
            unrolled!(group in G => { codes[group] = (operands.codes)(group, quad) });
            for (token, activations) in operands.activations.into_iter().enumerate() {
                for (sums, codes) in sums.iter_mut().zip(codes) {
                    sums[token] = add_quad(sums[token], codes, activations, quad);
                }
            }
        }
    });
    sums
}

/// Adds each of `sums`, times its group's scale if there is one, to its total.
#[inline(always)]
pub fn add_scaled<I: Ints, const G: usize, const T: usize>(
    sums: [[I; T]; G],
    scales: Option<[I; G]>,
    totals: &mut [[I; T]; G],
) {
    for group in 0..G {
        for (total, sum) in totals[group].iter_mut().zip(sums[group]) {
            *total = match scales {
                Some(scales) => *total + sum * scales[group],
                None => *total + sum,
            };
        }
    }
}
