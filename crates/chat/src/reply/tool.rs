use std::collections::HashSet;

use serde_json::{Value, json};

use super::request::{RequestError, ToolChoice};
use super::schema::{Purpose, Schema};

const MAX_TOOLS: usize = 1024;
/// These delimit a name in one format or another.
const NOT_IN_NAMES: &str = "<>{}[]\"\\";

#[derive(Clone, Debug)]
pub struct Tool {
    pub name: String,
    pub parameters: Schema,
    /// The tool as templates take it, with the fields that they count on.
    pub declaration: Value,
}

impl Tool {
    pub fn read_all(tools: &[Value], in_outline: bool) -> Result<Vec<Self>, RequestError> {
        if tools.len() > MAX_TOOLS {
            return Err(RequestError::new(
                "tools",
                format!("has {} entries; the limit is {MAX_TOOLS}", tools.len()),
            ));
        }
        let mut names = HashSet::new();
        let read = |(index, tool)| {
            let tool = Self::read(tool, &format!("tools[{index}]"), in_outline)?;
            if !names.insert(tool.name.clone()) {
                let problem = format!("`{}` is declared twice", tool.name);
                return Err(RequestError::new(format!("tools[{index}].function.name"), problem));
            }
            Ok(tool)
        };
        tools.iter().enumerate().map(read).collect()
    }

    fn read(tool: &Value, path: &str, in_outline: bool) -> Result<Self, RequestError> {
        let error = |field: &str, problem: &str| RequestError::new(format!("{path}.{field}"), problem);
        if !tool["type"].is_null() && tool["type"] != "function" {
            return Err(error("type", &format!("{} is not supported; only \"function\" is", tool["type"])));
        }
        let mut function =
            tool["function"].as_object().ok_or_else(|| error("function", "must be an object"))?.clone();
        let name = tool["function"]["name"].as_str().unwrap_or_default();
        if name.is_empty()
            || name.trim() != name
            || name.contains(|c: char| c.is_control() || NOT_IN_NAMES.contains(c))
        {
            return Err(error("function.name", &format!("must be a name, with none of {NOT_IN_NAMES}")));
        }
        match tool["function"]["description"] {
            Value::Null => drop(function.insert("description".into(), "".into())),
            Value::String(_) => {}
            _ => return Err(error("function.description", "must be a string")),
        }
        if tool["function"]["parameters"].is_null() {
            function.insert("parameters".into(), json!({"type": "object", "properties": {}}));
        }
        let strict = tool["function"]["strict"] == true;
        let purpose = if in_outline && !strict { Purpose::Outline } else { Purpose::Arguments { strict } };
        let parameters =
            Schema::read(&function["parameters"], purpose, &format!("{path}.function.parameters"))?;
        Ok(Self {
            name: name.into(),
            parameters,
            declaration: json!({"type": "function", "function": function}),
        })
    }

    /// The tools that the reply may call.
    pub fn callable<'a>(tools: &'a [Self], choice: &ToolChoice) -> Result<Vec<&'a Self>, RequestError> {
        match choice {
            ToolChoice::None => Ok(Vec::new()),
            ToolChoice::Required if tools.is_empty() => {
                Err(RequestError::new("tool_choice", "requires a call, but `tools` is empty"))
            }
            ToolChoice::Auto | ToolChoice::Required => Ok(tools.iter().collect()),
            ToolChoice::Named(name) => match tools.iter().find(|tool| tool.name == *name) {
                Some(tool) => Ok(vec![tool]),
                None => Err(RequestError::new("tool_choice", format!("`{name}` is not among the `tools`"))),
            },
        }
    }
}
