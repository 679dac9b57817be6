//! Reads the calls of each format, and the headers of gpt-oss's messages.

use super::cursor::{Cursor, Failure, Parsed};
use super::value;
use crate::reply::format::{CallSyntax, PYTHON_TAG, harmony};
use crate::reply::schema::Type;
use crate::reply::tool::Tool;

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
pub fn read(cursor: &mut Cursor<'_>, syntax: CallSyntax, tools: &[Tool]) -> Parsed<Markup> {
    for opener in syntax.openers().into_iter().chain(syntax.opener().is_none().then_some(PYTHON_TAG)) {
        if cursor.eat(opener)? {
            break;
        }
    }
    let calls = match syntax {
        CallSyntax::Harmony => return header(cursor, tools),
        CallSyntax::Xml => vec![xml_call(cursor, tools)?],
        CallSyntax::Gemma => {
            cursor.expect("call:")?;
            let name = tool_named(cursor, tools)?.name.clone();
            vec![Call { id: None, name, arguments: value::object(cursor)? }]
        }
        CallSyntax::Mistral => vec![mistral_call(cursor, tools)?],
        CallSyntax::Json { .. } if cursor.eat_spaced("[")? => {
            value::sequence(cursor, "]", |cursor| json_call(cursor, tools))?
        }
        CallSyntax::Json { .. } | CallSyntax::Bare => vec![json_call(cursor, tools)?],
    };
    cursor.close(syntax.closer())?;
    if calls.is_empty() { Err(Failure::Invalid) } else { Ok(Markup::Calls(calls)) }
}

fn declared<'a>(tools: &'a [Tool], name: &str) -> Parsed<&'a Tool> {
    tools.iter().find(|tool| tool.name == name).ok_or(Failure::Invalid)
}

fn tool_named<'a>(cursor: &mut Cursor<'_>, tools: &'a [Tool]) -> Parsed<&'a Tool> {
    declared(tools, cursor.take_while(|c| !"<>{[\n".contains(c))?.trim())
}

fn json_call(cursor: &mut Cursor<'_>, tools: &[Tool]) -> Parsed<Call> {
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
            _ => return Err(Failure::Invalid),
        }
    }
    let name = declared(tools, &name.ok_or(Failure::Invalid)?)?.name.clone();
    if arguments.starts_with('{') { Ok(Call { id, name, arguments }) } else { Err(Failure::Invalid) }
}

fn mistral_call(cursor: &mut Cursor<'_>, tools: &[Tool]) -> Parsed<Call> {
    let name = tool_named(cursor, tools)?.name.clone();
    let id = if cursor.eat("[CALL_ID]")? { Some(word(cursor)?.into()) } else { None };
    cursor.eat("[ARGS]")?;
    Ok(Call { id, name, arguments: value::object(cursor)? })
}

fn xml_call(cursor: &mut Cursor<'_>, tools: &[Tool]) -> Parsed<Call> {
    cursor.expect("<function=")?;
    let tool = tool_named(cursor, tools)?;
    cursor.expect(">")?;
    let mut members = Vec::new();
    while !cursor.eat_spaced("</function>")? {
        cursor.expect("<parameter=")?;
        let key = cursor.take_while(|c| c != '>' && c != '\n')?;
        cursor.expect(">")?;
        let text = cursor.until("</parameter>")?;
        let text = text.strip_prefix('\n').unwrap_or(text);
        let text = text.strip_suffix('\n').unwrap_or(text);
        members.push((key.into(), typed(text, &tool.parameters.types_of(key))));
    }
    Ok(Call { id: None, name: tool.name.clone(), arguments: value::join(&members) })
}

/// XML has no quotes, so only the schema tells `7` from `"7"`.
fn typed(text: &str, types: &[Type]) -> String {
    let fits = |json: &String| match Type::of_json(json) {
        _ if !types.contains(&Type::String) => true,
        Type::String => false,
        Type::Integer => types.contains(&Type::Integer) || types.contains(&Type::Number),
        found => types.contains(&found),
    };
    value::whole(text).filter(fits).unwrap_or_else(|| value::quoted(text))
}

fn word<'a>(cursor: &mut Cursor<'a>) -> Parsed<&'a str> {
    cursor.take_while(|c| !c.is_whitespace() && !"<[{".contains(c))
}

/// The recipient may come before or after the channel, and a content type after either.
fn header(cursor: &mut Cursor<'_>, tools: &[Tool]) -> Parsed<Markup> {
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
            recipient = Some(word(cursor)?);
        } else if channel.is_some() && !has_type {
            cursor.eat_spaced(harmony::CONSTRAIN)?;
            word(cursor)?;
            has_type = true;
        } else {
            return Err(Failure::Invalid);
        }
    }
    let Some(recipient) = recipient else {
        return Ok(if channel == Some("analysis") { Markup::Reasoning } else { Markup::Content });
    };
    let name = declared(tools, recipient.strip_prefix("functions.").unwrap_or(recipient))?.name.clone();
    Ok(Markup::Calls(vec![Call { id: None, name, arguments: value::object(cursor)? }]))
}
