//! Maps Qwen's `linear_attn` module, a Gated DeltaNet.

use super::Import;
use crate::blocks::HeadOrder;
use crate::error::Result;

#[derive(Clone, Copy)]
struct DeltaSizes {
    heads: usize,
    key_heads: usize,
    key_size: usize,
    value_size: usize,
}

impl Import {
    /// `order` is the one that the GGUF file is to have.
    pub fn delta_net(&mut self, order: HeadOrder) -> Result {
        let sizes = DeltaSizes {
            heads: self.copy_count("linear_num_value_heads", "ssm.time_step_rank")?,
            key_heads: self.copy_count("linear_num_key_heads", "ssm.group_count")?,
            key_size: self.copy_count("linear_key_head_dim", "ssm.state_size")?,
            value_size: self.config.count("linear_value_head_dim")?,
        };
        self.copy_count("linear_conv_kernel_dim", "ssm.conv_kernel")?;
        self.set_count("ssm.inner_size", sizes.heads * sizes.value_size);

        match order {
            HeadOrder::Grouped => self.projections_by_key_head(sizes)?,
            HeadOrder::Tiled => self.modules(&[
                ("linear_attn.in_proj_qkv", "attn_qkv"),
                ("linear_attn.in_proj_z", "attn_gate"),
                ("linear_attn.in_proj_a", "ssm_alpha"),
                ("linear_attn.in_proj_b", "ssm_beta"),
            ])?,
        }
        self.modules(&[
            ("linear_attn.conv1d", "ssm_conv1d"),
            ("linear_attn.norm", "ssm_norm"),
            ("linear_attn.out_proj", "ssm_out"),
        ])?;
        self.parameters(&[
            ("linear_attn.A_log", "ssm_a"),
            ("linear_attn.dt_bias", "ssm_dt.bias"),
        ])?;
        self.edit_values("ssm_a", |log| -log.exp())?;
        self.flatten_convolution()?;
        let DeltaSizes {
            heads, key_heads, ..
        } = sizes;
        if order == HeadOrder::Tiled && heads != key_heads && heads.is_multiple_of(key_heads) {
            self.tile_value_heads(sizes)?;
        }
        Ok(())
    }

    /// `in_proj_qkvz` has each key head's query, key, values and gates together. GGUF has all
    /// queries, then all keys, and so on.
    fn projections_by_key_head(&mut self, sizes: DeltaSizes) -> Result {
        let DeltaSizes {
            heads,
            key_heads,
            key_size,
            value_size,
        } = sizes;
        if !heads.is_multiple_of(key_heads) {
            let problem = format!("is {key_heads}, which does not divide the {heads} value heads");
            return Err(self.config.invalid("linear_num_key_heads", problem));
        }
        let (keys, values) = (key_heads * key_size, heads * value_size);
        let group = values / key_heads;
        let source_of = move |row: usize| {
            let (before, size, offset) = match row.checked_sub(2 * keys) {
                None => (row / keys * key_size, key_size, row % keys),
                Some(row) => (2 * key_size + row / values * group, group, row % values),
            };
            offset / size * 2 * (key_size + group) + before + offset % size
        };
        let parts = [
            ("attn_qkv.weight", 2 * keys + values),
            ("attn_gate.weight", values),
        ];
        self.split_outputs("linear_attn.in_proj_qkvz.weight", &parts, source_of)?;
        self.modules(&[("linear_attn.in_proj_ba", "ssm_ba")])
    }

    fn tile_value_heads(&mut self, sizes: DeltaSizes) -> Result {
        let DeltaSizes {
            heads,
            key_heads,
            key_size,
            value_size,
        } = sizes;
        let source_of = move |start: usize, size: usize| {
            move |index: usize| {
                let Some(offset) = index.checked_sub(start) else {
                    return index;
                };
                let head = offset / size;
                start
                    + (head % key_heads * (heads / key_heads) + head / key_heads) * size
                    + offset % size
            }
        };
        let keys = 2 * key_heads * key_size;
        for (stem, start, size) in [
            ("attn_qkv", keys, value_size),
            ("ssm_conv1d", keys, value_size),
            ("attn_gate", 0, value_size),
            ("ssm_alpha", 0, 1),
            ("ssm_beta", 0, 1),
            ("ssm_dt", 0, 1),
        ] {
            for part in ["weight", "bias"] {
                self.reorder_outputs(
                    &format!("{stem}.{part}"),
                    start + heads * size,
                    source_of(start, size),
                )?;
            }
        }
        self.reorder_outputs("ssm_a", heads, source_of(0, 1))?;
        self.reorder_inputs(
            "ssm_out.weight",
            heads * value_size,
            source_of(0, value_size),
        )
    }
}
