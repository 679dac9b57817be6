//! Quantised weights times int8 activations.
//!
//! One token reads the packed blocks directly. For more, a stretch of sixteen rows is unpacked once into a
//! panel that stays in L1 while the tokens stream past. Both feed the same arithmetic with the same numbers.

use std::marker::PhantomData;

use bytemuck::must_cast;

use super::activations::{Chunk, LargeBlock, SmallBlock};
use super::matmul::{Entry, STRIP, Strip};
use crate::format::{Block, Format, Zero};
use crate::simd::{Floats, Ints, LANES, Line, Simd, ZERO, each, unrolled};

/// 20 KB, which leaves room in a 32 KB L1 for the activations.
pub const PANEL_LINES: usize = 320;

/// How far ahead of its reads a kernel asks for weights.
const PREFETCH_BYTES: usize = 2048;

/// What follows from a format and an instruction set.
struct Sizes<S, F>(PhantomData<(S, F)>);

impl<S: Simd, F: Format> Sizes<S, F> {
    const BYTES: usize = F::TYPE.block_bytes() * LANES;
    const CHUNKS: usize = F::TYPE.block_values() / 32;
    const LARGE: bool = Self::CHUNKS == 8;
    const GROUPS_IN_CHUNK: usize = 32 / F::RECIPE.group;
    const GROUPS: usize = Self::CHUNKS * Self::GROUPS_IN_CHUNK;
    /// Codes too large for the instruction set go as two nibbles.
    const PLANES: usize = if F::RECIPE.max_code > S::MAX_CODE { 2 } else { 1 };
    const MAX_CODE: u32 = if Self::PLANES == 2 { 15 } else { F::RECIPE.max_code };
    const HAS_MINIMUM: bool = matches!(F::RECIPE.zero, Zero::Minimum);

    // Where each part of a block starts in a panel, after the codes.
    const SCALES: usize = Self::CHUNKS * Self::PLANES * 8;
    const MIN_SCALE: usize = Self::SCALES + if Self::LARGE { 1 } else { Self::GROUPS };
    const SUB_SCALES: usize = Self::MIN_SCALE + Self::HAS_MINIMUM as usize;
    const SUM_FACTORS: usize = Self::SUB_SCALES + Self::GROUPS;
    const LINES: usize = if Self::LARGE { Self::SUM_FACTORS + Self::GROUPS / 2 } else { Self::SUB_SCALES };
}

/// One block of sixteen rows, ready to multiply.
trait Unpacked<S: Simd>: Copy {
    /// Whether the methods are only fast with constant arguments.
    const UNROLL: bool;

    fn codes(self, chunk: usize, plane: usize, quad: usize) -> S::I;
    fn scale(self, group: usize) -> S::F;
    fn min_scale(self) -> S::F;
    /// In both halves of each lane.
    fn sub_scale(self, group: usize) -> S::I;
    /// What the activation sums of groups `2 * pair` and the next are multiplied by.
    fn sum_factors(self, pair: usize) -> S::I;
    fn prefetch(self, _chunk: usize) {}
}

struct Packed<'a, S, F>(Block<'a, S>, PhantomData<F>);

struct InPanel<'a, S, F>(S, &'a [Line], PhantomData<F>);

macro_rules! copy_whatever_the_format {
    ($($name:ident)*) => {$(
        impl<S: Copy, F> Copy for $name<'_, S, F> {}

        impl<S: Copy, F> Clone for $name<'_, S, F> {
            fn clone(&self) -> Self {
                *self
            }
        }
    )*};
}
copy_whatever_the_format!(Packed InPanel);

impl<'a, S: Simd, F: Format> Packed<'a, S, F> {
    #[inline(always)]
    fn at(s: S, bytes: &'a [u8], index: usize) -> Self {
        let size = Sizes::<S, F>::BYTES;
        Self(Block { s, bytes: &bytes[index * size..][..size] }, PhantomData)
    }

    /// Two bytes of a word of scales, as 16-bit numbers.
    #[inline(always)]
    fn widen(word: S::I, first: usize, second: usize) -> S::I {
        word.shuffle([first as u8 % 4, ZERO, second as u8 % 4, ZERO]).add_halves(-F::RECIPE.sub_scale_offset)
    }
}

impl<S: Simd, F: Format> Unpacked<S> for Packed<'_, S, F> {
    const UNROLL: bool = true;

    #[inline(always)]
    fn codes(self, chunk: usize, plane: usize, quad: usize) -> S::I {
        let codes = F::codes(self.0, chunk, quad);
        if Sizes::<S, F>::PLANES == 1 { codes } else { (codes >> (4 * plane)) & 0x0f0f_0f0f }
    }

    #[inline(always)]
    fn scale(self, group: usize) -> S::F {
        F::scale(self.0, group)
    }

    #[inline(always)]
    fn min_scale(self) -> S::F {
        F::min_scale(self.0)
    }

    #[inline(always)]
    fn sub_scale(self, group: usize) -> S::I {
        Self::widen(F::sub_scales(self.0, group / 4), group, group)
    }

    #[inline(always)]
    fn sum_factors(self, pair: usize) -> S::I {
        match F::RECIPE.zero {
            Zero::Minimum => Self::widen(F::sub_mins(self.0, pair / 2), 2 * pair, 2 * pair + 1),
            Zero::Offset(offset) => {
                Self::widen(F::sub_scales(self.0, pair / 2), 2 * pair, 2 * pair + 1).mul_halves(-offset)
            }
        }
    }

    #[inline(always)]
    fn prefetch(self, chunk: usize) {
        let share = Sizes::<S, F>::BYTES / Sizes::<S, F>::CHUNKS;
        for line in 0..share.div_ceil(64) {
            self.0.s.prefetch(self.0.bytes.as_ptr().wrapping_add(PREFETCH_BYTES + chunk * share + 64 * line));
        }
    }
}

impl<S: Simd, F: Format> InPanel<'_, S, F> {
    #[inline(always)]
    fn line(self, index: usize) -> S::I {
        self.0.load_ints(&self.1[index].0)
    }
}

impl<S: Simd, F: Format> Unpacked<S> for InPanel<'_, S, F> {
    const UNROLL: bool = false;

    #[inline(always)]
    fn codes(self, chunk: usize, plane: usize, quad: usize) -> S::I {
        self.line((chunk * Sizes::<S, F>::PLANES + plane) * 8 + quad)
    }

    #[inline(always)]
    fn scale(self, group: usize) -> S::F {
        self.line(Sizes::<S, F>::SCALES + group).as_floats()
    }

    #[inline(always)]
    fn min_scale(self) -> S::F {
        self.line(Sizes::<S, F>::MIN_SCALE).as_floats()
    }

    #[inline(always)]
    fn sub_scale(self, group: usize) -> S::I {
        self.line(Sizes::<S, F>::SUB_SCALES + group)
    }

    #[inline(always)]
    fn sum_factors(self, pair: usize) -> S::I {
        self.line(Sizes::<S, F>::SUM_FACTORS + pair)
    }
}

/// `for $chunk in 0..CHUNKS`, written out if the block needs it.
macro_rules! each_chunk {
    ($chunk:ident => $body:block) => {
        if const { B::UNROLL } {
            unrolled!($chunk in Sizes::<S, F>::CHUNKS => $body)
        } else {
            for $chunk in 0..Sizes::<S, F>::CHUNKS $body
        }
    };
}

/// Adds the integer products of one half or the whole of a chunk.
#[inline(always)]
fn dot_group<S: Simd, F: Format, B: Unpacked<S>, const T: usize>(
    s: S,
    block: B,
    (chunk, part): (usize, usize),
    activations: [&Chunk; T],
    scale: S::I,
    totals: &mut [S::I; T],
) {
    let quads = F::RECIPE.group / 4;
    unrolled!(plane in Sizes::<S, F>::PLANES, at most 2 => {
        s.dot(
            part * quads..(part + 1) * quads,
            #[inline(always)]
            |quad| block.codes(chunk, plane, quad),
            Sizes::<S, F>::MAX_CODE,
            activations,
            scale.mul_halves(1 << (4 * plane)),
            totals,
        );
    });
}

#[inline(always)]
fn add_large_block<S: Simd, F: Format, B: Unpacked<S>, const T: usize>(
    s: S,
    block: B,
    inputs: [&LargeBlock; T],
    sums: &mut [S::F; T],
) {
    let mut totals = [s.int(0); T];
    each_chunk!(chunk => {
        block.prefetch(chunk);
        unrolled!(part in Sizes::<S, F>::GROUPS_IN_CHUNK, at most 2 => {
            let scale = block.sub_scale(chunk * Sizes::<S, F>::GROUPS_IN_CHUNK + part);
            dot_group::<S, F, B, T>(s, block, (chunk, part), each(inputs, |x| &x.codes[chunk]), scale, &mut totals);
        });
    });
    for token in 0..T {
        let input = inputs[token];
        let mut correction = s.int(0);
        unrolled!(pair in Sizes::<S, F>::GROUPS / 2 => {
            let pair_sums = if F::RECIPE.group == 16 { &input.sums_of_16[..] } else { &input.sums_of_32[..] };
            correction = correction + block.sum_factors(pair).dot_halves(s.int(must_cast(pair_sums[pair])));
        });
        let product = if Sizes::<S, F>::HAS_MINIMUM {
            correction.to_floats().mul_add(block.min_scale(), totals[token].to_floats() * block.scale(0))
        } else {
            (totals[token] + correction).to_floats() * block.scale(0)
        };
        sums[token] = product.mul_add(s.float(input.scale), sums[token]);
    }
}

#[inline(always)]
fn add_small_block<S: Simd, F: Format, B: Unpacked<S>, const T: usize>(
    s: S,
    block: B,
    inputs: [&[SmallBlock]; T],
    sums: &mut [S::F; T],
) {
    each_chunk!(chunk => {
        block.prefetch(chunk);
        let inputs = each(inputs, |blocks| &blocks[chunk]);
        unrolled!(part in Sizes::<S, F>::GROUPS_IN_CHUNK, at most 2 => {
            let mut totals = [s.int(0); T];
            dot_group::<S, F, B, T>(s, block, (chunk, part), each(inputs, |x| &x.codes), s.int(0x0001_0001), &mut totals);
            let scale = block.scale(chunk * Sizes::<S, F>::GROUPS_IN_CHUNK + part);
            // Which of the two activation sums belong to this group.
            let own = s.int(if F::RECIPE.group == 32 { 0x0001_0001 } else { 1 << (16 * part) });
            for token in 0..T {
                let input_sums = s.int(must_cast(inputs[token].sums));
                let product = match F::RECIPE.zero {
                    Zero::Offset(offset) => {
                        (totals[token] + input_sums.dot_halves(own.mul_halves(-offset))).to_floats() * scale
                    }
                    Zero::Minimum => {
                        let input_sum = input_sums.dot_halves(own).to_floats();
                        input_sum.mul_add(block.min_scale(), totals[token].to_floats() * scale)
                    }
                };
                sums[token] = product.mul_add(s.float(inputs[token].scale), sums[token]);
            }
        });
    });
}

/// A run of blocks along the rows of one group.
#[derive(Clone, Copy)]
struct Stretch {
    group: usize,
    first: usize,
    count: usize,
}

/// Carries the sums of `T` entries, from `first_entry` on, across a stretch.
#[inline(always)]
fn tile<S: Simd, F: Format, B: Unpacked<S>, const T: usize>(
    s: S,
    strip: &mut Strip,
    first_entry: usize,
    stretch: Stretch,
    block_at: impl Fn(usize) -> B,
) {
    let entries: &[Entry; T] = strip.entries[first_entry..].first_chunk().expect("the tile has its entries");
    let rows =
        each(*entries, |entry| entry.input as usize * (strip.cols / F::TYPE.block_values()) + stretch.first);
    let stored = &mut strip.sums[first_entry..][..T];
    let mut sums = [s.float(0.0); T];
    if stretch.first > 0 {
        for token in 0..T {
            sums[token] = s.load(&stored[token][stretch.group]);
        }
    }
    if const { Sizes::<S, F>::LARGE } {
        let inputs = each(rows, |row| &strip.inputs.large[row..][..stretch.count]);
        for index in 0..stretch.count {
            add_large_block::<S, F, B, T>(s, block_at(index), each(inputs, |row| &row[index]), &mut sums);
        }
    } else {
        let chunks = Sizes::<S, F>::CHUNKS;
        let inputs = each(rows, |row| &strip.inputs.small[row * chunks..][..stretch.count * chunks]);
        for index in 0..stretch.count {
            let inputs = each(inputs, |row| &row[index * chunks..][..chunks]);
            add_small_block::<S, F, B, T>(s, block_at(index), inputs, &mut sums);
        }
    }
    for token in 0..T {
        stored[token][stretch.group] = sums[token].to_array();
    }
}

#[inline(never)]
fn direct_tile<S: Simd, F: Format>(s: S, strip: &mut Strip, packed: &[u8], stretch: Stretch) {
    s.run(
        #[inline(always)]
        || {
            tile::<S, F, _, 1>(
                s,
                strip,
                0,
                stretch,
                #[inline(always)]
                |index| Packed::<S, F>::at(s, packed, index),
            )
        },
    )
}

/// Runs tiles of `T` entries from `next` on, for as long as that many are left.
#[inline(never)]
fn panel_tiles<S: Simd, F: Format, const T: usize>(
    s: S,
    strip: &mut Strip,
    panel: &[Line],
    stretch: Stretch,
    next: &mut usize,
) {
    s.run(
        #[inline(always)]
        || {
            let lines = Sizes::<S, F>::LINES;
            while *next + T <= strip.entries.len() {
                tile::<S, F, _, T>(
                    s,
                    strip,
                    *next,
                    stretch,
                    #[inline(always)]
                    |index| InPanel::<S, F>(s, &panel[index * lines..][..lines], PhantomData),
                );
                *next += T;
            }
        },
    )
}

#[inline(never)]
fn fill_panel<S: Simd, F: Format>(s: S, packed: &[u8], panel: &mut [Line]) {
    s.run(
        #[inline(always)]
        || {
            for (index, lines) in panel.chunks_exact_mut(Sizes::<S, F>::LINES).enumerate() {
                unpack_block::<S, F>(Packed::at(s, packed, index), lines);
            }
        },
    )
}

#[inline(always)]
fn unpack_block<S: Simd, F: Format>(block: Packed<S, F>, lines: &mut [Line]) {
    unrolled!(chunk in Sizes::<S, F>::CHUNKS => {
        block.prefetch(chunk);
        // All of a chunk is read before any is written, so that its quads can share their work.
        let mut codes = [[block.0.s.int(0); 8]; 2];
        unrolled!(plane in Sizes::<S, F>::PLANES, at most 2 => {
            unrolled!(quad in 8 => { codes[plane][quad] = block.codes(chunk, plane, quad) });
        });
        unrolled!(plane in Sizes::<S, F>::PLANES, at most 2 => {
            let first = (chunk * Sizes::<S, F>::PLANES + plane) * 8;
            unrolled!(quad in 8 => { lines[first + quad].0 = codes[plane][quad].to_bytes() });
        });
    });
    unrolled!(group in Sizes::<S, F>::MIN_SCALE - Sizes::<S, F>::SCALES => {
        lines[Sizes::<S, F>::SCALES + group].0 = block.scale(group).as_ints().to_bytes();
    });
    if const { Sizes::<S, F>::HAS_MINIMUM } {
        lines[Sizes::<S, F>::MIN_SCALE].0 = block.min_scale().as_ints().to_bytes();
    }
    if const { Sizes::<S, F>::LARGE } {
        unrolled!(pair in Sizes::<S, F>::GROUPS / 2 => {
            let parts = [block.sub_scale(2 * pair), block.sub_scale(2 * pair + 1), block.sum_factors(pair)];
            lines[Sizes::<S, F>::SUB_SCALES + 2 * pair].0 = parts[0].to_bytes();
            lines[Sizes::<S, F>::SUB_SCALES + 2 * pair + 1].0 = parts[1].to_bytes();
            lines[Sizes::<S, F>::SUM_FACTORS + pair].0 = parts[2].to_bytes();
        });
    }
}

pub fn multiply<S: Simd, F: Format>(s: S, strip: &mut Strip, weights: &[u8], panel: &mut [Line]) {
    let blocks = strip.cols / F::TYPE.block_values();
    let groups = weights.chunks_exact(blocks * Sizes::<S, F>::BYTES).take(STRIP).enumerate();
    if strip.entries.len() == 1 {
        for (group, packed) in groups {
            direct_tile::<S, F>(s, strip, packed, Stretch { group, first: 0, count: blocks });
        }
        return;
    }
    let per_panel = blocks.div_ceil(blocks.div_ceil(PANEL_LINES / Sizes::<S, F>::LINES));
    for first in (0..blocks).step_by(per_panel) {
        let count = per_panel.min(blocks - first);
        let panel = &mut panel[..count * Sizes::<S, F>::LINES];
        for (group, packed) in groups.clone() {
            fill_panel::<S, F>(s, &packed[first * Sizes::<S, F>::BYTES..], panel);
            let (stretch, mut next) = (Stretch { group, first, count }, 0);
            panel_tiles::<S, F, 4>(s, strip, panel, stretch, &mut next);
            panel_tiles::<S, F, 2>(s, strip, panel, stretch, &mut next);
            panel_tiles::<S, F, 1>(s, strip, panel, stretch, &mut next);
        }
    }
}
