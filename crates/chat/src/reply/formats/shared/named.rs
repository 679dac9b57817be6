//! A block of calls, each of which is a tool's name and then JSON, between markers.

use super::prelude::*;

const FENCE: &str = "```";

pub struct NamedBlock {
    pub syntax: Syntax,
    pub start: &'static str,
    /// The marker after the name. Without one, the JSON is in a fenced block of code.
    pub after_name: Option<&'static str>,
    pub end: &'static str,
    pub between_calls: &'static str,
}

impl CallFormat for NamedBlock {
    fn syntax(&self) -> &Syntax {
        &self.syntax
    }

    fn call_grammar(&self, lark: &mut Lark<'_>, tool: &CompiledTool) -> BuildResult<String> {
        let (after_name, before_end) = match self.after_name {
            Some(marker) => (Marker(marker), Text("")),
            None => (Pattern(r"/\n```(json)?\n/"), Pattern(r"/\n?```\n?/")),
        };
        let start = lark.sequence(&[Marker(self.start), Text(&tool.name), after_name]);
        let end = lark.sequence(&[before_end, Marker(self.end)]);
        Ok(format!("{start} {} {end}", json_arguments(lark, tool)?))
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
        let (after_name, is_fenced) = (self.after_name.unwrap_or(FENCE), self.after_name.is_none());
        markup::block(cursor, self.start, |cursor| {
            cursor.expect(self.start)?;
            let tool = tool_named(cursor, tools, &[after_name])?;
            cursor.expect(after_name)?;
            if is_fenced {
                cursor.eat("json")?;
            }
            let arguments = JSON.object(cursor)?;
            if is_fenced {
                cursor.close(FENCE)?;
            }
            cursor.close(self.end)?;
            Ok(ParsedCall::new(tool, arguments))
        })
    }

    fn write(&self, calls: &[Call]) -> String {
        let Self { start, end, .. } = self;
        let write = |call: &Call| match (&call.name, self.after_name, call.json()) {
            (name, Some(marker), json) => format!("{start}{name}{marker}{json}{end}"),
            (name, None, json) => format!("{start}{name}\n{FENCE}json\n{json}\n{FENCE}{end}"),
        };
        let calls = Vec::from_iter(calls.iter().map(write)).join(self.between_calls);
        let open = self.syntax.opener().unwrap_or_default();
        [open, &calls, self.syntax.closer].concat()
    }
}
