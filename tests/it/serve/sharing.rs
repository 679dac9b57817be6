//! One client's long or costly request holds up no other's.

use serde_json::json;

use super::harness::{Server, wait_until};
use super::requests::{NATIVE, VAST_CONTEXT, endless, question, with};
use crate::support::{fixture, guanaco};

#[test]
fn the_first_busy_model_to_finish_makes_way() {
    for stays in ["llama", "mamba2"] {
        let mut command = guanaco();
        command
            .args([
                "serve",
                "-t",
                "1",
                "--port",
                "0",
                "--models-max",
                "2",
                "--models-dir",
            ])
            .arg(fixture(""));
        let server = Server::spawn(command.args(VAST_CONTEXT.split(' ')));
        let status =
            |name: &str| server.get(&format!("/v1/models/{name}")).ok()["status"]["value"].take();
        let stream = |name| {
            (
                name,
                server.stream(NATIVE, &with(&endless(), json!({"model": name}))),
            )
        };
        let mut busy = Vec::from(["llama", "mamba2"].map(stream));
        let _waiting = server.begin(NATIVE, &with(&question("Hello"), json!({"model": "qwen3"})));
        wait_until("it is asked for", || status("qwen3") == "loading");
        busy.retain(|(name, _)| *name == stays);
        wait_until("it is loaded", || status("qwen3") == "loaded");
        assert_eq!(status(stays), "loaded");
        server.ask(NATIVE, &with(&question("Hello"), json!({"model": stays})));
    }
}

/// Its last mask is computed on another thread too, and its drafts are withheld.
#[test]
fn a_costly_grammar_stops_at_the_limit_as_a_cheap_one_does() {
    for flags in ["", "--spec-type ngram-simple"] {
        let server = Server::llama(flags);
        let [costly, cheap] = ["e e | [a-z ]", "[a-z ]+"].map(|rule| {
            let grammar = format!("root ::= e\ne ::= {rule}");
            let mut reply = server.ask(
                NATIVE,
                &with(&endless(), json!({"grammar": grammar, "max_tokens": 200})),
            );
            ["content", "tokens_predicted", "stop_type"].map(|field| reply[field].take())
        });
        assert_eq!((&costly[1], &costly[2]), (&json!(200), &json!("limit")));
        assert_eq!(costly, cheap);
    }
}
