//! Calls that are JSON objects, `{"name": "f", "arguments": {}}`, between two markers.

use serde_json::Value;

use super::prelude::*;

pub struct JsonCalls {
    pub syntax: Syntax,
    /// The markers are around one list of calls, rather than around each call.
    pub is_list: bool,
}

impl JsonCalls {
    pub const BARE_STARTS: &[&str] = &["{", "["];
}

impl CallFormat for JsonCalls {
    fn syntax(&self) -> &Syntax {
        &self.syntax
    }

    fn call_grammar(&self, lark: &mut Lark<'_>, tool: &CompiledTool) -> BuildResult<String> {
        let (name, arguments) = (quote(&quote(&tool.name)), json_arguments(lark, tool)?);
        let key = r#"/,[ \n]{0,12}"arguments": ?/"#;
        Ok(format!(
            r#"/\{{[ \n]{{0,12}}"name": ?/ {name} {key} {arguments} {SPACE} "}}""#
        ))
    }

    fn calls_grammar(&self, writer: &mut Writer<'_>, call: &str) -> String {
        if self.is_list {
            return writer.list(call);
        }
        let close = writer.lark.literal(self.syntax.closer);
        writer.each(&format!("{SPACE} {call} {SPACE} {close} {SPACE}"))
    }

    fn read(
        &self,
        cursor: &mut Cursor<'_>,
        tools: &[CompiledTool],
        is_tagged: bool,
    ) -> ParseResult<Markup> {
        if !is_tagged {
            expect_call(cursor.clone(), tools)?;
        }
        Ok(Markup::Calls(if cursor.eat_spaced("[")? {
            value::sequence(cursor, "]", |cursor| read_call_object(cursor, tools))?
        } else {
            vec![read_call_object(cursor, tools)?]
        }))
    }

    fn write(&self, calls: &[Call]) -> String {
        let (open, close) = (self.syntax.opener().unwrap_or_default(), self.syntax.closer);
        let objects = calls.iter().map(|call| call_object(call, "arguments"));
        if self.is_list {
            return format!("{open}[{}]{close}", Vec::from_iter(objects).join(", "));
        }
        Vec::from_iter(objects.map(|object| format!("{open}\n{object}\n{close}"))).join("\n")
    }
}

/// Lets other JSON through at once, rather than holding it back until it is whole.
fn expect_call(mut ahead: Cursor<'_>, tools: &[CompiledTool]) -> ParseResult<()> {
    ahead.eat("[")?;
    for text in ["{", "\"name\"", ":", "\""] {
        ahead.expect(text)?;
    }
    tool_named(&mut ahead, tools, &["\""])?;
    ahead.expect("\"")?;
    ahead.expect(",")
}

/// `key` is what the format calls the arguments.
pub fn call_object(call: &Call, key: &str) -> String {
    let name = Value::from(call.name.as_str());
    format!(r#"{{"name": {name}, "{key}": {}}}"#, call.json())
}

pub fn read_call_object(
    cursor: &mut Cursor<'_>,
    tools: &[CompiledTool],
) -> ParseResult<ParsedCall> {
    cursor.expect("{")?;
    let (mut name, mut id, mut arguments) = (None, None, String::from("{}"));
    for (key, json) in JSON.members(cursor)? {
        let text = serde_json::from_str::<String>(&json).ok();
        match key.as_str() {
            "name" => name = text,
            "id" => id = text,
            "type" => {}
            // Some models write the arguments as a string of JSON, as the API does.
            "arguments" | "parameters" => {
                arguments = text.and_then(|text| JSON.whole(&text)).unwrap_or(json)
            }
            _ => return Err(ParseError::Invalid),
        }
    }
    let tool = tools.iter().find(|tool| Some(&tool.name) == name.as_ref());
    let tool = tool.filter(|_| arguments.starts_with('{'));
    Ok(ParsedCall {
        id,
        ..ParsedCall::new(tool.ok_or(ParseError::Invalid)?, arguments)
    })
}
