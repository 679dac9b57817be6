//! JSON responses and query parameters.

use std::fmt::Display;

use axum::body::Bytes;
use axum::http::header;
use axum::response::{IntoResponse, Response};

pub fn json_response(body: &impl Display) -> Response {
    json_text_response(body.to_string().into())
}

pub fn json_text_response(text: Bytes) -> Response {
    (
        [(header::CONTENT_TYPE, "application/json; charset=utf-8")],
        text,
    )
        .into_response()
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
