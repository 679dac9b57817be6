//! `check-ops` as a command. `guanaco-check` tests that its cases catch faults.

use std::collections::BTreeSet;
use std::process::Command;

use crate::support::{guanaco, succeed};

fn check_ops(words: &str) -> Command {
    let mut command = guanaco();
    command.arg("check-ops").args(words.split(' '));
    command
}

fn failure(words: &str) -> (Option<i32>, String) {
    let output = check_ops(words).output().unwrap();
    (
        output.status.code(),
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
    )
}

#[test]
fn the_cpu_passes_the_quick_tier() {
    let report = succeed(&mut check_ops("-b cpu --tier quick"));
    assert!(
        report.lines().count() > 200 && report.ends_with(" ok, 0 failed, 0 unsupported\n"),
        "{report}"
    );
}

#[test]
fn filters_choose_cases_and_a_printed_name_finds_its_case() {
    let list = succeed(&mut check_ops(
        "support -b CPU -o MUL_MAT,rope -p nvfp4 --output csv",
    ));
    let mut lines = list.lines();
    assert_eq!(lines.next(), Some("device,op,parameters,result,reason"));
    assert!(
        lines
            .clone()
            .all(|line| line.starts_with("CPU,MatMul,") && line.contains("NVFP4")),
        "{list}"
    );
    let parameters = lines.next().unwrap().split(',').nth(2).unwrap();
    let report = succeed(check_ops("-b CPU -o").arg(format!("MatMul({parameters})")));
    assert!(
        report.ends_with("CPU: 1 ok, 0 failed, 0 unsupported\n"),
        "{report}"
    );
}

#[test]
fn a_case_that_outlasts_its_limit_fails_the_command() {
    let (code, text) = failure("-b reference -o MatMul -p tokens=4096 --time-limit 0.000001");
    assert!(
        code == Some(1) && text.contains("FAILED: no result within"),
        "{text}"
    );
}

#[test]
fn mistakes_name_the_choices() {
    for (words, message) in [
        ("-o MatMull", "the ops are Unary, Gated"),
        ("-p nothing-like-it", "no case matches"),
        ("-b abacus", "CPU, reference"),
    ] {
        let (code, text) = failure(words);
        assert!(code != Some(0) && text.contains(message), "{words}: {text}");
    }
}

#[test]
fn the_manual_lists_every_op() {
    let list = succeed(&mut check_ops(
        "support -b reference --tier quick --output csv",
    ));
    let ops: BTreeSet<_> = list
        .lines()
        .skip(1)
        .map(|line| line.split(',').nth(1).unwrap())
        .collect();
    let page =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/ops.md")).unwrap();
    assert!(
        ops.len() > 10 && ops.iter().all(|op| page.contains(&format!("\n| {op} |"))),
        "{ops:?}"
    );
}
