//! Reads a request's body as JSON, within the limits.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use guanaco_runtime::budget::{Budget, Lease};
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::time::timeout;

use crate::cost;
use crate::error::{ApiError, Kind, Result};
use crate::limits;

/// How long a client that has been refused may go on sending.
const DISCARD_TIME: Duration = Duration::from_secs(30);

/// Takes the memory for a body before any of it is read.
pub async fn read(
    mut body: Body,
    time_limit: Duration,
    budget: &Arc<Budget>,
) -> Result<(Vec<u8>, Lease)> {
    let read = async {
        let (mut bytes, lease) = (Vec::new(), budget.lease(cost::REQUEST)?);
        make_room(
            &mut bytes,
            usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX),
            &lease,
        )?;
        while let Some(frame) = timeout(limits::READ_TIMEOUT, body.frame())
            .await
            .map_err(|_| late("stopped arriving"))?
        {
            let frame = frame.map_err(|_| invalid("was cut short"))?;
            let data = frame.into_data().unwrap_or_default();
            make_room(&mut bytes, data.len(), &lease)?;
            bytes.extend_from_slice(&data);
        }
        Ok((bytes, lease))
    };
    let result = timeout(time_limit, read)
        .await
        .unwrap_or_else(|_| Err(late("did not arrive within --timeout")));
    if result
        .as_ref()
        .is_err_and(|error| error.kind != Kind::Timeout)
    {
        discard(body);
    }
    result
}

fn make_room(bytes: &mut Vec<u8>, more: usize, lease: &Lease) -> Result<()> {
    let needed = bytes.len().saturating_add(more);
    if needed > limits::BODY_BYTES {
        let problem = format!(
            "the request's body is over the limit of {} MiB",
            limits::BODY_BYTES >> 20
        );
        return Err(ApiError::new(Kind::TooLarge, problem));
    }
    if needed > bytes.capacity() {
        let capacity = needed.max(2 * bytes.capacity()).min(limits::BODY_BYTES);
        lease.add(capacity - bytes.capacity())?;
        bytes.reserve_exact(capacity - bytes.len());
    }
    Ok(())
}

/// Lets a client that is being refused finish sending, or it would see only a broken connection.
pub fn discard(mut body: Body) {
    tokio::spawn(timeout(DISCARD_TIME, async move {
        while let Some(Ok(_)) = body.frame().await {}
    }));
}

fn invalid(problem: impl std::fmt::Display) -> ApiError {
    ApiError::new(Kind::Invalid, format_args!("the request's body {problem}"))
}

fn late(problem: &str) -> ApiError {
    ApiError {
        kind: Kind::Timeout,
        ..invalid(problem)
    }
}

/// Returns the body as UTF-8 with no byte order mark.
pub fn decode(bytes: Vec<u8>) -> Result<Vec<u8>> {
    let text = guanaco_files::decode_verbatim(bytes);
    text.map(String::into_bytes)
        .map_err(|error| invalid(format_args!("cannot be read: {error}")))
}

/// Takes what [`precheck`] has passed. An empty body is an empty object.
pub fn parse(bytes: &[u8]) -> Result<Value> {
    match serde_json::from_slice(if bytes.is_empty() { b"{}" } else { bytes }) {
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => Err(invalid("must be a JSON object")),
        Err(error) => Err(invalid(format_args!("is not valid JSON: {error}"))),
    }
}

/// Checks the limits before anything is built, and says what the values will take. Also turns half
/// of a surrogate pair into U+FFFD: JavaScript clients send them when they cut a text short, and
/// keep them in the history.
pub fn precheck(bytes: &mut [u8]) -> Result<usize> {
    let (mut at, mut depth, mut values, mut cost, mut in_string) = (0, 0usize, 0, 0, false);
    while let Some(&byte) = bytes.get(at) {
        match (in_string, byte) {
            (_, b'"') => in_string = !in_string,
            (true, b'\\') => match (escaped_unit(bytes, at), escaped_unit(bytes, at + 6)) {
                (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => at += 11,
                (Some(0xd800..0xe000), _) => bytes[at + 2..at + 6].copy_from_slice(b"fffd"),
                _ => at += 1,
            },
            (false, b'[' | b'{') => {
                (depth, values) = (depth + 1, values + 1);
                cost += if byte == b'{' {
                    cost::JSON_OBJECT
                } else {
                    cost::JSON_LIST
                };
            }
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            (false, b',') => values += 1,
            _ => {}
        }
        if depth > limits::NESTING {
            return Err(invalid(format_args!(
                "is nested more than {} deep",
                limits::NESTING
            )));
        }
        if values > limits::JSON_VALUES {
            return Err(invalid(format_args!(
                "has more than {} values",
                limits::JSON_VALUES
            )));
        }
        at += 1;
    }
    Ok(cost + values * cost::JSON_VALUE)
}

fn escaped_unit(bytes: &[u8], at: usize) -> Option<u16> {
    let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(mut bytes: Vec<u8>) -> Result<Value> {
        precheck(&mut bytes).and_then(|_| super::parse(&bytes))
    }

    #[test]
    fn only_lone_surrogates_are_replaced() {
        let parsed =
            parse(br#"{"a": "\ud83d\ude00 \ud83d\u0041 \ude00 \\ud83d \ud83d"}"#.into()).unwrap();
        assert_eq!(parsed["a"], "😀 \u{fffd}A \u{fffd} \\ud83d \u{fffd}");
    }

    #[test]
    fn brackets_count_as_nesting_only_outside_strings() {
        let nested = |depth| format!("{{\"a\":{}{}}}", "[".repeat(depth), "]".repeat(depth));
        assert!(parse(nested(limits::NESTING - 1).into()).is_ok());
        assert!(
            parse(nested(limits::NESTING).into())
                .unwrap_err()
                .problem
                .contains("nested")
        );
        assert!(parse(format!("{{\"a\":\"\\\"{}\"}}", "[".repeat(500)).into()).is_ok());
    }
}
