//! The flags that `run` shares with `serve`, and those of llama-cli's about input and output.

use std::fs;
use std::io::{Seek, Write};
use std::process::Command;

use super::{outputs, run, run_on};
use crate::serve::harness::agent_template;
use crate::serve::scripted::ModelFile;
use crate::support::{assert_fails, succeed};

fn with_input(mut command: Command, text: &str) -> Command {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(text.as_bytes())
        .and_then(|()| file.rewind())
        .unwrap();
    command.stdin(file);
    command
}

/// The prompts that `--verbose-prompt` showed, one after the other.
fn prompts(log: &str) -> String {
    let pieces = log
        .lines()
        .filter_map(|line| line.trim_start().split_once(' '));
    let pieces = pieces.filter(|(id, _)| id.parse::<u32>().is_ok());
    pieces
        .map(|(_, piece)| serde_json::from_str::<String>(piece).unwrap())
        .collect()
}

#[test]
fn run_obeys_the_reasoning_flags() {
    let model = ModelFile::saying(&["<think>", "One.", "Two.", "Three.", "</think>", "Yes."]);
    let ask = |flags: &str| {
        let mut command = run_on(
            &model.path,
            &format!("-p hi -n 30 --verbose-prompt {flags}"),
        );
        outputs(command.arg("--chat-template-file").arg(agent_template()))
    };
    let (answer, log) = ask("");
    assert!(
        answer == "Yes.\n" && log.contains("[reasoning]\nOne.Two.Three.\n"),
        "{answer}{log}"
    );
    assert_eq!(
        ask("--reasoning-format none").0,
        "<think>One.Two.Three.</think>Yes.\n"
    );
    let (_, log) = ask("--reasoning-budget 2");
    assert!(log.contains("[reasoning]\nOne.Two.\n[end"), "{log}");
    let (_, log) = ask("--reasoning-budget 2 --reasoning-budget-message Enough.");
    assert!(log.contains("[reasoning]\nOne.Two.Enough.\n[end"), "{log}");
    assert!(prompts(&ask("-rea on").1).ends_with("assistant:\n<think>\n"));
    for flags in [
        "--reasoning off",
        "--reasoning-budget 0",
        "--reasoning-effort none",
    ] {
        assert!(prompts(&ask(flags).1).ends_with("</think>\n\n"), "{flags}");
    }
    let (_, log) = outputs(&mut run(
        "--verbose-prompt --reasoning-effort low --chat-template {{reasoning_effort}}",
    ));
    assert_eq!(prompts(&log), "low");
    let picky = "{{ raise_exception('no') if reasoning_effort is defined and reasoning_effort != 'low' }}{{ messages[0].content }}";
    let (_, log) = outputs(run("--reasoning-effort high --chat-template").arg(picky));
    assert!(
        log.contains("warning: the template has no reasoning effort \"high\""),
        "{log}"
    );
}

#[test]
fn earlier_reasoning_is_shown_again_if_it_is_to_be_preserved() {
    let model = ModelFile::saying(&["<think>", "Hm.", "</think>", "Yes."]);
    let template = "{# <think> #}{% for m in messages %}{{ m.reasoning_content if preserve_thinking }}{{ m.content }};{% endfor %}";
    let chat = |flag: &str| {
        let mut command = run_on(
            &model.path,
            &format!("--verbose-prompt {flag} --chat-template"),
        );
        command.arg(template);
        prompts(&outputs(&mut with_input(command, "a\nb\n")).1)
    };
    assert_eq!(chat("--reasoning-preserve"), "a;a;Hm.Yes.;b;");
    assert_eq!(chat("--no-reasoning-preserve"), "a;a;Yes.;b;");
}

#[test]
fn input_is_read_as_the_flags_say() {
    let read = |flags: &str, input: &str| {
        let command = run(&format!(
            "--verbose-prompt --chat-template {{{{messages[-1].content}}}} {flags}"
        ));
        prompts(&outputs(&mut with_input(command, input)).1)
    };
    assert_eq!(read("-if", "!\n?\n"), "hello!?");
    assert_eq!(read("-i -mli", "a\nb\\\nc/\n"), "helloa\nbc");
    assert_eq!(read("-bf -", "a\r\n"), "a\r\n");
    assert_eq!(read(r#"-e -p \x41\"\t"#, ""), "A\"\t");
}

#[test]
fn output_goes_where_the_flags_say() {
    let folder = tempfile::tempdir().unwrap();
    let in_folder =
        |flags: &str| outputs(run(&format!("-l 3+100 {flags}")).current_dir(folder.path()));
    let written = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    let (reply, log) = in_folder("-no-cnv --display-prompt --mlock -o chat.txt --log-file log.txt");
    assert_eq!(reply, "hello!!!!!!!!\n");
    assert_eq!(
        written("chat.txt"),
        "User:\nhello\n\nAssistant:\n!!!!!!!!\n\n"
    );
    assert!(
        log.contains("--mlock") && log.contains("reply: 8 tokens") && log == written("log.txt"),
        "{log}"
    );
    assert_eq!(in_folder("--mlock --log-disable").1, "");
    assert_eq!(in_folder("--no-show-timings").1, "");
    assert_eq!(in_folder("--mlock -lv 2").1.lines().count(), 1);
    // Token 2 is BOS.
    assert_eq!(succeed(&mut run("-l 2+100")), "\n");
    assert_ne!(succeed(&mut run("-l 2+100 -sp")), "\n");
}

#[test]
fn a_refusal_by_the_template_names_no_request_field() {
    let picky = "{{ raise_exception('no greetings') if 'hello' in messages[0].content }}{{ messages[0].content }}";
    let mut command = run("--chat-template");
    let message = "error: the chat template refused the conversation: no greetings";
    assert_fails(command.arg(picky), 1, message);
}

#[test]
fn an_error_in_a_schema_names_its_flag() {
    for flags in ["", "-no-cnv"] {
        let mut command = run(&format!(r#"{flags} -j {{"type":"foo"}}"#));
        assert_fails(&mut command, 1, "error: --json-schema.type: ");
    }
}
