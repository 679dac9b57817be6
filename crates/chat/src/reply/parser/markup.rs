//! Reads the calls of each format, and the headers of gpt-oss's messages.

use super::cursor::{Cursor, ParseError, ParseResult};
use super::{value, xml};
use crate::reply::format::{CallSyntax, PYTHON_TAG, harmony};
use crate::reply::tool::CompiledTool;

pub struct Call {
    pub id: Option<String>,
    pub name: String,
    pub arguments: String,
}

pub enum Markup {
    Calls(Vec<Call>),
    /// A header, and what kind of text follows it.
    Reasoning,
    Content,
}

/// Reads from the opening marker on. Only `tools` may be called.
pub fn read(
    cursor: &mut Cursor<'_>,
    syntax: CallSyntax,
    tools: &[CompiledTool],
) -> ParseResult<Markup> {
    if !eat_opener(cursor, syntax)? && syntax.opener().is_none() {
        cursor.eat(PYTHON_TAG)?;
    }
    if syntax == CallSyntax::Harmony {
        return header(cursor, tools);
    }
    let calls = calls(cursor, syntax, tools, true)?;
    cursor.close(syntax.closer()).map(|()| Markup::Calls(calls))
}

pub fn eat_opener(cursor: &mut Cursor<'_>, syntax: CallSyntax) -> ParseResult<bool> {
    syntax
        .openers()
        .into_iter()
        .try_fold(false, |found, opener| Ok(found || cursor.eat(opener)?))
}

/// Reads what is between the opener and the closer.
pub fn calls(
    cursor: &mut Cursor<'_>,
    syntax: CallSyntax,
    tools: &[CompiledTool],
    is_tagged: bool,
) -> ParseResult<Vec<Call>> {
    let calls = match syntax {
        CallSyntax::Xml => vec![xml::call(cursor, tools, is_tagged)?],
        CallSyntax::Gemma => {
            cursor.expect("call:")?;
            let name = tool_named(cursor, tools, &["{"])?.name.clone();
            vec![Call {
                id: None,
                name,
                arguments: value::object(cursor)?,
            }]
        }
        CallSyntax::Mistral => vec![mistral_call(cursor, tools)?],
        CallSyntax::Json { .. } if cursor.eat_spaced("[")? => {
            value::sequence(cursor, "]", |cursor| json_call(cursor, tools))?
        }
        CallSyntax::Json { .. } | CallSyntax::Bare | CallSyntax::Harmony => {
            vec![json_call(cursor, tools)?]
        }
    };
    if calls.is_empty() {
        Err(ParseError::Invalid)
    } else {
        Ok(calls)
    }
}

fn declared<'a>(tools: &'a [CompiledTool], name: &str) -> ParseResult<&'a CompiledTool> {
    tools
        .iter()
        .find(|tool| tool.name == name)
        .ok_or(ParseError::Invalid)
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

fn json_call(cursor: &mut Cursor<'_>, tools: &[CompiledTool]) -> ParseResult<Call> {
    cursor.expect("{")?;
    let (mut name, mut id, mut arguments) = (None, None, String::from("{}"));
    for (key, json) in value::members(cursor)? {
        let text = serde_json::from_str::<String>(&json).ok();
        match key.as_str() {
            "name" => name = text,
            "id" => id = text,
            "type" => {}
            // Some models write the arguments as a string of JSON, as the API does.
            "arguments" | "parameters" => {
                arguments = text.and_then(|text| value::whole(&text)).unwrap_or(json)
            }
            _ => return Err(ParseError::Invalid),
        }
    }
    let name = declared(tools, &name.ok_or(ParseError::Invalid)?)?
        .name
        .clone();
    if arguments.starts_with('{') {
        Ok(Call {
            id,
            name,
            arguments,
        })
    } else {
        Err(ParseError::Invalid)
    }
}

fn mistral_call(cursor: &mut Cursor<'_>, tools: &[CompiledTool]) -> ParseResult<Call> {
    let name = tool_named(cursor, tools, &["[", "{"])?.name.clone();
    let id = if cursor.eat_spaced("[CALL_ID]")? {
        Some(word(cursor)?.into())
    } else {
        None
    };
    cursor.eat("[ARGS]")?;
    Ok(Call {
        id,
        name,
        arguments: value::object(cursor)?,
    })
}

fn word<'a>(cursor: &mut Cursor<'a>) -> ParseResult<&'a str> {
    cursor.take_while(|c| !c.is_whitespace() && !"<[{".contains(c))
}

/// The recipient may come before or after the channel, and a content type after either.
fn header(cursor: &mut Cursor<'_>, tools: &[CompiledTool]) -> ParseResult<Markup> {
    for end in [harmony::END, "<|call|>", "<|return|>"] {
        if cursor.eat(end)? {
            return Ok(Markup::Content);
        }
    }
    if cursor.eat(harmony::START)? {
        word(cursor)?;
    }
    let (mut channel, mut recipient, mut has_type) = (None, None, false);
    while !cursor.eat_spaced(harmony::MESSAGE)? {
        if cursor.is_at_end() && recipient.is_none() && !has_type {
            return Ok(Markup::Content);
        } else if channel.is_none() && cursor.eat(harmony::CHANNEL)? {
            channel = Some(word(cursor)?);
        } else if recipient.is_none() && cursor.eat("to=")? {
            cursor.eat("functions.")?;
            recipient = Some(tool_named(cursor, tools, &["<", "json", "code"])?);
        } else if channel.is_some() && !has_type {
            cursor.eat_spaced(harmony::CONSTRAIN)?;
            word(cursor)?;
            has_type = true;
        } else {
            return Err(ParseError::Invalid);
        }
    }
    let Some(recipient) = recipient else {
        return Ok(if channel == Some("analysis") {
            Markup::Reasoning
        } else {
            Markup::Content
        });
    };
    let name = recipient.name.clone();
    Ok(Markup::Calls(vec![Call {
        id: None,
        name,
        arguments: value::object(cursor)?,
    }]))
}
