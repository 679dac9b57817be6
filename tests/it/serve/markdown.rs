//! The chat page's route for Markdown. `tests/page` checks what a browser makes of it.

use serde_json::{Value, json};

use super::harness::Server;

const ROUTE: &str = "/page/markdown";

fn blocks(server: &Server, text: &str) -> Value {
    server.post(ROUTE, &json!({"texts": [text]})).ok()[0]["blocks"].take()
}

#[test]
fn code_is_highlighted_only_if_the_memory_budget_has_room() {
    let number = json!(["span", {"class": "number"}, "1"]);
    let (large, small) = (Server::llama(""), Server::llama("--max-request-memory 64"));
    for (server, language, code) in [
        (&large, "js", &number),
        (&small, "js", &json!("1")),
        (&small, "json", &number),
    ] {
        assert_eq!(
            blocks(server, &format!("```{language}\n1")),
            json!([["pre", {"language": language}, code]])
        );
    }
}

#[test]
fn a_little_code_leaves_the_memory_budget_to_requests() {
    let server = Server::llama("--max-request-memory 400");
    blocks(&server, "```json\n1");
    let text = "a".repeat(200_000);
    assert_eq!(blocks(&server, &text), json!([["p", {}, text]]));
}

#[test]
fn costly_highlighting_holds_up_no_other_route() {
    let server = Server::llama("");
    let text = format!("```php\n<?php\n{}", "a(".repeat(240));
    let waiting = [(); 12].map(|()| server.begin(ROUTE, &json!({"texts": [text]})));
    // The first may overtake them on the way in.
    server.tokenize("a");
    server.tokenize("b");
    let answered = waiting.iter().filter(|socket| {
        socket.set_nonblocking(true).unwrap();
        socket.peek(&mut [0]).is_ok()
    });
    assert!(answered.count() < waiting.len() / 2);
}
