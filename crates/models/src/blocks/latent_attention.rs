//! Multi-head latent attention (MLA).
//!
//! A token has one latent vector, which a matrix per head expands to that head's key and value, and
//! one short key that all heads share, which alone is rotated. Only those two are cached. Both
//! expansions are linear, so the keys' is applied to the query instead, transposed, and the values'
//! to the weighted sum of latents.

use guanaco_graph::{self as graph, KvCache, Matrix, Rope, Value};
use guanaco_quant::Tensor;

use crate::error::{Error, Result};
use crate::net::Net;
use crate::transpose::transpose;
use crate::views;

/// In transformers the norms of the latents don't take the config's epsilon.
const EPSILON: f32 = 1e-6;

#[derive(Clone, Copy)]
pub(crate) struct LatentHeads {
    pub count: usize,
    pub latent_size: usize,
    /// The part of a key that is expanded from the latent.
    pub own_key_size: usize,
    /// The rest, which follows it in a query.
    pub shared_key_size: usize,
    pub value_size: usize,
}

impl LatentHeads {
    pub fn read(net: &Net) -> Result<Self> {
        // Files with the `_mla` keys give the cache's sizes under the plain ones.
        let size = |key: &str| {
            let newer = format!("{key}_mla");
            net.keys
                .count(if net.keys.has(&newer) { &newer } else { key })
        };
        let key_size = size("attention.key_length")?;
        let shared_key_size = net.keys.count("rope.dimension_count")?;
        if shared_key_size >= key_size {
            let problem =
                format!("is {shared_key_size}, but must be below the head size of {key_size}");
            return Err(net.keys.invalid("rope.dimension_count", problem));
        }
        Ok(Self {
            count: net.keys.count("attention.head_count")?,
            latent_size: net.keys.count("attention.kv_lora_rank")?,
            own_key_size: key_size - shared_key_size,
            shared_key_size,
            value_size: size("attention.value_length")?,
        })
    }

    pub fn key_size(self) -> usize {
        self.own_key_size + self.shared_key_size
    }

    /// Views of `attn_kv_b`, which has each head's key and then its value, as `attn_k_b` and
    /// `attn_v_b` under these `names`.
    pub fn split(self, fused: &Tensor, names: [&str; 2]) -> Result<[Tensor; 2]> {
        let Self {
            count,
            latent_size,
            own_key_size,
            value_size,
            ..
        } = self;
        let outputs = own_key_size + value_size;
        let expected = [latent_size, count * outputs];
        if fused.dims() != expected {
            return Err(Error::wrong_shape(fused.name(), fused.dims(), &expected));
        }
        let by_head = views::rows(
            fused,
            fused.name(),
            vec![latent_size, outputs, count],
            |row| row,
        )?;
        let keys = views::outputs(&by_head, names[0], 0..own_key_size, 1)?;
        let values = views::outputs(&by_head, names[1], own_key_size..outputs, 1)?;
        Ok([transpose(&keys)?, values])
    }

    /// The matrices that take a query to the latent's space, and a latent to a value.
    fn expansions(self, net: &mut Net) -> Result<[Matrix; 2]> {
        let Self {
            count,
            latent_size,
            own_key_size,
            value_size,
            ..
        } = self;
        if !net.weights.has("attn_kv_b.weight") {
            return Ok([
                net.weights
                    .matrix("attn_k_b", &[own_key_size, latent_size, count])?,
                net.weights
                    .matrix("attn_v_b", &[latent_size, value_size, count])?,
            ]);
        }
        // ik_llama.cpp's files repeat it under these names, in other shapes.
        net.weights.ignore_all("attn_k_b.weight");
        net.weights.ignore_all("attn_v_b.weight");
        let dims = [latent_size, count * (own_key_size + value_size)];
        let fused = net.weights.tensor("attn_kv_b.weight", &dims)?;
        let scale = net.weights.scale("attn_kv_b", 1)?;
        // Not `.weight`: neither has the stored matrix's inputs, so `imatrix` must pass them over.
        let [keys, values] = ["keys", "values"].map(|part| fused.name().replace("weight", part));
        let parts = self.split(&fused, [&keys, &values])?;
        Ok(parts.map(|tensor| Matrix {
            scale: scale.clone(),
            ..tensor.into()
        }))
    }
}

pub(crate) struct LatentAttention {
    pub heads: LatentHeads,
    /// Rotates the shared key, and each query's part for it.
    pub rope: Option<Rope>,
    /// Multiplies the scores, beside the inverse square root of the key size.
    pub score_factor: f32,
}

impl LatentAttention {
    pub fn apply(&self, net: &mut Net, x: Value) -> Result<Value> {
        let heads = self.heads;
        let LatentHeads {
            latent_size,
            own_key_size,
            shared_key_size,
            ..
        } = heads;
        let query_width = heads.count * heads.key_size();
        let query_rank = net
            .optional_width("attention.q_lora_rank", "attn_q_a.weight")?
            .filter(|_| !net.weights.has("attn_q.weight"));
        let mut query = match query_rank {
            Some(rank) => net.linear(x, "attn_q_a", rank)?,
            None => net.linear(x, "attn_q", query_width)?,
        };
        let stored = net.linear(x, "attn_kv_a_mqa", latent_size + shared_key_size)?;
        if query_rank.is_some() {
            query = norm(net, query, "attn_q_a_norm.weight")?;
            query = net.linear(query, "attn_q_b", query_width)?;
        }

        let [to_latent, to_value] = heads.expansions(net)?;
        let [own_query, query] = net.ops.split(query, [own_key_size, shared_key_size]);
        let [latent, key] = net.ops.split(stored, [latent_size, shared_key_size]);
        let latent = norm(net, latent, "attn_kv_a_norm.weight")?;
        let latent_query = net.ops.head_matmul(own_query, to_latent);
        let [query, key] =
            [query, key].map(|x| self.rope.clone().map_or(x, |rope| net.ops.rope(x, rope)));

        let cache = net.ops.cache(KvCache {
            heads: 1,
            key_size: shared_key_size,
            value_size: latent_size,
            window: None,
        });
        let scale = self.score_factor / (heads.key_size() as f32).sqrt();
        let y = net.ops.attention(graph::Attention {
            latent_query: Some(latent_query),
            ..graph::Attention::plain(query, Some([key, latent]), cache, scale)
        });
        let y = net.ops.head_matmul(y, to_value);
        net.linear(y, "attn_output", net.width)
    }
}

fn norm(net: &mut Net, x: Value, weight: &str) -> Result<Value> {
    net.rms_norm_with(x, weight, EPSILON)
}
