//! Running the project's tiny models: through the engine, and `run`, `bench` and `logits`.

mod bench;
pub mod embedders;
mod embeddings;
mod engine;
mod logits;
mod reasoning;
mod run;
mod speculation;

use std::path::PathBuf;
use std::process::Command;

use crate::support::{fixture, guanaco};

pub fn every_fixture() -> Vec<PathBuf> {
    let folders: Vec<_> = std::fs::read_dir(fixture(""))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(!folders.is_empty());
    folders
}

/// A subcommand on the `llama` fixture, with flags that are separated by spaces.
fn command(name: &str, flags: &str) -> Command {
    let mut command = guanaco();
    // `bench` reads no variables.
    command
        .args([name, "-dev", "CPU", "-t", "1", "-m"])
        .arg(fixture("llama"))
        .args(flags.split_whitespace());
    command
}

#[track_caller]
fn assert_fails(command: &mut Command, code: i32, message: &str) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(code) && stderr.contains(message),
        "{}: {stderr}",
        output.status
    );
    assert_eq!(String::from_utf8_lossy(&output.stdout), "");
}
