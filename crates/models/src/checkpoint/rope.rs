//! Maps a config's RoPE settings to GGUF keys and `rope_freqs.weight`.

use std::f32::consts::TAU;

use guanaco_quant::Tensor;
use serde_json::json;

use super::{Config, Import};
use crate::blocks::{NOT_ROTATED, Rotary, yarn_magnitude};
use crate::error::Result;

impl Config {
    /// The rope settings of one kind of layer, in either spelling: `rope_parameters`, which may
    /// have a section per kind, or `rope_scaling` beside `rope_theta`.
    pub fn rope(&self, layer_type: &str) -> Result<Self> {
        let scaling = self.section("rope_scaling")?;
        let parameters = self.section("rope_parameters")?.unwrap_or_default();
        let own = parameters.section(layer_type)?;
        let stated = own.unwrap_or(parameters);
        let theta = stated.get("rope_theta").or(self.get("rope_theta")).cloned();
        let mut rope = scaling.unwrap_or(stated);
        rope.alias("rope_type", "type");
        rope.default_to(json!({
            "rope_type": "default",
            "rope_theta": theta,
            "partial_rotary_factor": self.get("partial_rotary_factor"),
            "original_max_position_embeddings":
                self.get("original_max_position_embeddings").or(self.get("max_position_embeddings")),
        }));
        Ok(rope)
    }

    /// How many values of a head these rope settings pair up.
    pub fn rotated_dimensions(&self, head_size: usize) -> Result<usize> {
        const SHARE: &str = "partial_rotary_factor";
        match self.exact_number(SHARE)? {
            Some(share) if share > 1.0 => Err(self.invalid(SHARE, format!("is {share}, above 1"))),
            Some(share) if self.text("rope_type")? != Some("proportional") => {
                Ok((share * head_size as f64) as usize)
            }
            _ => Ok(head_size),
        }
    }
}

impl Import {
    /// The RoPE of a model that rotates whole heads, the same way in every layer.
    pub fn whole_head_rope(&mut self, head_size: usize) -> Result {
        let rope = self.config.rope("full_attention")?;
        rope.only("partial_rotary_factor", json!([1]))?;
        if let Some(parameters) = self.config.section("rope_parameters")?
            && let Some(sliding) = parameters.get("sliding_attention")
            && parameters.get("full_attention") != Some(sliding)
        {
            return Err(parameters.unsupported("sliding_attention", sliding));
        }
        self.rope(&rope, head_size)
    }

    /// The RoPE of a model that rotates only the start of each head.
    pub fn partly_rotated_heads(&mut self, head_size: usize) -> Result {
        let rope = self.config.rope("full_attention")?;
        let dimensions = rope.rotated_dimensions(head_size)?;
        self.set_count("rope.dimension_count", dimensions);
        self.rope(&rope, dimensions)
    }

    /// How many pairs M-RoPE turns by time, height and width.
    pub fn mrope_sections(&mut self, default: [usize; 3]) -> Result {
        let mut sections = self
            .config
            .rope("full_attention")?
            .indices("mrope_section")?;
        if sections.is_empty() {
            sections = default.into();
        }
        sections.resize(4, 0);
        self.set_counts("rope.dimension_sections", sections);
        Ok(())
    }

    /// DeepSeek's RoPE, in which `mscale_all_dim` also scales the attention scores.
    pub fn deepseek_rope(&mut self, dimensions: usize) -> Result {
        let rope = self.config.rope("full_attention")?;
        rope.only("partial_rotary_factor", json!([1]))?;
        self.rope(&rope, dimensions)?;
        let Some(all) = rope.factor("mscale_all_dim")? else {
            return Ok(());
        };
        match rope.text("rope_type")?.unwrap_or("default") {
            "default" => return Ok(()),
            "linear" => {}
            "yarn" => {
                // Beside the key below, the usual magnitude is 1.
                let factor = self.yarn_factor(&rope)?;
                let magnitude =
                    stated_magnitude(&rope, factor)?.unwrap_or(yarn_magnitude(factor, 1.0));
                self.set("rope.scaling.attn_factor", magnitude);
            }
            _ => return Err(rope.unsupported("mscale_all_dim", all)),
        }
        self.set("rope.scaling.yarn_log_multiplier", 0.1 * all);
        Ok(())
    }

    /// The unscaled RoPE of Gemma's sliding-window layers.
    pub fn sliding_rope(&mut self) -> Result {
        let parameters = self.config.section("rope_parameters")?.unwrap_or_default();
        let rope = parameters.section("sliding_attention")?.unwrap_or_default();
        rope.only("rope_type", json!(["default"]))?;
        rope.only("type", json!(["default"]))?;
        rope.only("partial_rotary_factor", json!([1]))?;
        let base = rope
            .optional_number("rope_theta")?
            .or(self.config.optional_number("rope_local_base_freq")?);
        self.set("rope.freq_base_swa", base.unwrap_or(10_000.0));
        Ok(())
    }

    /// The same for a model whose sliding-window layers take what their section lacks from the
    /// rest of the config. Returns their settings.
    pub fn unscaled_sliding_rope(&mut self) -> Result<Config> {
        let rope = self.config.rope("sliding_attention")?;
        rope.only("rope_type", json!(["default"]))?;
        self.set("rope.freq_base_swa", rope.number("rope_theta")?);
        Ok(rope)
    }

    /// `rope` comes from [`Config::rope`], and rotates `dimensions` values of each head.
    pub fn rope(&mut self, rope: &Config, dimensions: usize) -> Result {
        let base = rope.number("rope_theta")?;
        self.set("rope.freq_base", base);
        let divisors = match rope.text("rope_type")?.unwrap_or("default") {
            "default" => return Ok(()),
            "linear" => {
                self.set("rope.scaling.type", "linear");
                self.set("rope.scaling.factor", rope.number("factor")?);
                return Ok(());
            }
            "yarn" => return self.yarn(rope),
            "llama3" => llama3_divisors(rope, Rotary::frequencies(base, dimensions))?,
            "proportional" => proportional_divisors(rope, dimensions / 2)?,
            other => return Err(rope.unsupported("rope_type", other)),
        };
        self.add(Tensor::from_f32(
            "rope_freqs.weight",
            vec![divisors.len()],
            &divisors,
        )?);
        Ok(())
    }

    fn yarn(&mut self, rope: &Config) -> Result {
        rope.only("extrapolation_factor", json!([1]))?;
        let original = rope.length("original_max_position_embeddings")?;
        let factor = self.yarn_factor(rope)?;
        self.set("rope.scaling.type", "yarn");
        self.set("rope.scaling.factor", factor);
        self.set_count("rope.scaling.original_context_length", original);
        for beta in ["beta_fast", "beta_slow"] {
            if let Some(turns) = rope.optional_number(beta)? {
                self.set(&format!("rope.scaling.yarn_{beta}"), turns);
            }
        }
        if rope.has("truncate") && !rope.flag("truncate")? {
            self.set("rope.scaling.yarn_truncate", false);
        }
        // Stated as a multiple of the usual magnitude, which is the form that llama.cpp applies
        // too.
        if let Some(magnitude) = stated_magnitude(rope, factor)? {
            self.set(
                "rope.scaling.attn_factor",
                magnitude / yarn_magnitude(factor, 1.0),
            );
        }
        Ok(())
    }

    fn yarn_factor(&self, rope: &Config) -> Result<f32> {
        if let Some(factor) = rope.optional_number("factor")? {
            return Ok(factor);
        }
        let original = rope.length("original_max_position_embeddings")?;
        Ok(self.config.length("max_position_embeddings")? as f32 / original as f32)
    }
}

/// YaRN's magnitude, if the config departs from the usual one.
fn stated_magnitude(rope: &Config, factor: f32) -> Result<Option<f32>> {
    let implied = rope
        .factor("mscale")?
        .zip(rope.factor("mscale_all_dim")?)
        .map(|(rotary, all)| yarn_magnitude(factor, rotary) / yarn_magnitude(factor, all));
    Ok(rope.optional_number("attention_factor")?.or(implied))
}

/// Scales down the low frequencies, which made few rotations in the original context, keeps the
/// high ones, and ramps between.
fn llama3_divisors(rope: &Config, frequencies: Vec<f32>) -> Result<Vec<f32>> {
    let factor = rope.number("factor")?;
    let (few, many) = (
        rope.number("low_freq_factor")?,
        rope.number("high_freq_factor")?,
    );
    let original = rope.length("original_max_position_embeddings")? as f32;
    let divisor = |frequency: f32| match original * frequency / TAU {
        turns if turns >= many => 1.0,
        turns if turns <= few => factor,
        turns => {
            let kept = (turns - few) / (many - few);
            ((1.0 - kept) / factor + kept).recip()
        }
    };
    Ok(frequencies.into_iter().map(divisor).collect())
}

/// Only the first pairs are rotated, at the frequencies they would have if all were.
fn proportional_divisors(rope: &Config, pairs: usize) -> Result<Vec<f32>> {
    let turning = (rope
        .optional_number("partial_rotary_factor")?
        .unwrap_or(1.0)
        * pairs as f32) as usize;
    let factor = rope.optional_number("factor")?.unwrap_or(1.0);
    Ok((0..pairs)
        .map(|pair| if pair < turning { factor } else { NOT_ROTATED })
        .collect())
}
