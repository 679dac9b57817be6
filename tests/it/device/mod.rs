//! Whole models on the accelerator that `GUANACO_TEST_DEVICE` names, which `tools/with-device`
//! provides.

mod openvino;
mod ops;
pub mod self_check;
mod serving;

use std::path::Path;

use serde_json::Value;

use crate::conformance::case::{Case, assert_lists_every_case};
use crate::conformance::logits::{EIGHT_BIT, F16_CACHE, Tolerance};
use crate::support::{corpus, fixture, guanaco, succeed};

fn device() -> String {
    std::env::var("GUANACO_TEST_DEVICE").expect("tools/with-device sets GUANACO_TEST_DEVICE")
}

fn json(command: &str, model: &Path, flags: &[&str]) -> Value {
    let text = succeed(
        guanaco()
            .args([command, "--strict", "-dev", &device(), "-m"])
            .arg(model)
            .args(flags),
    );
    serde_json::from_str(&text).unwrap()
}

fn tolerance(case: &Case) -> Tolerance {
    let is_quantised = ["gpt_oss", "nemotron_bolt_nvfp4"]
        .iter()
        .any(|name| case.folder.ends_with(name));
    if is_quantised { EIGHT_BIT } else { F16_CACHE }
}

/// A whole prompt, then token by token, then in chunks with a layer and all experts on the CPU.
fn matches_its_oracle(case: &Case, model: &Path) {
    let layers = (json("plan", model, &["-dev", "CPU", "--json"])["stages"]
        .as_array()
        .unwrap()
        .len()
        - 2)
    .to_string();
    for flags in [
        &[][..],
        &["-ub", "1"],
        &["-ub", "40", "-cmoe", "-ngl", &layers],
    ] {
        let logits = case.logits(model, &device(), "f16", flags);
        logits.assert_near_throughout(&case.expected, tolerance(case));
    }
}

fn check_fixture(name: &str) {
    matches_its_oracle(&Case::open(fixture(name)), &fixture(name));
}

fn check_corpus(name: &str) {
    let case = Case::open(corpus().join("models").join(name));
    matches_its_oracle(&case, &case.folder.join("model.gguf"));
}

macro_rules! cases {
    ($module:ident in $folder:expr, $check:ident, $reason:literal: $($name:ident)*) => {
        mod $module {
            use super::*;

            $(#[test]
            #[ignore = $reason]
            fn $name() {
                $check(stringify!($name));
            })*

            #[test]
            #[ignore = $reason]
            fn every_case_is_listed() {
                assert_lists_every_case(&$folder, &[$(stringify!($name)),*]);
            }
        }
    };
}

cases! {
    fixtures in fixture(""), check_fixture, "needs tools/with-device":
    gemma2 hunyuan laguna laguna_irregular lfm2 lfm2moe lfm3 mistral3 muse_glimmer phi3 smollm3
    llama llama_biased granite granitemoe granitehybrid granitehybrid_dense mamba2
    deepseek_v2 deepseek_v3 glm4_moe glm4_moe_lite kimi_linear minimax_m2
    nemotron_h nemotron_h_moe nemotron_bolt qwen2 qwen3 qwen3moe qwen35 qwen35moe
    qwen3next qwen4 qwen4exp qwen4_moe
    gemma3 gemma4 gemma4_moe gpt_oss gpt_oss_float rwkv6
}

cases! {
    corpus_models in corpus().join("models"), check_corpus, "needs tools/with-device and GUANACO_CONFORMANCE":
    llama granitemoe granitehybrid mamba2 nemotron_h nemotron_h_moe_nolatent nemotron_h_moe_top22
    nemotron_bolt nemotron_bolt_counts nemotron_bolt_nvfp4 qwen2 qwen3 qwen3moe qwen35 qwen35_mtp qwen35moe
    gemma3 gemma4_e2b gemma4_e4b gemma4_moe gpt_oss rwkv6
}

#[test]
#[ignore = "needs tools/with-device"]
fn embedding_models_and_rerankers_match_transformers() {
    crate::generation::embedders::check_all_on(&device());
}

#[test]
#[ignore = "needs tools/with-device"]
fn decoding_is_one_submission_and_at_most_six_dispatches_a_layer() {
    let model = fixture("llama");
    let record = json(
        "bench",
        &model,
        &["-p", "0", "-n", "4", "-r", "1", "-o", "json"],
    )[0]
    .take();
    let rate = |name: &str| {
        record[name]
            .as_f64()
            .unwrap_or_else(|| panic!("no {name}: {record}"))
    };
    assert_eq!(rate("submissions_per_token"), 1.0);
    assert!(rate("dispatches_per_layer") <= 6.0, "{record}");
    // Only a shortlist of the logits comes back, and a flag.
    assert_eq!(rate("downloaded_bytes_per_token"), 1028.0, "{record}");
}

#[test]
#[ignore = "needs tools/with-device"]
fn shortlists_give_the_reply_that_all_logits_give() {
    let usual = "-p Once -n 24 -s 1 --temp 4 --ignore-eos --repeat-penalty 1.2 --no-cnv --strict";
    for placement in ["", "-ot ffn_down=CPU"] {
        let reply = |bias: &str| {
            let flags = [usual, placement, bias].map(str::split_whitespace);
            succeed(
                guanaco()
                    .args(["run", "-dev", &device(), "-m"])
                    .arg(fixture("llama"))
                    .args(flags.into_iter().flatten()),
            )
        };
        // A bias above zero needs all logits, and this one changes none.
        assert_eq!(reply(""), reply("-l 5+1e-30"), "{placement}");
    }
}

#[test]
#[ignore = "needs tools/with-device"]
fn a_flag_that_cannot_be_honoured_is_an_error() {
    for (flags, code, message) in [
        ("-ngl many", 2, "--n-gpu-layers many: expected a count"),
        ("-ot exps=abacus", 2, "no device named abacus"),
        (
            "-ngl 99 -c 100000000000",
            1,
            "it would fit with -ngl 1, or with -c ",
        ),
        (
            "-c 100000000000 --strict",
            1,
            "strict mode refuses this fallback: the CPU runs layers 0-",
        ),
    ] {
        let mut command = guanaco();
        let output = command
            .args(["plan", "-dev", &device(), "-m"])
            .arg(fixture("llama"))
            .args(flags.split(' '))
            .output()
            .unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(code) && stderr.contains(message),
            "{flags}: {stderr}"
        );
    }
}
