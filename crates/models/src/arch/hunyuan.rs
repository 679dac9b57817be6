//! Dense Hunyuan and Hy-MT: queries and keys get their norm after RoPE.

use guanaco_graph::{Pairing, Value};
use serde_json::json;

use super::{Architecture, llama};
use crate::blocks::{Attention, Heads, QkNorm, Rotary};
use crate::checkpoint::{ATTENTION, Import, MLP};
use crate::error::Result;
use crate::net::Net;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    names: &["hunyuan-dense"],
    // The second is the order of words in the name of the model's class.
    model_types: &["hunyuan_v1_dense", "hunyuan_dense_v1"],
    graph,
    import,
};

fn graph(net: &mut Net) -> Result<Value> {
    let x = net.embed(1.0)?;
    llama::decoder(net, x, |net, _| {
        let heads = Heads::read(net)?;
        Ok(Attention {
            rope: Some(Rotary::read(net, heads.key_size, Pairing::Halves)?.build(net)?),
            qk_norm: QkNorm::HeadsAfterRope,
            ..Attention::plain(heads)
        })
    })
}

fn import(import: &mut Import) -> Result<&'static str> {
    import.config.alias("head_dim", "attention_head_dim");
    import.config.default_to(json!({
        "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32,
        "max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "rope_theta": 1e4,
    }));
    import.only_silu("hidden_act")?;
    for (field, usual) in [
        ("use_cla", json!([false])),
        ("add_classification_head", json!([false])),
        ("use_rotary_pos_emb", json!([true])),
        ("norm_type", json!(["rms", "hf_rms"])),
    ] {
        import.config.only(field, usual)?;
    }
    import.config.ignore(
        "cla_share_factor class_num dense_list pool_type org_vocab_size pad_id mask_init_id im_start_id im_end_id
        im_newline_id text_start_id text_end_id",
    );

    let sizes = import.transformer()?;
    import.copy_count("intermediate_size", "feed_forward_length")?;
    import_rope(import, sizes.head_size)?;
    import.each_layer(sizes.layers, |import, _| {
        import.modules(ATTENTION)?;
        import.modules(&[
            ("self_attn.query_layernorm", "attn_q_norm"),
            ("self_attn.key_layernorm", "attn_k_norm"),
            ("post_attention_layernorm", "ffn_norm"),
        ])?;
        import.modules(MLP)
    })?;
    Ok("hunyuan-dense")
}

/// With an `alpha`, "dynamic" scaling is static NTK scaling, which only raises the base.
fn import_rope(import: &mut Import, head_size: usize) -> Result {
    let rope = import.config.rope("full_attention")?;
    let (Some("dynamic"), Some(alpha)) = (rope.text("rope_type")?, rope.exact_number("alpha")?)
    else {
        return import.whole_head_rope(head_size);
    };
    rope.ignore("beta_fast beta_slow mscale mscale_all_dim");
    let (base, size) = (f64::from(rope.number("rope_theta")?), head_size as f64);
    import.set(
        "rope.freq_base",
        (base * alpha.powf(size / (size - 2.0))) as f32,
    );
    import.set("rope.scaling.type", "none");
    Ok(())
}
