//! The names and settings that checkpoints of many architectures have in common.

use serde_json::{Value as Json, json};

use super::{Import, Names};
use crate::error::Result;

/// What GGUF files state for a model that has no positions, and so no limit.
pub(crate) const UNLIMITED_CONTEXT: usize = 1 << 20;

pub(crate) const ATTENTION: Names = &[
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
];
pub(crate) const QK_NORMS: Names = &[
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
];
pub(crate) const MLP: Names = &[
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];
/// For [`Import::experts`].
pub(crate) const PROJECTIONS: Names = &[
    ("gate_proj", "gate"),
    ("up_proj", "up"),
    ("down_proj", "down"),
];

#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub layers: usize,
    pub width: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
}

/// The layers that are not the last of their period. With a period of 0, all of them.
pub(crate) fn all_but_every(period: usize, layers: usize) -> Vec<bool> {
    (1..=layers)
        .map(|number| !number.is_multiple_of(period))
        .collect()
}

impl Import {
    /// The depth and width of any model.
    pub fn layers_and_width(&mut self) -> Result<(usize, usize)> {
        self.copy_count("num_hidden_layers", "block_count")?;
        Ok((
            self.config.layer_count("num_hidden_layers")?,
            self.copy_count("hidden_size", "embedding_length")?,
        ))
    }

    /// The sizes of a model with attention, and the tensors that most keep outside their layers.
    pub fn transformer(&mut self) -> Result<Sizes> {
        self.causality()?;
        self.config
            .alias("num_key_value_heads", "num_attention_heads");
        let (layers, width) = self.layers_and_width()?;
        self.set_count(
            "context_length",
            self.config.length("max_position_embeddings")?,
        );
        let heads = self.copy_count("num_attention_heads", "attention.head_count")?;
        let kv_heads = self.copy_count("num_key_value_heads", "attention.head_count_kv")?;
        self.copy_numbers(&[("rms_norm_eps", "attention.layer_norm_rms_epsilon")])?;
        let head_size = if self.config.has("head_dim") {
            self.copy_count("head_dim", "attention.key_length")?;
            self.copy_count("head_dim", "attention.value_length")?
        } else {
            width / heads
        };
        self.modules(&[
            ("embed_tokens", "token_embd"),
            ("norm", "output_norm"),
            ("lm_head", "output"),
        ])?;
        Ok(Sizes {
            layers,
            width,
            heads,
            kv_heads,
            head_size,
        })
    }

    pub fn only_silu(&self, key: &str) -> Result {
        self.config.only(key, json!(["silu", "swish"]))
    }

    /// Records the window, and which layers use it, unless the architecture's `usual_period` says
    /// so already.
    pub fn sliding_layers(&mut self, slides: Vec<bool>, usual_period: usize) -> Result {
        const PATTERN: &str = "attention.sliding_window_pattern";
        if slides.contains(&true) {
            self.set_count(
                "attention.sliding_window",
                self.config.length("sliding_window")?,
            );
        }
        if slides == all_but_every(usual_period, slides.len()) {
            return Ok(());
        }
        let period = slides
            .iter()
            .position(|slides| !slides)
            .map_or(0, |layer| layer + 1);
        if slides == all_but_every(period, slides.len()) {
            self.set_count(PATTERN, period);
        } else {
            self.set(PATTERN, slides);
        }
        Ok(())
    }

    /// The same, for an architecture whose files list every layer.
    pub fn listed_sliding_layers(&mut self, slides: Vec<bool>) -> Result {
        self.sliding_layers(slides.clone(), 0)?;
        self.set("attention.sliding_window_pattern", slides);
        Ok(())
    }

    /// In GGUF's Llama family RoPE pairs adjacent values, where a checkpoint pairs the halves of a
    /// head (NeoX style).
    pub fn interleave_rope_pairs(&mut self, sizes: Sizes) -> Result {
        let size = sizes.head_size;
        if size == 0 || !size.is_multiple_of(2) {
            return Err(self
                .config
                .invalid("head_dim", format!("must be even, but comes to {size}")));
        }
        let source_of = move |row: usize| row / size * size + row % 2 * (size / 2) + row % size / 2;
        for (stem, heads) in [("attn_q", sizes.heads), ("attn_k", sizes.kv_heads)] {
            for part in ["weight", "bias"] {
                self.reorder_outputs(&format!("{stem}.{part}"), heads * size, source_of)?;
            }
        }
        Ok(())
    }

    /// The step size of a Mamba-2 mixer is not clamped, so `time_step_limit` must be 0 to infinity.
    pub fn only_unlimited_time_step(&self, key: &str) -> Result {
        let Some(limits) = self.config.get(key) else {
            return Ok(());
        };
        let is_infinite = |limit: &Json| match limit.as_f64() {
            Some(number) => number >= f64::from(f32::MAX),
            None => limit.is_null() || limit["__float__"] == "Infinity",
        };
        let unlimited = limits[0].as_f64() == Some(0.0) && is_infinite(&limits[1]);
        if unlimited {
            Ok(())
        } else {
            Err(self.config.unsupported(key, limits))
        }
    }

    /// The tensors of the Mamba-2 mixer named `module`.
    pub fn mamba2(&mut self, module: &str, groups: usize) -> Result {
        self.within(
            format!("{}{module}.", self.scope.0),
            self.scope.1.clone(),
            |import| {
                import.modules(&[
                    ("in_proj", "ssm_in"),
                    ("conv1d", "ssm_conv1d"),
                    ("norm", "ssm_norm"),
                    ("out_proj", "ssm_out"),
                ])?;
                import.parameters(&[
                    ("dt_bias", "ssm_dt.bias"),
                    ("A_log", "ssm_a"),
                    ("D", "ssm_d"),
                ])
            },
        )?;
        self.flatten_convolution()?;
        self.edit_values("ssm_a", |log| -log.exp())?;
        self.reshape("ssm_a", |a| vec![1, a.values()])?;
        self.reshape("ssm_d", |d| vec![1, d.values()])?;
        self.reshape("ssm_norm.weight", |norm| {
            vec![norm.values() / groups, groups]
        })
    }

    pub fn flatten_convolution(&mut self) -> Result {
        self.reshape("ssm_conv1d.weight", |kernel| {
            vec![kernel.cols(), kernel.rows()]
        })
    }
}
