//! The properties of a weight type that the integer tile depends on, and the offsets of the [panel
//! layout](super::panel) that follow from them. Types of one shape share their panel kernels.

use crate::format::{Encoding, ZeroPoint};
use crate::simd::Dot;

/// Upper bounds on a type's codes, which only [`Dot::Pairs`] tells apart. A quad adds at most
/// `2 × 127 × bound` to a 16-bit sum, so a sum holds 8, 4, 2 or 1 quads for the first four bounds.
/// With the last, even one quad could saturate, so the codes are split into two planes.
const CODE_BOUNDS: [u32; 5] = [16, 32, 64, 128, 256];

#[derive(Clone, Copy)]
pub struct BlockShape {
    /// Whether a block has eight chunks, with integer sub-block scales under one float scale.
    /// Otherwise each chunk has float scales.
    pub large: bool,
    /// Sub-blocks in a chunk: 1 or 2.
    pub parts: usize,
    pub has_minimum: bool,
    /// An index into [`CODE_BOUNDS`].
    bound: usize,
    /// 2 if the low and the high nibbles of the codes are multiplied separately, else 1.
    pub planes: usize,
}

impl BlockShape {
    pub const fn of(encoding: &Encoding, chunks: usize, dot: Dot) -> Self {
        let mut bound = 0;
        while bound + 1 < CODE_BOUNDS.len()
            && (CODE_BOUNDS[bound] < encoding.max_code || !matches!(dot, Dot::Pairs))
        {
            bound += 1;
        }
        let flags = [
            chunks == 8,
            encoding.sub_block == 16,
            matches!(encoding.zero_point, ZeroPoint::Minimum),
        ];
        Self::numbered(
            8 * bound + 4 * flags[0] as usize + 2 * flags[1] as usize + flags[2] as usize,
            dot,
        )
    }

    /// The reverse of [`Self::number`].
    pub const fn numbered(number: usize, dot: Dot) -> Self {
        let bound = number / 8;
        let planes = if matches!(dot, Dot::Pairs) && CODE_BOUNDS[bound] > 128 {
            2
        } else {
            1
        };
        Self {
            large: number & 4 > 0,
            parts: 1 + number / 2 % 2,
            has_minimum: number & 1 > 0,
            bound,
            planes,
        }
    }

    /// The shape as an integer, since a struct cannot be a const generic argument. The bound takes
    /// 5 values above three flag bits, so it is below 40.
    pub const fn number(self) -> usize {
        8 * self.bound + 4 * self.large as usize + 2 * (self.parts - 1) + self.has_minimum as usize
    }

    /// A bound on the codes of one plane.
    pub const fn max_code(self) -> u32 {
        if self.planes == 2 {
            15
        } else {
            CODE_BOUNDS[self.bound]
        }
    }

    /// The factor by which [`Dot::Pairs`] multiplies a small block's sums to take its offset to
    /// 128. The offset is half the bound, so this is `128 / (bound / 2)`.
    pub const fn widening(self) -> u32 {
        if self.has_minimum {
            1
        } else {
            256 / CODE_BOUNDS[self.bound]
        }
    }

    /// Chunks in one unit of a panel.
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

    /// The lines that this many chunks take in a panel. `chunks` is a whole number of units.
    pub const fn lines(self, chunks: usize) -> usize {
        chunks / self.chunks()
            * if self.large {
                self.sum_factors() + 4 * self.parts
            } else {
                self.sub_scales()
            }
    }
}
