//! Kimi K2 and Kimi Linear:
//! `<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{}<|tool_call_end|>` for each call of
//! a block. The call's id is all that names its tool, and its number counts the conversation's calls.

use super::shared::prelude::*;

const OPEN: &str = "<|tool_calls_section_begin|>";
const CLOSE: &str = "<|tool_calls_section_end|>";
const CALL: &str = "<|tool_call_begin|>";
const ARGUMENTS: &str = "<|tool_call_argument_begin|>";
const END_CALL: &str = "<|tool_call_end|>";
const NAMESPACE: &str = "functions.";

pub struct Kimi;

static SYNTAX: Syntax = Syntax {
    name: "Kimi K2",
    is_used_by: |has| has(OPEN) && has(ARGUMENTS),
    openers: &[OPEN],
    closer: CLOSE,
    inner_markers: &[CALL, ARGUMENTS, END_CALL],
    bare_starts: &[CALL],
    shape_id: Some(shape_id),
    before_calls: "",
    ..Syntax::DEFAULT
};

fn id_prefix(name: &str) -> String {
    format!("{NAMESPACE}{name}:")
}

/// A model that is shown other ids imitates them, and so names no tool.
fn shape_id(id: &str, name: &str, earlier_calls: usize) -> String {
    let prefix = id_prefix(name);
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|c| c.is_ascii_digit());
    if id.strip_prefix(&prefix).is_some_and(is_number) {
        id.into()
    } else {
        format!("{prefix}{earlier_calls}")
    }
}

impl CallFormat for Kimi {
    fn syntax(&self) -> &Syntax {
        &SYNTAX
    }

    fn call_grammar(&self, lark: &mut Lark<'_>, tool: &CompiledTool) -> BuildResult<String> {
        let start = lark.sequence(&[
            Marker(CALL),
            Text(&id_prefix(&tool.name)),
            Pattern("/[0-9]{1,6}/"),
            Marker(ARGUMENTS),
        ]);
        let arguments = json_arguments(lark, tool)?;
        Ok(format!("{start} {arguments} {}", lark.literal(END_CALL)))
    }

    fn calls_grammar(&self, writer: &mut Writer<'_>, call: &str) -> String {
        writer.block(call)
    }

    fn read(
        &self,
        cursor: &mut Cursor<'_>,
        tools: &[CompiledTool],
        _is_tagged: bool,
    ) -> ParseResult<Markup> {
        markup::block(cursor, CALL, |cursor| {
            cursor.expect(CALL)?;
            cursor.eat_spaced(NAMESPACE)?;
            let tool = tool_named(cursor, tools, &[":"])?;
            cursor.expect(":")?;
            let id = id_prefix(&tool.name) + cursor.take_while(|c| c.is_ascii_digit())?;
            cursor.expect(ARGUMENTS)?;
            let arguments = JSON.object(cursor)?;
            cursor.close(END_CALL)?;
            Ok(ParsedCall {
                id: Some(id),
                ..ParsedCall::new(tool, arguments)
            })
        })
    }

    fn write(&self, calls: &[Call]) -> String {
        let write = |call: &Call| {
            let id = shape_id(&call.id, &call.name, 0);
            [CALL, &id, ARGUMENTS, &call.json(), END_CALL].concat()
        };
        [OPEN, &String::from_iter(calls.iter().map(write)), CLOSE].concat()
    }
}
