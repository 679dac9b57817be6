//! Goes through `options.txt`.

use std::process::Command;

use super::{outputs, run};
use crate::serve::harness::{Server, command};
use crate::serve::requests::{CHAT, question};
use crate::support::{assert_fails, fixture, guanaco, succeed};

struct Entry {
    spellings: Vec<&'static str>,
    value: &'static str,
    variable: Option<&'static str>,
}

fn entries(verdicts: &[&str], command: &str) -> Vec<Entry> {
    let rows = include_str!("options.txt")
        .lines()
        .filter(|line| !line.starts_with('#'));
    let rows = rows.map(|line| Vec::from_iter(line.split('|').map(str::trim)));
    let rows = rows.filter(|row| verdicts.contains(&row[0]) && row[1].contains(command));
    let entries = Vec::from_iter(rows.map(|row| Entry {
        spellings: row[2].split(' ').collect(),
        value: row[3],
        variable: Some(row[4]).filter(|name| !name.is_empty()),
    }));
    assert!(!entries.is_empty());
    entries
}

impl Entry {
    /// Every spelling, each with the value.
    fn words(&self) -> impl Iterator<Item = &'static str> {
        self.spellings
            .iter()
            .flat_map(|&name| [name].into_iter().chain(self.value.split_whitespace()))
    }

    fn setting(&self) -> Option<(&'static str, &'static str)> {
        Some((
            self.variable?,
            if self.value.is_empty() {
                "1"
            } else {
                self.value
            },
        ))
    }

    fn is_named_in(&self, log: &str, verdict: &str) -> bool {
        self.spellings
            .iter()
            .any(|name| log.contains(&format!("{name} {verdict}")))
    }
}

/// The reply to one question, and the log.
fn reply_of(name: &str, add: impl Fn(&mut Command) -> &mut Command) -> (String, String) {
    if name == "run" {
        return outputs(add(&mut run("")));
    }
    let server = Server::spawn(add(&mut command(&fixture("llama"), ""))).ready();
    (
        server.ask(CHAT, &question("Hello"))["choices"][0].to_string(),
        server.log(),
    )
}

#[test]
fn every_spelling_and_variable_of_what_works_is_known() {
    for name in ["run", "serve"] {
        let entries = entries(&["works"], name);
        let help = succeed(
            guanaco()
                .arg(name)
                .args(entries.iter().flat_map(Entry::words))
                .arg("--help"),
        );
        let listed = help.replace("LLAMA_ARG_NO_", "LLAMA_ARG_");
        // The help leaves out the older name of a flag, and so its variable.
        for variable in entries
            .iter()
            .filter_map(|entry| entry.variable)
            .filter(|name| !name.ends_with("DRAFT_MAX"))
        {
            assert!(
                listed.contains(&variable.replace("LLAMA_ARG_NO_", "LLAMA_ARG_")),
                "{name}: {variable}"
            );
        }
    }
}

#[test]
fn a_note_names_its_flag_or_variable_and_changes_no_reply() {
    for name in ["run", "serve"] {
        let (plain, _) = reply_of(name, |command| command);
        let notes = entries(&["note"], name);
        let (reply, log) = reply_of(name, |command| {
            command.args(notes.iter().flat_map(Entry::words))
        });
        assert_eq!(reply, plain);
        for entry in &notes {
            assert!(
                entry.is_named_in(&log, "has no effect"),
                "{name} {:?}: {log}",
                entry.spellings
            );
        }
        let (reply, log) = reply_of(name, |command| {
            command.envs(notes.iter().filter_map(Entry::setting))
        });
        assert_eq!(reply, plain);
        for variable in notes.iter().filter_map(|entry| entry.variable) {
            assert!(
                log.contains(&format!("(from {variable}) has no effect")),
                "{name} {variable}: {log}"
            );
        }
    }
}

#[test]
fn what_happens_anyway_is_accepted_in_silence() {
    for name in ["run", "serve"] {
        let usual = entries(&["usual"], name);
        let values = "--cpu-strict 0 --prio 0 -fa 1 --load-mode mmap --moe-cache-mib 0 --context-shift --no-context-shift";
        let (_, log) = reply_of(name, |command| {
            let command = command.args(values.split(' ')).args(["--mmproj", ""]);
            command
                .args(usual.iter().flat_map(Entry::words))
                .env("LLAMA_ARG_CONTEXT_SHIFT", "1")
        });
        assert!(!log.contains("note:"), "{log}");
        let (_, log) = reply_of(name, |command| {
            command.envs(usual.iter().filter_map(Entry::setting))
        });
        assert!(!log.contains("note:"), "{log}");
    }
    outputs(&mut run("-gan 1 -np 1"));
}

#[test]
fn the_rest_is_refused_by_name() {
    for name in ["run", "serve"] {
        for entry in entries(&["refused"], name) {
            let output = guanaco().arg(name).args(entry.words()).output().unwrap();
            let message = String::from_utf8_lossy(&output.stderr);
            assert!(
                output.status.code() == Some(2)
                    && entry.is_named_in(&message, "is not supported: "),
                "{message}"
            );
            if let Some((variable, value)) = entry.setting() {
                assert_fails(
                    guanaco().arg(name).env(variable, value),
                    2,
                    &format!("{variable}) is not supported"),
                );
            }
        }
    }
}

#[test]
fn some_flags_print_something_and_exit() {
    let cache = tempfile::tempdir().unwrap();
    for name in ["run", "serve"] {
        let print =
            |words: &[&str]| outputs(guanaco().args(words).env("LLAMA_CACHE", cache.path()));
        assert_eq!(print(&[name, "--usage"]), print(&[name, "--help"]));
        assert_eq!(print(&[name, "-cl"]), print(&["cache"]));
        assert_eq!(
            print(&[name, "--completion-bash"]),
            print(&["completions", "bash"])
        );
    }
}

#[test]
fn a_preset_asks_for_its_model() {
    let cache = tempfile::tempdir().unwrap();
    let mut command = guanaco();
    command.args(["serve", "--fim-qwen-1.5b-default", "--port", "0"]);
    let output = command
        .env("LLAMA_CACHE", cache.path())
        .env("LLAMA_ARG_OFFLINE", "1")
        .output()
        .unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && message.contains("ggml-org/Qwen2.5-Coder-1.5B-Q8_0-GGUF"),
        "{message}"
    );
}
