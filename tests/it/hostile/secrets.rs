//! What must never be printed: tokens, keys, and the control characters in a stranger's file.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use guanaco_gguf::Contents;

use super::command;
use crate::serve::harness::{self, Server};
use crate::serve::requests::{CHAT, question};
use crate::support::fixture;

const SECRET: &str = "hf_s3cret";

fn all_output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn a_hub_token_is_in_no_message() {
    let (folder, hub) = (
        tempfile::tempdir().unwrap(),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let endpoint = format!("http://user:{SECRET}@{}", hub.local_addr().unwrap());
    // It refuses, and quotes the request.
    std::thread::spawn(move || {
        for mut stream in hub.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: String = lines.take_while(|line| !line.is_empty()).collect();
            let _ = write!(
                stream,
                "HTTP/1.1 401 No\r\nconnection: close\r\n\r\n{request}"
            );
        }
    });
    for (line, token, words) in [
        ("pull o/n".into(), SECRET.into(), "HTTP 401"),
        (
            format!("pull o/n --hf-token {SECRET}"),
            String::new(),
            "HTTP 401",
        ),
        (
            "pull o/n".into(),
            format!("{SECRET}\nmore"),
            "characters that no token has",
        ),
        ("pull --help".into(), SECRET.into(), "HF_TOKEN"),
        ("serve --help".into(), SECRET.into(), "LLAMA_API_KEY"),
    ] {
        let mut command = command(folder.path(), &line);
        command
            .env("MODEL_ENDPOINT", &endpoint)
            .env("NO_PROXY", "127.0.0.1")
            .env("HF_HUB_OFFLINE", "0");
        command
            .env("HF_HOME", folder.path())
            .env("LLAMA_CACHE", folder.path());
        let output = all_output(command.env("HF_TOKEN", token).env("LLAMA_API_KEY", SECRET));
        assert!(
            output.contains(words) && !output.contains(SECRET),
            "{line}: {output}"
        );
    }
}

#[test]
fn a_key_is_in_no_log_or_answer() {
    let mut serve = harness::command(&fixture("llama"), &format!("--verbose --api-key {SECRET}"));
    let mut server = Server::spawn(serve.env("HF_TOKEN", SECRET)).ready();
    let (right, wrong) = ([("X-Api-Key", SECRET)], format!("Bearer {SECRET}x"));
    let answers = [
        server.send(
            "POST",
            &format!("{CHAT}?key={SECRET}"),
            &[("Authorization", &wrong)],
            b"{}",
        ),
        server.send("POST", CHAT, &right, question("a").to_string().as_bytes()),
        server.send("GET", "/props", &right, b""),
    ];
    assert_eq!(
        answers.each_ref().map(|answer| answer.status),
        [401, 200, 200]
    );
    server.wait_for_log("GET /props");
    assert!(
        !server.log().contains(SECRET)
            && answers.iter().all(|answer| !answer.text.contains(SECRET))
    );
}

#[test]
fn a_model_cannot_steer_the_terminal_through_a_message() {
    let folder = tempfile::tempdir().unwrap();
    let metadata = [("general.architecture", "a\x1b[2Jb")]
        .into_iter()
        .collect();
    Contents {
        metadata,
        tensors: vec![],
    }
    .write(folder.path().join("model.gguf"))
    .unwrap();
    fs::write(folder.path().join("ids"), "[1]").unwrap();
    for line in [
        "inspect model.gguf",
        "logits -m model.gguf --tokens ids -o out",
    ] {
        let output = all_output(&mut command(folder.path(), line));
        assert!(
            output.contains("[2Jb") && !output.contains('\x1b'),
            "{output:?}"
        );
    }
}
