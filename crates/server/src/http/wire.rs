//! JSON responses and query parameters.

use std::fmt::Display;

use axum::body::Bytes;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use guanaco_runtime::budget::Lease;

use crate::error::Result;

pub fn json_response(body: &impl Display) -> Response {
    json_text_response(body.to_string().into())
}

fn json_text_response(text: Bytes) -> Response {
    (
        [(header::CONTENT_TYPE, "application/json; charset=utf-8")],
        text,
    )
        .into_response()
}

/// A response that has its share of memory until the last of it has been sent.
pub fn leased_response(json: String, lease: Lease) -> Result<Response> {
    struct Leased(String, #[expect(dead_code)] Lease);

    impl AsRef<[u8]> for Leased {
        fn as_ref(&self) -> &[u8] {
            self.0.as_bytes()
        }
    }

    lease.cover(json.capacity())?;
    Ok(json_text_response(Bytes::from_owner(Leased(json, lease))))
}

pub fn parameter(query: Option<&str>, name: &str) -> Option<String> {
    let value = query?
        .split('&')
        .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
    Some(
        percent_encoding::percent_decode_str(&value.replace('+', " "))
            .decode_utf8_lossy()
            .into(),
    )
}
