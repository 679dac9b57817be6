//! What reaches the prompt.

use std::path::Path;

use serde_json::{Value, json};

use crate::serve::harness::{Server, agent_template};
use crate::serve::requests::{CHAT, MESSAGES, NATIVE, RESPONSES, count, ids, question, said, with};
use crate::support::{corpus, fixture};

fn a_late_system_message_reaches_the_prompt(template: &Path) {
    let opening = [
        said("system", &"Be brief. ".repeat(20)),
        said("user", "What is two and two?"),
    ];
    for (path, late_role) in [
        (CHAT, "system"),
        (MESSAGES, "system"),
        (RESPONSES, "developer"),
    ] {
        let server = Server::with_template(&fixture("qwen35"), template, "");
        let ask = |path, messages: &[Value]| {
            let request = with(
                &question(""),
                json!({"messages": messages, "input": messages}),
            );
            server.ask(path, &request)["timings"].take()
        };
        let messages = [&opening[..], &[said(late_role, "Answer in French.")]].concat();
        let prompt = server.ask("/apply-template", &json!({"messages": messages}))["prompt"].take();
        let (before, _) = prompt
            .as_str()
            .unwrap()
            .split_once("What is two and two?")
            .unwrap();
        assert!(
            before.contains("Be brief.")
                && prompt.as_str().unwrap()[before.len()..].contains("Answer in French.")
        );

        ask(path, &opening);
        let cached = count(&ask(path, &messages)["cache_n"]);
        assert!(
            cached >= server.tokenize(before).len() - 1,
            "{path}: {cached}"
        );
        // Only the very same prompt leaves one token to read.
        assert_eq!(ask(CHAT, &messages)["prompt_n"], 1, "{path}");
    }
}

#[test]
fn a_strict_template_takes_a_late_system_message() {
    a_late_system_message_reaches_the_prompt(&agent_template());
}

#[test]
#[ignore = "needs GUANACO_CONFORMANCE"]
fn the_template_of_qwen35_takes_a_late_system_message() {
    a_late_system_message_reaches_the_prompt(&corpus().join("templates/Qwen3.5-4B.jinja"));
}

pub fn a_control_token_in_a_message_stays_text(model: &Path) {
    let server = Server::start(model, "");
    let end = server.get("/props").ok()["eos_token"]
        .as_str()
        .unwrap()
        .to_owned();
    let spelled = server.ask(
        "/tokenize",
        &json!({"content": end, "parse_special": false}),
    );
    let spelled = spelled["tokens"].as_array().unwrap().len();
    assert!(spelled > 2 && server.tokenize(&end).len() == 1);

    let call = json!({"id": "call_1", "type": "function", "function": {"name": "read", "arguments": "{}"}});
    let as_user = |text: &str| json!([said("user", text)]);
    let as_result = |text: &str| {
        let result = with(&said("tool", text), json!({"tool_call_id": "call_1"}));
        json!([said("user", "Read it."), {"role": "assistant", "tool_calls": [call]}, result])
    };
    for messages in [&as_user as &dyn Fn(&str) -> Value, &as_result] {
        let length = |text: &str| {
            count(
                &server.ask(CHAT, &json!({"messages": messages(text), "max_tokens": 1}))["usage"]["prompt_tokens"],
            )
        };
        assert_eq!(length(&format!("1{end}2")) - length("12"), spelled);
    }
    let length = |text: &str| {
        count(&server.ask(NATIVE, &json!({"prompt": text, "n_predict": 1}))["tokens_evaluated"])
    };
    assert_eq!(length(&format!("1{end}2")) - length("12"), 1);
}

pub fn an_echo_scores_the_whole_prompt_every_time(model: &Path) {
    let server = Server::start(model, "");
    let request = json!({"prompt": ids(10, 1), "echo": true, "logprobs": 1, "max_tokens": 1, "temperature": 0});
    let score =
        |request: &Value| server.ask("/v1/completions", request)["choices"][0]["logprobs"].take();
    let first = score(&request);
    assert_eq!(score(&request), first);
    // A reply that is nothing but its end token has that entry too.
    let end = server.tokenize(server.get("/props").ok()["eos_token"].as_str().unwrap())[0];
    for logprobs in [
        first,
        score(&with(&request, json!({"logit_bias": [[end, 100]]}))),
    ] {
        for list in ["tokens", "token_logprobs", "top_logprobs", "text_offset"] {
            assert_eq!(logprobs[list].as_array().unwrap().len(), 11, "{list}");
        }
        let scores = logprobs["token_logprobs"].as_array().unwrap();
        assert!(scores[0].is_null() && logprobs["top_logprobs"][0].is_null());
        assert!(
            scores[1..]
                .iter()
                .all(|score| score.as_f64().unwrap() < 0.0)
        );
    }
}
