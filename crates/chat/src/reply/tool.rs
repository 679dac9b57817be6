//! Tools with their schemas compiled, for the grammar and the parser.

use std::collections::HashMap;

use serde_json::Value;

use super::enforcement::Enforcement;
use super::request::{ChatRequest, RequestError, ToolChoice};
use super::schema::{Schema, Strictness, WorkBudget};
use crate::{Tool, ToolPaths};

const MAX_TOOLS: usize = 1024;

#[derive(Clone, Debug)]
pub struct CompiledTool {
    pub name: String,
    pub parameters: Schema,
    /// What templates are given.
    pub declaration: Value,
    /// For the log: why its schema is enforced at a lower level than was asked for.
    pub fallback: Option<String>,
    is_strict: bool,
}

impl CompiledTool {
    /// `level` is for the tools that are not strict. Of two with one name, the later replaces the
    /// earlier.
    pub fn compile_all(tools: &[Tool], level: Enforcement) -> Result<Vec<Self>, RequestError> {
        if tools.len() > MAX_TOOLS {
            return Err(RequestError::new(
                "tools",
                format!("has {} entries; the limit is {MAX_TOOLS}", tools.len()),
            ));
        }
        let (mut all, mut by_name, mut budget) =
            (Vec::new(), HashMap::new(), WorkBudget::default());
        for (index, tool) in tools.iter().enumerate() {
            let paths = tool
                .paths
                .clone()
                .unwrap_or_else(|| ToolPaths::openai(index));
            let compiled = Self::compile(tool, &paths, level, &mut budget)?;
            let index = *by_name.entry(&tool.name).or_insert(all.len());
            if index < all.len() {
                all[index] = compiled
            } else {
                all.push(compiled)
            }
        }
        Ok(all)
    }

    fn compile(
        tool: &Tool,
        paths: &ToolPaths,
        level: Enforcement,
        budget: &mut WorkBudget,
    ) -> Result<Self, RequestError> {
        if tool.name.trim().is_empty() {
            return Err(RequestError::new(&paths.name, "must be a name"));
        }
        let schema = tool.schema();
        let (parameters, fallback) = if tool.strict {
            (
                Schema::of_arguments(&schema, Strictness::Strict, &paths.parameters, budget)?,
                None,
            )
        } else {
            level.compile(&schema, &paths.parameters, budget)?
        };
        Ok(Self {
            name: tool.name.clone(),
            parameters,
            declaration: tool.to_template_json(),
            fallback: fallback.map(|effect| format!("the tool `{}` {effect}", tool.name)),
            is_strict: tool.strict,
        })
    }

    /// The same tool with `schema` in place of its own, unless it is strict.
    pub fn relaxed_to(&self, schema: &Schema) -> Self {
        let parameters = if self.is_strict {
            &self.parameters
        } else {
            schema
        }
        .clone();
        Self {
            parameters,
            fallback: None,
            ..self.clone()
        }
    }

    /// The tools that the request's `tool_choice` lets the reply call.
    pub fn callable<'a>(
        tools: &'a [Self],
        request: &ChatRequest,
    ) -> Result<Vec<&'a Self>, RequestError> {
        let field = &request.paths.tool_choice;
        match &request.tool_choice {
            ToolChoice::None => Ok(Vec::new()),
            ToolChoice::Required if tools.is_empty() => Err(RequestError::new(
                field,
                "requires a call, but `tools` is empty",
            )),
            ToolChoice::Auto | ToolChoice::Required => Ok(tools.iter().collect()),
            ToolChoice::Named(name) => match tools.iter().find(|tool| tool.name == *name) {
                Some(tool) => Ok(vec![tool]),
                None => Err(RequestError::new(
                    field,
                    format!("`{name}` is not among the `tools`"),
                )),
            },
        }
    }
}
