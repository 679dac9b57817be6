//! Reads the message and the retry delay from an HTTP error response.

use std::io::Read;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use ureq::http::HeaderMap;

use crate::client::{Response, header_text};

const BODY_BYTES: u64 = 16 << 10;
const MESSAGE_CHARACTERS: usize = 500;
const HIDDEN: &str = "***";

/// The longest pause that any header asks for.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let all = |name: &str| {
        headers
            .get_all(name)
            .into_iter()
            .filter_map(|value| value.to_str().ok())
    };
    let date = |text| httpdate::parse_http_date(text).ok();
    // By the server's clock, since ours may be wrong.
    let now = all("date").find_map(date).unwrap_or_else(SystemTime::now);
    let until = |text| date(text).map(|then| then.duration_since(now).unwrap_or_default());
    let retry_after = all("retry-after").filter_map(|text| seconds(text).or_else(|| until(text)));
    // Such as `"api";r=0;t=55, "resolvers";r=120;t=55`: what remains of each quota, and when it is
    // renewed.
    let spent_quotas = all("ratelimit")
        .flat_map(|text| text.split(','))
        .filter_map(|quota| {
            let parameter = |name: &str| {
                let mut pairs = quota.split(';').filter_map(|pair| pair.split_once('='));
                pairs
                    .find(|(key, _)| key.trim() == name)
                    .map(|(_, value)| value.trim())
            };
            parameter("t")
                .filter(|_| parameter("r") == Some("0"))
                .and_then(seconds)
        });
    retry_after.chain(spent_quotas).max()
}

fn seconds(text: &str) -> Option<Duration> {
    let number = text
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|number| number.is_finite() && *number >= 0.0)?;
    Some(Duration::from_secs(number.ceil() as u64))
}

/// The server's message, as one line that is safe to show.
pub(crate) fn message(response: &mut Response, secrets: &[String]) -> Option<String> {
    let header = response
        .headers()
        .get("x-error-message")
        .map(|value| value.as_bytes());
    let mut messages =
        Vec::from_iter(header.map(|bytes| String::from_utf8_lossy(bytes).into_owned()));
    let is_page = header_text(response, "content-type").is_some_and(|kind| kind.contains("html"));
    let mut body = vec![];
    // What arrived before a failure is still worth showing.
    let _ = response
        .body_mut()
        .as_reader()
        .take(BODY_BYTES)
        .read_to_end(&mut body);
    match (
        serde_json::from_slice(&body),
        str::from_utf8(&body).map(str::trim),
    ) {
        (Ok(json), _) => collect_messages(&json, &mut messages),
        (_, Ok(text)) if !is_page && !text.starts_with(['<', '{']) => messages.push(text.into()),
        _ => {}
    }

    let mut lines: Vec<String> = vec![];
    for line in messages.iter().map(|message| sanitize(message, secrets)) {
        if !line.is_empty() && !lines.contains(&line) {
            lines.push(line);
        }
    }
    let mut text = lines.join("; ");
    if let Some((end, _)) = text.char_indices().nth(MESSAGE_CHARACTERS) {
        text.replace_range(end.., "…");
    }
    (!text.is_empty()).then_some(text)
}

/// The hub writes `error` or `errors`; the other fields are those of mirrors and gateways.
fn collect_messages(json: &Value, messages: &mut Vec<String>) {
    match json {
        Value::String(text) => messages.push(text.clone()),
        Value::Array(items) => items
            .iter()
            .for_each(|item| collect_messages(item, messages)),
        _ => ["error", "error_description", "errors", "message", "detail"]
            .iter()
            .filter_map(|field| json.get(field))
            .for_each(|value| collect_messages(value, messages)),
    }
}

/// Removes control characters, and any token or signed URL that the server has echoed.
fn sanitize(message: &str, secrets: &[String]) -> String {
    let message = secrets.iter().fold(message.to_owned(), |text, secret| {
        text.replace(secret, HIDDEN)
    });
    let is_gap = |c: char| {
        c.is_control()
            || c.is_whitespace()
            || matches!(c, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let mut words: Vec<String> = vec![];
    for word in message.split(is_gap).filter(|word| !word.is_empty()) {
        // The password of an endpoint is sent encoded.
        let is_credential =
            word.len() >= 8 && words.last().is_some_and(|last| last.ends_with("Basic"));
        words.push(match word.split_once('?') {
            _ if is_credential => HIDDEN.into(),
            Some((address, _)) if address.contains("://") => format!("{address}?{HIDDEN}"),
            _ => word.into(),
        });
    }
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_pause_is_read() {
        let date = ("date", "Wed, 21 Oct 2015 07:28:00 GMT");
        for (headers, expected) in [
            (&[("retry-after", "120")][..], Some(120)),
            (&[("retry-after", "0.5")], Some(1)),
            (
                &[date, ("retry-after", "Wed, 21 Oct 2015 07:29:30 GMT")],
                Some(90),
            ),
            (
                &[date, ("retry-after", "Wednesday, 21-Oct-15 07:28:07 GMT")],
                Some(7),
            ),
            (&[("retry-after", date.1)], Some(0)),
            (
                &[("retry-after", "99999999999999999999999")],
                Some(u64::MAX),
            ),
            (
                &[
                    ("retry-after", "-1"),
                    ("retry-after", "soon"),
                    ("retry-after", "NaN"),
                ],
                None,
            ),
            (&[("ratelimit", r#""api";r=0;t=55"#)], Some(55)),
            (
                &[("ratelimit", r#""pages";r=9;t=200, "api" ; t = 31 ; r = 0"#)],
                Some(31),
            ),
            (&[("ratelimit", r#""api";r=1;t=55"#)], None),
            (
                &[("ratelimit", r#""api";r=0;t=55"#), ("retry-after", "3")],
                Some(55),
            ),
        ] {
            let map = headers
                .iter()
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            assert_eq!(
                retry_after(&map.collect()),
                expected.map(Duration::from_secs),
                "{headers:?}"
            );
        }
    }
}
