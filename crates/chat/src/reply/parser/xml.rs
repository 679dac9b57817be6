//! Reads a call in XML.

use serde_json::Value;

use super::cursor::{Cursor, ParseError, ParseResult};
use super::markup::{Call, tool_named};
use super::value;
use crate::reply::format::CallSyntax;
use crate::reply::format::xml::{
    END_FUNCTION, END_PARAMETER, FUNCTION, MAX_GAP, PARAMETER, QUOTED_CALL,
};
use crate::reply::schema::{Object, Schema, SchemaId, Shape, Validator};
use crate::reply::tool::CompiledTool;

/// From `<function=` through `</function>`.
pub fn call(cursor: &mut Cursor<'_>, tools: &[CompiledTool], is_tagged: bool) -> ParseResult<Call> {
    cursor.expect(FUNCTION)?;
    let tool = tool_named(cursor, tools, &[">"])?;
    cursor.expect(">")?;
    let (schema, mut members) = (&tool.parameters, Vec::new());
    let mut validator = Validator::new(schema);
    while !cursor.eat_spaced(END_FUNCTION)? {
        cursor.expect(PARAMETER)?;
        let key = key(cursor, schema)?;
        let is_text = schema
            .objects()
            .any(|object| may_be_string(schema, validator.value_of(object, key)));
        let text = text(cursor, is_text, is_tagged)?;
        let text = text.strip_prefix('\n').unwrap_or(text);
        members.push((key, text.strip_suffix('\n').unwrap_or(text)));
    }
    Ok(Call {
        id: None,
        name: tool.name.clone(),
        arguments: typed(&members, schema, &mut validator),
    })
}

fn key<'a>(cursor: &mut Cursor<'a>, schema: &Schema) -> ParseResult<&'a str> {
    let start = cursor.clone();
    let names = schema
        .objects()
        .flat_map(|object| &object.properties)
        .map(|property| &property.name);
    for name in names.filter(|name| name.contains(['>', '\n'])) {
        if cursor.eat(&format!("{name}>\n"))? {
            *cursor = start.clone();
            cursor.eat(name)?;
            break;
        }
    }
    cursor.take_while(|c| c != '>' && c != '\n')?;
    let key = cursor.since(&start);
    cursor.expect(">").map(|()| key)
}

/// A value, through the `</parameter>` that the call's next tag follows.
fn text<'a>(cursor: &mut Cursor<'a>, is_text: bool, is_tagged: bool) -> ParseResult<&'a str> {
    let start = cursor.clone();
    // The strings within JSON may contain any tags.
    match (!is_text).then(|| value::any(cursor)) {
        Some(Err(ParseError::Incomplete)) => return Err(ParseError::Incomplete),
        Some(Err(ParseError::Invalid)) => *cursor = start.clone(),
        _ => {}
    }
    loop {
        cursor.take_while(|c| c != '<')?;
        let text = cursor.since(&start);
        if cursor.eat(QUOTED_CALL)? {
            cursor.until(END_FUNCTION)?;
        } else if !cursor.eat(END_PARAMETER)? {
            cursor.next_char()?;
        } else if is_next_tag(cursor.clone(), is_tagged)? {
            return Ok(text);
        }
    }
}

fn is_next_tag(mut ahead: Cursor<'_>, is_tagged: bool) -> ParseResult<bool> {
    let gap =
        |ahead: &mut Cursor<'_>| Ok(ahead.take_while(|c| " \t\n".contains(c))?.len() <= MAX_GAP);
    if !gap(&mut ahead)? {
        return Ok(false);
    } else if !ahead.eat(END_FUNCTION)? {
        return ahead.eat(PARAMETER);
    }
    let closer = CallSyntax::Xml.closer();
    Ok(!is_tagged || (gap(&mut ahead)? && (ahead.eat(closer)? || ahead.stops_within(closer))))
}

fn may_be_string(schema: &Schema, id: SchemaId) -> bool {
    schema.shapes(id).iter().any(|shape| match shape {
        Shape::Literals(literals) => literals.strings().next().is_some(),
        shape => matches!(shape, Shape::String(_)),
    })
}

/// XML has no quotes, so only the schema tells `7` from `"7"`. Its first alternative that the
/// values fit decides.
fn typed<'a>(
    members: &[(&str, &str)],
    schema: &'a Schema,
    validator: &mut Validator<'a>,
) -> String {
    let as_json = |text: &str| {
        let json = value::whole(text).filter(|json| !json.starts_with('"'))?;
        Some((serde_json::from_str::<Value>(&json).ok()?, json))
    };
    let readings: Vec<_> = members
        .iter()
        .map(|&(key, text)| (key, Value::from(text), as_json(text)))
        .collect();
    let choices = |validator: &mut Validator<'a>, object: &'a Object| -> Vec<Option<&String>> {
        let mut chosen = Vec::new();
        for (key, _, json) in &readings {
            let id = validator.value_of(object, key);
            let json = json
                .as_ref()
                .filter(|(value, _)| !may_be_string(schema, id) || validator.is_valid(id, value));
            chosen.push(json.map(|(_, json)| json));
        }
        chosen
    };
    let fits = |validator: &mut Validator<'a>, object: &'a Object| {
        object.count.contains(members.len())
            && object
                .required()
                .all(|property| members.iter().any(|(key, _)| **key == *property.name))
            && readings.iter().all(|(key, text, json)| {
                let id = validator.value_of(object, key);
                json.iter()
                    .map(|(value, _)| value)
                    .chain([text])
                    .any(|value| validator.is_valid(id, value))
            })
    };
    let has_forms = schema.objects().nth(1).is_some();
    let form = schema
        .objects()
        .find(|object| has_forms && fits(validator, object))
        .or(schema.objects().next());
    let chosen = form
        .map(|object| choices(validator, object))
        .unwrap_or_default();
    let member = |(&(key, text), json): (&(&str, &str), Option<&String>)| {
        (
            key.into(),
            json.cloned().unwrap_or_else(|| value::quoted(text)),
        )
    };
    value::join(&members.iter().zip(chosen).map(member).collect::<Vec<_>>())
}
