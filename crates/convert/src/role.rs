//! What a tensor does in its model, as far as its name tells.

use guanaco_quant::Tensor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// The output matrix or, where an embedding table doubles as one, any such table, as in
    /// llama.cpp.
    Output,
    Embedding,
    Query,
    Key,
    /// Any matrix that yields attention values, fused ones included.
    Value,
    AttentionOutput,
    UpOrGate,
    Down,
    /// A small matrix whose errors spread, such as the one that sets the decay of a recurrence.
    Sensitive,
    /// A hyper-connection's gates, which scale every value that a layer reads. They are a small
    /// share of the model, but each token reads them all.
    StreamGate,
    Other,
}

impl Role {
    pub fn of(name: &str, embedding_is_tied: bool) -> Self {
        match Name::parse(name).module {
            "output" => Self::Output,
            "token_embd" | "per_layer_token_embd" if embedding_is_tied => Self::Output,
            "token_embd" | "per_layer_token_embd" => Self::Embedding,
            "attn_q" => Self::Query,
            "attn_k" => Self::Key,
            "attn_v" | "attn_qkv" | "attn_qkv_gate" | "attn_kv_b" => Self::Value,
            "attn_output" => Self::AttentionOutput,
            "ssm_alpha"
            | "ssm_beta"
            | "ssm_ba"
            | "ssm_beta_alpha"
            | "ssm_dt"
            | "per_layer_model_proj" => Self::Sensitive,
            "indexer.q_proj" | "indexer.k_proj" | "hc_attn_inject" | "hc_ffn_inject" => {
                Self::Sensitive
            }
            module if module.starts_with("hc_") || module.starts_with("output_hc_") => {
                Self::StreamGate
            }
            module if module.starts_with("ffn_up") || module.starts_with("ffn_gate") => {
                Self::UpOrGate
            }
            module if module.starts_with("ffn_down") => Self::Down,
            _ => Self::Other,
        }
    }
}

/// The parts of `blk.LAYER.MODULE.weight`.
#[derive(Clone, Copy)]
pub(crate) struct Name<'a> {
    pub layer: Option<usize>,
    pub module: &'a str,
    /// All but `.weight`. Companions such as `.scale` and `.bias` share it.
    pub stem: &'a str,
}

impl<'a> Name<'a> {
    pub fn parse(name: &'a str) -> Self {
        let stem = name.strip_suffix(".weight").unwrap_or(name);
        let in_layer = || {
            let (number, module) = stem.strip_prefix("blk.")?.split_once('.')?;
            Some((Some(number.parse().ok()?), module))
        };
        let (layer, module) = in_layer().unwrap_or((None, stem));
        Self {
            layer,
            module,
            stem,
        }
    }
}

/// Whether a tensor is one of the large weights that take the model's type.
pub(crate) fn is_matrix(tensor: &Tensor) -> bool {
    let stem = Name::parse(tensor.name()).stem;
    let is_kernel = stem.contains("conv") && !stem.ends_with("_proj");
    tensor.rows() > 1 && !guanaco_models::stays_f32(tensor) && !is_kernel
}

/// Whether a weight has a matrix for each head, all of which every token reads.
pub(crate) fn is_per_head(name: &str) -> bool {
    matches!(Name::parse(name).module, "attn_k_b" | "attn_v_b")
}

/// Whether a tensor is a stack of experts, among which a router chooses.
pub(crate) fn is_routed(tensor: &Tensor) -> bool {
    experts(tensor) > 1 && !is_per_head(tensor.name())
}

/// The matrices in a tensor: one for each expert or head, or else one.
pub(crate) fn experts(tensor: &Tensor) -> usize {
    tensor.dims().iter().skip(2).product()
}
