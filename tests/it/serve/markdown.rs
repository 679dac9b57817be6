//! The chat page's route for Markdown. `tests/page` checks what a browser makes of it.

use serde_json::{Value, json};

use super::harness::Server;

const ROUTE: &str = "/page/markdown";

fn blocks(server: &Server, text: &str) -> Value {
    server.post(ROUTE, &json!({"texts": [text]})).ok()[0]["blocks"].take()
}

#[test]
fn code_is_highlighted_only_if_the_memory_budget_has_room() {
    for (flags, code) in [
        ("", json!(["span", {"class": "number"}, "1"])),
        ("--max-request-memory 64", json!("1")),
    ] {
        assert_eq!(
            blocks(&Server::llama(flags), "```json\n1"),
            json!([["pre", {"language": "json"}, code]])
        );
    }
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
