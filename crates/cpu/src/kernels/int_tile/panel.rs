//! Blocks that are unpacked once, for many tokens.

use std::array;

use super::packed::Packed;
use super::read_ahead::ReadAhead;
use super::shape::Shape;
use super::tile::{Stretch, Unpacked, tile};
use crate::format::Format;
use crate::kernels::matmul::Strip;
use crate::layout::Groups;
use crate::simd::{Floats, Ints, Line, Simd, each, unrolled};

/// A unit of a panel whose shape has this [number](Shape::number).
#[derive(Clone, Copy)]
struct InPanel<'a, S, const SHAPE: usize> {
    s: S,
    lines: &'a [Line],
    ahead: &'a ReadAhead,
}

impl<S: Simd, const SHAPE: usize> InPanel<'_, S, SHAPE> {
    #[inline(always)]
    fn line(self, index: usize) -> S::I {
        self.s.load_ints(&self.lines[index].0)
    }
}

impl<S: Simd, const SHAPE: usize> Unpacked<S> for InPanel<'_, S, SHAPE> {
    const SHAPE: Shape = Shape::numbered(SHAPE, S::DOT);
    const CHUNKS: usize = Self::SHAPE.chunks();
    const IN_PANEL: bool = true;

    #[inline(always)]
    fn codes(self, chunk: usize, plane: usize, quad: usize) -> S::I {
        self.line((chunk * Self::SHAPE.planes + plane) * 8 + quad)
    }

    #[inline(always)]
    fn scale(self, group: usize) -> S::F {
        self.line(const { Self::SHAPE.scales() } + group).as_floats()
    }

    #[inline(always)]
    fn min_scale(self) -> S::F {
        self.line(const { Self::SHAPE.min_scale() }).as_floats()
    }

    #[inline(always)]
    fn sub_scale(self, group: usize) -> S::I {
        self.line(const { Self::SHAPE.sub_scales() } + group)
    }

    #[inline(always)]
    fn sum_factors(self, pair: usize) -> S::I {
        self.line(const { Self::SHAPE.sum_factors() } + pair)
    }

    #[inline(always)]
    fn read_ahead(self, _chunk: usize) {
        self.ahead.take_turn::<S>();
    }
}

/// Multiplies a panel, which holds its groups one after another, by all of a strip's entries.
type Tiles<S> = fn(S, &mut Strip, &[Line], Stretch, ReadAhead);

#[inline(always)]
pub fn tiles_for<S: Simd, F: Format>() -> Tiles<S> {
    macro_rules! of_shape {
        ($($number:literal)*) => {$(
            if const { Packed::<S, F>::FORM.number() == $number } {
                return all_tiles::<S, $number>;
            }
        )*};
    }
    of_shape!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19);
    of_shape!(20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39);
    unreachable!("shapes are numbered below 40")
}

/// How many times a panel is multiplied for this many entries.
pub fn tile_count(entries: usize) -> usize {
    entries / 4 + (entries % 4).count_ones() as usize
}

fn all_tiles<S: Simd, const SHAPE: usize>(
    s: S,
    strip: &mut Strip,
    panel: &[Line],
    stretch: Stretch,
    ahead: ReadAhead,
) {
    let group_lines = Shape::numbered(SHAPE, S::DOT).lines(stretch.chunks.len());
    let mut run = Run { s, strip, panel, stretch, ahead, next: 0 };
    if const { S::TILE_GROUPS == 2 } && panel.len() > group_lines {
        run.tiles::<SHAPE, 2, 4>();
        run.tiles::<SHAPE, 2, 2>();
        run.tiles::<SHAPE, 2, 1>();
    } else {
        run.tiles::<SHAPE, 1, 4>();
        run.tiles::<SHAPE, 1, 2>();
        run.tiles::<SHAPE, 1, 1>();
    }
}

struct Run<'a, 'b, S> {
    s: S,
    strip: &'a mut Strip<'b>,
    panel: &'a [Line],
    stretch: Stretch,
    ahead: ReadAhead,
    /// The first entry that is still to do.
    next: usize,
}

impl<S: Simd> Run<'_, '_, S> {
    /// Runs tiles of `G` groups and `T` entries for as long as that many are left.
    #[inline(always)]
    fn tiles<const SHAPE: usize, const G: usize, const T: usize>(&mut self) {
        if self.next + T > self.strip.entries.len() {
            return;
        }
        let s = self.s;
        s.run(
            #[inline(always)]
            || {
                let stretch = self.stretch.clone();
                let size =
                    const { Shape::numbered(SHAPE, S::DOT).lines(Shape::numbered(SHAPE, S::DOT).chunks()) };
                let group_lines = self.panel.len() / G;
                let groups: [&[Line]; G] =
                    array::from_fn(|group| &self.panel[group * group_lines..][..group_lines]);
                // A local copy can stay in registers.
                let ahead = &self.ahead.clone();
                while self.next + T <= self.strip.entries.len() {
                    tile::<S, _, G, T>(
                        s,
                        self.strip,
                        self.next,
                        &stretch,
                        #[inline(always)]
                        |index| {
                            each(groups, |lines| InPanel::<S, SHAPE> {
                                s,
                                lines: &lines[index * size..][..size],
                                ahead,
                            })
                        },
                    );
                    self.next += T;
                }
                self.ahead = ahead.clone();
            },
        )
    }
}

#[inline(never)]
pub fn fill<S: Simd, F: Format>(s: S, packed: Groups, panel: &mut [Line], ahead: ReadAhead) -> ReadAhead {
    s.run(
        #[inline(always)]
        move || {
            let ahead = ahead.clone();
            let size = const { Packed::<S, F>::FORM.lines(Packed::<S, F>::BLOCK_CHUNKS) };
            for (index, lines) in panel.chunks_exact_mut(size).enumerate() {
                unpack_block::<S, F>(s, Packed::at(s, packed, index), lines, &ahead);
            }
            ahead
        },
    )
}

#[inline(always)]
fn unpack_block<S: Simd, F: Format>(s: S, block: Packed<S, F>, lines: &mut [Line], ahead: &ReadAhead) {
    let shape = Packed::<S, F>::FORM;
    if const { !Packed::<S, F>::FORM.large } {
        return unrolled!(chunk in Packed::<S, F>::BLOCK_CHUNKS => {
            let lines = &mut lines[shape.lines(chunk)..];
            ahead.take_turn::<S>();
            unpack_codes(s, block, chunk, lines);
            unrolled!(part in Packed::<S, F>::FORM.parts => {
                lines[shape.scales() + part].0 = block.scale(chunk * shape.parts + part).as_ints().to_bytes();
            });
            if shape.has_minimum {
                lines[shape.min_scale()].0 = block.min_scale().as_ints().to_bytes();
            }
        });
    }
    if const { F::RECIPE.from_codebook } {
        for chunk in 0..8 {
            ahead.take_turn::<S>();
            unpack_codes(s, block, chunk, &mut lines[chunk * shape.planes * 8..]);
        }
    } else {
        unrolled!(chunk in 8 => {
            ahead.take_turn::<S>();
            unpack_codes(s, block, chunk, &mut lines[chunk * shape.planes * 8..]);
        });
    }
    lines[shape.scales()].0 = block.scale(0).as_ints().to_bytes();
    if shape.has_minimum {
        lines[shape.min_scale()].0 = block.min_scale().as_ints().to_bytes();
    }
    unrolled!(pair in 4 * Packed::<S, F>::FORM.parts => {
        let parts = [block.sub_scale(2 * pair), block.sub_scale(2 * pair + 1), block.sum_factors(pair)];
        lines[shape.sub_scales() + 2 * pair].0 = parts[0].to_bytes();
        lines[shape.sub_scales() + 2 * pair + 1].0 = parts[1].to_bytes();
        lines[shape.sum_factors() + pair].0 = parts[2].to_bytes();
    });
}

#[inline(always)]
fn unpack_codes<S: Simd, F: Format>(s: S, block: Packed<S, F>, chunk: usize, lines: &mut [Line]) {
    // All of a chunk is read before any is written, so that its quads can share their work.
    let mut codes = [[s.int(0); 8]; 2];
    unrolled!(plane in Packed::<S, F>::FORM.planes => {
        unrolled!(quad in 8 => { codes[plane][quad] = block.codes(chunk, plane, quad) });
    });
    unrolled!(plane in Packed::<S, F>::FORM.planes => {
        unrolled!(octet in 4 => {
            let [first, second] = s.arrange([codes[plane][2 * octet], codes[plane][2 * octet + 1]]);
            lines[8 * plane + 2 * octet].0 = first.to_bytes();
            lines[8 * plane + 2 * octet + 1].0 = second.to_bytes();
        });
    });
}
