//! Tool calls outside their proper markup: without the opening tag, or within reasoning.
//!
//! Such text may also be an example, or the model thinking about a call. It counts as a call only
//! if it fits the tool's schema, and what follows it shows that the model meant it.

use super::cursor::{Cursor, ParseError, ParseResult};
use super::markup::{Markup, ParsedCall};
use crate::reply::formats::{CallFormat, Syntax};
use crate::reply::schema::Validator;
use crate::reply::tool::CompiledTool;

/// Reads from one of the format's [bare starts](Syntax::bare_starts).
pub fn untagged(
    cursor: &mut Cursor<'_>,
    format: &dyn CallFormat,
    tools: &[CompiledTool],
    starts_line: bool,
) -> ParseResult<Vec<ParsedCall>> {
    let calls = valid(format.read(cursor, tools, false)?, tools)?;
    let (mut ahead, closer) = (cursor.clone(), format.syntax().closer);
    if !closer.is_empty() && ahead.eat_spaced(closer)? {
        *cursor = ahead;
    } else if !format.is_meant(&mut ahead, starts_line)? {
        return Err(ParseError::Invalid);
    }
    Ok(calls)
}

/// Calls up to the end of the text. Otherwise the cursor is left after the last whole one.
pub fn to_the_end(
    cursor: &mut Cursor<'_>,
    format: &dyn CallFormat,
    tools: &[CompiledTool],
    parallel: bool,
) -> ParseResult<Vec<ParsedCall>> {
    let (syntax, mut calls) = (format.syntax(), Vec::new());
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
        let is_tagged = ahead.eat_any(syntax.openers)?;
        calls.extend(valid(format.read(&mut ahead, tools, is_tagged)?, tools)?);
        ahead.close(syntax.closer)?;
        *cursor = ahead;
    }
}

/// Whether, after any white space, the reply ends or another call starts.
pub fn is_end_or_call(cursor: &mut Cursor<'_>, syntax: &Syntax) -> ParseResult<bool> {
    Ok(ends(cursor)?
        || cursor.is_before_any(syntax.openers)?
        || cursor.is_before_any(syntax.bare_starts)?)
}

fn ends(cursor: &mut Cursor<'_>) -> ParseResult<bool> {
    cursor.take_while(char::is_whitespace)?;
    Ok(cursor.is_at_end())
}

fn valid(markup: Markup, tools: &[CompiledTool]) -> ParseResult<Vec<ParsedCall>> {
    let fits = |call: &ParsedCall| {
        let schema = &tools.iter().find(|tool| tool.name == call.name)?.parameters;
        Some(
            Validator::new(schema)
                .is_valid(schema.root, &serde_json::from_str(&call.arguments).ok()?),
        )
    };
    match markup {
        Markup::Calls(calls)
            if !calls.is_empty() && calls.iter().all(|call| fits(call) == Some(true)) =>
        {
            Ok(calls)
        }
        _ => Err(ParseError::Invalid),
    }
}
