//! The inner tile, which is all that instruction sets do differently.

use std::ops::Range;

use super::{Simd, inlined, unrolled};

/// How an instruction set multiplies bytes.
#[derive(Clone, Copy)]
pub enum Dot {
    /// Unsigned codes up to 128, summed in pairs to 16 bits. A scale is one i16, twice.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    Pairs,
    /// Any unsigned codes, summed in fours to 32 bits. A scale is an i32.
    UnsignedQuads,
    /// The same, with signed codes.
    #[cfg_attr(not(target_arch = "aarch64"), allow(dead_code))]
    SignedQuads,
}

/// Codes of sixteen rows, and the activations of `T` tokens that they meet.
pub struct Terms<'a, C, const T: usize> {
    /// All of `0..8`, or one half.
    pub quads: Range<usize>,
    /// Gives a quad's four codes in each lane.
    pub codes: C,
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    pub max_code: u32,
    /// Whether the codes went through [`Simd::arrange`].
    #[cfg_attr(not(target_arch = "aarch64"), allow(dead_code))]
    pub arranged: bool,
    /// Within ±127.
    pub activations: [&'a [[i8; 4]; 8]; T],
}

impl<'a, C, const T: usize> Terms<'a, C, T> {
    #[inline(always)]
    pub fn with_codes<D>(&self, codes: D) -> Terms<'a, D, T> {
        let Self { max_code, arranged, activations, .. } = *self;
        Terms { quads: self.quads.clone(), codes, max_code, arranged, activations }
    }
}

/// [`Simd::dot_groups`], where the groups share nothing.
#[inline(always)]
pub fn dot_each_group<S: Simd, const G: usize, const T: usize>(
    s: S,
    terms: Terms<impl Fn(usize, usize) -> S::I, T>,
    scales: Option<[S::I; G]>,
    totals: &mut [[S::I; T]; G],
) {
    unrolled!(group in G => {
        let codes = inlined(#[inline(always)] |quad| (terms.codes)(group, quad));
        s.dot(terms.with_codes(codes), scales.map(|scales| scales[group]), &mut totals[group]);
    });
}

/// [`Simd::dot`], given a way to add one quad of a token's products to each lane.
#[inline(always)]
pub fn dot_by_quads<S: Simd, const T: usize>(
    s: S,
    terms: Terms<impl Fn(usize) -> S::I, T>,
    add_quad: impl Fn(S::I, S::I, &[[i8; 4]; 8], usize) -> S::I,
) -> [S::I; T] {
    let mut sums = [s.int(0); T];
    unrolled!(quad in 8 => {
        if terms.quads.contains(&quad) {
            let codes = (terms.codes)(quad);
            for (sum, activations) in sums.iter_mut().zip(terms.activations) {
                *sum = add_quad(*sum, codes, activations, quad);
            }
        }
    });
    sums
}

/// Adds each of `sums`, times the scale if there is one, to its total.
#[inline(always)]
pub fn add_scaled<I: super::Ints, const T: usize>(sums: [I; T], scale: Option<I>, totals: &mut [I; T]) {
    for (total, sum) in totals.iter_mut().zip(sums) {
        *total = match scale {
            Some(scale) => *total + sum * scale,
            None => *total + sum,
        };
    }
}
