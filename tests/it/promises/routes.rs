//! The documented routes, and the fields of their replies.

use serde_json::{Value, json};

use crate::serve::harness::Server;
use crate::support::{fixture, guanaco};

/// Every field that has a value, with its type, as in `choices[].index: number`.
fn shape(path: &str, value: &Value, lines: &mut Vec<String>) {
    match value {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, value)| shape(&format!("{path}.{key}"), value, lines)),
        Value::Array(items) => items
            .iter()
            .for_each(|item| shape(&format!("{path}[]"), item, lines)),
        Value::Null => {}
        Value::Bool(_) => lines.push(format!("{path}: bool")),
        Value::Number(_) => lines.push(format!("{path}: number")),
        Value::String(_) => lines.push(format!("{path}: string")),
    }
}

fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter(|line| !line.starts_with('#'))
}

#[test]
fn every_documented_route_and_field_stays() {
    let mut command = guanaco();
    command.args([
        "serve",
        "-t",
        "1",
        "--port",
        "0",
        "--metrics",
        "--embeddings",
        "--models-dir",
    ]);
    let server = Server::spawn(command.arg(fixture("")));
    let body = json!({
        "model": "llama", "max_tokens": 2, "max_output_tokens": 2, "temperature": 0, "grammar": "root ::= [a-z]{9}",
        "messages": [{"role": "user", "content": "Hi"}], "prompt": "Hi", "input": "Hi", "content": "Hi", "tokens": [5],
    });

    let mut lines = vec![];
    for line in entries(include_str!("../../promises/routes.txt")) {
        let [method, route, statuses] = Vec::from_iter(line.split_whitespace())[..] else {
            panic!("{line}")
        };
        let path = route.replace("{id}", "0");
        let answer = server.send(
            method,
            &format!("{path}?model=llama&action=erase"),
            &[],
            body.to_string().as_bytes(),
        );
        assert!(
            statuses
                .split('|')
                .any(|status| status.parse() == Ok(answer.status)),
            "{line}: {} {}",
            answer.status,
            answer.text
        );
        if route == "/metrics" {
            lines.extend(
                answer
                    .text
                    .lines()
                    .filter_map(|line| Some(format!("/metrics {}", line.strip_prefix("# TYPE ")?))),
            );
        } else if let (200, Ok(reply)) = (answer.status, serde_json::from_str(&answer.text)) {
            shape(&format!("{route} "), &reply, &mut lines);
        }
    }
    let promised = entries(include_str!("../../promises/replies.txt"));
    let missing: Vec<_> = promised
        .filter(|field| !lines.iter().any(|line| line == field))
        .collect();
    assert!(
        missing.is_empty(),
        "these are promised, so they must stay: {missing:#?}"
    );
}
