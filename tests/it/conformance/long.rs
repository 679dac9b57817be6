//! Sequences of thousands of tokens against transformers. They reach what the short ones cannot:
//! large rope angles, dozens of KV cache pages, the reuse of pages that have left a sliding window,
//! and recurrent state that is carried across many batches.
//!
//! They run only on the CPU, because `reference` takes seconds to attend over so many tokens.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::case::{Case, assert_lists_every_case};
use super::logits::{Logits, Tolerance};
use crate::support::fixture;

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

fn matches_transformers(name: &str) {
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

    let run = |batch| case.logits(&case.folder, "CPU", "f32", &["-c", "4096", "-ub", batch]);
    let prefilled = run("512");
    for (row, &position) in positions.iter().enumerate() {
        prefilled
            .row(position)
            .assert_near(&expected.row(row), Tolerance::Float32);
    }
    run("1").assert_identical(&prefilled);
}

macro_rules! cases {
    ($($name:ident)*) => {
        $(#[test]
        fn $name() {
            matches_transformers(stringify!($name));
        })*

        #[test]
        fn every_case_is_listed() {
            assert_lists_every_case(&folder(), &[$(stringify!($name)),*]);
        }
    };
}

cases! {
    llama llama_biased qwen3 qwen3moe gemma3 gemma4 gpt_oss_float
    mamba2 granitehybrid nemotron_h qwen35
}
