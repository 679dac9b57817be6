//! Prompts that are given as text, as token ids, or as a mix of both.

use guanaco_runtime::ModelInfo;
use guanaco_tokenizer::EncodeOptions;
use serde_json::Value;

use super::tokens::Tokens;
use crate::error::Result;
use crate::field::Field;

/// A list with an id in it is one prompt, and any other list is several.
pub fn read_prompts(field: &Field<'_>, model: &ModelInfo, limit: usize) -> Result<Vec<Vec<u32>>> {
    let prompts = match field.value {
        Value::Array(items) if items.iter().any(Value::is_number) => vec![field.clone()],
        _ => field.one_or_many(limit)?,
    };
    if prompts.is_empty() {
        return Err(field
            .error("is required, and must be a string, a list of token ids or a list of those"));
    }
    let read = |prompt: &Field<'_>| {
        prompt
            .get("multimodal_data")
            .refuse("models read text only")?;
        let text = if prompt.value.is_object() {
            &prompt.get("prompt_string")
        } else {
            prompt
        };
        let mut tokens = Tokens::for_prompt(model);
        tokens.read(
            text,
            EncodeOptions {
                add_special: true,
                parse_special: true,
            },
        )?;
        model.check_length(tokens.ids.len(), 0, &prompt.path)?;
        Ok(tokens.ids)
    };
    prompts.iter().map(read).collect()
}
