//! Loading, queueing, slow clients, sleeping and stopping.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use super::harness::{Server, wait_until};
use super::requests::{CHAT, MESSAGES, NATIVE, RESPONSES, VAST_CONTEXT, endless, question, with};
use super::scripted::{ModelFile, script};
use crate::support::guanaco;

#[test]
fn the_port_answers_while_the_model_loads() {
    let (silent_hub, cache) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let mut command = guanaco();
    command
        .args(["serve", "--port", "0", "-hf", "owner/name"])
        .env("LLAMA_CACHE", cache.path());
    command.env(
        "MODEL_ENDPOINT",
        format!("http://{}", silent_hub.local_addr().unwrap()),
    );
    let mut server = Server::spawn(
        command
            .env("NO_PROXY", "*")
            .env_remove("HF_TOKEN")
            .env_remove("HF_HUB_OFFLINE"),
    );
    assert_eq!(
        server.get("/health").refusal(503, "Loading model")["type"],
        "unavailable_error"
    );
    server
        .post(CHAT, &question("Hello"))
        .refusal(503, "Loading model");
    #[cfg(unix)]
    {
        server.terminate();
        assert!(server.exit_status().success());
    }
}

#[test]
fn a_full_queue_answers_429() {
    let server = Server::llama(&format!("-np 1 --max-queue 2 --metrics {VAST_CONTEXT}"));
    let busy = [(); 3].map(|()| server.begin(NATIVE, &endless()));
    server.wait_for_metric("requests_deferred", 2);
    for path in [CHAT, MESSAGES] {
        let answer = server.post(path, &question("Hello"));
        assert_eq!(answer.refusal(429, "waiting")["type"], "rate_limit_error");
        assert_eq!(answer.headers["retry-after"], "1");
    }
    server.get("/health").ok();
    server
        .get("/slots?fail_on_no_slot=1")
        .refusal(503, "no slot");
    drop(busy);
    wait_until("there is room", || {
        server.post(CHAT, &question("Hello")).status == 200
    });
}

#[test]
fn a_client_that_does_not_read_delays_nobody() {
    let server = Server::llama("-np 1 -c 4096 --metrics");
    // This is far more than the sockets hold.
    let bulky = with(&endless(), json!({"n_predict": 3000, "n_probs": 100}));
    let unread = server.stream(NATIVE, &bulky);
    server.ask(CHAT, &question("Hello"));
    assert!(server.metric("tokens_predicted_total") > 3000);
    assert_eq!(unread.count(), 3001);
}

#[test]
fn clients_that_stall_are_dropped_after_the_timeout() {
    let server = Server::llama(&format!("--timeout 1 --metrics {VAST_CONTEXT}"));
    let stall = |text: &str| {
        let mut socket = TcpStream::connect(&server.address).unwrap();
        socket.write_all(text.as_bytes()).unwrap();
        let mut answer = String::new();
        socket.read_to_string(&mut answer).unwrap();
        answer
    };
    stall("POST /tokenize HTTP/1.1\r\nHo");
    assert!(
        stall("POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{").starts_with("HTTP/1.1 408")
    );
    // Log-probabilities fill the socket sooner. With many more, the reply could reach their limit
    // and end first.
    let _deaf = server.begin(
        NATIVE,
        &with(&endless(), json!({"stream": true, "n_probs": 10})),
    );
    wait_until("the reply is cancelled", || {
        server.log().contains("cancelled")
    });
}

#[test]
fn a_stream_that_waits_is_pinged() {
    let server = Server::llama(&format!(
        "-np 1 --sse-ping-interval 1 --metrics {VAST_CONTEXT}"
    ));
    let _busy = server.begin(NATIVE, &endless());
    server.wait_for_metric("requests_processing", 1);
    for (path, ping) in [(CHAT, ":"), (MESSAGES, "event: ping")] {
        let socket = server.begin(path, &with(&question("Hello"), json!({"stream": true})));
        assert!(
            BufReader::new(socket)
                .lines()
                .any(|line| line.unwrap() == ping)
        );
    }
    let kinds = server
        .stream(RESPONSES, &question("Hello"))
        .take(3)
        .map(|event| event["type"].clone());
    assert_eq!(
        kinds.collect::<Vec<_>>(),
        [
            "response.created",
            "response.in_progress",
            "response.in_progress"
        ]
    );
}

#[test]
fn a_sleeping_model_wakes_for_a_request() {
    let server = Server::llama("--sleep-idle-seconds 1");
    let request = with(&question("Hello"), json!({"grammar": "root ::= [a-z]{3}"}));
    let before = server.ask(NATIVE, &request);
    wait_until("it sleeps", || {
        server.get("/props").ok()["is_sleeping"] == true
    });
    server.get("/health").ok();
    assert_eq!(server.ask(NATIVE, &request)["content"], before["content"]);
}

#[test]
fn waking_takes_the_whole_of_a_file_that_was_replaced() {
    let answer = |server: &Server| {
        let mut reply = server.ask(CHAT, &question("Hello"));
        (
            reply["choices"][0]["message"]["content"].take(),
            reply["usage"]["prompt_tokens"].take(),
        )
    };
    let (file, mut new) = (ModelFile::saying(&["Old."]), script(&["All ", "new."]));
    new.metadata
        .set("tokenizer.chat_template", "{{ messages[0].content }}");
    let server = Server::start(&file.path, "--sleep-idle-seconds 1 --metrics");
    assert_eq!(answer(&server).0, "Old.");
    wait_until("it sleeps", || {
        server.get("/props").ok()["is_sleeping"] == true
    });
    new.write(&file.path).unwrap();
    assert_eq!(answer(&server), answer(&Server::start(&file.path, "")));
    assert_eq!(server.metric("tokens_predicted_total"), 5);
}

#[cfg(unix)]
#[test]
fn a_file_that_is_copied_over_is_loaded_once_it_is_whole() {
    let (file, new) = (ModelFile::saying(&["Old."]), ModelFile::saying(&["New."]));
    let server = Server::start(&file.path, "");
    std::fs::write(&file.path, "").unwrap();
    server
        .post(NATIVE, &question("Hello"))
        .refusal(503, "cannot load the model again");
    server
        .get("/health")
        .refusal(503, "cannot load the model again");
    std::fs::copy(&new.path, &file.path).unwrap();
    wait_until("it is healthy", || server.get("/health").status == 200);
    assert_eq!(server.ask(NATIVE, &question("Hello"))["content"], "New.");
}

#[cfg(unix)]
#[test]
fn sigterm_lets_requests_end_and_exits_with_0() {
    let mut server = Server::llama(&format!("-np 1 --metrics {VAST_CONTEXT}"));
    let running = server.begin(NATIVE, &endless());
    server.wait_for_metric("requests_processing", 1);
    let queued = server.stream(NATIVE, &with(&endless(), json!({"n_predict": 50})));
    let _silent = TcpStream::connect(&server.address).unwrap();
    server.terminate();
    server.wait_for_log("stopping");
    drop(running);
    assert_eq!(queued.last().unwrap()["tokens_predicted"], 50);
    assert!(server.exit_status().success());
}

#[cfg(unix)]
#[test]
fn a_second_signal_ends_streams_with_an_error() {
    let mut server = Server::llama(&format!("-np 1 --metrics {VAST_CONTEXT}"));
    let _running = server.begin(NATIVE, &endless());
    server.wait_for_metric("requests_processing", 1);
    let queued = server.stream(CHAT, &endless());
    server.terminate();
    server.wait_for_log("stopping");
    server.terminate();
    assert_eq!(queued.last().unwrap()["error"]["code"], 503);
    assert!(server.exit_status().success());
}
