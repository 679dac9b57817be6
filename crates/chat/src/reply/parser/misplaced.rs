//! Tool calls outside their proper markup: without the opening tag, or within reasoning.
//!
//! Such text may also be an example, or the model thinking about a call. It counts as a call only
//! if it fits the tool's schema, and what follows it shows that the model meant it.

use super::cursor::{Cursor, ParseError, ParseResult};
use super::markup::{self, Call};
use crate::reply::format::CallSyntax;
use crate::reply::schema::Validator;
use crate::reply::tool::CompiledTool;

/// Reads from one of the format's [bare starts](CallSyntax::bare_starts).
pub fn untagged(
    cursor: &mut Cursor<'_>,
    syntax: CallSyntax,
    tools: &[CompiledTool],
    starts_line: bool,
) -> ParseResult<Vec<Call>> {
    let calls = without_opener(cursor, syntax, tools)?;
    let mut ahead = cursor.clone();
    if !syntax.closer().is_empty() && ahead.eat_spaced(syntax.closer())? {
        *cursor = ahead;
        return Ok(calls);
    }
    let is_meant = match syntax {
        CallSyntax::Xml => !ahead.eat_spaced("`")?,
        _ => starts_line && (ends(&mut ahead)? || starts_call(&ahead, syntax)?),
    };
    if is_meant {
        Ok(calls)
    } else {
        Err(ParseError::Invalid)
    }
}

/// Calls up to the end of the text. Otherwise the cursor is left after the last whole one.
pub fn to_the_end(
    cursor: &mut Cursor<'_>,
    syntax: CallSyntax,
    tools: &[CompiledTool],
    parallel: bool,
) -> ParseResult<Vec<Call>> {
    let mut calls = Vec::new();
    loop {
        let mut ahead = cursor.clone();
        if ends(&mut ahead)? {
            *cursor = ahead;
            return if parallel || calls.len() == 1 {
                Ok(calls)
            } else {
                Err(ParseError::Invalid)
            };
        } else if !parallel && !calls.is_empty() {
            return Err(ParseError::Invalid);
        }
        calls.extend(match markup::eat_opener(&mut ahead, syntax)? {
            true => valid(markup::calls(&mut ahead, syntax, tools, true)?, tools)?,
            false => without_opener(&mut ahead, syntax, tools)?,
        });
        ahead.close(syntax.closer())?;
        *cursor = ahead;
    }
}

fn ends(cursor: &mut Cursor<'_>) -> ParseResult<bool> {
    cursor.take_while(char::is_whitespace)?;
    Ok(cursor.is_at_end())
}

fn starts_call(cursor: &Cursor<'_>, syntax: CallSyntax) -> ParseResult<bool> {
    let mut starts = syntax
        .openers()
        .into_iter()
        .chain(syntax.bare_starts().iter().copied());
    starts.try_fold(
        false,
        |found, start| Ok(found || cursor.clone().eat(start)?),
    )
}

fn without_opener(
    cursor: &mut Cursor<'_>,
    syntax: CallSyntax,
    tools: &[CompiledTool],
) -> ParseResult<Vec<Call>> {
    // Other JSON is let through at once, rather than held back until it is whole.
    if matches!(syntax, CallSyntax::Json { .. }) {
        let mut ahead = cursor.clone();
        ahead.eat("[")?;
        ["{", "\"name\"", ":", "\""]
            .into_iter()
            .try_for_each(|text| ahead.expect(text))?;
        markup::tool_named(&mut ahead, tools, &["\""])?;
        ["\"", ","]
            .into_iter()
            .try_for_each(|text| ahead.expect(text))?;
    }
    valid(markup::calls(cursor, syntax, tools, false)?, tools)
}

fn valid(calls: Vec<Call>, tools: &[CompiledTool]) -> ParseResult<Vec<Call>> {
    let fits = |call: &Call| {
        let schema = &tools.iter().find(|tool| tool.name == call.name)?.parameters;
        Some(
            Validator::new(schema)
                .is_valid(schema.root, &serde_json::from_str(&call.arguments).ok()?),
        )
    };
    if calls.iter().all(|call| fits(call) == Some(true)) {
        Ok(calls)
    } else {
        Err(ParseError::Invalid)
    }
}
