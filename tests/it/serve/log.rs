//! The server's log: its levels, its file, and a reader that stops reading.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use serde_json::json;
use ureq::Agent;

use super::harness::{Server, command};
use crate::support::{assert_fails, fixture};

#[cfg(unix)]
#[test]
fn the_file_gets_every_line_of_the_chosen_verbosity() {
    for (flags, shows_requests) in [("--mlock", false), ("--mlock -lv 4", true)] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut server = Server::spawn(
            command(&fixture("llama"), flags)
                .arg("--log-file")
                .arg(file.path()),
        )
        .ready();
        server.get("/health").ok();
        server.ask("/completion", &json!({"prompt": "Hi", "n_predict": 1}));
        server.terminate();
        assert!(server.exit_status().success());
        let log = fs::read_to_string(file.path()).unwrap();
        assert!(
            log.starts_with("note: --mlock")
                && log.contains("\ntask ")
                && log.contains("\nstopping"),
            "{log}"
        );
        assert_eq!(
            log.contains("\nGET /health: 200\n"),
            shows_requests,
            "{log}"
        );
    }
}

#[test]
fn a_disabled_log_still_shows_the_fatal_error_without_control_characters() {
    let mut serve = command("no\x1b[2Jsuch.gguf".as_ref(), "--mlock --log-disable");
    assert_fails(&mut serve, 1, "no\u{fffd}[2Jsuch.gguf");
    assert_eq!(
        String::from_utf8(serve.output().unwrap().stderr)
            .unwrap()
            .lines()
            .count(),
        1
    );
}

#[test]
fn a_blocked_stderr_stalls_no_request() {
    let mut process = command(&fixture("llama"), "-v")
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(process.stderr.take().unwrap())
        .lines()
        .map_while(Result::ok);
    let url = lines
        .find_map(|line| Some(line.strip_prefix("listening on ")?.to_owned()))
        .unwrap();
    let config = Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None);
    let agent: Agent = config
        .timeout_global(Some(Duration::from_secs(60)))
        .build()
        .into();
    // Each request logs its path, and together they are several times what a pipe holds.
    let missing = format!("{url}/{}", "x".repeat(2000));
    let answered = (0..200).take_while(|_| {
        agent
            .get(&missing)
            .call()
            .is_ok_and(|answer| answer.status() == 404)
    });
    let answered = answered.count();
    process.kill().unwrap();
    process.wait().unwrap();
    assert_eq!(answered, 200);
    assert!(lines.any(|line| line.starts_with("GET /xxx")));
}
