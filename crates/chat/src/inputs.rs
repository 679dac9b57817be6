use serde_json::{Map, Value};

/// What a template is given. Messages and tools have the shapes that transformers takes, which are
/// OpenAI's except that a tool call's `arguments` are an object.
#[derive(Clone, Copy, Debug)]
pub struct TemplateInputs<'a> {
    pub messages: &'a [Value],
    pub tools: Option<&'a [Value]>,
    /// End with the opening of the assistant's turn.
    pub add_generation_prompt: bool,
    /// Further variables, such as `enable_thinking` or `documents`.
    pub kwargs: Option<&'a Map<String, Value>>,
}

impl<'a> TemplateInputs<'a> {
    /// A conversation that the assistant is to answer.
    pub fn new(messages: &'a [Value]) -> Self {
        Self {
            messages,
            tools: None,
            add_generation_prompt: true,
            kwargs: None,
        }
    }
}

/// A message as transformers hands it on: without null fields, and with its reasoning under both of
/// the names that templates look for.
pub(crate) fn normalised(message: &Value) -> Value {
    let Some(fields) = message.as_object() else {
        return message.clone();
    };
    let names = ["reasoning_content", "thinking", "reasoning"];
    let reasoning = names
        .iter()
        .map(|&name| &message[name])
        .find(|value| !value.is_null());
    let alias = |name: &str| reasoning.map(|reasoning| (name.to_owned(), reasoning.clone()));
    let given = fields.iter().filter(|(_, value)| !value.is_null());
    let given = given.map(|(key, value)| (key.clone(), value.clone()));
    Map::from_iter(
        alias("thinking")
            .into_iter()
            .chain(given)
            .chain(alias("reasoning_content")),
    )
    .into()
}
