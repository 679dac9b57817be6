//! Keys, origins and host names.

use super::harness::Server;
use super::requests::{CHAT, MESSAGES, question};

#[test]
fn all_but_a_few_routes_need_a_key() {
    let server = Server::llama("--api-key first,second --metrics");
    let body = question("Hello").to_string();
    let post = |path, headers: &[_]| server.send("POST", path, headers, body.as_bytes());
    for path in [
        "/health",
        "/v1/health",
        "/models",
        "/v1/models",
        "/",
        "/page/app.js",
    ] {
        assert_eq!(server.get(path).status, 200, "{path}");
    }
    for path in ["/props", "/slots", "/metrics"] {
        server.get(path).refusal(401, "Invalid API Key");
    }
    for path in [
        CHAT,
        "/completion",
        "/tokenize",
        "/slots/0?action=erase",
        "/v1/embeddings",
    ] {
        assert_eq!(
            post(path, &[]).refusal(401, "Key")["type"],
            "authentication_error"
        );
    }
    for wrong in [
        "Bearer firs",
        "Bearer firstfirst",
        "Bearer ",
        "Bearer first,second",
        "Basic first",
    ] {
        post(CHAT, &[("Authorization", wrong)]).refusal(401, "Key");
    }
    assert_eq!(
        post(MESSAGES, &[("X-Api-Key", "third")]).json()["type"],
        "error"
    );
    post(CHAT, &[("Authorization", "Bearer first")]).ok();
    post(MESSAGES, &[("X-Api-Key", "second")]).ok();
    assert!(!server.log().contains("first"));
}

#[test]
fn other_sites_are_refused_unless_they_are_listed() {
    let server = Server::llama("--cors-origins https://friend.example --allowed-hosts own.example");
    assert!(
        server.address.starts_with("127.0.0.1:") && !server.log().contains("open to the network")
    );
    let post = |headers: &[_]| server.send("POST", "/tokenize", headers, b"{}");
    let allowed = "access-control-allow-origin";

    let stranger = post(&[("Origin", "https://stranger.example")]);
    stranger.refusal(403, "--cors-origins");
    assert!(!stranger.headers.contains_key(allowed));
    post(&[("Origin", "null")]).refusal(403, "--cors-origins");
    let own = format!("http://{}", server.address);
    post(&[("Origin", &own)]).ok();

    let friend = ("Origin", "https://friend.example");
    assert_eq!(post(&[friend]).headers[allowed], friend.1);
    assert_eq!(
        server.send("POST", CHAT, &[friend], b"{").headers[allowed],
        friend.1
    );
    let asking = [
        friend,
        ("Access-Control-Request-Method", "POST"),
        ("Access-Control-Request-Headers", "x-api-key"),
    ];
    let preflight = server.send("OPTIONS", CHAT, &asking, b"");
    assert_eq!(preflight.status, 204);
    assert_eq!(
        preflight.headers["access-control-allow-headers"],
        "x-api-key"
    );

    // A page whose name has been pointed at this machine looks like the server's own.
    post(&[
        ("Host", "rebound.example"),
        ("Origin", "http://rebound.example"),
    ])
    .refusal(403, "--allowed-hosts");
    post(&[("Host", "own.example"), ("Origin", "http://own.example")]).ok();
    post(&[("Host", "proxy.example")]).ok();
}

#[test]
fn an_open_server_with_no_key_gets_a_warning() {
    let warns = |flags| Server::llama(flags).log().contains("open to the network");
    assert!(warns("--host 0.0.0.0") && !warns("--host 0.0.0.0 --api-key secret"));
}

#[test]
fn the_page_may_load_only_its_own_files() {
    let server = Server::llama("");
    let page = server.get("/");
    assert!(
        page.text.contains("<html") && page.headers["content-type"] == "text/html; charset=utf-8"
    );
    assert!(
        page.headers["content-security-policy"]
            .to_str()
            .unwrap()
            .starts_with("default-src 'none'")
    );
    server
        .get("/page/..%2FCargo.toml")
        .refusal(404, "no such file");
}
