//! Faults planted in the real program's kernels are caught, with no flag but the device's name.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::device;
use crate::conformance::case::Case;
use crate::conformance::logits::{F16_CACHE, Logits};
use crate::support::{fixture, succeed};

const FEW_KERNEL_SETS: (&str, &str) = ("GUANACO_GPU_WITHOUT", "subgroups,int8,merging");

/// The program, and a cache that starts empty.
pub struct Install {
    program: PathBuf,
    folder: TempDir,
}

impl Install {
    pub fn new() -> Self {
        Self {
            program: env!("CARGO_BIN_EXE_guanaco").into(),
            folder: TempDir::new().unwrap(),
        }
    }

    /// The program holds its kernels' source, so a copy with other text there has a wrong kernel.
    fn with_fault(right: &str, wrong: &str) -> Self {
        let Self { program, folder } = Self::new();
        let mut bytes = fs::read(program).unwrap();
        let starts = (0..bytes.len()).filter(|&at| bytes[at] == right.as_bytes()[0]);
        let starts: Vec<_> = starts
            .filter(|&at| bytes[at..].starts_with(right.as_bytes()))
            .collect();
        assert!(!starts.is_empty(), "no kernel has {right}");
        starts
            .into_iter()
            .for_each(|at| bytes[at..][..right.len()].copy_from_slice(wrong.as_bytes()));
        let [patched, program] = ["patched", "guanaco"].map(|name| folder.path().join(name));
        fs::write(&patched, bytes).unwrap();
        // A file that this process has written may still be open in another test's child, and then
        // cannot be run.
        succeed(Command::new("install").args([&patched, &program]));
        Self { program, folder }
    }

    pub fn command(&self, name: &str, model: &str) -> Command {
        let mut command = Command::new(&self.program);
        command
            .args([name, "-dev", &device(), "-m"])
            .arg(fixture(model));
        command.env("GUANACO_CACHE", self.folder.path().join("cache"));
        command
    }

    /// Requires the oracle's logits, and returns all that was on stderr.
    #[track_caller]
    pub fn run(&self, model: &str, flags: &[&str], variables: &[(&str, &str)]) -> String {
        let summary = fs::read(fixture(model).join("expected.json")).unwrap();
        let summary: Value = serde_json::from_slice(&summary).unwrap();
        let [tokens, out] = ["tokens.json", "out.f32"].map(|name| self.folder.path().join(name));
        fs::write(&tokens, summary["tokens"].to_string()).unwrap();
        let mut command = self.command("logits", model);
        command
            .arg("--tokens")
            .arg(tokens)
            .arg("-o")
            .arg(&out)
            .args(flags)
            .envs(variables.iter().copied());
        let output = command.output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{log}");
        let logits = Logits::read(
            &out,
            summary["vocab_size"].as_u64().unwrap() as usize,
            log.clone(),
        );
        logits.assert_near_throughout(&Case::open(fixture(model)).expected, F16_CACHE);
        fs::remove_file(out).unwrap();
        log
    }

    #[track_caller]
    pub fn assert_strict_refuses(&self, model: &str, words: &str, variables: &[(&str, &str)]) {
        let mut command = self.command("run", model);
        let output = command
            .args(["--strict", "-p", "Hi", "-n", "4"])
            .envs(variables.iter().copied())
            .output()
            .unwrap();
        assert!(!output.status.success());
        assert_has(
            &String::from_utf8_lossy(&output.stderr),
            &["strict mode refuses this fallback", words],
        );
    }
}

#[track_caller]
pub fn assert_has(log: &str, parts: &[&str]) {
    assert!(
        parts.iter().all(|part| log.contains(part)),
        "not all of {parts:?} are in: {log}"
    );
}

pub fn assert_checked_only_once() {
    let install = Install::new();
    let first = install.run("llama", &["--strict"], &[]);
    assert_has(
        &first,
        &[
            &format!("{}: running the self-check", device()),
            "the self-check passed",
        ],
    );
    let second = install.run("llama", &["--strict"], &[]);
    assert!(!second.contains("self-check"), "{second}");
    // Another cache type has other kernels.
    let output = install
        .command("plan", "llama")
        .args(["--strict", "-ctk", "q8_0"])
        .output()
        .unwrap();
    assert_has(
        &String::from_utf8_lossy(&output.stderr),
        &["the self-check passed"],
    );
}

#[test]
#[ignore = "needs tools/with-device"]
fn a_sound_device_is_checked_only_once() {
    assert_checked_only_once();
}

#[test]
#[ignore = "needs tools/with-device"]
fn a_wrong_kernel_gives_way_to_a_plainer_one() {
    let install = Install::with_fault("distance in [1, 2, 4,", "distance in [1, 1, 4,");
    // This model has the fewest matmul kernels, which software drivers are slow to compile.
    let [first, kept] = [(); 2].map(|()| install.run("mamba2", &[], &[]));
    for log in [&first, &kept] {
        assert_has(log, &["runs without", "subgroups: its self-check failed"]);
        assert_eq!(log.matches("fallback:").count(), 1, "{log}");
    }
    assert!(
        first.contains("running the self-check") && !kept.contains("running the self-check"),
        "{kept}"
    );
    install.assert_strict_refuses("mamba2", "subgroups", &[]);
}

#[test]
#[ignore = "needs tools/with-device"]
fn a_wrong_merged_dispatch_gives_way_to_its_parts() {
    // The first loses the residual. The second is only in the kernel of a gate.
    for [right, wrong] in [
        [
            "workgroup = group_id.x == 0u",
            "workgroup = group_id.x == 9u",
        ],
        ["at = part * GROUP_SIZE", "at = 0u   * GROUP_SIZE"],
    ] {
        let log = Install::with_fault(right, wrong).run("llama", &["-ub", "1"], &[]);
        assert_has(
            &log,
            &["runs without merged dispatches: its self-check failed"],
        );
        assert_eq!(log.matches("fallback:").count(), 1, "{log}");
    }
}

#[test]
#[ignore = "needs tools/with-device"]
fn an_op_with_no_right_kernel_moves_to_the_cpu() {
    let log = Install::with_fault("{{ scale }} * q,", "{{ scale }} + q,").run("llama", &[], &[]);
    assert_has(
        &log,
        &[
            "fallback: the CPU runs 2 Attention of layers 0-1",
            "its self-check failed",
        ],
    );
    assert_eq!(log.matches("fallback:").count(), 1, "{log}");
}

#[test]
#[ignore = "needs tools/with-device"]
fn a_device_whose_matmuls_are_wrong_is_not_used() {
    let log = Install::with_fault("block.scale * sum", "block.scale + sum").run(
        "mamba2",
        &[],
        &[FEW_KERNEL_SETS],
    );
    assert_has(
        &log,
        &[
            "is not used, which leaves CPU",
            "its self-check failed: MatMul",
        ],
    );
}
