//! How the KV cache stores one head of one position.
//!
//! A buffer of keys or values is `[page][position][head]`, and each head is a whole number of
//! 16-byte loads. Unlike GGUF's blocks, a quantised head has all its values together, so they are
//! aligned.
//!
//! ```text
//! F32, F16   | values, padded to a multiple of 8 |
//! Q8_0       | int8 values, padded to blocks of 32 | f32 scale per block, padded to 4 |
//! Q4_0       | nibbles, padded to blocks of 32     | f32 scale per block, padded to 4 |
//! ```
//!
//! In Q4_0 a word holds eight values: the first four in its bytes' low nibbles.

use guanaco_graph::CacheType;
use guanaco_quant::{decode, encode};
use half::f16;

use crate::kernel::{TemplateParams, params};

const BLOCK: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct KvLayout {
    pub ty: CacheType,
    pub size: usize,
}

impl KvLayout {
    fn is_float(self) -> bool {
        self.ty.weight_type().is_float()
    }

    pub fn padded(self) -> usize {
        self.size
            .next_multiple_of(if self.is_float() { 8 } else { BLOCK })
    }

    /// Kernels read and write eight values at a time.
    pub fn vec8s(self) -> usize {
        self.padded() / 8
    }

    fn value_words(self) -> usize {
        match self.ty {
            CacheType::F32 => self.padded(),
            CacheType::F16 => self.padded() / 2,
            CacheType::Q8_0 => self.padded() / 4,
            CacheType::Q4_0 => self.padded() / 8,
        }
    }

    pub fn words(self) -> usize {
        self.value_words()
            + if self.is_float() {
                0
            } else {
                (self.padded() / BLOCK).next_multiple_of(4)
            }
    }

    pub fn params(self) -> TemplateParams {
        params! {
            type: self.ty.weight_type().name(),
            size: self.size,
            block: BLOCK,
            vec8s: self.vec8s(),
            scales_at: self.value_words(),
            words: self.words(),
            used_words: self.value_words() + if self.is_float() { 0 } else { self.padded() / BLOCK },
        }
    }

    pub fn decode(self, head: &[u32], out: &mut [f32]) {
        let bytes: &[u8] = bytemuck::cast_slice(head);
        if self.is_float() {
            return decode(self.ty.weight_type(), bytes, out);
        }
        for (index, out) in out.iter_mut().enumerate() {
            let level = match self.ty {
                CacheType::Q8_0 => bytes[index].cast_signed(),
                _ => (bytes[index / 8 * 4 + index % 4] >> (index & 4) & 15).cast_signed() - 8,
            };
            *out = f32::from_bits(head[self.value_words() + index / BLOCK]) * f32::from(level);
        }
    }

    pub fn encode(self, values: &[f32], head: &mut [u32]) {
        let ty = self.ty.weight_type();
        let limit = if self.ty == CacheType::F16 {
            CacheType::F16_MAX
        } else {
            f32::INFINITY
        };
        let mut padded: Vec<f32> = values
            .iter()
            .map(|value| value.clamp(-limit, limit))
            .collect();
        padded.resize(self.padded(), 0.0);
        let mut blocks = vec![0; padded.len() / ty.block_values() * ty.block_bytes()];
        encode(ty, &padded, &mut blocks).expect("every cache type has a quantiser");

        let (codes, scales) = head.split_at_mut(self.value_words());
        let codes: &mut [u8] = bytemuck::cast_slice_mut(codes);
        if self.is_float() {
            return codes.copy_from_slice(&blocks);
        }
        let places = codes.chunks_mut(ty.block_bytes() - 2).zip(scales);
        for (block, (codes, scale)) in blocks.chunks(ty.block_bytes()).zip(places) {
            *scale = f16::from_le_bytes([block[0], block[1]]).to_f32().to_bits();
            let nibble = |index: usize| block[2 + index % 16] >> (index / 16 * 4) & 15;
            for (at, code) in codes.iter_mut().enumerate() {
                let first = at / 4 * 8 + at % 4;
                *code = match self.ty {
                    CacheType::Q8_0 => block[2 + at],
                    _ => nibble(first) | nibble(first + 4) << 4,
                };
            }
        }
    }
}
