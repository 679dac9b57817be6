//! What the arithmetic needs to know about a weight type. Types of one shape share their panel kernels.

use crate::format::{Recipe, Zero};
use crate::simd::Dot;

/// Each halves the number of products that a 16-bit sum holds.
const CODE_BOUNDS: [u32; 5] = [16, 32, 64, 128, 256];

#[derive(Clone, Copy)]
pub struct Shape {
    /// Blocks have eight chunks of 32 values, with integer scales. Otherwise each chunk stands alone.
    pub large: bool,
    /// Scales in a chunk: 1 or 2.
    pub parts: usize,
    pub has_minimum: bool,
    /// An index into [`CODE_BOUNDS`].
    bound: usize,
    /// Codes too large for the instruction set go as two nibbles.
    pub planes: usize,
}

impl Shape {
    pub const fn of(recipe: &Recipe, chunks: usize, dot: Dot) -> Self {
        let mut bound = 0;
        while bound + 1 < CODE_BOUNDS.len()
            && (CODE_BOUNDS[bound] < recipe.max_code || !matches!(dot, Dot::Pairs))
        {
            bound += 1;
        }
        let flags = [chunks == 8, recipe.group == 16, matches!(recipe.zero, Zero::Minimum)];
        Self::numbered(8 * bound + 4 * flags[0] as usize + 2 * flags[1] as usize + flags[2] as usize, dot)
    }

    /// The reverse of [`Self::number`].
    pub const fn numbered(number: usize, dot: Dot) -> Self {
        let bound = number / 8;
        let planes = if matches!(dot, Dot::Pairs) && CODE_BOUNDS[bound] > 128 { 2 } else { 1 };
        Self { large: number & 4 > 0, parts: 1 + number / 2 % 2, has_minimum: number & 1 > 0, bound, planes }
    }

    /// Below 40.
    pub const fn number(self) -> usize {
        8 * self.bound + 4 * self.large as usize + 2 * (self.parts - 1) + self.has_minimum as usize
    }

    /// Of one plane.
    pub const fn max_code(self) -> u32 {
        if self.planes == 2 { 15 } else { CODE_BOUNDS[self.bound] }
    }

    /// For a small block with an offset, which is half of the bound: what makes that offset 128.
    pub const fn widening(self) -> u32 {
        if self.has_minimum { 1 } else { 256 / CODE_BOUNDS[self.bound] }
    }

    /// In a unit of a panel.
    pub const fn chunks(self) -> usize {
        if self.large { 8 } else { 1 }
    }

    // Where each part of a unit starts in a panel, after the codes.

    pub const fn scales(self) -> usize {
        self.chunks() * self.planes * 8
    }

    pub const fn min_scale(self) -> usize {
        self.scales() + if self.large { 1 } else { self.parts }
    }

    pub const fn sub_scales(self) -> usize {
        self.min_scale() + self.has_minimum as usize
    }

    pub const fn sum_factors(self) -> usize {
        self.sub_scales() + 8 * self.parts
    }

    /// What whole units with this many chunks take in a panel.
    pub const fn lines(self, chunks: usize) -> usize {
        chunks / self.chunks()
            * if self.large { self.sum_factors() + 4 * self.parts } else { self.sub_scales() }
    }
}
