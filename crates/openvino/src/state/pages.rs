//! The paged KV cache. A cache's keys are one plane of floats, or planes of codes and of scales,
//! and so are its values. A plane has a row for each head of each position, after one position of
//! zeros for padding to read.

use std::ops::Range;

use guanaco_graph::{CacheType, Graph, PAGE_TOKENS};
use guanaco_quant::{WeightType, decode, encode};
use half::f16;

use super::Allocator;
use crate::Profile;
use crate::error::Result;
use crate::lower::Target;
use crate::runtime::{Element, Tensor, View};

/// The values that share a scale.
pub const BLOCK: usize = 32;

/// Each size of a pool is another model to compile where shapes are static, so there it grows by
/// this many pages at a time.
const STATIC_PAGES: usize = 16;

/// The type and the row length of each plane, for heads of `size`.
pub fn planes(ty: CacheType, size: usize, profile: Profile) -> Vec<(Element, usize)> {
    let blocks = size.div_ceil(BLOCK);
    match ty {
        _ if size == 0 => vec![],
        CacheType::F16 if profile.has_f16_kv_cache => vec![(Element::F16, size)],
        CacheType::F32 | CacheType::F16 => vec![(Element::F32, size)],
        CacheType::Q8_0 => vec![(Element::I8, blocks * BLOCK), (Element::F32, blocks)],
        CacheType::Q4_0 => vec![(Element::U8, blocks * BLOCK / 2), (Element::F32, blocks)],
    }
}

pub fn plane_rows(pages: usize, heads: usize) -> usize {
    position_number(pages, 0) * heads
}

/// A position's number among all of its pool's.
pub fn position_number(page: usize, position: usize) -> usize {
    1 + page * PAGE_TOKENS + position % PAGE_TOKENS
}

/// The runtime's own copy counts too.
pub fn page_bytes(graph: &Graph, pool: usize, target: Target) -> usize {
    let resident = if target.cache_types == [CacheType::F16; 2] {
        Element::F16
    } else {
        Element::F32
    };
    let caches = graph.pools()[pool]
        .caches
        .iter()
        .map(|id| graph.caches()[id.0]);
    let position = caches.map(|cache| {
        let parts = target
            .cache_types
            .into_iter()
            .zip([cache.key_size, cache.value_size]);
        let planes = parts.flat_map(|(ty, size)| planes(ty, size, target.profile));
        cache.heads
            * planes
                .map(|(element, width)| element.bytes_for(width))
                .sum::<usize>()
    });
    let copy = if target.is_stateful {
        resident.bytes_for(graph.position_width(pool))
    } else {
        0
    };
    PAGE_TOKENS * (position.sum::<usize>() + copy)
}

struct Plane {
    element: Element,
    width: usize,
    tensor: Tensor,
}

impl Plane {
    fn bytes_of(&self, rows: Range<usize>) -> Range<usize> {
        self.element.bytes_for(rows.start * self.width)
            ..self.element.bytes_for(rows.end * self.width)
    }

    fn row(&self, row: usize) -> &[u8] {
        &self.tensor.bytes()[self.bytes_of(row..row + 1)]
    }

    fn row_mut(&mut self, row: usize) -> &mut [u8] {
        let range = self.bytes_of(row..row + 1);
        &mut self.tensor.bytes_mut()[range]
    }
}

/// One cache's keys, or its values.
struct Part {
    ty: CacheType,
    heads: usize,
    size: usize,
    planes: Vec<Plane>,
}

impl Part {
    fn write(&mut self, position: usize, values: &[f32]) {
        for (row, head) in (position * self.heads..).zip(values.chunks_exact(self.size.max(1))) {
            let narrow =
                |value: &f32| f16::from_f32(value.clamp(-CacheType::F16_MAX, CacheType::F16_MAX));
            match (self.ty, &mut self.planes[..]) {
                (_, [codes, scales]) => {
                    let (ty, (codes, scales)) = (
                        self.ty.weight_type(),
                        (codes.row_mut(row), scales.row_mut(row)),
                    );
                    let places = codes
                        .chunks_exact_mut(ty.block_bytes() - 2)
                        .zip(bytemuck::cast_slice_mut(scales));
                    for (values, (codes, scale)) in head.chunks(BLOCK).zip(places) {
                        *scale = encode_block(ty, values, codes);
                    }
                }
                (CacheType::F32, [plane]) => plane
                    .row_mut(row)
                    .copy_from_slice(bytemuck::cast_slice(head)),
                (_, [plane]) if plane.element == Element::F16 => {
                    let out = bytemuck::cast_slice_mut::<_, u16>(plane.row_mut(row));
                    out.iter_mut()
                        .zip(head)
                        .for_each(|(out, value)| *out = narrow(value).to_bits());
                }
                (_, planes) => {
                    let out = bytemuck::cast_slice_mut::<_, f32>(planes[0].row_mut(row));
                    out.iter_mut()
                        .zip(head)
                        .for_each(|(out, value)| *out = narrow(value).to_f32());
                }
            }
        }
    }

    fn read(&self, position: usize, out: &mut [f32]) {
        for (row, head) in (position * self.heads..).zip(out.chunks_exact_mut(self.size.max(1))) {
            let [codes, scales] = &self.planes[..] else {
                let ty = if self.planes[0].element == Element::F16 {
                    WeightType::F16
                } else {
                    WeightType::F32
                };
                decode(ty, self.planes[0].row(row), head);
                continue;
            };
            let ty = self.ty.weight_type();
            let blocks = codes
                .row(row)
                .chunks_exact(ty.block_bytes() - 2)
                .zip(bytemuck::cast_slice(scales.row(row)));
            for (out, (codes, &scale)) in head.chunks_mut(BLOCK).zip(blocks) {
                let mut values = [0.0; BLOCK];
                decode(
                    ty,
                    &[&f16::from_f32(scale).to_le_bytes(), codes].concat(),
                    &mut values,
                );
                out.copy_from_slice(&values[..out.len()]);
            }
        }
    }
}

/// Returns the scale. Both block types have it in their first two bytes.
fn encode_block(ty: WeightType, values: &[f32], codes: &mut [u8]) -> f32 {
    let (mut padded, mut block) = ([0.0; BLOCK], [0; 2 + BLOCK]);
    padded[..values.len()].copy_from_slice(values);
    encode(ty, &padded, &mut block[..ty.block_bytes()]).expect("every cache type has a quantiser");
    codes.copy_from_slice(&block[2..ty.block_bytes()]);
    f16::from_le_bytes([block[0], block[1]]).to_f32()
}

pub struct Pages {
    allocator: Allocator,
    profile: Profile,
    /// By cache.
    parts: Vec<[Part; 2]>,
    /// By pool, its caches.
    pools: Vec<Vec<usize>>,
    /// By pool, the pages that it has room for.
    pub capacities: Vec<usize>,
}

impl Pages {
    pub fn new(graph: &Graph, target: Target, allocator: Allocator) -> Result<Self> {
        let parts = graph.caches().iter().map(|cache| {
            [(0, cache.key_size), (1, cache.value_size)].map(|(part, size)| Part {
                ty: target.cache_types[part],
                heads: cache.heads,
                size,
                planes: vec![],
            })
        });
        let pools = graph
            .pools()
            .iter()
            .map(|pool| pool.caches.iter().map(|id| id.0).collect());
        let capacities = vec![0; graph.pools().len()];
        let mut pages = Self {
            allocator,
            profile: target.profile,
            parts: parts.collect(),
            pools: pools.collect(),
            capacities,
        };
        (0..graph.pools().len()).try_for_each(|pool| pages.grow(pool, 0))?;
        Ok(pages)
    }

    /// A failure loses nothing: a plane may be larger than its pool's capacity says.
    pub fn grow(&mut self, pool: usize, page: usize) -> Result {
        let old = self.capacities[pool];
        if page < old {
            return Ok(());
        }
        let new = match self.profile.needs_static_shapes {
            true => {
                STATIC_PAGES
                    << (page / STATIC_PAGES + 1)
                        .next_power_of_two()
                        .ilog2()
                        .next_multiple_of(2)
            }
            false => (page + 1).max(old + old / 4),
        };
        for &cache in &self.pools[pool] {
            for part in &mut self.parts[cache] {
                for (index, (element, width)) in planes(part.ty, part.size, self.profile)
                    .into_iter()
                    .enumerate()
                {
                    let tensor = self.allocator.tensor(
                        "the cache",
                        element,
                        &[plane_rows(new, part.heads), width],
                    )?;
                    let mut plane = Plane {
                        element,
                        width,
                        tensor,
                    };
                    let kept = plane.bytes_of(0..plane_rows(old, part.heads));
                    match part.planes.get_mut(index) {
                        Some(earlier) => {
                            plane.tensor.bytes_mut()[kept.clone()]
                                .copy_from_slice(&earlier.tensor.bytes()[kept]);
                            *earlier = plane;
                        }
                        None => {
                            plane.tensor.bytes_mut()[kept].fill(0);
                            part.planes.push(plane);
                        }
                    }
                }
            }
        }
        self.capacities[pool] = new;
        Ok(())
    }

    /// The first `pages` pages, of those that there is room for.
    pub fn view(&self, pages: usize, cache: usize, part: usize, plane: usize) -> View<'_> {
        let part = &self.parts[cache][part];
        let Plane {
            element,
            width,
            tensor,
        } = &part.planes[plane];
        View::new(
            *element,
            vec![plane_rows(pages, part.heads), *width],
            tensor.bytes(),
        )
    }

    /// `position` is a [`position_number`] that there is room for.
    pub fn store(&mut self, cache: usize, part: usize, position: usize, values: &[f32]) {
        self.parts[cache][part].write(position, values);
    }

    pub fn copy(&mut self, pool: usize, from: usize, to: usize) -> Result {
        self.grow(pool, from.max(to))?;
        for &cache in &self.pools[pool] {
            for Part { heads, planes, .. } in &mut self.parts[cache] {
                for plane in planes {
                    let [from, to] = [from, to].map(|page| {
                        plane.bytes_of(plane_rows(page, *heads)..plane_rows(page + 1, *heads))
                    });
                    plane.tensor.bytes_mut().copy_within(from, to.start);
                }
            }
        }
        Ok(())
    }

    pub fn read(
        &mut self,
        pool: usize,
        page: usize,
        position: usize,
        mut out: &mut [f32],
    ) -> Result {
        self.grow(pool, page)?;
        for part in self.pools[pool]
            .iter()
            .flat_map(|&cache| &self.parts[cache])
        {
            part.read(
                position_number(page, position),
                out.split_off_mut(..part.heads * part.size)
                    .unwrap_or_default(),
            );
        }
        Ok(())
    }

    pub fn write(
        &mut self,
        pool: usize,
        page: usize,
        position: usize,
        mut values: &[f32],
    ) -> Result {
        self.grow(pool, page)?;
        for &cache in &self.pools[pool] {
            for part in &mut self.parts[cache] {
                part.write(
                    position_number(page, position),
                    values
                        .split_off(..part.heads * part.size)
                        .unwrap_or_default(),
                );
            }
        }
        Ok(())
    }
}
