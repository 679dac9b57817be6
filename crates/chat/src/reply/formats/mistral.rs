//! Mistral Small 3.2, Devstral and Ministral 3: `[TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{}`, in which
//! the id is optional. Mistral Nemo and Small 3.1 have a JSON list after the opener.

use super::shared::JsonCalls;
use super::shared::prelude::*;
use crate::reply::ids;

const OPEN: &str = "[TOOL_CALLS]";
const ID: &str = "[CALL_ID]";
const ARGUMENTS: &str = "[ARGS]";

const COMMON: Syntax = Syntax {
    openers: &[OPEN],
    shape_id: Some(|id, _, _| ids::shorten(id)),
    ..Syntax::DEFAULT
};

pub static NEMO: JsonCalls = JsonCalls {
    syntax: Syntax {
        name: "Mistral Nemo",
        is_used_by: |has| has(OPEN),
        bare_starts: JsonCalls::BARE_STARTS,
        ..COMMON
    },
    is_list: true,
};

pub struct Mistral;

static SYNTAX: Syntax = Syntax {
    name: "Mistral",
    is_used_by: |has| has(OPEN) && has(ARGUMENTS),
    inner_markers: &[ID, ARGUMENTS],
    starts_with_name: true,
    ..COMMON
};

impl CallFormat for Mistral {
    fn syntax(&self) -> &Syntax {
        &SYNTAX
    }

    fn call_grammar(&self, lark: &mut Lark<'_>, tool: &CompiledTool) -> BuildResult<String> {
        let (name, arguments) = (quote(&tool.name), json_arguments(lark, tool)?);
        let [id, marker] = [ID, ARGUMENTS].map(|marker| lark.literal(marker));
        Ok(format!(
            "{name} ({id} /[0-9A-Za-z]{{9}}/)? {marker} {arguments}"
        ))
    }

    fn calls_grammar(&self, writer: &mut Writer<'_>, call: &str) -> String {
        writer.each(call)
    }

    fn read(
        &self,
        cursor: &mut Cursor<'_>,
        tools: &[CompiledTool],
        _is_tagged: bool,
    ) -> ParseResult<Markup> {
        let tool = tool_named(cursor, tools, &["[", "{"])?;
        let id = match cursor.eat_spaced(ID)? {
            true => Some(markup::word(cursor)?.into()),
            false => None,
        };
        cursor.eat(ARGUMENTS)?;
        let call = ParsedCall::new(tool, JSON.object(cursor)?);
        Ok(ParsedCall { id, ..call }.into())
    }

    fn write(&self, calls: &[Call]) -> String {
        let write = |call: &Call| [OPEN, &call.name, ARGUMENTS, &call.json()].concat();
        calls.iter().map(write).collect()
    }
}
