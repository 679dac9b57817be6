//! The settings and tensors of latent attention.

use guanaco_quant::WeightType;
use serde_json::json;

use super::{Import, Sizes};
use crate::blocks::LatentHeads;
use crate::error::Result;
use crate::views;

impl Import {
    pub fn latent_heads(&mut self, sizes: Sizes) -> Result<LatentHeads> {
        self.config.default_to(json!({
            "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
        }));
        self.config.ignore("qk_head_dim");
        let heads = LatentHeads {
            count: sizes.heads,
            latent_size: self.copy_count("kv_lora_rank", "attention.kv_lora_rank")?,
            own_key_size: self.config.count("qk_nope_head_dim")?,
            shared_key_size: self.copy_count("qk_rope_head_dim", "rope.dimension_count")?,
            value_size: self.copy_count("v_head_dim", "attention.value_length_mla")?,
        };
        if self.config.has("q_lora_rank") {
            self.copy_count("q_lora_rank", "attention.q_lora_rank")?;
        } else {
            // llama.cpp does without the key only at the depths of the models that it knows.
            self.set_count("attention.q_lora_rank", 0);
        }
        self.set_count("attention.key_length_mla", heads.key_size());
        // llama.cpp sizes its cache by these.
        self.set_count("attention.head_count_kv", 1);
        self.set_count(
            "attention.key_length",
            heads.latent_size + heads.shared_key_size,
        );
        self.set_count("attention.value_length", heads.latent_size);
        Ok(heads)
    }

    pub fn latent_attention(&mut self, heads: LatentHeads) -> Result {
        self.modules(match self.config.has("q_lora_rank") {
            true => &[
                ("self_attn.q_a_proj", "attn_q_a"),
                ("self_attn.q_a_layernorm", "attn_q_a_norm"),
                ("self_attn.q_b_proj", "attn_q_b"),
            ],
            false => &[("self_attn.q_proj", "attn_q")],
        })?;
        self.modules(&[
            ("input_layernorm", "attn_norm"),
            ("self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"),
            ("self_attn.kv_a_layernorm", "attn_kv_a_norm"),
            ("self_attn.kv_b_proj", "attn_kv_b"),
            ("self_attn.o_proj", "attn_output"),
        ])?;
        self.split_expansion(heads)
    }

    /// GGUF pairs adjacent values in RoPE. This is for a checkpoint that pairs the halves.
    pub fn interleave_shared_key(&mut self, heads: LatentHeads) -> Result {
        let size = heads.shared_key_size;
        for (stem, count, start) in [
            ("attn_q", heads.count, heads.own_key_size),
            ("attn_q_b", heads.count, heads.own_key_size),
            ("attn_kv_a_mqa", 1, heads.latent_size),
        ] {
            let source_of = move |row: usize| match (row % (start + size)).checked_sub(start) {
                Some(index) => row - index + index % 2 * (size / 2) + index / 2,
                None => row,
            };
            for part in ["weight", "bias"] {
                self.reorder_outputs(&format!("{stem}.{part}"), count * (start + size), source_of)?;
            }
        }
        Ok(())
    }

    fn split_expansion(&mut self, heads: LatentHeads) -> Result {
        let [fused, scale, keys, values] =
            ["kv_b.weight", "kv_b.scale", "k_b.weight", "v_b.weight"]
                .map(|end| self.name(&format!("attn_{end}")));
        if let Some(origin) = self.origins.get(&fused).cloned() {
            self.origins.insert(keys.clone(), origin);
        }
        let Some(fused) = self.tensors.shift_remove(&fused) else {
            return Ok(());
        };
        let factor = self
            .tensors
            .shift_remove(&scale)
            .map(|scale| scale.to_f32()[0]);
        for part in heads.split(&fused, [&keys, &values])? {
            // llama.cpp takes no `.scale` for these.
            self.add(match factor {
                Some(factor) => views::map(&part, WeightType::F32, move |value| value * factor)?,
                None => part,
            });
        }
        Ok(())
    }
}
