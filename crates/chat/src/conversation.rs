use std::borrow::Cow;

use serde_json::{Map, Value};

/// What a template is given. Messages and tools have the shapes that transformers takes, which are
/// OpenAI's except that a tool call's `arguments` are an object.
#[derive(Clone, Copy, Debug)]
pub struct Conversation<'a> {
    pub messages: &'a [Value],
    pub tools: Option<&'a [Value]>,
    /// End with the opening of the assistant's turn.
    pub add_generation_prompt: bool,
    /// Further variables, such as `enable_thinking` or `documents`.
    pub kwargs: Option<&'a Map<String, Value>>,
}

impl<'a> Conversation<'a> {
    /// A conversation that the assistant is to answer.
    pub fn new(messages: &'a [Value]) -> Self {
        Self { messages, tools: None, add_generation_prompt: true, kwargs: None }
    }
}

/// Templates disagree on where a message keeps its reasoning, so transformers offers it under both names.
pub(crate) fn with_reasoning_aliases(message: &Value) -> Cow<'_, Value> {
    let names = ["reasoning_content", "thinking", "reasoning"];
    let reasoning = names.iter().map(|&name| &message[name]).find(|value| !value.is_null());
    let (Some(reasoning), Some(fields)) = (reasoning, message.as_object()) else {
        return Cow::Borrowed(message);
    };
    let mut aliased = Map::from_iter([("thinking".to_owned(), reasoning.clone())]);
    aliased.extend(fields.clone());
    aliased.insert("reasoning_content".into(), reasoning.clone());
    Cow::Owned(aliased.into())
}
