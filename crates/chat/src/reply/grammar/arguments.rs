//! Grammars for a call's arguments, which may come in any order: as JSON, as XML, and as Gemma writes them.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::lark::{ANY, Built, Lark, MAX_TRACKED_MEMBERS, Member, either, quote, repeated};
use crate::reply::format::GEMMA_QUOTE;
use crate::reply::schema::{Branch, Schema, Type};

const END_PARAMETER: &str = "</parameter>";
const MAX_DEPTH: usize = 64;

/// A JSON object. llguidance's own keeps to the schema's order, so a model that began with a later property
/// would lose the optional ones before it.
pub fn json(lark: &mut Lark<'_>, schema: &Schema) -> Built<String> {
    const PLAIN: [&str; 4] = ["type", "properties", "required", "additionalProperties"];
    let object = &schema.root;
    let is_plain = object.as_object().into_iter().flatten().all(|(key, _)| PLAIN.contains(&key.as_str()));
    let listed = properties(object);
    let can_lose_one = listed.iter().rev().skip(1).any(|&(.., is_required)| !is_required);
    let has_values = |&(_, part, _): &(&str, &Value, bool)| !schema.branches(part).is_empty();
    let is_closed = is_plain && object["additionalProperties"] == false;
    if !(can_lose_one && is_closed && listed.len() <= MAX_TRACKED_MEMBERS && listed.iter().all(has_values)) {
        return lark.json(schema, object);
    }
    let member = |(name, part, is_required)| {
        let expression = format!("{} /: ?/ {}", quote(&quote(name)), lark.json(schema, part)?);
        Ok(Member { expression, is_required })
    };
    let members = listed.into_iter().map(member).collect::<Built<_>>()?;
    let members = lark.any_order(members, None, r"/,[ \n]?[ \t]{0,24}/")?;
    Ok(lark.rule(&format!(r#"/\{{(\n[ \t]{{0,24}}| )?/ {members} /(\n[ \t]{{0,24}}| )?\}}/"#)))
}

/// The `<parameter>` elements of a call.
pub fn xml(lark: &mut Lark<'_>, schema: &Schema) -> Built<String> {
    let mut forms = Vec::new();
    for object in schema.objects() {
        let mut members = Vec::new();
        for (name, part, is_required) in properties(&object) {
            let Some(value) = xml_value(lark, schema, part)? else { continue };
            let expression = format!("{} {value}", quote(&format!("<parameter={name}>\n")));
            members.push(Member { expression, is_required });
        }
        let extra = xml_value(lark, schema, &object["additionalProperties"])?.map(|value| {
            let key = other_key(lark, &object);
            format!("{} {value}", lark.terminal(&format!("\"<parameter=\" {key} \">\\n\"")))
        });
        forms.push(lark.any_order(members, extra, "")?);
    }
    Ok(either(forms))
}

/// A value with the tag that ends it, unless no value fits.
fn xml_value(lark: &mut Lark<'_>, schema: &Schema, part: &Value) -> Built<Option<String>> {
    let branches = schema.branches(part);
    // Free text covers the other types, and the lexer would never leave it for them.
    let free_text =
        branches.iter().position(|branch| branch.kind == Type::String && string(&branch.schema) == ANY);
    let mut options = Vec::new();
    for branch in free_text.map_or(&branches[..], |place| &branches[place..=place]) {
        options.push(if branch.kind == Type::String {
            let mut text = lark.without(&string(&branch.schema), &[END_PARAMETER]);
            if free_text.is_none() {
                text = format!("({text} \"\\n\" | {text} & ~({ANY} \"\\n\"))");
            }
            lark.through(&text, END_PARAMETER)
        } else {
            format!("{} /\\n?<\\/parameter>/", lark.json(schema, &branch.schema)?)
        });
    }
    Ok((!options.is_empty()).then(|| lark.rule(&format!("{} \"\\n\"", either(options)))))
}

/// The braces of a call to Gemma and what is between them.
pub fn gemma(lark: &mut Lark<'_>, schema: &Schema) -> Built<String> {
    let rule = Gemma { lark, schema, rules: HashMap::new() }.value(&schema.root, 0)?;
    rule.ok_or_else(|| "no value fits this schema".into())
}

struct Gemma<'a, 'b> {
    lark: &'a mut Lark<'b>,
    schema: &'a Schema,
    /// By the text of each schema, so that one that refers to itself gives a rule that does.
    rules: HashMap<String, String>,
}

impl Gemma<'_, '_> {
    fn value(&mut self, part: &Value, depth: usize) -> Built<Option<String>> {
        if let Some(name) = self.rules.get(&part.to_string()) {
            return Ok(Some(name.clone()));
        }
        self.lark.check_size()?;
        if depth > MAX_DEPTH {
            return Err(format!("is nested more than {MAX_DEPTH} deep"));
        }
        let branches = self.schema.branches(part);
        if branches.is_empty() {
            return Ok(None);
        }
        let name = self.lark.reserve();
        self.rules.insert(part.to_string(), name.clone());
        let options =
            branches.iter().map(|branch| self.branch(branch, depth + 1)).collect::<Built<Vec<_>>>()?;
        self.lark.define(&name, &options.join(" | "));
        Ok(Some(name))
    }

    fn branch(&mut self, Branch { kind, schema }: &Branch, depth: usize) -> Built<String> {
        match (kind, schema["enum"].as_array()) {
            (Type::String, _) => {
                let text = self.lark.without(&string(schema), &[GEMMA_QUOTE]);
                Ok(format!("{} {}", self.lark.literal(GEMMA_QUOTE), self.lark.through(&text, GEMMA_QUOTE)))
            }
            (Type::Array | Type::Object, Some(values)) => {
                Ok(either(values.iter().map(|value| self.lark.literal(&gemma_text(value)))))
            }
            (Type::Array, None) => Ok(format!("\"[\" {} \"]\"", self.items(schema, depth)?)),
            (Type::Object, None) => Ok(format!("\"{{\" {} \"}}\"", self.members(schema, depth)?)),
            _ => self.lark.json(self.schema, schema),
        }
    }

    fn items(&mut self, array: &Value, depth: usize) -> Built<String> {
        let count = |key: &str| array[key].as_u64().map(|count| count as usize);
        let prefix = array["prefixItems"]
            .as_array()
            .into_iter()
            .flatten()
            .take(count("maxItems").unwrap_or(usize::MAX));
        let mut fixed =
            prefix.filter_map(|part| self.value(part, depth).transpose()).collect::<Built<Vec<_>>>()?;
        let item = self.value(&array["items"], depth)?.filter(|_| count("maxItems") != Some(fixed.len()));
        let Some(item) = item else { return Ok(fixed.join(" \",\" ")) };
        let least = count("minItems").unwrap_or(0);
        let optional = if fixed.is_empty() && least == 0 { "?" } else { "" };
        if fixed.is_empty() {
            fixed.push(item.clone());
        }
        let most = count("maxItems").map(|most| most.saturating_sub(fixed.len()));
        let more = repeated(&format!("\",\" {item}"), least.saturating_sub(fixed.len()), most);
        Ok(format!("({} {more}){optional}", fixed.join(" \",\" ")))
    }

    fn members(&mut self, object: &Value, depth: usize) -> Built<String> {
        let mut members = Vec::new();
        for (name, part, is_required) in properties(object) {
            let Some(value) = self.value(part, depth)? else { continue };
            let key = self.lark.literal(&format!("{}:", gemma_key(name)));
            members.push(Member { expression: format!("{key} {value}"), is_required });
        }
        let extra = self.value(&object["additionalProperties"], depth)?.map(|value| {
            let key = other_key(self.lark, object);
            format!("{} {value}", self.lark.terminal(&format!("{key} \":\"")))
        });
        self.lark.any_order(members, extra, "\",\"")
    }
}

fn gemma_key(key: &str) -> String {
    let is_plain = key.trim() == key && !key.contains(|c| ":,{}[]<\"\n".contains(c));
    if is_plain { key.into() } else { gemma_text(&key.into()) }
}

fn gemma_text(value: &Value) -> String {
    match value {
        Value::String(text) => format!("{GEMMA_QUOTE}{text}{GEMMA_QUOTE}"),
        Value::Array(items) => format!("[{}]", items.iter().map(gemma_text).collect::<Vec<_>>().join(",")),
        Value::Object(members) => {
            let members =
                members.iter().map(|(key, value)| format!("{}:{}", gemma_key(key), gemma_text(value)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(","))
        }
        scalar => scalar.to_string(),
    }
}

/// The name and schema of each property that an object lists or requires, and whether it is required.
fn properties(object: &Value) -> Vec<(&str, &Value, bool)> {
    let required = || object["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let mut missing: HashSet<&str> = required().collect();
    let listed = object["properties"].as_object().into_iter().flatten();
    let mut all: Vec<_> =
        listed.map(|(name, part)| (name.as_str(), part, missing.remove(name.as_str()))).collect();
    all.extend(
        required()
            .filter(|name| missing.remove(name))
            .map(|name| (name, &object["additionalProperties"], true)),
    );
    all
}

/// A terminal for the keys that an object does not list.
fn other_key(lark: &mut Lark<'_>, object: &Value) -> String {
    let listed: String = properties(object).iter().map(|(name, ..)| format!(" & ~{}", quote(name))).collect();
    lark.terminal(&format!(r#"/[^\s:,{{}}\[\]<>"]{{1,64}}/{listed}"#))
}

/// The unquoted strings that fit a schema, as the body of a terminal.
fn string(schema: &Value) -> String {
    if let Some(values) = schema["enum"].as_array() {
        return either(values.iter().filter_map(Value::as_str).map(quote));
    }
    let (least, most) = (schema["minLength"].as_u64(), schema["maxLength"].as_u64());
    let length = least.or(most).map(|_| {
        format!(
            "/(?s:.{{{},{}}})/",
            least.unwrap_or(0),
            most.map(|most| most.to_string()).unwrap_or_default()
        )
    });
    let format = schema["format"].as_str().and_then(format_pattern).map(|pattern| format!("/{pattern}/"));
    let limits: Vec<String> =
        [length, format, schema["pattern"].as_str().map(search)].into_iter().flatten().collect();
    if limits.is_empty() { ANY.into() } else { limits.join(" & ") }
}

fn format_pattern(format: &str) -> Option<String> {
    const DATE: &str = "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])";
    const TIME: &str =
        r"([01][0-9]|2[0-3])(:[0-5][0-9]){2}(\.[0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])";
    match format {
        "date" => Some(DATE.into()),
        "time" => Some(TIME.into()),
        "date-time" => Some(format!("{DATE}T{TIME}")),
        "uuid" => Some("[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}".into()),
        _ => None,
    }
}

/// A schema's pattern may match anywhere in a string, and its `\d` and `\w` are ASCII.
fn search(pattern: &str) -> String {
    let mut regex = String::new();
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        let escaped = if c == '\\' { chars.next() } else { None };
        match (escaped, c) {
            (Some('d'), _) => regex.push_str("[0-9]"),
            (Some('w'), _) => regex.push_str("[0-9A-Za-z_]"),
            (Some(escaped), _) => regex.extend(['\\', escaped]),
            (None, '/') => regex.push_str("\\/"),
            (None, c) if c.is_control() => regex += &format!("\\x{{{:x}}}", u32::from(c)),
            (None, c) => regex.push(c),
        }
    }
    let anchors = regex_syntax::parse(pattern).map(|regex| regex.properties().look_set()).unwrap_or_default();
    let margin = |anchor| if anchors.contains(anchor) { "" } else { ANY };
    format!(
        "({} /(?:{regex})/ {})",
        margin(regex_syntax::hir::Look::Start),
        margin(regex_syntax::hir::Look::End)
    )
}
