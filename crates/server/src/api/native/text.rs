//! The routes that only tokenize or render.

use guanaco_runtime::ModelInfo;
use guanaco_tokenizer::EncodeOptions;
use serde_json::{Value, json};

use crate::api::openai::chat;
use crate::api::raw_json::{fill, list, placeholder};
use crate::error::Result;
use crate::field::Field;
use crate::generation::{Tokens, check_text, read_token};
use crate::limits;

pub fn tokenize(body: &Field<'_>, model: &ModelInfo) -> Result<String> {
    let options = EncodeOptions {
        add_special: body.get("add_special").or(false)?,
        parse_special: body.get("parse_special").or(true)?,
    };
    let with_pieces = body.get("with_pieces").or(false)?;
    let (content, mut tokens) = (
        body.get("content"),
        Tokens::at_most(limits::JSON_VALUES, model),
    );
    tokens.read(&content, options)?;
    let with_piece = |id| {
        let bytes = model.tokenizer.piece(id);
        json!({"id": id, "piece": str::from_utf8(bytes).map_or_else(|_| Value::from(bytes), Value::from)})
    };
    let entries = if with_pieces {
        check_text(&tokens.ids, 1, &content, model)?;
        list(tokens.ids.into_iter().map(with_piece))
    } else {
        list(tokens.ids)
    };
    Ok(fill(&json!({"tokens": placeholder()}), [entries]))
}

pub fn detokenize(body: &Field<'_>, model: &ModelInfo) -> Result<Value> {
    let field = body.get("tokens");
    let tokens = field
        .items()?
        .map(|id| read_token(&id, model))
        .collect::<Result<Vec<_>>>()?;
    check_text(&tokens, 1, &field, model)?;
    Ok(Value::from_iter([(
        "content",
        model.tokenizer.decode(&tokens),
    )]))
}

pub fn apply_template(body: &Field<'_>, model: &ModelInfo) -> Result<Value> {
    Ok(json!({"prompt": chat::read_request(body, model)?.render(model)?.text}))
}
