//! The fields about templates, reasoning and the form of the reply, which several APIs share.

mod reasoning;

use guanaco_chat::{ChatRequest, Continuation, ResponseFormat};
use guanaco_runtime::ModelInfo;
use serde_json::{Map, Value};

use super::options::max_tokens;
use crate::error::{ApiError, Result};
use crate::field::Field;

/// All of a chat but its messages and tools. `effort` is one that the history has set for
/// reasoning.
pub fn chat_settings(
    body: &Field<'_>,
    effort: Option<&Value>,
    model: &ModelInfo,
) -> Result<ChatRequest> {
    let mut chat = model.defaults.chat.clone();
    reasoning::read(body, effort, &mut chat)?;
    let kwargs = body.get("chat_template_kwargs");
    chat.template_kwargs.extend(
        kwargs
            .optional::<&Map<_, _>>()?
            .cloned()
            .unwrap_or_default(),
    );
    // To a template, the string "false" would be true.
    kwargs.get("enable_thinking").optional::<bool>()?;
    chat.max_tokens = max_tokens(body, model)?;

    let (continues, opens) = (
        body.get("continue_final_message"),
        body.get("add_generation_prompt"),
    );
    chat.add_generation_prompt = opens.or(true)?;
    chat.continue_final_message = match (continues.value, continues.value.as_str()) {
        (Value::Null | Value::Bool(false), _) => None,
        _ if opens.value == true => {
            return Err(continues.error("cannot be combined with `add_generation_prompt`"));
        }
        (Value::Bool(true), _) => Some(Continuation::Auto),
        (_, Some("content")) => Some(Continuation::Content),
        (_, Some("reasoning_content")) => Some(Continuation::Reasoning),
        _ => return Err(continues.not_one_of("true, false, content or reasoning_content")),
    };
    Ok(chat)
}

/// Reads whichever of `grammar`, `json_schema`, `response_format` and the API's `own` fields for a
/// format is there, and says where it was.
pub fn output_format(body: &Field<'_>, own: &[Field<'_>]) -> Result<(ResponseFormat, String)> {
    let (grammar, schema) = (body.get("grammar"), body.get("json_schema"));
    body.get("grammar_lazy")
        .refuse("a grammar applies from the first token")?;
    let mut given = own
        .iter()
        .map(response_format)
        .collect::<Result<Vec<_>>>()?;
    given.push(response_format(&body.get("response_format"))?);
    if schema.is_present() {
        given.push(json_schema(schema)?);
    }
    if !grammar.or("")?.is_empty() {
        given.push((ResponseFormat::Gbnf(grammar.text()?.into()), grammar.path));
    }
    given.retain(|(format, _)| *format != ResponseFormat::Text);
    if let [(_, first), (_, second), ..] = &given[..] {
        return Err(ApiError::invalid(
            second,
            format_args!("cannot be combined with `{first}`"),
        ));
    }
    Ok(given
        .pop()
        .unwrap_or((ResponseFormat::Text, "response_format".into())))
}

/// Clients put the schema under `json_schema.schema`, under `schema`, or straight under
/// `json_schema`.
fn response_format(field: &Field<'_>) -> Result<(ResponseFormat, String)> {
    let field = field.clone().object()?;
    let wrapper = field.get("json_schema").object()?;
    let is_wrapper_key =
        |key: &String| matches!(key.as_str(), "name" | "description" | "strict" | "schema");
    let is_bare = wrapper
        .value
        .as_object()
        .is_some_and(|keys| !keys.keys().all(is_wrapper_key));
    let places = [wrapper.get("schema"), field.get("schema")];
    let schema = places
        .into_iter()
        .chain(is_bare.then(|| wrapper.clone()))
        .find(Field::is_present);
    match (field.get("type").optional::<&str>()?, schema) {
        (Some("text"), _) | (None, None) => Ok((ResponseFormat::Text, field.path)),
        (Some("json_object" | "json_schema") | None, Some(schema)) => json_schema(schema),
        (Some("json_object"), None) => Ok((ResponseFormat::JsonObject, field.path)),
        (Some("json_schema"), None) => {
            Err(field.error("has the type json_schema, but no `schema`"))
        }
        _ => Err(field
            .get("type")
            .not_one_of("text, json_object or json_schema")),
    }
}

fn json_schema(schema: Field<'_>) -> Result<(ResponseFormat, String)> {
    match schema.value {
        Value::Object(_) | Value::Bool(_) => Ok((
            ResponseFormat::JsonSchema(schema.value.clone()),
            schema.path,
        )),
        _ => Err(schema.error("must be a JSON schema")),
    }
}
