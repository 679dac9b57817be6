//! Llama 3: `{"name": "f", "parameters": {}}` as the whole reply.

use super::shared::prelude::*;
use super::shared::{call_object, read_call_object};
use crate::reply::grammar::GrammarResult;
use crate::reply::grammar::lark::ANY;
use crate::reply::grammar::values::mark;

pub struct Llama;

static SYNTAX: Syntax = Syntax {
    name: "Llama 3",
    is_used_by: |has| has("ipython") && has("\"parameters\"") && !has("<tool_call"),
    optional_opener: "<|python_tag|>",
    ..Syntax::DEFAULT
};

impl CallFormat for Llama {
    fn syntax(&self) -> &Syntax {
        &SYNTAX
    }

    /// One terminal reaches to where the call can no longer be an answer.
    fn call_grammar(&self, lark: &mut Lark<'_>, tool: &CompiledTool) -> BuildResult<String> {
        let head = lark.terminal(&format!(
            r#"/\{{[ \n]{{0,8}}("type": ?"function",[ \n]{{0,8}})?"name": ?/ {}"#,
            quote(&quote(&tool.name))
        ));
        let arguments = json_arguments(lark, tool)?;
        Ok(format!(r#"{head} /, ?"parameters": ?/ {arguments} "}}""#))
    }

    fn read(
        &self,
        cursor: &mut Cursor<'_>,
        tools: &[CompiledTool],
        _is_tagged: bool,
    ) -> ParseResult<Markup> {
        read_call_object(cursor, tools).map(Markup::from)
    }

    fn write(&self, calls: &[Call]) -> String {
        Vec::from_iter(calls.iter().map(|call| call_object(call, "parameters"))).join("\n")
    }

    /// Lexed as JSON, like the answer that may start the same.
    fn call_beside_json_grammar(
        &self,
        lark: &mut Lark<'_>,
        tool: &CompiledTool,
    ) -> BuildResult<String> {
        let arguments = json_arguments(lark, tool)?;
        let [open, colon, comma, close] = ['{', ':', ',', '}'].map(|sign| mark(lark, sign));
        let [name_key, name, key] =
            ["name", &tool.name, "parameters"].map(|text| quote(&quote(text)));
        Ok(format!(
            "{open} {name_key} {colon} {name} {comma} {key} {colon} {arguments} {close}"
        ))
    }

    /// Text must not start as a call does.
    fn text_grammar(&self, writer: &mut Writer<'_>, calls: Option<&str>) -> GrammarResult<String> {
        let tools = writer.spec.tools;
        if tools.is_empty() {
            return Ok(writer.text_or_calls(None));
        }
        let names = either(tools.iter().map(|tool| quote(&quote(&tool.name))));
        let text = writer.lark.terminal(&format!(
            r#"{ANY} & ~(/\s*\{{\s*("type"\s*:\s*"function"\s*,\s*)?"name"\s*:\s*/ {names} {ANY})"#
        ));
        let text = writer.not_reasoning(text);
        Ok(match calls {
            Some(calls) => format!("{} {calls} | {text}", writer.opener()),
            None => text,
        })
    }
}
