//! Presents the tools of every API as the plain functions that templates know. Those that the
//! provider would run itself are accepted, and not offered to the model.

mod declaration;

use std::collections::{BTreeSet, HashMap};

use guanaco_chat::{ChatRequest, Tool, ToolCall, ToolChoice};
use serde_json::Value;

use crate::error::{ApiError, Result};
use crate::field::Field;

/// In `tools` and in the history together. Far fewer may be on offer at once.
const MAX_DEFINITIONS: usize = 16384;
const MAX_LOGGED: usize = 8;
/// A custom tool takes free text, which the model writes as a function's one argument.
pub const CUSTOM_TOOL_INPUT: &str = "input";

#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Chat,
    Responses,
    Messages,
}

/// How a reply encodes a call of the tool.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Function,
    /// Takes free text.
    Custom,
    LocalShell,
    Shell,
    ApplyPatch,
    ToolSearch,
}

/// A tool as the client knows it.
pub struct ClientTool {
    pub name: String,
    pub namespace: Option<String>,
    pub kind: Kind,
    /// What the model is offered.
    function: Tool,
    /// Where it is in the request.
    path: String,
}

#[derive(PartialEq, Eq, Hash)]
enum Scope {
    All,
    Namespace(String),
    Tool(String),
}

pub struct Tools {
    api: Api,
    list: Vec<ClientTool>,
    /// Indices into `list`, by the name that the model knows.
    by_name: HashMap<String, usize>,
    /// When each scope was last turned on or off. For a tool in several, the latest counts.
    toggles: HashMap<Scope, (usize, bool)>,
    clock: usize,
    definitions: usize,
    /// For the log: the types of the tools that the provider would run.
    skipped: BTreeSet<String>,
}

impl Tools {
    pub fn read(list: &Field<'_>, api: Api) -> Result<Self> {
        let mut tools = Self {
            api,
            list: Vec::new(),
            by_name: HashMap::new(),
            toggles: HashMap::new(),
            clock: 0,
            definitions: 0,
            skipped: BTreeSet::new(),
        };
        list.items()?.try_for_each(|entry| tools.define(&entry))?;
        Ok(tools)
    }

    /// Adds an entry of `tools`, or one that the history brings, in place of any of the same name.
    pub fn define(&mut self, entry: &Field<'_>) -> Result<()> {
        self.declared_by(entry)?
            .into_iter()
            .try_for_each(|tool| self.insert(tool))
    }

    /// Adds an entry of the older `functions`.
    pub fn define_function(&mut self, function: &Field<'_>) -> Result<()> {
        self.insert(declaration::function(function, None)?)
    }

    /// Enables or disables whatever `reference` names, if it is declared.
    pub fn set_enabled(&mut self, reference: &Value, is_on: bool) {
        let scope = match (
            reference["type"].as_str().unwrap_or_default(),
            referenced_name(reference),
        ) {
            ("namespace", Some(name)) => Scope::Namespace(name.into()),
            (kind, _) if kind.starts_with("mcp") => return,
            (kind, name) => Scope::Tool(flat_tool_name(
                reference["namespace"].as_str(),
                name.unwrap_or(kind),
            )),
        };
        self.set(scope, is_on);
    }

    pub fn disable_all(&mut self) {
        self.set(Scope::All, false);
    }

    pub fn skip(&mut self, what: &str) {
        if self.skipped.len() < MAX_LOGGED {
            self.skipped.insert(format!("{what:.40}"));
        }
    }

    /// The tool that the model knows by this name.
    pub fn find(&self, flat_name: &str) -> Option<&ClientTool> {
        self.by_name.get(flat_name).map(|&index| &self.list[index])
    }

    pub fn kind_of(&self, call: &ToolCall) -> Kind {
        self.find(&call.name)
            .map_or(Kind::Function, |tool| tool.kind)
    }

    /// Gives `chat` its tools and its `tool_choice`.
    pub fn offer(&mut self, choice: &Field<'_>, chat: &mut ChatRequest) -> Result<()> {
        chat.tool_choice = self.choose(choice)?;
        chat.paths.tool_choice.clone_from(&choice.path);
        chat.tools = self
            .list
            .iter()
            .filter(|tool| self.is_on(tool))
            .map(|tool| tool.function.clone())
            .collect();
        if !self.skipped.is_empty() {
            if chat.tool_choice == ToolChoice::Required && chat.tools.is_empty() {
                return Err(
                    choice.error(format_args!("requires a call, but {}", self.why_skipped()))
                );
            }
            chat.notes.push(self.why_skipped());
        }
        Ok(())
    }

    fn choose(&mut self, field: &Field<'_>) -> Result<ToolChoice> {
        let name = referenced_name(field.value);
        let mode = if field.value.is_object() {
            field.get("type")
        } else {
            field.clone()
        };
        match mode.or(if name.is_some() { "function" } else { "auto" })? {
            "auto" => Ok(ToolChoice::Auto),
            "none" => Ok(ToolChoice::None),
            "required" | "any" => Ok(ToolChoice::Required),
            _ if !field.value.is_object() => {
                Err(field.not_one_of("auto, none, required or an object"))
            }
            "allowed_tools" => {
                let nested = field.get("allowed_tools");
                let allowed = if nested.is_present() {
                    nested.object()?
                } else {
                    field.clone()
                };
                self.disable_all();
                for reference in allowed.get("tools").items()? {
                    match reference.value["type"].as_str() {
                        Some("function" | "custom") => {
                            self.set(Scope::Tool(self.named(&reference)?), true)
                        }
                        _ => self.set_enabled(reference.value, true),
                    }
                }
                allowed.get("mode").optional::<&str>()?;
                self.choose(&allowed.get("mode"))
            }
            _ => self.named(field).map(ToolChoice::Named),
        }
    }

    /// The model's name for the one tool that `reference` means.
    fn named(&self, reference: &Field<'_>) -> Result<String> {
        let name = match (
            referenced_name(reference.value),
            reference.get("type").or("function")?,
        ) {
            (Some(name), _) => name,
            (None, "function" | "custom" | "tool") => {
                return Err(reference.error("must name a tool"));
            }
            (None, kind) => kind,
        };
        let exact = self.find(&flat_tool_name(
            reference.get("namespace").optional()?,
            name,
        ));
        match exact.or_else(|| self.list.iter().find(|tool| tool.name == name)) {
            Some(tool) => Ok(tool.flat_name()),
            None if self.skipped.is_empty() => {
                Err(reference.error(format_args!("`{name:.80}` is not among the `tools`")))
            }
            None => Err(reference.error(format_args!(
                "`{name:.80}` cannot be called; {}",
                self.why_skipped()
            ))),
        }
    }

    fn why_skipped(&self) -> String {
        let names = Vec::from_iter(self.skipped.iter().map(String::as_str)).join(", ");
        format!("the server runs no tools itself, so the model was not offered: {names}")
    }

    fn declared_by(&mut self, entry: &Field<'_>) -> Result<Vec<ClientTool>> {
        let tools = declaration::read(entry, self.api)?;
        if tools.is_none() {
            let first_key = entry
                .value
                .as_object()
                .and_then(|fields| fields.keys().next())
                .map(String::as_str);
            self.skip(
                entry.value["type"]
                    .as_str()
                    .or(first_key)
                    .unwrap_or_default(),
            );
        }
        Ok(tools.unwrap_or_default())
    }

    fn insert(&mut self, tool: ClientTool) -> Result<()> {
        self.definitions += 1;
        if self.definitions > MAX_DEFINITIONS {
            let problem = format_args!("is past the limit of {MAX_DEFINITIONS} tool definitions");
            return Err(ApiError::invalid(tool.path, problem));
        }
        self.set(Scope::Tool(tool.flat_name()), true);
        match *self
            .by_name
            .entry(tool.flat_name())
            .or_insert(self.list.len())
        {
            index if index < self.list.len() => self.list[index] = tool,
            _ => self.list.push(tool),
        }
        Ok(())
    }

    fn set(&mut self, scope: Scope, is_on: bool) {
        self.clock += 1;
        self.toggles.insert(scope, (self.clock, is_on));
    }

    fn is_on(&self, tool: &ClientTool) -> bool {
        let scopes = [Scope::All, Scope::Tool(tool.flat_name())];
        let scopes = scopes
            .into_iter()
            .chain(tool.namespace.clone().map(Scope::Namespace));
        scopes
            .filter_map(|scope| self.toggles.get(&scope))
            .max()
            .is_some_and(|&(_, is_on)| is_on)
    }
}

impl ClientTool {
    fn flat_name(&self) -> String {
        self.function.name.clone()
    }
}

/// What the model calls a member of a namespace, a toolset or an MCP server.
pub fn flat_tool_name(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or_else(
        || name.into(),
        |namespace| format!("{}__{name}", namespace.trim_end_matches('_')),
    )
}

fn referenced_name(reference: &Value) -> Option<&str> {
    [&reference["function"], &reference["custom"], reference]
        .iter()
        .find_map(|holder| holder["name"].as_str())
}

/// The text that a custom tool is called with.
pub fn custom_input(call: &ToolCall) -> String {
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    arguments[CUSTOM_TOOL_INPUT]
        .as_str()
        .unwrap_or_default()
        .into()
}
