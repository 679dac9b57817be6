//! From one entry of `tools`, in any dialect, to the functions that it declares.

use std::sync::LazyLock;

use guanaco_chat::{Tool, ToolPaths};
use serde_json::{Map, Value, json};

use super::{Api, CUSTOM_TOOL_INPUT, ClientTool, Kind, flat_tool_name};
use crate::error::Result;
use crate::field::Field;

/// Each member's name repeats it.
const NAMESPACE_BYTES: usize = 256;
/// Where the APIs that do not call it `parameters` put the schema of the arguments.
const SCHEMA_ALIASES: &[&str] = &["input_schema", "inputSchema", "parametersJsonSchema"];

/// Tools that the client runs, and whose schemas the vendors' models know by training. A dated
/// entry serves later versions too.
static BUILT_IN: LazyLock<Map<String, Value>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("built_in.json")).expect("the file is an object")
});

/// `None` for a tool that the provider would run, or that is unknown.
pub fn read(tool: &Field<'_>, api: Api) -> Result<Option<Vec<ClientTool>>> {
    let fields = tool.required::<&Map<_, _>>()?;
    let gemini = tool.get_or("function_declarations", &["functionDeclarations"]);
    let is_for_client = tool.value["execution"] == "client";
    let is_local = matches!(
        tool.value["environment"]["type"].as_str(),
        None | Some("local")
    );
    let tools = match tool.get("type").optional::<&str>()? {
        None if gemini.is_present() => gemini
            .items()?
            .map(|one| function(&one, None))
            .collect::<Result<_>>()?,
        // Gemini's hosted tools, such as `{"googleSearch": {}}`.
        None if fields.len() == 1
            && fields
                .iter()
                .all(|(key, value)| key != "function" && value.is_object()) =>
        {
            return Ok(None);
        }
        None | Some("function" | "custom") => vec![member(tool, None, api)?],
        Some("namespace") => {
            let name = tool.get("name");
            let namespace = Some(name.text()?).filter(|name| name.len() <= NAMESPACE_BYTES);
            namespace.ok_or_else(|| {
                name.error(format_args!("is longer than {NAMESPACE_BYTES} bytes"))
            })?;
            tool.get("tools")
                .items()?
                .map(|one| member(&one, namespace, api))
                .collect::<Result<_>>()?
        }
        Some("tool_search") if api == Api::Responses && is_for_client => {
            vec![ClientTool::defined_by(
                None,
                "tool_search",
                Kind::ToolSearch,
                tool.value,
                tool,
            )]
        }
        Some(name @ ("local_shell" | "shell" | "apply_patch"))
            if api == Api::Responses && is_local =>
        {
            let kind = match name {
                "local_shell" => Kind::LocalShell,
                "shell" => Kind::Shell,
                _ => Kind::ApplyPatch,
            };
            vec![ClientTool::defined_by(
                None,
                name,
                kind,
                &BUILT_IN[name],
                tool,
            )]
        }
        Some(kind) => return dated(kind, tool, api),
    };
    Ok(Some(tools))
}

fn member(tool: &Field<'_>, namespace: Option<&str>, api: Api) -> Result<ClientTool> {
    let is_custom = tool.value["type"] == "custom";
    if tool.get("function").is_present() {
        let fields = tool.get("function").object()?;
        let mut declared = function(&fields, namespace)?;
        if namespace.is_none() {
            declared.function.extra = extra_fields(fields.required()?);
        }
        return Ok(declared);
    }
    match api {
        Api::Messages if tool.value["type"] != "function" => {
            tool.get("input_schema").required::<&Map<_, _>>()?;
            function(tool, namespace)
        }
        _ if is_custom && tool.get("custom").is_present() => custom(&tool.get("custom"), namespace),
        _ if is_custom && !tool.get("input_schema").is_present() => custom(tool, namespace),
        Api::Chat if !tool.get("name").is_present() => {
            Err(tool.get("function").error("must be an object"))
        }
        _ => function(tool, namespace),
    }
}

/// See [`Tool::extra`]. The keys that have typed fields only keep their places.
fn extra_fields(function: &Map<String, Value>) -> Map<String, Value> {
    let fields = function
        .iter()
        .filter_map(|(key, value)| match key.as_str() {
            key if key == "type" || SCHEMA_ALIASES.contains(&key) => None,
            "name" | "description" | "parameters" => Some((key.clone(), Value::Null)),
            _ => Some((key.clone(), value.clone())),
        });
    fields.collect()
}

pub fn function(tool: &Field<'_>, namespace: Option<&str>) -> Result<ClientTool> {
    let schema = tool.get_or("parameters", SCHEMA_ALIASES);
    let (description, name) = (tool.get("description").or("")?, tool.get("name"));
    let mut declared = ClientTool::new(
        namespace,
        name.text()?,
        Kind::Function,
        description.into(),
        schema.value.clone(),
        tool,
    );
    declared.function.strict = tool.get("strict").or(false)?;
    declared.function.paths = Some(ToolPaths {
        name: name.path,
        parameters: schema.path,
    });
    Ok(declared)
}

fn custom(tool: &Field<'_>, namespace: Option<&str>) -> Result<ClientTool> {
    let format = tool.get("format").object()?;
    let grammar = if format.get("grammar").is_present() {
        format.get("grammar").object()?
    } else {
        format
    };
    let (mut description, mut input) = (
        tool.get("description").or("")?.to_owned(),
        json!({"type": "string"}),
    );
    match (
        grammar.get("definition").optional::<&str>()?,
        grammar.get("syntax").or("lark")?,
    ) {
        (Some(regex), "regex") => input["pattern"] = format!("^(?:{regex})$").into(),
        (Some(grammar), _) => {
            description.extend(["\n\nThe input must follow this grammar:\n", grammar])
        }
        (None, _) => {}
    }
    let parameters = json!({"type": "object", "properties": {CUSTOM_TOOL_INPUT: input}, "required": [CUSTOM_TOOL_INPUT]});
    Ok(ClientTool::new(
        namespace,
        tool.get("name").text()?,
        Kind::Custom,
        description,
        parameters,
        tool,
    ))
}

/// Anthropic's tools, such as `bash_20250124`.
fn dated(kind: &str, tool: &Field<'_>, api: Api) -> Result<Option<Vec<ClientTool>>> {
    let Some((family, _)) = kind
        .rsplit_once('_')
        .filter(|(_, date)| date.parse::<u32>().is_ok())
    else {
        return Ok(None);
    };
    let serves =
        |key: &str| key <= kind && key.rsplit_once('_').is_some_and(|(stem, _)| stem == family);
    let Some((_, definition)) = BUILT_IN.iter().rfind(|(key, _)| serves(key)) else {
        return Ok(None);
    };
    let Some(members) = definition["members"].as_object() else {
        let name = tool
            .get("name")
            .or(tool.value["function"]["name"].as_str().unwrap_or(family))?;
        return Ok(Some(vec![ClientTool::defined_by(
            None,
            name,
            Kind::Function,
            definition,
            tool,
        )]));
    };
    let is_enabled = |(name, member): &(&String, &Value)| {
        tool.value["configs"][name]["enabled"]
            .as_bool()
            .unwrap_or(member["enabled"] != false)
    };
    let toolset = family.strip_suffix("_toolset");
    let declare = |(name, member): (&String, _)| {
        ClientTool::defined_by(toolset, name, Kind::Function, member, tool)
    };
    Ok((api == Api::Messages).then(|| members.iter().filter(is_enabled).map(declare).collect()))
}

impl ClientTool {
    fn new(
        namespace: Option<&str>,
        name: &str,
        kind: Kind,
        description: String,
        parameters: Value,
        field: &Field<'_>,
    ) -> Self {
        let paths = ToolPaths {
            name: field.get("name").path,
            parameters: field.get("parameters").path,
        };
        let function = Tool::new(flat_tool_name(namespace, name), description, parameters);
        Self {
            name: name.into(),
            namespace: namespace.map(Into::into),
            kind,
            function: Tool {
                paths: Some(paths),
                ..function
            },
            path: field.path.clone(),
        }
    }

    /// `definition` has a `description` and `parameters`.
    fn defined_by(
        namespace: Option<&str>,
        name: &str,
        kind: Kind,
        definition: &Value,
        field: &Field<'_>,
    ) -> Self {
        let description = match &definition["description"] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        Self::new(
            namespace,
            name,
            kind,
            description,
            definition["parameters"].clone(),
            field,
        )
    }
}
