//! The conformance corpus, whose GGUFs another converter wrote.

use super::case::{Case, DEVICES, assert_lists_every_case};
use super::logits::{EIGHT_BIT, Tolerance};
use crate::support::corpus;

fn open(name: &str) -> Case {
    Case::open(corpus().join("models").join(name))
}

fn cpu_tolerance(name: &str) -> Tolerance {
    let has_quantised_weights = matches!(name, "gpt_oss" | "nemotron_bolt_nvfp4");
    if has_quantised_weights {
        EIGHT_BIT
    } else {
        Tolerance::Float32
    }
}

fn gguf_matches(name: &str) {
    let case = open(name);
    let gguf = case.folder.join("model.gguf");
    case.assert_matches(&gguf, cpu_tolerance(name));
    case.assert_tokenizes(&gguf);
}

fn checkpoint_matches(name: &str) {
    let case = open(name);
    for model in [case.folder.clone(), case.convert("bf16")] {
        case.assert_matches(&model, cpu_tolerance(name));
        case.assert_tokenizes(&model);
    }
}

fn q8_0_conversion_stays_near(name: &str) {
    // These models are deeper than the fixtures: rounding the weights alone moves `qwen35_mtp` by
    // 0.09.
    const TOLERANCE: Tolerance = Tolerance::Median(0.2);
    let case = open(name);
    let gguf = case.convert("q8_0");
    for device in DEVICES {
        case.logits(&gguf, device, "f32", &[])
            .assert_near(&case.expected, TOLERANCE);
    }
}

fn kv_cache_types_match(name: &str) {
    // In these deeper models, a value that float32 noise pushes across a rounding boundary makes
    // others cross in the later layers. That is commonest with q8_0, whose boundaries are 16 times
    // as dense as q4_0's. The int8 activations of quantised weights push far more values across.
    let (case, cpu) = (open(name), cpu_tolerance(name));
    let limits = if cpu == EIGHT_BIT {
        [6e-2, 6e-2, 1e-1]
    } else {
        [2e-3, 3e-2, 1e-2]
    };
    case.assert_kv_cache_types_match(
        &case.folder.join("model.gguf"),
        cpu,
        limits.map(Tolerance::Median),
    );
}

fn batching_and_threads_change_nothing(name: &str) {
    let case = open(name);
    for cache in ["f32", "f16"] {
        case.assert_batching_and_threads_change_nothing(&case.folder.join("model.gguf"), cache);
    }
}

macro_rules! cases {
    (with checkpoint: $($name:ident)*; without: $($bare:ident)*;) => {
        $(mod $name {
            cases!(@ $name: gguf_matches checkpoint_matches q8_0_conversion_stays_near
                kv_cache_types_match batching_and_threads_change_nothing);
        })*
        $(mod $bare {
            cases!(@ $bare: gguf_matches kv_cache_types_match batching_and_threads_change_nothing);
        })*

        #[test]
        #[ignore = "needs GUANACO_CONFORMANCE"]
        fn every_case_is_listed() {
            assert_lists_every_case(&corpus().join("models"), &[$(stringify!($name),)* $(stringify!($bare),)*]);
        }
    };
    (@ $name:ident: $($check:ident)*) => {
        $(#[test]
        #[ignore = "needs GUANACO_CONFORMANCE"]
        fn $check() {
            super::$check(stringify!($name));
        })*
    };
}

cases! {
    with checkpoint:
        llama granitemoe granitehybrid mamba2 nemotron_h nemotron_h_moe_nolatent nemotron_h_moe_top22
        nemotron_bolt qwen2 qwen3 qwen3moe qwen35 qwen35_mtp qwen35moe gemma3 gemma4_e2b gemma4_e4b gemma4_moe
        gpt_oss rwkv6;
    without:
        nemotron_bolt_counts nemotron_bolt_nvfp4;
}
