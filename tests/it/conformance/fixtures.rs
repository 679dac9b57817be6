//! The project's own checkpoints, made by `tools/fixtures/make_models.py`.

use super::case::{Case, DEVICES, assert_lists_every_case};
use super::logits::{EIGHT_BIT, Tolerance};
use crate::support::fixture;

/// MXFP4 experts stay as they are through any conversion.
fn cpu_tolerance(name: &str) -> Tolerance {
    if name == "gpt_oss" {
        EIGHT_BIT
    } else {
        Tolerance::Float32
    }
}

fn checkpoint_matches(name: &str) {
    let case = Case::open(fixture(name));
    case.assert_matches(&case.folder, cpu_tolerance(name));
    case.assert_tokenizes(&case.folder);
}

fn conversion_matches(name: &str) {
    let case = Case::open(fixture(name));
    let gguf = case.convert("f32");
    case.assert_matches(&gguf, cpu_tolerance(name));
    case.assert_tokenizes(&gguf);
    // What llama.cpp's converter makes of it.
    let theirs = fixture(&format!("../converted/{name}.gguf"));
    if theirs.exists() {
        case.assert_matches(&theirs, cpu_tolerance(name));
        case.assert_tokenizes(&theirs);
    }
}

fn low_precision_weights_stay_near(name: &str) {
    let case = Case::open(fixture(name));
    for gguf in ["bf16", "q8_0"].map(|outtype| case.convert(outtype)) {
        for device in DEVICES {
            case.logits(&gguf, device, "f32", &[])
                .assert_near(&case.expected, EIGHT_BIT);
        }
    }
}

fn kv_cache_types_match(name: &str) {
    // Both devices round the same keys and values by the same rule, so they differ by float32
    // noise, and by the odd value or block scale that this noise pushes across a rounding boundary.
    // That comes to at most 6e-5, where a q4_0 cache itself moves the logits by 8e-3 to 0.2.
    const SAME_TYPE: Tolerance = Tolerance::Median(2e-4);
    let (case, cpu) = (Case::open(fixture(name)), cpu_tolerance(name));
    let same_type = if cpu == EIGHT_BIT {
        EIGHT_BIT
    } else {
        SAME_TYPE
    };
    case.assert_kv_cache_types_match(&case.folder, cpu, [same_type; 3]);
}

fn batching_and_threads_change_nothing(name: &str) {
    let case = Case::open(fixture(name));
    for cache in ["f32", "q8_0", "q4_0"] {
        case.assert_batching_and_threads_change_nothing(&case.folder, cache);
    }
    case.assert_batching_and_threads_change_nothing(&case.convert("q8_0"), "f16");
}

fn splitting_between_devices_matches(name: &str) {
    let case = Case::open(fixture(name));
    for (devices, flags) in [
        ("reference", &["-ngl", "2", "-cmoe"][..]),
        ("reference,CPU", &["-ts", "1,2", "-ub", "7"]),
    ] {
        case.logits(&case.folder, devices, "f32", flags)
            .assert_near(&case.expected, cpu_tolerance(name));
    }
}

macro_rules! cases {
    ($($name:ident)*) => {
        $(mod $name {
            cases!(@ $name: checkpoint_matches conversion_matches low_precision_weights_stay_near
                kv_cache_types_match batching_and_threads_change_nothing splitting_between_devices_matches);
        })*

        #[test]
        fn every_case_is_listed() {
            assert_lists_every_case(&fixture(""), &[$(stringify!($name)),*]);
        }
    };
    (@ $name:ident: $($check:ident)*) => {
        $(#[test]
        fn $check() {
            super::$check(stringify!($name));
        })*
    };
}

cases! {
    gemma2 hunyuan laguna laguna_irregular lfm2 lfm2moe lfm3 mistral3 muse_glimmer phi3 smollm3
    llama llama_biased granite granitemoe granitehybrid granitehybrid_dense mamba2
    deepseek_v2 deepseek_v3 glm4_moe glm4_moe_lite kimi_linear minimax_m2
    nemotron_h nemotron_h_moe nemotron_bolt qwen2 qwen3 qwen3moe qwen35 qwen35moe
    qwen3next qwen4 qwen4exp qwen4_moe
    gemma3 gemma4 gemma4_moe gpt_oss gpt_oss_float rwkv6
}
