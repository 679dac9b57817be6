//! GLM 4.5 to 4.7, and Laguna: `<tool_call>f<arg_key>k</arg_key><arg_value>v</arg_value></tool_call>`.
//! Some versions put a line break between the tags.

use super::shared::prelude::*;
use super::shared::{Tags, ValueStart};

const OPEN: &str = "<tool_call>";
const VALUE: &str = "<arg_value>";
const END_OF_LAGUNAS_TURN: &str = "</assistant>";

const TAGS: Tags = Tags {
    start: "",
    after_name: "",
    key: "<arg_key>",
    after_key: "</arg_key>",
    value: ValueStart::Tag(VALUE),
    end_value: "</arg_value>",
    end: "</tool_call>",
    confirmation: "",
    between: "",
    is_padded: false,
    // Nothing tells the start of a quoted call from a mention of the opener.
    quoted_call: None,
};

const SYNTAX: Syntax = Syntax {
    name: "GLM",
    is_used_by: |has| has(OPEN) && has(TAGS.key),
    openers: &[OPEN],
    closer: TAGS.end,
    inner_markers: &[TAGS.key, TAGS.after_key, VALUE, TAGS.end_value],
    may_be_mentioned: true,
    before_calls: "",
    ..Syntax::DEFAULT
};

pub struct Glm(Syntax);

pub static GLM: Glm = Glm(SYNTAX);

pub static LAGUNA: Glm = Glm(Syntax {
    name: "Laguna",
    is_used_by: |has| has(TAGS.key) && has(END_OF_LAGUNAS_TURN),
    stop: Some(END_OF_LAGUNAS_TURN),
    ..SYNTAX
});

impl CallFormat for Glm {
    fn syntax(&self) -> &Syntax {
        &self.0
    }

    /// From its name through the closer.
    fn call_grammar(&self, lark: &mut Lark<'_>, tool: &CompiledTool) -> BuildResult<String> {
        TAGS.call_grammar(lark, tool)
    }

    fn calls_grammar(&self, writer: &mut Writer<'_>, call: &str) -> String {
        writer.each(&format!("{call} {SPACE}"))
    }

    fn read(
        &self,
        cursor: &mut Cursor<'_>,
        tools: &[CompiledTool],
        _is_tagged: bool,
    ) -> ParseResult<Markup> {
        TAGS.read_before_end(cursor, tools).map(Markup::from)
    }

    fn write(&self, calls: &[Call]) -> String {
        let write = |call| format!("{OPEN}{}", TAGS.write(call));
        calls.iter().map(write).collect()
    }
}
