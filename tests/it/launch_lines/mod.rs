//! Every option of llama.cpp's server and CLI works, is a note, or is refused by name.

mod options;
mod run;
mod templates;
mod values;

use std::path::Path;
use std::process::Command;

use crate::support::{fixture, guanaco};

/// A short greedy reply of `model`, with flags that are separated by spaces.
fn run_on(model: &Path, flags: &str) -> Command {
    let mut command = guanaco();
    command
        .args("run -t 1 -n 8 --temp 0 -m".split(' '))
        .arg(model)
        .args(flags.split_whitespace());
    command
}

fn run(flags: &str) -> Command {
    run_on(&fixture("llama"), &format!("--ignore-eos -p hello {flags}"))
}

/// Stdout and stderr of a command that must succeed.
#[track_caller]
fn outputs(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?}: {stderr}");
    (stdout, stderr)
}
