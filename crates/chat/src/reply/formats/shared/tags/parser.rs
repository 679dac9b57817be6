//! Reads arguments between tags.

use serde_json::Value;

use super::{MAX_GAP, Tags, ValueStart};
use crate::reply::formats::shared::prelude::*;
use crate::reply::schema::{Object, Schema, SchemaId, Shape, Validator};

impl Tags {
    /// From `start` up to `end`, which is left to read.
    pub fn read_before_end(
        &self,
        cursor: &mut Cursor<'_>,
        tools: &[CompiledTool],
    ) -> ParseResult<ParsedCall> {
        cursor.expect(self.start)?;
        let tool = match self.after_name {
            "" => tool_named(cursor, tools, &[self.key, self.end])?,
            tag => tool_named(cursor, tools, &[tag])?,
        };
        cursor.expect(self.after_name)?;
        let (schema, mut members) = (&tool.parameters, Vec::new());
        let mut validator = Validator::new(schema);
        let mut declared = Vec::new();
        while !cursor.clone().eat_spaced(self.end)? {
            cursor.expect(self.key)?;
            let key = self.read_key(cursor, schema)?;
            let is_string = self.read_value_start(cursor)?;
            let is_text = is_string.unwrap_or_else(|| {
                let mut objects = schema.objects();
                objects.any(|object| may_be_string(schema, validator.value_of(object, key)))
            });
            let text = self.read_value(cursor, is_text)?;
            let text = text.strip_prefix(self.padding()).unwrap_or(text);
            let text = text.strip_suffix(self.padding()).unwrap_or(text);
            match is_string {
                None => members.push((key, text)),
                Some(is_string) => {
                    let json = (!is_string).then(|| JSON.whole(text)).flatten();
                    declared.push((key.into(), json.unwrap_or_else(|| value::quoted(text))));
                }
            }
        }
        declared.extend(typed(&members, schema, &mut validator));
        Ok(ParsedCall::new(tool, value::join(&declared)))
    }

    fn read_key<'a>(&self, cursor: &mut Cursor<'a>, schema: &Schema) -> ParseResult<&'a str> {
        let (start, ends) = (cursor.clone(), self.key_ends());
        let properties = schema.objects().flat_map(|object| &object.properties);
        let names = properties.map(|property| &*property.name);
        for name in names.filter(|name| name.contains(ends)) {
            let tagged = [name, self.after_key, self.padding()].concat();
            if cursor.clone().eat(&tagged)? {
                cursor.eat(name)?;
                break;
            }
        }
        cursor.take_while(|c| !ends.contains(&c))?;
        let key = cursor.since(&start);
        cursor.expect(self.after_key).map(|()| key)
    }

    /// Whether the value is a string, if the format says.
    fn read_value_start(&self, cursor: &mut Cursor<'_>) -> ParseResult<Option<bool>> {
        match self.value {
            ValueStart::None => Ok(None),
            ValueStart::Tag(tag) => cursor.expect(tag).map(|()| None),
            ValueStart::Typed { string, .. } if cursor.eat(string)? => Ok(Some(true)),
            ValueStart::Typed { other, .. } => cursor.expect(other).map(|()| Some(false)),
        }
    }

    /// Through the `end_value` that the call's next tag follows.
    fn read_value<'a>(&self, cursor: &mut Cursor<'a>, is_text: bool) -> ParseResult<&'a str> {
        let start = cursor.clone();
        // The strings within JSON may contain any tags.
        match (!is_text).then(|| JSON.any(cursor)) {
            Some(Err(ParseError::Incomplete)) => return Err(ParseError::Incomplete),
            Some(Err(ParseError::Invalid)) => *cursor = start.clone(),
            _ => {}
        }
        loop {
            cursor.take_while(|c| c != '<')?;
            let text = cursor.since(&start);
            if self
                .quoted_call
                .map_or(Ok(false), |call| cursor.eat(call))?
            {
                cursor.until(self.end)?;
            } else if !cursor.eat(self.end_value)? {
                cursor.next_char()?;
            } else if self.is_next_tag(cursor.clone())? {
                return Ok(text);
            }
        }
    }

    fn is_next_tag(&self, mut ahead: Cursor<'_>) -> ParseResult<bool> {
        let gap = |ahead: &mut Cursor<'_>| {
            Ok(ahead.take_while(|c| " \t\n".contains(c))?.len() <= MAX_GAP)
        };
        if !gap(&mut ahead)? {
            return Ok(false);
        } else if !ahead.eat(self.end)? {
            return ahead.eat(self.key);
        }
        let tag = self.confirmation;
        Ok(tag.is_empty() || (gap(&mut ahead)? && (ahead.eat(tag)? || ahead.stops_within(tag))))
    }
}

fn may_be_string(schema: &Schema, id: SchemaId) -> bool {
    schema.shapes(id).iter().any(|shape| match shape {
        Shape::Literals(literals) => literals.strings().next().is_some(),
        shape => matches!(shape, Shape::String(_)),
    })
}

/// Without quotes, only the schema tells `7` from `"7"`. Its first alternative that the
/// values fit decides.
fn typed<'a>(
    members: &[(&str, &str)],
    schema: &'a Schema,
    validator: &mut Validator<'a>,
) -> Vec<(String, String)> {
    let as_json = |text: &str| {
        let json = JSON.whole(text).filter(|json| !json.starts_with('"'))?;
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
    members.iter().zip(chosen).map(member).collect()
}
