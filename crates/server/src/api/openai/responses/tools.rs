//! Presents custom tools and namespaces of tools as the plain functions that templates know.

use guanaco_chat::ToolChoice;
use serde_json::{Value, json};

use crate::error::Result;
use crate::field::Field;

/// A custom tool takes free text, as a function's one argument.
pub const CUSTOM_INPUT: &str = "input";

/// Codex offers these in every request, and works without them. The model is not told of them.
const UNOFFERED: [&str; 3] = ["web_search", "image_generation", "tool_search"];

pub struct Tool {
    pub name: String,
    pub namespace: Option<String>,
    pub is_custom: bool,
    pub declaration: Value,
    /// Where it is in the request.
    pub path: String,
}

pub struct Tools(Vec<Tool>);

impl Tools {
    pub fn read(list: &Field<'_>) -> Result<Self> {
        let mut tools = Vec::new();
        for tool in list.items()? {
            match tool.get("type").text()? {
                "namespace" => {
                    for member in tool.get("tools").items()? {
                        tools.push(read_tool(member, Some(tool.get("name").text()?))?);
                    }
                }
                kind if UNOFFERED.iter().any(|prefix| kind.starts_with(prefix)) => {}
                _ => tools.push(read_tool(tool, None)?),
            }
        }
        Ok(Self(tools))
    }

    /// The tool that the model knows by this name.
    pub fn find(&self, flat_name: &str) -> Option<&Tool> {
        self.0.iter().find(|tool| tool.declaration["function"]["name"] == flat_name)
    }

    /// Reads `tool_choice`, and returns with it the tools to offer.
    pub fn choose(&self, field: &Field<'_>) -> Result<(ToolChoice, Vec<&Tool>)> {
        let all = self.0.iter().collect();
        match field.value["type"].as_str() {
            Some("function" | "custom") => {
                let tool = self.named(field)?;
                Ok((ToolChoice::Named(flat_name(tool.namespace.as_deref(), &tool.name)), all))
            }
            Some("allowed_tools") => {
                let allowed = field.get("tools").items()?.map(|tool| self.named(&tool));
                Ok((mode(&field.get("mode"))?, allowed.collect::<Result<_>>()?))
            }
            Some(_) => Err(field.get("type").not_one_of("function, custom or allowed_tools")),
            None => Ok((mode(field)?, all)),
        }
    }

    fn named(&self, reference: &Field<'_>) -> Result<&Tool> {
        let name = reference.get("name").text()?;
        let exact = self.find(&flat_name(reference.get("namespace").optional()?, name));
        let tool = exact.or_else(|| self.0.iter().find(|tool| tool.name == name));
        tool.ok_or_else(|| reference.error(format_args!("`{name}` is not among the `tools`")))
    }
}

fn mode(field: &Field<'_>) -> Result<ToolChoice> {
    match field.or("auto")? {
        "auto" => Ok(ToolChoice::Auto),
        "none" => Ok(ToolChoice::None),
        "required" => Ok(ToolChoice::Required),
        _ => Err(field.not_one_of("auto, none or required")),
    }
}

pub fn flat_name(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or_else(|| name.into(), |namespace| format!("{}__{name}", namespace.trim_end_matches('_')))
}

fn read_tool(tool: Field<'_>, namespace: Option<&str>) -> Result<Tool> {
    let name = tool.get("name");
    let mut description = tool.get("description").or("")?.to_owned();
    let is_custom = match tool.get("type").text()? {
        "function" => false,
        "custom" => true,
        _ => return Err(tool.get("type").not_one_of("function, custom or namespace")),
    };
    let mut parameters = tool.value["parameters"].clone();
    if is_custom {
        let (format, mut input) = (tool.get("format").object()?, json!({"type": "string"}));
        match (format.get("definition").optional::<&str>()?, format.get("syntax").or("lark")?) {
            (Some(regex), "regex") => input["pattern"] = format!("^(?:{regex})$").into(),
            (Some(grammar), _) => description.extend(["\n\nThe input must follow this grammar:\n", grammar]),
            (None, _) => {}
        }
        parameters =
            json!({"type": "object", "properties": {CUSTOM_INPUT: input}, "required": [CUSTOM_INPUT]});
    }
    let mut function = json!({"name": flat_name(namespace, name.text()?), "description": description, "parameters": parameters});
    if tool.get("strict").or(false)? {
        function["strict"] = true.into();
    }
    Ok(Tool {
        name: name.text()?.into(),
        namespace: namespace.map(Into::into),
        is_custom,
        declaration: json!({"type": "function", "function": function}),
        path: tool.path,
    })
}
