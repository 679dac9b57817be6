//! Qwen3.5, Qwen3-Coder, Nemotron 3 and LFM3:
//! `<tool_call><function=f><parameter=k>v</parameter></function></tool_call>`.

use super::shared::prelude::*;
use super::shared::{Tags, ValueStart};
use crate::reply::grammar::GrammarResult;
use crate::reply::grammar::lark::BYTES;

const OPEN: &str = "<tool_call>";
const CLOSE: &str = "</tool_call>";
const FUNCTION: &str = "<function=";
const WHOLE_START: &str = "<tool_call>\n<function=";

const TAGGED: Tags = Tags {
    start: FUNCTION,
    after_name: ">",
    key: "<parameter=",
    after_key: ">",
    value: ValueStart::None,
    end_value: "</parameter>",
    end: "</function>",
    confirmation: CLOSE,
    between: "\n",
    is_padded: true,
    quoted_call: Some(WHOLE_START),
};
const UNTAGGED: Tags = Tags {
    confirmation: "",
    ..TAGGED
};

pub struct Xml;

static SYNTAX: Syntax = Syntax {
    name: "XML",
    is_used_by: |has| has(OPEN) && has(FUNCTION) && has(TAGGED.key),
    openers: &[OPEN],
    closer: CLOSE,
    bare_starts: &[FUNCTION],
    may_be_mentioned: true,
    ..Syntax::DEFAULT
};

impl CallFormat for Xml {
    fn syntax(&self) -> &Syntax {
        &SYNTAX
    }

    /// From its name through the closer.
    fn call_grammar(&self, lark: &mut Lark<'_>, tool: &CompiledTool) -> BuildResult<String> {
        from_name(&TAGGED, lark, tool)
    }

    fn calls_grammar(&self, writer: &mut Writer<'_>, call: &str) -> String {
        writer.each(&after_opener(call))
    }

    fn read(
        &self,
        cursor: &mut Cursor<'_>,
        tools: &[CompiledTool],
        is_tagged: bool,
    ) -> ParseResult<Markup> {
        let tags = if is_tagged { &TAGGED } else { &UNTAGGED };
        tags.read_call(cursor, tools).map(Markup::from)
    }

    fn write(&self, calls: &[Call]) -> String {
        let write = |call| format!("{OPEN}\n{}\n{CLOSE}", TAGGED.write(call));
        Vec::from_iter(calls.iter().map(write)).join("\n")
    }

    /// `<function=` and a tool's name start a call by themselves. Before any other name it is text.
    fn text_grammar(&self, writer: &mut Writer<'_>, calls: Option<&str>) -> GrammarResult<String> {
        let untagged = writer.any_call(|lark, tool| from_name(&UNTAGGED, lark, tool))?;
        let Some((calls, untagged)) = calls.zip(untagged) else {
            return Ok(writer.text_or_calls(None));
        };
        let text = writer.prose(&[OPEN, FUNCTION]);
        let names = either(writer.spec.callable.iter().map(|tool| name(tool)));
        let lark = &mut writer.lark;
        let no_name = lark.terminal(&format!("{text} & ~({names} {BYTES})"));
        let [first, again] = [&text, &no_name].map(|text| lark.through(text, FUNCTION));
        let lead = lark.rule(&format!("{first} {again}*"));
        let closer = writer.format.control(CLOSE);
        let closer = closer.map_or(String::new(), |id| format!("({SPACE} <[{id}]>)?"));
        let call = lark.rule(&format!("{lead} {untagged} {closer}"));
        let [plain, after_lead] = [&text, &no_name].map(|text| writer.text_then_calls(text, calls));
        Ok(format!(
            "{} ({plain} | {lead} {after_lead} | {call} {text})",
            writer.more_calls(&call)
        ))
    }

    fn early_calls_grammar(
        &self,
        writer: &mut Writer<'_>,
        call: &str,
    ) -> Option<(&'static str, String)> {
        let another = format!("{} {}", writer.lark.literal(OPEN), after_opener(call));
        let calls = format!("{call} {SPACE} {}", writer.more_calls(&another));
        Some((WHOLE_START, calls))
    }

    fn is_meant(&self, ahead: &mut Cursor<'_>, _starts_line: bool) -> ParseResult<bool> {
        Ok(!ahead.eat_spaced("`")?)
    }
}

fn name(tool: &CompiledTool) -> String {
    quote(&format!("{}>\n", tool.name))
}

fn from_name(tags: &Tags, lark: &mut Lark<'_>, tool: &CompiledTool) -> BuildResult<String> {
    let arguments = tags.arguments_grammar(lark, tool)?;
    Ok(format!("{} {arguments}", name(tool)))
}

fn after_opener(call: &str) -> String {
    format!("{SPACE} {} {call} {SPACE}", quote(FUNCTION))
}
