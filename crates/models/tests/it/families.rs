//! The smaller families: what their published configs and older GGUF files have, and the fixtures
//! lack.

use guanaco_gguf::Contents;
use guanaco_graph::{Attention, Op, Route, Unary};
use guanaco_models::{build, check_config};
use serde_json::{Value as Json, json};

use crate::support::{Checkpoint, assert_refused, contents, logits, remove, text_config};

fn ops<T>(contents: &Contents, pick: impl Fn(&Op) -> Option<T>) -> Vec<T> {
    let model = build(contents).unwrap();
    assert_eq!(model.warnings, [""; 0]);
    let nodes = model.graph.nodes().iter();
    nodes.filter_map(|node| pick(&node.op)).collect()
}

fn attentions(contents: &Contents) -> Vec<Attention> {
    ops(contents, |op| match op {
        Op::Attention(attention) => Some(attention.clone()),
        _ => None,
    })
}

fn windows(contents: &Contents) -> Vec<Option<usize>> {
    let graph = build(contents).unwrap().graph;
    graph.caches().iter().map(|cache| cache.window).collect()
}

fn rotating_layers(contents: &Contents) -> usize {
    ops(contents, |op| matches!(op, Op::Rope { .. }).then_some(())).len() / 2
}

#[test]
fn the_first_gemma2_files_get_their_caps_and_window() {
    let mut old = contents("gemma2");
    for key in [
        "attn_logit_softcapping",
        "final_logit_softcapping",
        "attention.sliding_window",
    ] {
        old.metadata.remove(&format!("gemma2.{key}"));
    }
    let final_caps = |contents: &Contents| {
        ops(contents, |op| match op {
            Op::Unary {
                function: Unary::Softcap(cap),
                ..
            } => Some(*cap),
            _ => None,
        })
    };
    assert_eq!(windows(&old), [Some(4096), None, Some(4096)]);
    assert_eq!(
        (attentions(&old)[0].softcap, final_caps(&old)),
        (Some(50.0), vec![30.0])
    );

    let uncapped = Checkpoint::copy("gemma2")
        .set("attn_logit_softcapping", Json::Null)
        .set("final_logit_softcapping", Json::Null)
        .set("query_pre_attn_scalar", json!(4))
        .open()
        .unwrap();
    let attention = &attentions(&uncapped)[0];
    assert_eq!((attention.softcap, attention.scale), (None, 0.5));
    assert!(final_caps(&uncapped).is_empty());
}

#[test]
fn lfm2s_router_follows_its_config() {
    let contents = Checkpoint::copy("lfm2moe")
        .set("norm_topk_prob", json!(false))
        .set("routed_scaling_factor", json!(1.5))
        .open()
        .unwrap();
    let routes = ops(&contents, |op| match op {
        Op::Route {
            route: Route {
                normalise, scale, ..
            },
            ..
        } => Some((*normalise, *scale)),
        _ => None,
    });
    assert_eq!(routes, [(false, 1.5); 2]);
}

#[test]
fn the_first_lfm3_configs_mean_proportional_rope() {
    let checkpoint = Checkpoint::copy("lfm3");
    checkpoint.edit_config(|config| {
        config["rope_parameters"]["full_attention"]["rope_type"] = json!("default");
    });
    assert_eq!(
        logits(&checkpoint.open().unwrap()),
        logits(&contents("lfm3"))
    );
}

#[test]
fn lagunas_top_level_rotary_fraction_applies_only_beside_scaling() {
    for (rope_type, dimensions) in [("default", 16), ("yarn", 8)] {
        let full = json!({ "rope_type": rope_type, "factor": 2 });
        let contents = Checkpoint::copy("laguna")
            .set("partial_rotary_factor", json!(0.5))
            .set(
                "rope_parameters",
                json!({ "full_attention": full, "sliding_attention": {} }),
            )
            .open()
            .unwrap();
        for key in [
            "laguna.rope.dimension_count",
            "laguna.rope.dimension_count_swa",
        ] {
            assert_eq!(contents.metadata.required(key), Ok(dimensions));
        }
    }
}

#[test]
fn a_part_that_the_config_promises_must_be_there() {
    for (case, part, name) in [
        ("lfm3", "post_", "post_attention_norm"),
        ("lfm3", "gate_proj", "attn_gate"),
        ("lfm2moe", "expert_bias", "exp_probs_b"),
    ] {
        let checkpoint = Checkpoint::copy(case);
        checkpoint.edit_header(|header| header.retain(|name, _| !name.contains(part)));
        assert_refused(checkpoint.open(), &[name, "missing"]);
    }
}

#[test]
fn mistral_small_is_named_after_its_wrapper() {
    let checkpoint = Checkpoint::copy("mistral3");
    checkpoint.edit_config(|config| {
        let config = text_config(config);
        config["model_type"] = json!("mistral");
        config["architectures"].take();
        config["rope_parameters"].take();
    });
    assert_eq!(
        build(&checkpoint.open().unwrap()).unwrap().architecture,
        "mistral3"
    );
}

#[test]
fn rope_and_windows_go_to_the_layers_that_the_config_lists() {
    let glimmer = Checkpoint::copy("muse_glimmer");
    assert_eq!(rotating_layers(&glimmer.open().unwrap()), 2);
    let contents = glimmer
        .set("layer_rope_theta", json!([600, 600, 600]))
        .open()
        .unwrap();
    assert_eq!(rotating_layers(&contents), 3);
    assert_eq!(windows(&contents), [Some(9), Some(9), None]);

    let smol = Checkpoint::copy("smollm3");
    smol.set("sliding_window", json!(5));
    assert_eq!(windows(&smol.open().unwrap()), [None; 3]);
    let mut contents = smol.set("use_sliding_window", json!(true)).open().unwrap();
    assert_eq!(windows(&contents), [None, Some(5), None]);
    contents.metadata.remove("smollm3.attention.rope_pattern");
    assert_eq!(rotating_layers(&contents), 3);
}

#[test]
fn only_longrope_has_a_graph_for_short_contexts() {
    let mut phi = contents("phi3");
    assert_eq!(build(&phi).unwrap().short.unwrap().context_length, 76);
    remove(&mut phi, "rope_factors_short.weight");
    remove(&mut phi, "rope_factors_long.weight");
    assert!(build(&phi).unwrap().short.is_none());
}

#[test]
fn settings_that_are_not_implemented_are_refused_before_the_weights() {
    let scaled = json!({ "sliding_attention": { "rope_type": "linear", "factor": 2 } });
    for (case, field, value, word) in [
        ("hunyuan", "use_cla", json!(true), "use_cla"),
        (
            "hunyuan",
            "rope_scaling",
            json!({ "type": "dynamic", "factor": 2 }),
            "dynamic",
        ),
        (
            "laguna",
            "moe_apply_router_weight_on_input",
            json!(true),
            "on_input",
        ),
        ("laguna", "rope_parameters", scaled, "linear"),
        ("lfm3", "clip_qkv", json!(8), "clip_qkv"),
        ("phi3", "partial_rotary_factor", json!(0.5), "short_factor"),
    ] {
        let checkpoint = Checkpoint::copy(case);
        let config = std::fs::read_to_string(checkpoint.set(field, value).file("config.json"));
        assert_refused(check_config(&config.unwrap()), &[word]);
    }
}
