//! Tool declarations, independent of any API's JSON.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

/// A function that the model may call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// The JSON schema of the arguments, or null if there are none. A string is parsed as JSON.
    pub parameters: Value,
    /// Refuse the request if the schema cannot be enforced in full. Otherwise calls are constrained
    /// by as much of it as possible.
    pub strict: bool,
    /// Many templates print the whole declaration, so a client's unknown keys and its key order
    /// reach the prompt. The fields above are written over this map, each in its key's place if
    /// it has one.
    pub extra: Map<String, Value>,
    /// What errors call this tool's fields. `None` uses the paths in an OpenAI chat request.
    pub paths: Option<ToolPaths>,
}

/// Where a tool's fields were in the client's request, such as `tools[2].input_schema`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolPaths {
    pub name: String,
    pub parameters: String,
}

impl Tool {
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            parameters,
            ..Self::default()
        }
    }

    pub(crate) fn schema(&self) -> Cow<'_, Value> {
        match &self.parameters {
            Value::Null => Cow::Owned(no_parameters()),
            Value::String(text) => {
                serde_json::from_str(text).map_or(Cow::Borrowed(&self.parameters), Cow::Owned)
            }
            schema => Cow::Borrowed(schema),
        }
    }

    /// The declaration in the shape that transformers gives to templates.
    pub(crate) fn to_template_json(&self) -> Value {
        let schema = self.schema();
        let parameters = if schema.is_object() {
            schema.into_owned()
        } else {
            no_parameters()
        };
        let mut function = self.extra.clone();
        function.insert("name".into(), self.name.clone().into());
        function.insert("description".into(), self.description.clone().into());
        function.insert("parameters".into(), parameters);
        if self.strict {
            function.insert("strict".into(), true.into());
        }
        json!({"type": "function", "function": function})
    }
}

impl ToolPaths {
    pub(crate) fn openai(index: usize) -> Self {
        let path = |key| format!("tools[{index}].function.{key}");
        Self {
            name: path("name"),
            parameters: path("parameters"),
        }
    }
}

fn no_parameters() -> Value {
    json!({"type": "object", "properties": {}})
}
