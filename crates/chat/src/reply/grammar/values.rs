//! Grammars for the values of a schema, in JSON or a notation like it.

use std::collections::HashMap;

use serde_json::json;

use super::lark::{BuildResult, Lark, SELF_RULE, either, lexeme, quote, repeated};
use super::members::{Member, Members, Order, may_be_empty};
use crate::reply::schema::{
    Array, Literals, MAX_DEPTH, NumberGrammar, Numbers, Object, Schema, SchemaId, Shape, Strings,
};
use crate::reply::tool::CompiledTool;

/// Between JSON's tokens. It is bounded, as small models would otherwise write nothing else.
pub const GAP: &str = r"( |\n[ \t]{0,24})?";

/// How a format writes values. Whatever it leaves out is as in JSON.
pub trait Notation {
    /// What stands for one of JSON's punctuation marks.
    fn mark(&self, lark: &mut Lark<'_>, sign: char) -> String {
        mark(lark, sign)
    }

    fn literals(&self, lark: &mut Lark<'_>, literals: &Literals) -> String {
        lark.terminal(&scalars(literals.iter()))
    }

    fn string(&self, lark: &mut Lark<'_>, strings: &Strings) -> String {
        let text = lexeme(&strings.regular(true));
        lark.terminal(&format!(r#""\"" {text} "\"""#))
    }

    fn key(&self, _lark: &mut Lark<'_>, name: &str) -> String {
        quote(&quote(name))
    }

    /// The keys that a schema allows without naming them.
    fn other_keys(&self, lark: &mut Lark<'_>, keys: &Strings) -> String {
        self.string(lark, keys)
    }

    /// Further ways to write any string, where it is the value of an object's member.
    fn member_string(&self, _lark: &mut Lark<'_>) -> Option<String> {
        None
    }

    /// Whether models have learnt another order of keys than the schema's.
    fn reorders_keys(&self) -> bool {
        false
    }
}

pub struct Json;

impl Notation for Json {}

pub fn json_arguments(lark: &mut Lark<'_>, tool: &CompiledTool) -> BuildResult<String> {
    Values::new(lark, &tool.parameters, &Json).arguments(&Json)
}

/// A punctuation mark, with the white space that may surround it. It is a rule because
/// each use of a terminal takes one of llguidance's 65,000 symbols.
pub fn mark(lark: &mut Lark<'_>, mark: char) -> String {
    let before = if "{[(".contains(mark) { "" } else { GAP };
    let after = if "}])".contains(mark) { "" } else { GAP };
    lark.rule(&format!(r"/{before}\{mark}{after}/"))
}

/// The body of a terminal for literal scalars, given as JSON.
pub fn scalars<'a>(texts: impl Iterator<Item = &'a String> + Clone) -> String {
    // Among fractions, a model that began `1.0` must not be led on to `1.5`.
    let has_fractions = texts
        .clone()
        .any(|json| !json.starts_with('"') && json.contains('.'));
    either(
        texts.map(|json| match has_fractions && json.parse::<i128>().is_ok() {
            true => format!("{} \".0\"?", quote(json)),
            false => quote(json),
        }),
    )
}

pub struct Values<'a, 'b> {
    pub lark: &'a mut Lark<'b>,
    schema: &'a Schema,
    notation: &'a dyn Notation,
    /// `None` while a rule is being written, unless it has turned out to refer to itself.
    rules: HashMap<SchemaId, Option<String>>,
    depth: usize,
}

impl<'a, 'b> Values<'a, 'b> {
    pub fn new(lark: &'a mut Lark<'b>, schema: &'a Schema, notation: &'a dyn Notation) -> Self {
        Self {
            lark,
            schema,
            notation,
            rules: HashMap::new(),
            depth: 0,
        }
    }

    /// The object that holds a call's arguments, with its own keys and marks in `notation`. In the
    /// schema's order, a model that began with a later property would lose the optional ones before
    /// it.
    pub fn arguments(&mut self, notation: &dyn Notation) -> BuildResult<String> {
        let schema = self.schema;
        let form = |object: &Object| {
            let can_lose_one = object
                .properties
                .iter()
                .rev()
                .skip(1)
                .any(|property| !property.is_required);
            self.object(
                object,
                notation,
                if can_lose_one {
                    Order::Any
                } else {
                    Order::Schema
                },
            )
        };
        let forms = schema
            .objects()
            .map(form)
            .collect::<BuildResult<Vec<_>>>()?;
        Ok(self.lark.rule(&forms.join(" | ")))
    }

    /// `id` must be satisfiable.
    pub fn value(&mut self, id: SchemaId) -> BuildResult<String> {
        if let Some(rule) = self.rules.get_mut(&id) {
            return Ok(rule.get_or_insert_with(|| self.lark.reserve()).clone());
        }
        self.lark.check_symbols()?;
        // The schema's depth check visits each subschema once, so it can miss a longer path to one.
        if self.depth > MAX_DEPTH + 2 {
            return Err(format!("is nested more than {MAX_DEPTH} deep"));
        }
        self.rules.insert(id, None);
        self.depth += 1;
        let options = self.schema.shapes(id).iter().map(|shape| self.shape(shape));
        let body = options.collect::<BuildResult<Vec<_>>>()?.join(" | ");
        self.depth -= 1;
        let name = match self.rules.remove(&id).flatten() {
            Some(name) => {
                self.lark.define(&name, &body);
                name
            }
            None => self.lark.rule(&body),
        };
        self.rules.insert(id, Some(name.clone()));
        Ok(name)
    }

    pub fn shape(&mut self, shape: &Shape) -> BuildResult<String> {
        Ok(match shape {
            Shape::Literals(literals) => self.notation.literals(self.lark, literals),
            Shape::Number(numbers) => self.number(numbers),
            Shape::String(strings) => self.notation.string(self.lark, strings),
            Shape::Array(array) => self.array(array)?,
            Shape::Object(object) => self.object(object, self.notation, Order::Schema)?,
        })
    }

    fn number(&mut self, numbers: &Numbers) -> String {
        match numbers.grammar() {
            NumberGrammar::RegularLanguage(regular) => self.lark.terminal(&lexeme(&regular)),
            NumberGrammar::Schema(mut schema) => {
                schema["x-guidance"] = json!({"whitespace_flexible": false});
                self.lark.rule(&format!("%json {schema}"))
            }
        }
    }

    fn array(&mut self, array: &Array) -> BuildResult<String> {
        let [open, comma, close] = ['[', ',', ']'].map(|sign| self.notation.mark(self.lark, sign));
        let (min, len) = (array.count.min, array.prefix.len());
        let has_items = |&position: &usize| {
            array.count.max.is_none_or(|max| position < max)
                && self.schema.is_satisfiable(array.item(position))
        };
        let positions = (0..=len).take_while(has_items).count();
        // The parameter is the index of the next item.
        let mut options = Vec::new();
        for position in 0..positions {
            let (item, guard) = (
                self.value(array.item(position))?,
                format!("%if eq(_, {position})"),
            );
            if position == len {
                let max = array.count.max.map(|max| max - len - 1);
                let rest = format!(
                    "{item} {}",
                    repeated(&format!("{comma} {item}"), min.saturating_sub(len + 1), max)
                );
                options.push(if len == 0 {
                    rest
                } else {
                    format!("{rest} {guard}")
                });
                break;
            }
            options.extend((position + 1 >= min).then(|| format!("{item} {guard}")));
            options.extend(
                (position + 1 < positions)
                    .then(|| format!("{item} {comma} {SELF_RULE}::{} {guard}", position + 1)),
            );
        }
        let items = match options.join(" | ") {
            _ if positions == 0 => return Ok(format!("{open} {close}")),
            items if len == 0 => self.lark.rule(&items),
            items => self.lark.parametric(&items),
        };
        Ok(format!(
            "{open} {items}{} {close}",
            if min == 0 { "?" } else { "" }
        ))
    }

    fn member_value(&mut self, id: SchemaId, notation: &dyn Notation) -> BuildResult<String> {
        let value = self.value(id)?;
        let mut shapes = self.schema.shapes(id).iter();
        if shapes.any(|shape| matches!(shape, Shape::String(strings) if strings.is_any()))
            && let Some(string) = notation.member_string(self.lark)
        {
            return Ok(either([value, string]));
        }
        Ok(value)
    }

    fn object(
        &mut self,
        object: &Object,
        notation: &dyn Notation,
        order: Order,
    ) -> BuildResult<String> {
        let [open, comma, colon, close] =
            ['{', ',', ':', '}'].map(|sign| notation.mark(self.lark, sign));
        let member = |lark: &mut Lark<'_>, key: String, value: String, is_required| {
            let last = lark.rule(&format!("{key} {colon} {value}"));
            Member {
                before_another: format!("{last} {comma}"),
                last,
                is_required,
            }
        };
        let mut members = Members {
            named: Vec::new(),
            others: Vec::new(),
            count: object.count,
        };
        for property in object
            .properties
            .iter()
            .filter(|property| self.schema.is_satisfiable(property.value))
        {
            let key = notation.key(self.lark, &property.name);
            let value = self.member_value(property.value, notation)?;
            members
                .named
                .push(member(self.lark, key, value, property.is_required));
        }
        for (keys, value) in &object.others {
            let key = notation.other_keys(self.lark, &object.unnamed(keys));
            let value = self.member_value(*value, notation)?;
            members.others.push(member(self.lark, key, value, false));
        }
        self.lark.check_symbols()?;
        let is_unordered = object.is_merged || notation.reorders_keys();
        Ok(
            match members.write(self.lark, if is_unordered { Order::Any } else { order }) {
                Some(members) => {
                    format!(
                        "{open} {members}{} {close}",
                        if may_be_empty(object) { "?" } else { "" }
                    )
                }
                None => format!("{open} {close}"),
            },
        )
    }
}
