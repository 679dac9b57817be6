//! Reads the markup around a format's calls, and has the pieces that formats read them with.

use super::cursor::{Cursor, ParseError, ParseResult};
use crate::reply::formats::CallFormat;
use crate::reply::tool::CompiledTool;

pub struct ParsedCall {
    /// As the model wrote it.
    pub id: Option<String>,
    pub name: String,
    /// A JSON object.
    pub arguments: String,
}

impl ParsedCall {
    pub fn new(tool: &CompiledTool, arguments: String) -> Self {
        Self {
            id: None,
            name: tool.name.clone(),
            arguments,
        }
    }
}

pub enum Markup {
    Calls(Vec<ParsedCall>),
    /// A header, and what kind of text follows it.
    Reasoning,
    Content,
}

impl From<ParsedCall> for Markup {
    fn from(call: ParsedCall) -> Self {
        Self::Calls(vec![call])
    }
}

/// Reads from the opening marker on. Only `tools` may be called.
pub fn read(
    cursor: &mut Cursor<'_>,
    format: &dyn CallFormat,
    tools: &[CompiledTool],
) -> ParseResult<Markup> {
    let syntax = format.syntax();
    if !cursor.eat_any(syntax.openers)? {
        cursor.eat(syntax.optional_opener)?;
    }
    match format.read(cursor, tools, true)? {
        Markup::Calls(calls) if calls.is_empty() => Err(ParseError::Invalid),
        markup => cursor.close(syntax.closer).map(|()| markup),
    }
}

/// One call, and another for as long as `start` follows.
pub fn block(
    cursor: &mut Cursor<'_>,
    start: &str,
    mut call: impl FnMut(&mut Cursor<'_>) -> ParseResult<ParsedCall>,
) -> ParseResult<Markup> {
    let mut calls = vec![call(cursor)?];
    while cursor.clone().eat_spaced(start)? {
        calls.push(call(cursor)?);
    }
    Ok(Markup::Calls(calls))
}

/// The tool with the longest name that appears here before one of `ends`. A name may have any
/// characters.
pub fn tool_named<'a>(
    cursor: &mut Cursor<'_>,
    tools: &'a [CompiledTool],
    ends: &[&str],
) -> ParseResult<&'a CompiledTool> {
    cursor.take_while(char::is_whitespace)?;
    let mut found: Option<&CompiledTool> = None;
    for tool in tools {
        let mut ahead = cursor.clone();
        if ahead.eat(tool.name.trim_start())?
            && ends
                .iter()
                .try_fold(false, |found, end| Ok(found || ahead.eat_spaced(end)?))?
            && found.is_none_or(|found| found.name.len() < tool.name.len())
        {
            found = Some(tool);
        }
    }
    let tool = found.ok_or(ParseError::Invalid)?;
    cursor.eat(tool.name.trim_start()).map(|_| tool)
}

pub fn word<'a>(cursor: &mut Cursor<'a>) -> ParseResult<&'a str> {
    cursor.take_while(|c| !c.is_whitespace() && !"<[{".contains(c))
}
