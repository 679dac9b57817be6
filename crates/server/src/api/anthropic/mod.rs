//! Anthropic's Messages API.

mod reply;
mod request;

use serde_json::{Value, json};

use super::Encoder;
use crate::error::Result;
use crate::field::Field;
use crate::generation::Request;
use crate::model::Model;

pub fn read(body: &Field<'_>, model: &Model) -> Result<(Request, Box<dyn Encoder>)> {
    Ok((request::read(body, model)?, Box::new(reply::MessageEncoder::new(model))))
}

pub fn count_tokens(body: &Field<'_>, model: &Model) -> Result<Value> {
    Ok(json!({"input_tokens": request::read(body, model)?.render(model)?.tokens.len()}))
}
