//! Files that are damaged, oddly saved or old, and commands that are killed.

#[cfg(target_os = "linux")]
mod damaged;
mod killed;
mod ordinary;
mod samples;
mod secrets;

use std::path::Path;
use std::process::Command;

/// A command in `folder` on one thread. The words of `line` are separated by spaces.
fn command(folder: &Path, line: &str) -> Command {
    let mut command = crate::support::guanaco();
    command
        .current_dir(folder)
        .env("LLAMA_ARG_THREADS", "1")
        .args(line.split_whitespace());
    command
}
