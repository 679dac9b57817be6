//! Anthropic's Messages API.

mod reply;
mod request;

use guanaco_runtime::ModelInfo;
use serde_json::{Value, json};

use super::Encoder;
use super::extras::Extras;
use super::openai::with_extra_params;
use crate::error::Result;
use crate::field::Field;
use crate::generation::Request;

pub fn read(body: &Field<'_>, model: &ModelInfo) -> Result<(Request, Box<dyn Encoder>)> {
    body.get("compaction")
        .refuse("the server does not compact; ask for a summary")?;
    let (request, tools) = request::read(&Field::root(&*with_extra_params(body)?), model)?;
    let encoder = reply::MessageEncoder::new(model, tools, Extras::of(&request.options));
    Ok((request, Box::new(encoder)))
}

pub fn count_tokens(body: &Field<'_>, model: &ModelInfo) -> Result<Value> {
    let (request, _) = request::read(&Field::root(&*with_extra_params(body)?), model)?;
    Ok(json!({"input_tokens": request.render(model)?.tokens.len()}))
}
