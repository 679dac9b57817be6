//! Keys, tensors and config fields that a model does not read: harmless, reported or refused.

use guanaco_gguf::Value;
use guanaco_models::build;
use serde_json::json;

use crate::support::{Checkpoint, add, assert_refused, cases_in, contents, fixtures, logits};

#[test]
fn no_fixture_gets_a_warning() {
    for root in [fixtures(), fixtures().join("../encoders")] {
        for case in cases_in(&root) {
            let model = build(&guanaco_models::open(root.join(&case)).unwrap()).unwrap();
            assert_eq!(model.warnings, [""; 0], "{case}");
        }
    }
}

#[test]
fn a_key_that_changes_the_result_is_refused_unless_it_is_neutral() {
    let cases: [(&str, &str, Value, Value); 12] = [
        (
            "llama",
            "llama.attention.max_alibi_bias",
            8f32.into(),
            0f32.into(),
        ),
        ("llama", "llama.logit_scale", 0.5f32.into(), 1f32.into()),
        (
            "llama",
            "llama.swiglu_clamp",
            vec![0f32, 7.0].into(),
            vec![0f32; 2].into(),
        ),
        (
            "llama",
            "llama.hidden_activation",
            "gelu".into(),
            "silu".into(),
        ),
        (
            "llama",
            "llama.use_parallel_residual",
            true.into(),
            false.into(),
        ),
        ("llama", "llama.num_loops", 2u32.into(), 1u32.into()),
        ("qwen3", "qwen3.embedding_scale", 12f32.into(), 0f32.into()),
        (
            "gemma3",
            "gemma3.attn_logit_softcapping",
            50f32.into(),
            0f32.into(),
        ),
        (
            "gemma4",
            "gemma4.attention.scale",
            0.1f32.into(),
            1f32.into(),
        ),
        (
            "granite",
            "granite.attention.sliding_window",
            4u32.into(),
            u32::MAX.into(),
        ),
        (
            "qwen35",
            "qwen35.ssm.v_head_reordered",
            false.into(),
            true.into(),
        ),
        ("mamba2", "mamba2.ssm.dt_b_c_rms", true.into(), false.into()),
    ];
    for (case, key, changing, neutral) in cases {
        let mut contents = contents(case);
        let expected = logits(&contents);
        contents.metadata.set(key, changing);
        assert_refused(build(&contents), &[key, "not supported"]);
        contents.metadata.set(key, neutral);
        assert_eq!(logits(&contents), expected, "{key}");
    }
}

#[test]
fn only_keys_of_unknown_meaning_get_a_warning() {
    let unknown = [
        "nemotron_h.novelty",
        "llama.rope.freq_base",
        "tokenizer.ggml.novelty",
        "general.sampling.heat",
    ];
    let harmless = [
        "general.license",
        "general.sampling.temp",
        "quantize.imatrix.chunks_count",
        "nemotron_h.vocab_size",
        "nemotron_h.rope.dimension_count",
        "nemotron_h.vision.block_count",
        "tokenizer.ggml.mask_token_id",
    ];
    let mut contents = contents("nemotron_h");
    contents
        .metadata
        .extend(unknown.iter().chain(&harmless).map(|&key| (key, 1u32)));
    // Having been looked at before does not make a key read.
    contents.metadata.get(unknown[0]);
    let expected =
        unknown.map(|key| format!("metadata key {key} is not used by the nemotron_h architecture"));
    assert_eq!(build(&contents).unwrap().warnings, expected);
}

#[test]
fn a_tensor_that_changes_the_result_is_refused() {
    for (case, name) in [
        ("llama", "blk.0.attn_q_norm.weight"),
        ("llama", "blk.1.attn_norm.bias"),
        ("llama", "rope_factors_long.weight"),
        ("llama", "cls.output.weight"),
        ("qwen3moe", "blk.0.exp_probs_b.bias"),
        ("gemma3", "dense.0.weight"),
        ("gemma4_moe", "blk.0.ffn_gate_inp.per_expert_scale"),
    ] {
        let mut contents = contents(case);
        add(&mut contents, name, &[1], &[2.0]);
        assert_refused(build(&contents), &[name, "not supported"]);
    }
}

#[test]
fn only_tensors_of_unknown_meaning_get_a_warning() {
    let mut contents = contents("llama");
    for name in [
        "blk.0.attn_q.input_scale",
        "v.blk.0.attn_q.weight",
        "blk.0.attn_norm.bias",
        "blk.0.novelty.weight",
    ] {
        add(&mut contents, name, &[1], &[0.0]);
    }
    let warnings = build(&contents).unwrap().warnings;
    assert_eq!(
        warnings,
        ["tensor blk.0.novelty.weight is not used by the llama architecture"]
    );
}

#[test]
fn a_checkpoint_is_checked_in_the_same_way() {
    for (field, value) in [
        ("clip_qkv", json!(8)),
        ("attn_logit_softcapping", json!(50)),
        ("residual_multiplier", json!(0.2)),
        (
            "rope_scaling",
            json!({ "rope_type": "default", "llama_4_scaling_beta": 0.1 }),
        ),
    ] {
        assert_refused(
            Checkpoint::copy("llama").set(field, value).open(),
            &[field, "not supported"],
        );
    }
    let class = "LlamaForSequenceClassification";
    assert_refused(
        Checkpoint::copy("llama")
            .set("architectures", json!([class]))
            .open(),
        &[class],
    );

    let name = "model.layers.1.self_attn.q_norm.weight";
    let entry = json!({"dtype": "F32", "shape": [0], "data_offsets": [0, 0]});
    let extended = Checkpoint::copy("llama")
        .edit_header(|header| drop(header.insert(name.into(), entry)))
        .open();
    assert_refused(extended, &[name, "not supported"]);

    let checkpoint = Checkpoint::copy("llama");
    checkpoint
        .set("residual_multiplier", json!(1.0))
        .set("unsloth_fixed", json!(true))
        .set("novelty", json!(3));
    let warnings = build(&checkpoint.open().unwrap()).unwrap().warnings;
    assert_eq!(
        warnings,
        ["config.json field novelty is not used by the llama architecture"]
    );
}

#[test]
fn what_published_configs_have_left_over_changes_nothing() {
    for (case, field, value) in [
        // Qwen3-Coder, Codestral Mamba, Qwen2.5, gpt-oss and Nemotron Nano 2.
        ("qwen3moe", "use_qk_norm", json!(true)),
        ("mamba2", "norm_before_gate", json!(true)),
        ("qwen2", "use_mrope", json!(false)),
        ("gpt_oss", "initial_context_length", json!(4096)),
        ("nemotron_h", "mamba_num_groups", json!(8)),
        ("llama", "ffn_dim_multiplier", json!(1.3)),
    ] {
        let checkpoint = Checkpoint::copy(case);
        let opened = checkpoint.set(field, value).open().unwrap();
        assert_eq!(build(&opened).unwrap().warnings, [""; 0], "{field}");
        assert_eq!(logits(&opened), logits(&contents(case)), "{field}");
        guanaco_models::check_config(
            &std::fs::read_to_string(checkpoint.file("config.json")).unwrap(),
        )
        .unwrap();
    }
}
