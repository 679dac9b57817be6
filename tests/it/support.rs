//! Runs the binary and finds test data.

use std::path::{Path, PathBuf};
use std::process::Command;

/// The binary under test. It runs on the CPU unless it is told otherwise, even on a machine with a
/// GPU.
pub fn guanaco() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_guanaco"));
    command.env("LLAMA_ARG_DEVICE", "CPU");
    command
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().expect("the binary starts");
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).expect("the output is UTF-8")
}

/// Runs a command that must print nothing but an error that has `words` once.
#[track_caller]
pub fn assert_fails(command: &mut Command, code: i32, words: &str) {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(code), "{message}");
    assert!(output.stdout.is_empty());
    assert_eq!(message.matches(words).count(), 1, "{message}");
}

/// The folder of one of the project's tiny checkpoints, such as `llama`.
pub fn fixture(case: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures/models")
        .join(case)
}

/// The conformance corpus, for tests marked `#[ignore = "needs GUANACO_CONFORMANCE"]`.
pub fn corpus() -> PathBuf {
    std::env::var_os("GUANACO_CONFORMANCE")
        .expect("GUANACO_CONFORMANCE names the corpus")
        .into()
}
