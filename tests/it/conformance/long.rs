//! Sequences of thousands of tokens against transformers. They reach what the short ones cannot:
//! large rope angles, dozens of KV cache pages, the reuse of pages that have left a sliding window,
//! and recurrent state that is carried across many batches.
//!
//! They do not run on `reference`, which takes seconds to attend over so many tokens.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::case::{Case, assert_lists_every_case};
use super::logits::{F16_CACHE, Logits, Tolerance};
use crate::support::{fixture, guanaco, succeed};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/long")
}

/// The same ids as `long_tokens` in `tools/fixtures/expectation.py`.
fn tokens(length: usize, vocab_size: usize) -> Vec<usize> {
    let mut state = 1u32;
    let next = |_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 16) as usize % vocab_size
    };
    (0..length).map(next).collect()
}

/// Returns the case, with its long sequence, and the logits of a run with these flags.
fn checked_run(
    name: &str,
    [device, cache, batch]: [&str; 3],
    tolerance: Tolerance,
) -> (Case, Logits) {
    let (case, folder) = (Case::open(fixture(name)), folder().join(name));
    let summary: Value =
        serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    let positions: Vec<usize> = serde_json::from_value(summary["positions"].clone()).unwrap();
    let expected = Logits::read(
        &folder.join("logits.f32"),
        case.vocab_size,
        "transformers".into(),
    );
    case.set_tokens(&tokens(
        summary["length"].as_u64().unwrap() as usize,
        case.vocab_size,
    ));

    let logits = case.logits(&case.folder, device, cache, &["-c", "4096", "-ub", batch]);
    for (row, &position) in positions.iter().enumerate() {
        logits
            .row(position)
            .assert_near(&expected.row(row), tolerance);
    }
    (case, logits)
}

fn matches_transformers(name: &str) {
    let (case, prefilled) = checked_run(name, ["CPU", "f32", "512"], Tolerance::Float32);
    case.logits(&case.folder, "CPU", "f32", &["-c", "4096", "-ub", "1"])
        .assert_identical(&prefilled);
}

/// Three batches leave the last token to be decoded alone.
fn matches_transformers_on_a_device(name: &str) {
    let device = std::env::var("GUANACO_TEST_DEVICE").expect("tools/with-device sets it");
    checked_run(name, [&device, "f16", "1333"], F16_CACHE);
}

/// The fixture's original context is 76 tokens. `logits` goes by its tokens instead, which the short
/// and the long sequence check.
#[test]
fn longrope_takes_its_long_factors_once_the_context_passes_the_original() {
    let reply = |context: &str| {
        let flags = "run -dev CPU -t 1 -no-cnv --temp 0 --ignore-eos -n 40 -p guanaco -m";
        let mut command = guanaco();
        command.args(flags.split(' ')).arg(fixture("phi3"));
        succeed(command.args(["-c", context]))
    };
    let [shorter, original, longer, longest] = ["64", "76", "77", "1024"].map(reply);
    assert_eq!(shorter, original);
    assert_ne!(original, longer);
    assert_eq!(longer, longest);
}

macro_rules! cases {
    ($($name:ident)*) => {
        $(#[test]
        fn $name() {
            matches_transformers(stringify!($name));
        })*

        mod long_sweep {
            $(#[test]
            #[ignore = "needs tools/with-device"]
            fn $name() {
                super::matches_transformers_on_a_device(stringify!($name));
            })*
        }

        #[test]
        fn every_case_is_listed() {
            assert_lists_every_case(&folder(), &[$(stringify!($name)),*]);
        }
    };
}

cases! {
    llama llama_biased qwen3 qwen3moe gemma3 gemma4 gpt_oss_float phi3
    mamba2 granitehybrid nemotron_h qwen35
}
