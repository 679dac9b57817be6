//! A Llama with random Q4_K weights.

use std::path::Path;

use guanaco_gguf::{Metadata, TensorInfo, Writer};
use guanaco_quant::WeightType::{F32, Q4_K};

use crate::Result;

/// Quantising is slow, so tensors are drawn from this many blocks.
const BLOCKS: usize = 1024;

#[derive(Clone, Copy)]
pub struct Llama {
    pub name: &'static str,
    layers: usize,
    width: usize,
    hidden: usize,
    heads: usize,
    kv_heads: usize,
    pub vocab_size: usize,
}

impl Llama {
    pub const EIGHT_B: Self = Self {
        name: "8B",
        layers: 32,
        width: 4096,
        hidden: 14336,
        heads: 32,
        kv_heads: 8,
        vocab_size: 128_256,
    };
    pub const TINY: Self = Self {
        name: "tiny",
        layers: 2,
        width: 256,
        hidden: 512,
        heads: 4,
        kv_heads: 2,
        vocab_size: 512,
    };

    /// A layer's matrices, with their inputs and outputs.
    fn matrices(self) -> [(&'static str, [usize; 2]); 7] {
        let Self { width, hidden, .. } = self;
        let cached = width / self.heads * self.kv_heads;
        [
            ("attn_q", [width, width]),
            ("attn_k", [width, cached]),
            ("attn_v", [width, cached]),
            ("attn_output", [width, width]),
            ("ffn_gate", [width, hidden]),
            ("ffn_up", [width, hidden]),
            ("ffn_down", [hidden, width]),
        ]
    }

    /// The weights that prefill multiplies every token by.
    pub fn layer_weights(self) -> usize {
        self.layers
            * self
                .matrices()
                .iter()
                .map(|(_, [inputs, outputs])| inputs * outputs)
                .sum::<usize>()
    }

    /// What decoding a token must read: all but the embedding table.
    pub fn decode_bytes(self) -> usize {
        (self.layer_weights() + self.width * self.vocab_size) / Q4_K.block_values()
            * Q4_K.block_bytes()
    }

    fn tensors(self) -> Vec<TensorInfo> {
        let tensor = |stem: &str, dims: &[usize]| TensorInfo {
            name: format!("{stem}.weight"),
            ty: if dims.len() == 1 { F32 } else { Q4_K },
            dims: dims.into(),
        };
        let table = [self.width, self.vocab_size];
        let mut tensors = vec![
            tensor("token_embd", &table),
            tensor("output", &table),
            tensor("output_norm", &table[..1]),
        ];
        for layer in 0..self.layers {
            tensors.extend(
                ["attn_norm", "ffn_norm"]
                    .map(|stem| tensor(&format!("blk.{layer}.{stem}"), &table[..1])),
            );
            tensors.extend(
                self.matrices()
                    .map(|(stem, dims)| tensor(&format!("blk.{layer}.{stem}"), &dims)),
            );
        }
        tensors
    }

    pub fn write(self, path: &Path) -> Result<()> {
        let mut metadata = Metadata::new();
        metadata.set("general.architecture", "llama");
        metadata.set("llama.attention.layer_norm_rms_epsilon", 1e-5f32);
        metadata.set("llama.rope.freq_base", 500_000f32);
        for (key, count) in [
            ("block_count", self.layers),
            ("context_length", 8192),
            ("embedding_length", self.width),
            ("feed_forward_length", self.hidden),
            ("attention.head_count", self.heads),
            ("attention.head_count_kv", self.kv_heads),
        ] {
            metadata.set(format!("llama.{key}"), count as u32);
        }

        // A matmul's output has half the deviation of its input, so that depth does not amplify
        // rounding.
        let (mut random, reach) = (
            fastrand::Rng::with_seed(1),
            (0.75 / self.width as f32).sqrt(),
        );
        let values: Vec<_> = (0..BLOCKS * Q4_K.block_values())
            .map(|_| reach * (2.0 * random.f32() - 1.0))
            .collect();
        let mut blocks = vec![0; BLOCKS * Q4_K.block_bytes()];
        guanaco_quant::quantise(Q4_K, &values, None, &mut blocks)?;

        let tensors = self.tensors();
        let mut writer = Writer::create(path, &metadata, &tensors)?;
        for TensorInfo { ty, dims, .. } in tensors {
            if ty == F32 {
                writer.write(&1f32.to_le_bytes().repeat(dims[0]))?;
                continue;
            }
            for _ in 0..dims[0] * dims[1] / Q4_K.block_values() {
                writer.write(
                    &blocks[random.usize(..BLOCKS) * Q4_K.block_bytes()..][..Q4_K.block_bytes()],
                )?;
            }
        }
        Ok(writer.finish()?)
    }
}
