//! The layout of one KV head in a page of the KV cache.
//!
//! A page holds [`PAGE_TOKENS`] = 64 positions: for each layer of its pool and each KV head, the
//! keys and then the values. Both are stored as the `B` of
//! [`add_matmul`](super::float_tile::add_matmul), whose lanes are outputs. Keys are therefore
//! transposed, so that one vector holds one dimension of 16 positions and yields 16 scores. Values
//! keep a row for each position, so that one vector yields 16 dimensions of the output.
//!
//! ```text
//! keys       position 0 .. 63              values        dimension 0 .. padded
//!          +----+----+----+----+                       +----+----+----+--
//! dim 0    | 16 | 16 | 16 | 16 |           position 0  | 16 | 16 | 16 |
//! dim 1    |    |    |    |    |           position 1  |    |    |    |
//! ...                                      ...
//!
//! Q8_0 or Q4_0 keys, for each 32 dimensions:           Q8_0 or Q4_0 values:
//!          | 64 f16 scales     |                       ordinary blocks, a row for each position
//! byte 0   | 64 bytes of codes |
//! ...        32 such rows for Q8_0, 16 for Q4_0
//! ```
//!
//! A head is padded with zeros to whole vectors, or to whole blocks if it is quantised. A quantised
//! page is dequantised into f32 scratch of the first layout before it is multiplied.
//!
//! Where only some positions of a page are read, keys have the layout of values, and are
//! [transposed as they are used](super::kv_rows).

use bytemuck::{cast_slice, cast_slice_mut};
use guanaco_graph::{CacheType, PAGE_TOKENS};
use guanaco_quant::{decode, encode};

use super::Scratch;
use super::float_tile::{Columns, Element};
use crate::simd::{Floats, Ints, LANES, Simd};

/// Values in a Q8_0 or Q4_0 block.
const BLOCK: usize = 32;

/// The keys, or the values, of one head.
#[derive(Clone, Copy)]
pub struct HeadFormat {
    pub ty: CacheType,
    /// The head's size, rounded up to whole vectors or blocks.
    padded: usize,
    /// The bytes of one position.
    bytes: usize,
}

impl HeadFormat {
    pub fn new(ty: CacheType, size: usize) -> Self {
        let format = ty.weight_type();
        let padded = size.next_multiple_of(format.block_values().max(LANES));
        Self {
            ty,
            padded,
            bytes: padded / format.block_values() * format.block_bytes(),
        }
    }

    pub fn page_bytes(self) -> usize {
        self.bytes * PAGE_TOKENS
    }

    /// How many vectors a row has when it is decoded.
    pub fn vectors(self) -> usize {
        self.padded / LANES
    }

    #[inline(always)]
    pub fn row(self, page: &[u8], position: usize) -> &[u8] {
        &page[position * self.bytes..][..self.bytes]
    }

    fn element(self) -> Option<Element> {
        match self.ty {
            CacheType::F32 => Some(Element::F32),
            CacheType::F16 => Some(Element::F16),
            CacheType::Q8_0 | CacheType::Q4_0 => None,
        }
    }

    pub fn store_row<S: Simd>(self, s: S, head: &[f32], page: &mut [u8], position: usize) {
        self.encode(s, head, &mut page[position * self.bytes..][..self.bytes]);
    }

    pub fn store_column<S: Simd>(
        self,
        s: S,
        head: &[f32],
        page: &mut [u8],
        position: usize,
        scratch: &mut Scratch,
    ) {
        let row = scratch.take::<u8>(self.bytes);
        self.encode(s, head, row);
        match self.ty {
            CacheType::F32 => scatter::<4>(row, page, position),
            CacheType::F16 => scatter::<2>(row, page, position),
            CacheType::Q8_0 | CacheType::Q4_0 => {
                let size = self.ty.weight_type().block_bytes();
                for (block, page) in row
                    .chunks_exact(size)
                    .zip(page.chunks_exact_mut(size * PAGE_TOKENS))
                {
                    scatter::<2>(&block[..2], page, position);
                    scatter::<1>(&block[2..], &mut page[2 * PAGE_TOKENS..], position);
                }
            }
        }
    }

    pub fn read_row(self, page: &[u8], position: usize, out: &mut [f32]) {
        self.decode(self.row(page, position), out);
    }

    pub fn read_column(self, page: &[u8], position: usize, out: &mut [f32], scratch: &mut Scratch) {
        let row = scratch.take::<u8>(self.bytes);
        let mut start = 0;
        while start < row.len() {
            let starts_block = start.is_multiple_of(self.ty.weight_type().block_bytes());
            let size = self
                .element()
                .map_or(if starts_block { 2 } else { 1 }, Element::bytes);
            row[start..][..size]
                .copy_from_slice(&page[start * PAGE_TOKENS + position * size..][..size]);
            start += size;
        }
        self.decode(row, out);
    }

    fn decode(self, row: &[u8], out: &mut [f32]) {
        let format = self.ty.weight_type();
        let size = BLOCK / format.block_values() * format.block_bytes();
        for (bytes, out) in row.chunks(size).zip(out.chunks_mut(BLOCK)) {
            let mut padded = [0.0; BLOCK];
            decode(format, bytes, &mut padded);
            out.copy_from_slice(&padded[..out.len()]);
        }
    }

    fn encode<S: Simd>(self, s: S, head: &[f32], out: &mut [u8]) {
        let Some(element) = self.element() else {
            let format = self.ty.weight_type();
            for (values, out) in head
                .chunks(BLOCK)
                .zip(out.chunks_exact_mut(format.block_bytes()))
            {
                let mut padded = [0.0; BLOCK];
                padded[..values.len()].copy_from_slice(values);
                encode(format, &padded, out).expect("every cache type has a quantiser");
                if values.iter().any(|value| value.is_nan()) {
                    out[..2].copy_from_slice(&half::f16::NAN.to_le_bytes());
                }
            }
            return;
        };
        s.run(
            #[inline(always)]
            || {
                for (values, out) in head
                    .chunks(LANES)
                    .zip(out.chunks_exact_mut(LANES * element.bytes()))
                {
                    let values = s.load_partial(values);
                    if self.ty == CacheType::F32 {
                        out.copy_from_slice(&values.as_ints().to_bytes());
                    } else {
                        let limited = values
                            .at_most(s.float(CacheType::F16_MAX))
                            .at_least(s.float(-CacheType::F16_MAX));
                        out.copy_from_slice(cast_slice(&limited.to_f16()));
                    }
                }
            },
        )
    }

    /// The page's keys as a matrix with a row for each dimension and a column for each position.
    pub fn keys<'a, S: Simd>(self, s: S, page: &'a [u8], scratch: &'a mut Scratch) -> Columns<'a> {
        if let Some(element) = self.element() {
            return columns(page, element, PAGE_TOKENS);
        }
        let out = scratch.take::<[f32; PAGE_TOKENS]>(self.padded);
        let size = self.ty.weight_type().block_bytes() * PAGE_TOKENS;
        s.run(
            #[inline(always)]
            || {
                for (block, out) in page.chunks_exact(size).zip(out.chunks_exact_mut(BLOCK)) {
                    let (scales, codes) = block.split_at(2 * PAGE_TOKENS);
                    let codes = codes.as_chunks::<LANES>().0;
                    for (part, scales) in scales.as_chunks().0.iter().enumerate() {
                        let scales = s.load_f16(scales);
                        let codes_of =
                            |row: usize| &codes[row % (codes.len() / PARTS) * PARTS + part];
                        for row in 0..BLOCK / 2 {
                            let pair = self.levels(s, codes_of(row), codes_of(row + BLOCK / 2));
                            (pair[0] * scales).store(&mut out[row][part * LANES..]);
                            (pair[1] * scales).store(&mut out[row + BLOCK / 2][part * LANES..]);
                        }
                    }
                }
            },
        );
        columns(cast_slice(out), Element::F32, PAGE_TOKENS)
    }

    /// The page's values as a matrix with a row for each position and a column for each dimension.
    pub fn values<'a, S: Simd>(
        self,
        s: S,
        page: &'a [u8],
        scratch: &'a mut Scratch,
    ) -> Columns<'a> {
        if let Some(element) = self.element() {
            return columns(page, element, self.padded);
        }
        let out = scratch.take(self.vectors() * PAGE_TOKENS);
        s.run(
            #[inline(always)]
            || self.decode_row(s, page, out),
        );
        columns(cast_slice(out), Element::F32, self.padded)
    }

    /// Decodes a row, or several in succession.
    #[inline(always)]
    pub fn decode_row<S: Simd>(self, s: S, row: &[u8], out: &mut [[f32; LANES]]) {
        let size = match self.ty {
            CacheType::F32 => return cast_slice_mut(out).copy_from_slice(row),
            CacheType::F16 => {
                for (halves, out) in row.as_chunks().0.iter().zip(out) {
                    *out = s.load_f16(halves).to_array();
                }
                return;
            }
            CacheType::Q8_0 => 2 + BLOCK,
            CacheType::Q4_0 => 2 + BLOCK / 2,
        };
        for (index, out) in out.as_chunks_mut().0.iter_mut().enumerate() {
            let block = &row[index * size..][..size];
            let scale = s.load_f16(&bytemuck::must_cast([[block[0], block[1]]; LANES]));
            let codes = block[2..].as_chunks().0;
            let pair = self.levels(s, &codes[0], &codes[codes.len() - 1]);
            *out = [(pair[0] * scale).to_array(), (pair[1] * scale).to_array()];
        }
    }

    /// The signed levels of codes from the first and the second half of a block. Q4_0 keeps both
    /// halves in the same bytes, so it reads only `first`.
    #[inline(always)]
    fn levels<S: Simd>(self, s: S, first: &[u8; LANES], second: &[u8; LANES]) -> [S::F; 2] {
        if self.ty == CacheType::Q8_0 {
            return [s.load_i8(first).to_floats(), s.load_i8(second).to_floats()];
        }
        let (nibbles, offset) = (s.load_u8(first), s.float(8.0));
        [
            (nibbles & 15).to_floats() - offset,
            (nibbles >> 4).to_floats() - offset,
        ]
    }
}

/// Vectors across a page's positions.
pub const PARTS: usize = PAGE_TOKENS / LANES;

pub fn columns(bytes: &[u8], element: Element, width: usize) -> Columns<'_> {
    Columns {
        bytes,
        element,
        row_step: width * element.bytes(),
        block_step: LANES * element.bytes(),
        ahead: 0,
    }
}

/// Writes fields of `N` bytes down one column of a page.
fn scatter<const N: usize>(fields: &[u8], page: &mut [u8], position: usize) {
    let rows = page.as_chunks_mut::<N>().0.as_chunks_mut::<PAGE_TOKENS>().0;
    for (row, field) in rows.iter_mut().zip(fields.as_chunks::<N>().0) {
        row[position % PAGE_TOKENS] = *field;
    }
}
