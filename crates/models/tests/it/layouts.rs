//! Other ways to store the same model, which must give the same logits.

use guanaco_gguf::Contents;
use guanaco_graph::{Op, Rope};
use guanaco_models::build;

use crate::support::{add, contents, logits, relative_l2, remove};

#[track_caller]
fn assert_same_after(case: &str, change: impl FnOnce(&mut Contents)) {
    let mut changed = contents(case);
    change(&mut changed);
    assert!(relative_l2(&logits(&changed), &logits(&contents(case))) < 1e-6);
}

/// Joins the outputs of `parts`, expert by expert.
fn fuse(contents: &mut Contents, parts: &[&str], fused: &str, suffix: &str) {
    let parts: Vec<_> = parts
        .iter()
        .map(|stem| remove(contents, &format!("blk.0.{stem}{suffix}")))
        .collect();
    let mut dims = parts[0].dims().to_vec();
    let axis = usize::from(suffix == ".weight");
    dims[axis] = parts.iter().map(|part| part.dims()[axis]).sum();
    let experts = dims.get(axis + 1).copied().unwrap_or(1);
    let mut values = vec![];
    for expert in 0..experts {
        for part in &parts {
            values.extend(
                part.to_f32()
                    .chunks(part.values() / experts)
                    .nth(expert)
                    .unwrap(),
            );
        }
    }
    add(contents, &format!("blk.0.{fused}{suffix}"), &dims, &values);
}

#[test]
fn fused_projections() {
    assert_same_after("gpt_oss", |contents| {
        for suffix in [".weight", ".bias"] {
            fuse(
                contents,
                &["attn_q", "attn_k", "attn_v"],
                "attn_qkv",
                suffix,
            );
        }
    });
    assert_same_after("qwen35", |contents| {
        fuse(
            contents,
            &["attn_qkv", "attn_gate"],
            "attn_qkv_gate",
            ".weight",
        );
        fuse(
            contents,
            &["ssm_beta", "ssm_alpha"],
            "ssm_beta_alpha",
            ".weight",
        );
    });
    assert_same_after("qwen4exp", |contents| {
        let parts = ["hc_ffn_down", "hc_ffn_inject"];
        fuse(contents, &parts, "hc_ffn_down_inject", ".weight");
    });
    assert_same_after("qwen35moe", |contents| {
        fuse(
            contents,
            &["ffn_gate_exps", "ffn_up_exps"],
            "ffn_gate_up_exps",
            ".weight",
        );
    });
}

#[test]
fn a_tensor_per_expert() {
    assert_same_after("granitemoe", |contents| {
        let stacked = remove(contents, "blk.0.ffn_up_exps.weight");
        let dims = &stacked.dims()[..2];
        for (expert, values) in stacked.to_f32().chunks(dims[0] * dims[1]).enumerate() {
            add(
                contents,
                &format!("blk.0.ffn_up.{expert}.weight"),
                dims,
                values,
            );
        }
    });
}

#[test]
fn scales_per_tensor_and_per_expert() {
    assert_same_after("granitemoe", |contents| {
        let experts = contents.tensor("blk.0.ffn_up_exps.weight").unwrap().dims()[2];
        for (stem, count) in [
            ("token_embd", 1),
            ("blk.0.attn_output", 1),
            ("blk.0.ffn_gate_exps", 1),
            ("blk.0.ffn_up_exps", experts),
        ] {
            let weight = remove(contents, &format!("{stem}.weight"));
            let scales: Vec<_> = (0..count).map(|index| [4.0, 0.5, 2.0][index % 3]).collect();
            let mut values = weight.to_f32();
            for (values, scale) in values.chunks_mut(weight.values() / count).zip(&scales) {
                values.iter_mut().for_each(|value| *value /= scale);
            }
            add(contents, weight.name(), weight.dims(), &values);
            add(contents, &format!("{stem}.scale"), &[count], &scales);
            add(contents, &format!("{stem}.input_scale"), &[count], &scales);
        }
    });
}

#[test]
fn unfused_rwkv_lerps() {
    assert_same_after("rwkv6", |contents| {
        let fused = remove(contents, "blk.0.time_mix_lerp_fused.weight");
        for (blend, values) in "wkvrg".chars().zip(fused.to_f32().chunks(fused.cols())) {
            add(
                contents,
                &format!("blk.0.time_mix_lerp_{blend}.weight"),
                &[values.len(), 1, 1],
                values,
            );
        }
    });
}

#[test]
fn a_shared_expert_gate_with_one_dimension() {
    assert_same_after("qwen35moe", |contents| {
        let gate = remove(contents, "blk.0.ffn_gate_inp_shexp.weight");
        add(contents, gate.name(), &[gate.cols()], &gate.to_f32());
    });
}

#[test]
fn the_old_key_for_linear_scaling() {
    let rope_with = |key: &str| -> Option<Rope> {
        let mut contents = contents("granite");
        contents.metadata.remove("granite.rope.scaling.type");
        contents.metadata.remove("granite.rope.scaling.factor");
        contents.metadata.set(key, 4.0f32);
        let graph = build(&contents).unwrap().graph;
        graph.nodes().iter().find_map(|node| {
            if let Op::Rope { rope, .. } = &node.op {
                Some(rope.clone())
            } else {
                None
            }
        })
    };
    assert_eq!(
        rope_with("granite.rope.scale_linear"),
        rope_with("granite.rope.scaling.factor")
    );
    assert_eq!(
        rope_with("granite.rope.scale_linear").unwrap().frequencies[0],
        0.25
    );
}

#[test]
fn gemma4_may_fuse_layers_of_either_kind_and_those_that_share_a_cache() {
    let mut fused = contents("gemma4");
    let layers: usize = fused.metadata.required("gemma4.block_count").unwrap();
    let width: usize = fused.metadata.required("gemma4.embedding_length").unwrap();
    // Keys and values by the size of their queries, for the layers that store none.
    let mut stored = std::collections::HashMap::new();
    for layer in 0..layers {
        let name = |stem: &str| format!("blk.{layer}.attn_{stem}.weight");
        let mut values = remove(&mut fused, &name("q")).to_f32();
        if fused.tensor(&name("k")).is_some() {
            let parts = ["k", "v"].map(|stem| remove(&mut fused, &name(stem)).to_f32());
            stored.insert(values.len(), parts.concat());
        }
        values.extend(&stored[&values.len()]);
        add(
            &mut fused,
            &name("qkv"),
            &[width, values.len() / width],
            &values,
        );
    }
    assert_ne!(
        fused.metadata.required("gemma4.attention.shared_kv_layers"),
        Ok(0)
    );
    assert_eq!(logits(&fused), logits(&contents("gemma4")));
}

#[test]
fn scales_for_a_quantised_cache_are_ignored() {
    assert_same_after("llama", |contents| {
        add(contents, "blk.0.attn_k.k_scale", &[1], &[0.5]);
        add(contents, "blk.0.attn_v.v_scale", &[1], &[0.5]);
    });
}

#[test]
fn a_dense_nemotron_may_state_experts_and_no_widths() {
    assert_same_after("nemotron_h", |contents| {
        let metadata = &mut contents.metadata;
        let layers = metadata.required("nemotron_h.block_count").unwrap();
        metadata.set("nemotron_h.feed_forward_length", vec![0; layers]);
        metadata.set("nemotron_h.expert_count", 8u32);
    });
}
