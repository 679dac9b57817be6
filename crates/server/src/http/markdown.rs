//! Renders Markdown for the chat page. The route is private to the page, and may change with it.

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use guanaco_markdown::{Rendered, Renderer};
use serde_json::Value;

use super::handlers::leased_response;
use super::intake::Intake;
use super::server::Shared;
use crate::cost;
use crate::error::{ApiError, Kind, Result};
use crate::limits;

/// Takes `{"texts": [...]}`, and answers with a list that has the blocks of each.
pub async fn render(State(server): Shared, body: Body) -> Result<Response> {
    let (intake, mut body) = Intake::start(&server, body).await?;
    let texts: Vec<String> =
        serde_json::from_value(body.get_mut("texts").map_or(Value::Null, Value::take))
            .map_err(|_| ApiError::new(Kind::Invalid, "texts must be a list of strings"))?;
    // An empty text takes work too.
    let bytes: usize = texts.iter().map(|text| text.len() + 1).sum();
    if bytes > limits::MARKDOWN_BYTES {
        let problem = format!(
            "texts is over the limit of {} KiB",
            limits::MARKDOWN_BYTES >> 10
        );
        return Err(ApiError::new(Kind::TooLarge, problem));
    }
    let lease = intake.lease().clone();
    lease.add(bytes * cost::MARKDOWN_BYTE)?;
    let work = move || {
        let mut renderer = Renderer::default();
        let results: Vec<_> = texts
            .iter()
            .map(|text| to_json(text, renderer.render(text)))
            .collect();
        leased_response(format!("[{}]", results.join(",")), lease)
    };
    intake.write(work).await
}

fn to_json(
    text: &str,
    Rendered {
        blocks,
        finished_blocks,
        finished_bytes,
    }: Rendered,
) -> String {
    // JavaScript indexes strings in UTF-16.
    let length = text[..finished_bytes].encode_utf16().count();
    format!(
        r#"{{"blocks":{blocks},"finished_blocks":{finished_blocks},"finished_length":{length}}}"#
    )
}
