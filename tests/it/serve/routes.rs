//! llama-server's routes that the docs do not list: other spellings, and features that are missing.

use serde_json::{Value, json};

use super::harness::Server;

#[test]
fn another_spelling_answers_as_the_documented_route_does() {
    let server = Server::llama("--embeddings");
    let body = json!({
        "max_tokens": 2, "max_output_tokens": 2, "temperature": 0, "query": "Hi", "documents": ["Hi"],
        "messages": [{"role": "user", "content": "Hi"}], "prompt": "Hi", "input": "Hi", "content": "Hi",
    });
    let outline = |method: &str, path: &str| {
        let answer = server.send(method, path, &[], body.to_string().as_bytes());
        let reply: Value = serde_json::from_str(&answer.text).unwrap_or_default();
        (
            answer.status,
            reply
                .as_object()
                .map(|fields| Vec::from_iter(fields.keys().cloned())),
        )
    };
    for (method, status, documented, others) in [
        ("POST", 200, "/v1/chat/completions", "/chat/completions"),
        (
            "POST",
            200,
            "/v1/chat/completions/input_tokens",
            "/chat/completions/input_tokens",
        ),
        ("POST", 200, "/v1/responses", "/responses"),
        (
            "POST",
            200,
            "/v1/responses/input_tokens",
            "/responses/input_tokens",
        ),
        ("POST", 200, "/completion", "/completions"),
        ("POST", 200, "/embedding", "/embeddings"),
        (
            "POST",
            501,
            "/v1/rerank",
            "/rerank /reranking /v1/reranking",
        ),
        ("GET", 200, "/health", "/v1/health"),
        ("GET", 200, "/v1/models", "/models"),
        ("GET", 200, "/", "/index.html"),
    ] {
        let (_, fields) = outline(method, documented);
        for other in others.split(' ') {
            assert_eq!(outline(method, other), (status, fields.clone()), "{other}");
        }
    }
    assert_eq!(server.get("/v1/models/llama").ok()["id"], "llama");
}

#[test]
fn a_missing_feature_is_refused_by_name() {
    let server = Server::llama("");
    let paths = "/props /lora-adapters /v1/audio/transcriptions /audio/transcriptions /v1/stream /v1/stream/0 \
                 /v1/streams/lookup /tools /cors-proxy /models/sse";
    for path in paths.split(' ') {
        server
            .post(path, &json!({}))
            .refusal(501, &format!("{path} is not supported"));
    }
}
