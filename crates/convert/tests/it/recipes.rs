//! Mixes, and departures from them.

use guanaco_convert::{Mix, Override, Plan, Recipe};
use guanaco_quant::WeightType::*;

use crate::support::*;

#[test]
fn every_mix_loses_what_its_bits_allow_and_spares_routers_and_norms() {
    let source = layered(2);
    for mix in Mix::ALL {
        let contents =
            written(&Plan::quantise(source.clone(), &Recipe::new(mix)).unwrap()).unwrap();
        for original in &source.tensors {
            let (name, ty) = (
                original.name(),
                contents.tensor(original.name()).unwrap().ty(),
            );
            let error = relative_error(&effective(&contents, name), &original.to_f32());
            let bits = 8.0 * ty.block_bytes() as f32 / ty.block_values() as f32;
            let is_sensitive = name.contains("norm") || name.contains("gate_inp");
            let limit = if is_sensitive {
                0.0
            } else {
                3.0 / bits.min(10.0).exp2()
            };
            assert!(error <= limit, "{mix}: {name} as {ty} is off by {error}");
        }
    }
}

#[test]
fn a_mix_raises_the_layers_that_llama_cpps_does() {
    let plan = Plan::quantise(layered(16), &recipe("q4_k")).unwrap();
    for module in ["attn_v", "ffn_down_exps"] {
        let is_raised =
            |layer: &usize| type_in(&plan, &format!("blk.{layer}.{module}.weight")) == Q6_K;
        assert_eq!(
            (0..16).filter(is_raised).collect::<Vec<_>>(),
            [0, 1, 4, 7, 10, 13, 14, 15]
        );
    }
    assert_eq!(
        ["token_embd.weight", "output.weight"].map(|name| type_in(&plan, name)),
        [Q4_K, Q6_K]
    );
    assert_eq!(plan.metadata.required("general.file_type"), Ok(15));
}

#[test]
fn a_short_convolutions_projections_are_quantised_and_its_kernel_is_not() {
    let names =
        ["in_proj", "out_proj", "conv"].map(|part| format!("blk.0.shortconv.{part}.weight"));
    let tensors = names.each_ref().map(|name| tensor(name, F32, &[256, 4]));
    let plan = Plan::quantise(model("lfm2", tensors), &recipe("Q4_K_M")).unwrap();
    assert_eq!(names.map(|name| type_in(&plan, &name)), [Q4_K, Q4_K, F32]);
}

#[test]
fn per_layer_embeddings_get_the_bits_of_a_tied_table_but_not_its_flags() {
    let tables = ["token_embd.weight", "per_layer_token_embd.weight"];
    let source = model("gemma4", tables.map(|name| tensor(name, BF16, &[256, 2])));
    for (leave_output, types) in [(false, [Q6_K, Q6_K]), (true, [BF16, Q6_K])] {
        let plan = Plan::quantise(
            source.clone(),
            &Recipe {
                leave_output,
                ..recipe("Q4_K_M")
            },
        )
        .unwrap();
        assert_eq!(tables.map(|name| type_in(&plan, name)), types);
    }
}

#[test]
fn hyper_connections_get_eight_bits_and_an_indexer_keeps_its_type() {
    let expected = [
        ("output_hc_up.weight", Q8_0),
        ("blk.0.hc_attn_down_inject.weight", Q8_0),
        ("blk.0.hc_ffn_inject.weight", BF16),
        ("blk.0.indexer.k_proj.weight", BF16),
        ("blk.0.ple_conv1d.weight", F32),
        ("blk.0.ple_key.weight", Q4_K),
    ];
    let source = model(
        "qwen4exp",
        expected.map(|(name, _)| tensor(name, BF16, &[256, 2])),
    );
    let plan = Plan::quantise(source, &recipe("Q4_K_M")).unwrap();
    assert_eq!(
        expected.map(|(name, _)| (name, type_in(&plan, name))),
        expected
    );
}

#[test]
fn a_mix_for_experts_says_when_there_are_none() {
    let notices = |source| {
        Plan::quantise(source, &recipe("MXFP4_MOE"))
            .unwrap()
            .notices
    };
    let per_head = model(
        "deepseek2",
        [tensor("blk.0.attn_v_b.weight", BF16, &[256, 2, 3])],
    );
    assert!(notices(per_head)[0].contains("no experts"));
    let dense = model("llama", [tensor("blk.0.ffn_up.weight", BF16, &[256, 2])]);
    assert!(notices(dense)[0].contains("no experts"));
    assert!(notices(layered(1)).is_empty());
}

#[test]
fn overrides_win_over_the_mix() {
    let overrides =
        [r"blk\.1\.attn=q5_0", "attn_q=IQ4_XS", "absent=q8_0"].map(|text| text.parse().unwrap());
    let custom = Recipe {
        overrides: overrides.into(),
        embedding_type: Some(Q8_0),
        ..recipe("Q3_K_M")
    };
    let plan = Plan::quantise(
        layered(2),
        &Recipe {
            leave_output: true,
            pure: true,
            ..custom
        },
    )
    .unwrap();
    for (name, ty) in [
        ("blk.1.attn_q", Q5_0),
        ("blk.0.attn_q", IQ4_XS),
        ("blk.0.attn_v", Q3_K),
        ("blk.1.attn_norm", F32),
        ("token_embd", Q8_0),
        ("output", BF16),
    ] {
        assert_eq!(
            (name, type_in(&plan, &format!("{name}.weight"))),
            (name, ty)
        );
    }
    assert_eq!(plan.notices, ["the pattern absent matches no matrix"]);
    for (text, words) in [
        ("attn", "PATTERN=TYPE"),
        ("(=q8_0", "regular expression"),
        ("a=iq1_s", "iq1_s"),
    ] {
        assert_refused(text.parse::<Override>(), words);
    }
}

#[test]
fn a_row_that_does_not_divide_gets_a_stated_fallback() {
    for (mix, cols, ty) in [
        ("Q4_K_S", 96, Q5_0),
        ("Q6_K", 96, Q8_0),
        ("IQ3_S", 96, IQ4_NL),
        ("Q5_K_S", 40, F16),
    ] {
        let source = model("llama", [tensor("blk.0.attn_q.weight", BF16, &[cols, 2])]);
        let plan = Plan::quantise(source, &recipe(mix)).unwrap();
        assert_eq!(written(&plan).unwrap().tensors[0].ty(), ty);
        assert!(
            plan.notices[0].ends_with(&format!("blocks of 256, so stored as {ty}")),
            "{:?}",
            plan.notices
        );
    }
}

#[test]
fn quantising_twice_needs_permission() {
    let source = model("llama", [tensor("blk.0.attn_q.weight", Q8_0, &[256, 2])]);
    assert_refused(
        Plan::quantise(source.clone(), &recipe("Q4_0")),
        "--allow-requantize",
    );
    let plan = Plan::quantise(
        source,
        &Recipe {
            allow_requantise: true,
            ..recipe("Q4_0")
        },
    )
    .unwrap();
    assert_eq!(plan.steps[0].to, Q4_0);
    assert_refused(
        Plan::quantise(model("llama", []), &recipe("Q4_0")),
        "no matrices",
    );
}

#[test]
fn nvfp4_scales_each_expert_so_that_small_weights_survive() {
    const NAME: &str = "blk.0.ffn_up_exps.weight";
    let weight = tensor_of_size(NAME, F32, &[64, 4, 3], 1e-4);
    let contents =
        written(&Plan::quantise(model("llama", [weight.clone()]), &recipe("NVFP4")).unwrap())
            .unwrap();
    assert_eq!(
        contents.tensor("blk.0.ffn_up_exps.scale").unwrap().dims(),
        [3]
    );
    assert!(relative_error(&effective(&contents, NAME), &weight.to_f32()) < 0.12);
}

#[test]
fn nvfp4_adds_no_scale_that_llama_cpp_would_refuse() {
    let mut source = layered(2);
    source.metadata.set("llama.nextn_predict_layers", 1u32);
    source
        .tensors
        .push(tensor("blk.0.ffn_latent_up.weight", BF16, &[64, 2]));
    let plan = Plan::quantise(source, &recipe("NVFP4")).unwrap();
    let scaled: Vec<_> = plan
        .steps
        .iter()
        .filter_map(|step| step.name().strip_suffix(".scale"))
        .collect();
    assert_eq!(
        scaled,
        ["blk.0.attn_q", "blk.0.attn_v", "blk.0.ffn_down_exps"]
    );
    assert!(
        plan.notices[0].contains("and 3 more: llama.cpp would not apply"),
        "{:?}",
        plan.notices
    );
}
