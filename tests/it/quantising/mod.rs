//! The commands `quantize`, `imatrix` and `perplexity`.

mod imatrix;
mod perplexity;
mod quantize;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use guanaco_gguf::Contents;
use tempfile::TempDir;

use crate::support::{fixture, guanaco, succeed};

const SENTENCE: &str = "The quick brown fox, they said,\njumps over 12 lazy dogs and naps.\n";

/// A folder to run commands in. It starts with a fixture as `model.gguf`, and `text.txt`.
struct Bench(TempDir);

impl Bench {
    fn new(case: &str) -> Self {
        let bench = Self(TempDir::new().unwrap());
        succeed(bench.command("convert -o model.gguf").arg(fixture(case)));
        bench.write("text.txt", SENTENCE.repeat(8));
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn open(&self, name: &str) -> Contents {
        Contents::open(self.path(name)).unwrap()
    }

    /// The words of `line` are separated by spaces.
    fn command(&self, line: &str) -> Command {
        let mut command = guanaco();
        command
            .current_dir(&self.0)
            .env("LLAMA_ARG_THREADS", "1")
            .args(line.split_whitespace());
        command
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        succeed(&mut self.command(line))
    }

    fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let paths = fs::read_dir(&self.0)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        paths
            .map(|path| (path.clone(), fs::read(path).unwrap_or_default()))
            .collect()
    }

    /// `attempt` must fail in this way, and change no file.
    #[track_caller]
    fn assert_harmless(
        &self,
        code: i32,
        words: &str,
        attempt: impl FnOnce() -> std::process::Output,
    ) {
        let before = self.files();
        let output = attempt();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(code) && message.contains(words),
            "{}: {message}",
            output.status
        );
        assert!(
            !message.contains(".incomplete"),
            "a temporary file is named in: {message}"
        );
        assert!(self.files() == before, "files changed after: {message}");
        assert!(
            output.stdout.last().is_none_or(|&last| last == b'\n'),
            "a line is left open by: {message}"
        );
    }

    #[track_caller]
    fn assert_fails(&self, line: &str, code: i32, words: &str) {
        self.assert_harmless(code, words, || self.command(line).output().unwrap());
    }

    /// A limit on the size of files stands in for a full disk.
    #[cfg(unix)]
    #[track_caller]
    fn assert_fails_on_a_full_disk(&self, line: &str, words: &str) {
        let mut shell = Command::new("sh");
        shell
            .current_dir(&self.0)
            .args(["-c", &format!("ulimit -f 1 && exec \"$0\" {line}")]);
        self.assert_harmless(1, words, || {
            shell.arg(guanaco().get_program()).output().unwrap()
        });
    }

    /// Presses Ctrl-C once the command has written a line that starts with `cue`.
    #[cfg(unix)]
    #[track_caller]
    fn assert_stops_on_ctrl_c(&self, line: &str, cue: &str) {
        use std::io::{BufRead, BufReader, Read};
        use std::process::Stdio;

        self.assert_harmless(1, "interrupted", || {
            let mut child = self
                .command(line)
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap();
            let mut log = BufReader::new(child.stderr.take().unwrap());
            log.by_ref()
                .lines()
                .find(|line| line.as_ref().unwrap().starts_with(cue))
                .unwrap()
                .unwrap();
            succeed(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]));
            let mut stderr = vec![];
            log.read_to_end(&mut stderr).unwrap();
            std::process::Output {
                stderr,
                ..child.wait_with_output().unwrap()
            }
        });
    }
}

/// The number that follows `label`.
#[track_caller]
fn figure(report: &str, label: &str) -> f64 {
    let (_, rest) = report
        .split_once(label)
        .unwrap_or_else(|| panic!("no {label} in {report}"));
    rest.split([' ', ':', '%', '\n'])
        .find(|word| !word.is_empty())
        .unwrap()
        .parse()
        .unwrap()
}
