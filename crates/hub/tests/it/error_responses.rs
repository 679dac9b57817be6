//! Waiting as the hub asks, and showing what it says.

use std::time::{Duration, Instant};

use guanaco_hub::Error;

use crate::mock_hub::{Hub, MODEL, Reply, request};

#[test]
fn a_rate_limit_is_waited_out_in_listings_and_transfers() {
    let hub = Hub::with(&["a.txt", "b.txt", MODEL]);
    let dated = "date: Wed, 21 Oct 2015 07:28:00 GMT\nretry-after: Wed, 21 Oct 2015 07:28:00 GMT";
    hub.state().replies.extend([
        ("/revision/", Reply::new(503, dated, "")),
        ("&from=", Reply::new(429, r#"ratelimit: "api";r=0;t=1"#, "")),
    ]);
    // More of them than there may be failures.
    hub.state().replies.extend(vec![
        ("/resolve/", Reply::new(429, "retry-after: 0", ""));
        6
    ]);
    let started = Instant::now();
    let (download, notices) = hub.ask(&request(None));
    assert!(download.is_ok() && started.elapsed() >= Duration::from_secs(1));
    assert_eq!(
        notices
            .iter()
            .filter(|notice| notice.contains("; waiting 0 s, as 127.0.0.1"))
            .count(),
        7
    );
    assert!(notices[1].contains("HTTP 429; waiting 1 s"), "{notices:?}");
    // Only the page that was turned down is asked for again.
    assert_eq!(
        hub.state()
            .seen
            .iter()
            .filter(|seen| seen.path.contains("/tree/"))
            .count(),
        3
    );
}

#[test]
fn waiting_has_an_end() {
    for (seconds, requests) in [("0", 11), ("86400", 1), ("99999999999999999999", 1)] {
        let hub = Hub::with(&[MODEL]);
        hub.state().replies.extend(vec![
            (
                "",
                Reply::new(429, &format!("retry-after: {seconds}"), "")
            );
            20
        ]);
        assert!(matches!(hub.pull(), Err(Error::Busy { .. })));
        assert_eq!(hub.state().seen.len(), requests);
    }
}

#[test]
fn a_cached_model_does_not_wait_for_the_listing() {
    let hub = Hub::with(&[MODEL]);
    hub.assert_pulls_model();
    hub.state()
        .replies
        .push_back(("", Reply::new(429, "retry-after: 300", "")));
    let (download, notices) = hub.ask(&request(None));
    assert!(
        download.is_ok() && notices[0].contains("using the cached copy"),
        "{notices:?}"
    );
}

#[test]
fn the_hubs_own_words_are_shown_as_plain_text() {
    let steering = r#"{"error": "a\u001b[2J\r\nb\u202e hf_example Basic dXNlcjpwYXNz https://cdn/x?Signature=1"}"#;
    for (status, headers, body, expected) in [
        (
            403,
            "x-error-message: Access is restricted.",
            r#"{"error": "Access is restricted."}"#,
            "(HTTP 403: Access is restricted.)",
        ),
        (
            401,
            "x-error-message: one",
            r#"{"error": ["two"], "errors": [{"message": "three"}]}"#,
            "401: one; two; three)",
        ),
        (404, "", "Entry not found\n", "(HTTP 404: Entry not found)"),
        (400, "", r#"{"error": "Too large"}"#, "HTTP 400: Too large"),
        (
            503,
            "",
            r#"{"error": "Maintenance"}"#,
            "HTTP 503: Maintenance;",
        ),
        (403, "content-type: text/html", "Sorry <b>", "(HTTP 403)"),
        (
            403,
            "",
            steering,
            "(HTTP 403: a [2J b *** Basic *** https://cdn/x?***)",
        ),
        (
            403,
            "",
            &"é".repeat(5000),
            &format!("403: {}…)", "é".repeat(500)),
        ),
    ] {
        for route in ["/api/", "/resolve/"] {
            let mut hub = Hub::with(&[MODEL]);
            hub.settings.set_token("hf_example");
            hub.state()
                .replies
                .extend(vec![(route, Reply::new(status, headers, body)); 5]);
            let message = hub.pull().unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
