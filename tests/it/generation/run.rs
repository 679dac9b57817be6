use std::io::{Seek, Write};
use std::process::Command;

use super::{assert_fails, command};
use crate::support::succeed;

/// A short greedy run that never ends a reply early.
fn run(flags: &str) -> Command {
    command("run", &format!("-n 6 --temp 0 --ignore-eos {flags}"))
}

fn with_input(mut command: Command, text: impl AsRef<[u8]>) -> Command {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(text.as_ref())
        .and_then(|()| file.rewind())
        .unwrap();
    command.stdin(file);
    command
}

#[test]
fn only_the_reply_goes_to_stdout() {
    // Token 3 is "!".
    let output = run("-p hello -l 3+100 -ngl 99 -fa on --jinja --no-mmap")
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"!!!!!!\n");
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(stderr.matches("has no effect").count(), 2, "{stderr}");
    assert!(
        stderr.lines().last().unwrap().contains("reply: 6 tokens"),
        "{stderr}"
    );
    assert_eq!(succeed(&mut run("-p hello -l 3+100 -r !!!")), "\n");
    assert_eq!(
        succeed(run("-p hello -l 3+100 -r !!?").env("LLAMA_ARG_N_PREDICT", "1")),
        "!!!!!!\n"
    );
}

#[test]
fn a_chat_is_its_template_continued() {
    let template =
        "{{ bos_token }}{% for m in messages %}{{ m.role }}={{ m.content }};{% endfor %}{{ tail }}";
    let chat = succeed(
        run(r#"-sys be -p hi --chat-template-kwargs {"tail":"go"} --chat-template"#).arg(template),
    );
    assert_eq!(chat, succeed(&mut run("-no-cnv -p system=be;user=hi;go")));
    assert_ne!(chat, succeed(&mut run("-sys be -p hi")));
}

#[test]
fn a_prompt_can_come_from_a_file_or_with_escapes() {
    let expected = succeed(run("-p").arg("one\ntwo"));
    assert_eq!(
        succeed(&mut with_input(run("-f -"), "\u{feff}one\ntwo\n")),
        expected
    );
    assert_eq!(succeed(&mut run(r"-e -p one\ntwo")), expected);
    assert_eq!(succeed(&mut with_input(run(""), "one\\\ntwo\n")), expected);
}

#[test]
fn piped_text_is_read_as_it_was_saved() {
    let expected = succeed(&mut run("-p été"));
    let marked = "\u{feff}été\r\n";
    let wide = |bytes: fn(u16) -> [u8; 2]| Vec::from_iter(marked.encode_utf16().flat_map(bytes));
    for saved in [
        marked.into(),
        wide(u16::to_le_bytes),
        wide(u16::to_be_bytes),
    ] {
        assert_eq!(succeed(&mut with_input(run(""), saved)), expected);
    }
    assert_fails(&mut with_input(run(""), b"caf\xe9\n"), 1, "not valid UTF-8");
}

#[test]
fn a_reply_follows_a_grammar_or_a_schema() {
    for mode in ["-cnv", "-no-cnv"] {
        let held = |flags: &str| command("run", &format!("-p hi -n 40 --temp 0 {mode} {flags}"));
        assert_eq!(succeed(&mut held(r#"--grammar root::="yes""#)), "yes\n");
        assert_eq!(
            succeed(&mut with_input(
                held("--grammar-file -"),
                "\u{feff}root ::= \"no\"\r\n"
            )),
            "no\n"
        );
        assert_eq!(succeed(&mut held(r#"-j {"const":7}"#)).trim(), "7");
        assert_eq!(
            succeed(&mut with_input(
                held("-jf -"),
                "\u{feff}{\"const\": 8}\r\n\r\n"
            ))
            .trim(),
            "8"
        );
        assert_fails(&mut held("--grammar root::=absent"), 1, "absent");
    }
}

#[test]
fn llama_cli_s_flags_are_followed_or_refused_by_name() {
    let plain = succeed(&mut run("-p hello -n 24"));
    assert_eq!(
        succeed(&mut run("-p hello -n 24 --color --log-disable")),
        plain
    );
    assert_ne!(
        succeed(&mut run("-p hello -n 24 --rope-freq-base 2")),
        plain
    );
    assert_fails(
        &mut run("-p hello --lora a.gguf"),
        2,
        "--lora is not supported",
    );
}

#[test]
fn a_variable_gives_way_to_a_flag_that_it_conflicts_with() {
    let expected = succeed(&mut run("-p hello --chat-template rwkv-world"));
    let mut command = run("-p hello --chat-template rwkv-world");
    command
        .env("LLAMA_ARG_CHAT_TEMPLATE_FILE", "absent")
        .env("LLAMA_ARG_HF_FILE", "absent");
    assert_eq!(succeed(&mut command), expected);
}

#[test]
fn piped_lines_are_turns_of_one_conversation() {
    let output = with_input(run("-l 3+100"), "one\n\ntwo\n/clear\none\n/exit\nunread\n")
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"!!!!!!\n".repeat(3));
    let stderr = String::from_utf8(output.stderr).unwrap();
    let counts =
        |line: &str| -> Vec<usize> { line.split([' ', '(']).flat_map(str::parse).collect() };
    let turns: Vec<_> = stderr.lines().map(counts).collect();
    assert!(
        turns[1][1] >= turns[0][0],
        "the first turn was read again: {stderr}"
    );
    assert_eq!(turns[2][0], turns[0][0]);
}

#[test]
fn a_seed_repeats_a_reply() {
    let sample = |seed| succeed(&mut run(&format!("-p hi -n 20 --temp 2 --seed {seed}")));
    assert_eq!(sample(1), sample(1));
    assert_ne!(sample(1), sample(2));
}

#[test]
fn bad_input_gets_one_clear_message() {
    assert_fails(
        &mut run("-p hello -c 4"),
        1,
        "tokens, but the context holds 4",
    );
    assert_fails(
        &mut with_input(run("-c 4"), "hello\n"),
        1,
        "tokens, but the context holds 4",
    );
    assert_fails(
        &mut run("-p hi --top-p 2"),
        2,
        "top_p must be between 0 and 1",
    );
    assert_fails(
        &mut run("-p hi -l 9999+1"),
        2,
        "logit_bias must be for a token id below 277",
    );
    assert_fails(&mut run("-f no-such.txt"), 1, "cannot read no-such.txt");
    assert_fails(&mut with_input(run(""), ""), 2, "no prompt was given");
}

#[cfg(unix)]
#[test]
fn ctrl_c_ends_the_reply_and_not_the_conversation() {
    use std::io::{BufRead, BufReader, Read};
    use std::process::Stdio;

    let mut command = run("-n -1 -c 1000000 -l 3+100");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let (mut stdin, mut stdout) = (
        child.stdin.take().unwrap(),
        BufReader::new(child.stdout.take().unwrap()),
    );
    for _ in 0..2 {
        writeln!(stdin, "go on").unwrap();
        stdout.read_exact(&mut [0]).unwrap();
        succeed(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]));
        stdout.read_line(&mut String::new()).unwrap();
    }
    drop(stdin);
    assert!(child.wait().unwrap().success());
}
