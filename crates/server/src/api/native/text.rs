//! The routes that only tokenize or render.

use guanaco_tokenizer::EncodeOptions;
use serde_json::{Value, json};

use crate::api::openai::chat;
use crate::error::Result;
use crate::field::Field;
use crate::generation::{read_token, read_tokens};
use crate::limits;
use crate::model::Model;

pub fn tokenize(body: &Field<'_>, model: &Model) -> Result<Value> {
    let options = EncodeOptions {
        add_special: body.get("add_special").or(false)?,
        parse_special: body.get("parse_special").or(true)?,
    };
    let content = body.get("content");
    let tokens = read_tokens(&content, options, model)?;
    if tokens.len() > limits::JSON_VALUES {
        return Err(content.error(format_args!("has more than {} tokens", limits::JSON_VALUES)));
    }
    if !body.get("with_pieces").or(false)? {
        return Ok(json!({"tokens": tokens}));
    }
    let with_piece = |id| {
        let bytes = model.tokenizer.piece(id);
        json!({"id": id, "piece": str::from_utf8(bytes).map_or_else(|_| Value::from(bytes), Value::from)})
    };
    let mut answer = json!({});
    answer["tokens"] = tokens.into_iter().map(with_piece).collect();
    Ok(answer)
}

pub fn detokenize(body: &Field<'_>, model: &Model) -> Result<Value> {
    let tokens = body.get("tokens").items()?.map(|id| read_token(&id, model)).collect::<Result<Vec<_>>>()?;
    Ok(json!({"content": model.tokenizer.decode(&tokens)}))
}

pub fn apply_template(body: &Field<'_>, model: &Model) -> Result<Value> {
    Ok(json!({"prompt": chat::read_request(body, model)?.render(model)?.text}))
}
