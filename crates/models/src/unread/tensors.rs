//! Tensors that the graph did not read.

use guanaco_quant::Tensor;

use super::matches_any;
use crate::error::{Error, Result};

/// Other modalities, draft heads, frequencies for a RoPE that no layer has, and scales of quantised
/// activations and KV caches.
const HARMLESS: &str = "v.* a.* mm.* model.vision_tower.* mtp.* rope_freqs.weight *.input_scale *.k_scale *.v_scale *inv_freq";
/// The modules of GGUF's architectures, inside a layer or outside all. Each takes part in the
/// result.
const MODULES: &str =
    "attn_* ffn_* ssm_* time_mix_* channel_mix_* shortconv.* exp_probs_b* pre_* post_* layer_out*
    inp_gate.* proj.* per_layer_* altup_* laurel_* hc_* ple_* indexer.* token_embd* token_types.* position_embd.*
    output.* output_norm.* rope_factors_* dense.* dense_2.* dense_3.* cls.*";

/// Returns the names of those of unknown meaning.
pub(crate) fn unknown<'a>(
    unused: &[&'a Tensor],
    architecture: &str,
    layers: usize,
) -> Result<Vec<&'a str>> {
    let mut unknown = vec![];
    for tensor in unused {
        let name = tensor.name();
        if matches_any(HARMLESS, name) || (name.ends_with(".bias") && is_zero(tensor)) {
            continue;
        }
        if matches_any(MODULES, in_layer(name, "blk.", layers).unwrap_or(name)) {
            return Err(Error::UnsupportedTensor {
                name: name.into(),
                architecture: architecture.into(),
            });
        }
        unknown.push(name);
    }
    Ok(unknown)
}

/// Whether a checkpoint's tensor, named without its wrappers, is a weight of one of the first
/// `layers`.
pub(crate) fn is_layer_weight(name: &str, layers: usize) -> bool {
    const MODULES: &str =
        "self_attn.* linear_attn.* attention.* mlp.* shared_mlp.* block_sparse_moe.* experts.*
        feed_forward.* conv.* mixer.* mamba.* ple.* *_hyper_connection.* *norm.*";
    let module = in_layer(name, "layers.", layers).or(in_layer(name, "encoder.layer.", layers));
    module.is_some_and(|module| {
        matches_any(MODULES, module) && matches_any("*.weight *.bias *.sinks", module)
    })
}

fn in_layer<'a>(name: &'a str, prefix: &str, layers: usize) -> Option<&'a str> {
    let (layer, module) = name.strip_prefix(prefix)?.split_once('.')?;
    (layer.parse::<usize>().ok()? < layers).then_some(module)
}

fn is_zero(tensor: &Tensor) -> bool {
    tensor.values() <= crate::keys::MAX_COUNT && tensor.to_f32().iter().all(|&value| value == 0.0)
}
