//! The grammar of arguments between tags. The lexer cannot look ahead to see whether a tag ends a
//! value, so a value's terminal takes in the call's next tag too.

use std::collections::{BTreeSet, HashMap};

use super::{MAX_GAP, Tags, ValueStart};
use crate::reply::formats::shared::prelude::*;
use crate::reply::grammar::lark::{ANY, BYTES, Piece, containing, lexeme};
use crate::reply::grammar::members::{Member, Members, Order, may_be_empty};
use crate::reply::grammar::values::{Json, scalars};
use crate::reply::schema::{Literals, NumberGrammar, Schema, SchemaId, Shape, Strings};

impl Tags {
    /// All that follows `after_name`, through `end` and any `confirmation`.
    pub fn arguments_grammar(
        &self,
        lark: &mut Lark<'_>,
        tool: &CompiledTool,
    ) -> BuildResult<String> {
        let schema = &tool.parameters;
        let mut arguments = Arguments {
            tags: self,
            values: Values::new(lark, schema, &Json),
            schema,
            rules: HashMap::new(),
        };
        let lead = if self.is_padded { String::new() } else { gap() };
        let key_chars = self.key_ends().map(|c| format!("\\x{:02x}", c as u8));
        let mut forms = Vec::new();
        for object in schema.objects() {
            let mut members = Members {
                named: Vec::new(),
                others: Vec::new(),
                count: object.count,
            };
            for property in object
                .properties
                .iter()
                .filter(|property| schema.is_satisfiable(property.value))
            {
                let key = Text(&property.name);
                let member = arguments.member(key, property.value, property.is_required)?;
                members.named.push(member);
            }
            for (keys, value) in &object.others {
                let keys = lexeme(&object.unnamed(keys).regular(false));
                let keys = format!("({keys} & /[^{}]*/)", key_chars.concat());
                let member = arguments.member(Pattern(&keys), *value, false)?;
                members.others.push(member);
            }
            if let Some(members) = members.write(arguments.values.lark, Order::Any) {
                forms.push(format!(
                    "{} {members}",
                    arguments.next_tag(&[], &lead, false)
                ));
            }
            forms.extend(may_be_empty(object).then(|| arguments.next_tag(&[], &lead, true)));
        }
        Ok(either(forms))
    }
}

fn gap() -> String {
    format!(r"/[ \t\n]{{0,{MAX_GAP}}}/")
}

/// One way to write a value.
#[derive(Default)]
struct Form {
    is_string: bool,
    /// Free text, rather than one of a few texts or JSON.
    is_text: bool,
    /// What a rule must match first.
    rule: String,
    /// The start of the terminal that takes in the tags after the value.
    text: String,
}

struct Arguments<'a, 'b> {
    tags: &'a Tags,
    values: Values<'a, 'b>,
    schema: &'a Schema,
    /// For a value, and whether it is the last.
    rules: HashMap<(SchemaId, bool), String>,
}

impl Arguments<'_, '_> {
    /// `before`, white `space`, and the tag of a key or else the end of the call.
    fn next_tag(&mut self, before: &[Piece<'_>], space: &str, is_last: bool) -> String {
        let (tags, gap) = (self.tags, gap());
        let next = if is_last { tags.end } else { tags.key };
        let mut pieces = [before, &[Pattern(space), Marker(next)]].concat();
        if is_last && !tags.confirmation.is_empty() {
            pieces.extend([Pattern(&gap), Marker(tags.confirmation)]);
        }
        self.values.lark.sequence(&pieces)
    }

    fn member(&mut self, key: Piece<'_>, id: SchemaId, is_required: bool) -> BuildResult<Member> {
        let (tags, lark) = (self.tags, &mut *self.values.lark);
        lark.check_symbols()?;
        let key = lark.sequence(&[key, Marker(tags.after_key), Text(tags.padding())]);
        let key = lark.rule(&key);
        let [before_another, last] = [false, true].map(|is_last| self.value(id, is_last));
        Ok(Member {
            before_another: format!("{key} {}", before_another?),
            last: format!("{key} {}", last?),
            is_required,
        })
    }

    fn value(&mut self, id: SchemaId, is_last: bool) -> BuildResult<String> {
        if let Some(rule) = self.rules.get(&(id, is_last)) {
            return Ok(rule.clone());
        }
        let (tags, gap) = (self.tags, gap());
        let mut options = Vec::new();
        for form in self.forms(id, is_last)? {
            let lark = &mut *self.values.lark;
            let start = match tags.value {
                ValueStart::None => String::new(),
                ValueStart::Tag(tag) => lark.sequence(&[Pattern(&gap), Marker(tag)]),
                ValueStart::Typed { string, .. } if form.is_string => lark.literal(string),
                ValueStart::Typed { other, .. } => lark.literal(other),
            };
            let is_exact = tags.is_padded && !form.is_text;
            let space = if is_exact { r#""\n""# } else { &gap };
            let value = [Pattern(&form.text), Marker(tags.end_value)];
            let rest = self.next_tag(&value, space, is_last);
            options.push(format!("{start} {} {rest}", form.rule));
        }
        let rule = self.values.lark.rule(&options.join(" | "));
        self.rules.insert((id, is_last), rule.clone());
        Ok(rule)
    }

    fn forms(&mut self, id: SchemaId, is_last: bool) -> BuildResult<Vec<Form>> {
        let shapes = self.schema.shapes(id);
        let is_typed = matches!(self.tags.value, ValueStart::Typed { .. });
        let text = |text| Form {
            is_string: true,
            is_text: true,
            text,
            ..Form::default()
        };
        let mut forms = Vec::new();
        let is_free = shapes.contains(&Shape::String(Strings::default()));
        if is_free {
            forms.push(text(self.text(is_last, true)));
        }
        // Free text covers the other types, and the lexer would never leave it for them.
        for shape in shapes.iter().filter(|_| is_typed || !is_free) {
            match shape {
                Shape::Literals(literals) => forms.extend(self.literals(literals)),
                Shape::String(_) if is_free => {}
                Shape::String(strings) => {
                    let rivals = if is_typed { &[] } else { shapes };
                    let string = lexeme(&strings.regular(false)) + &not_starting_like_json(rivals);
                    let mut string = self.values.lark.terminal(&string);
                    if self.tags.is_padded {
                        string = format!(r#"({string} "\n" | {string} & ~({BYTES} "\n"))"#);
                    }
                    forms.push(text(format!("({string} & {})", self.text(is_last, false))));
                }
                // In one terminal with its end, so that a string which starts alike does not hide
                // it.
                Shape::Number(numbers)
                    if matches!(numbers.grammar(), NumberGrammar::RegularLanguage(_)) =>
                {
                    forms.push(Form {
                        text: self.values.shape(shape)? + self.line_break(),
                        ..Form::default()
                    });
                }
                _ => forms.push(Form {
                    rule: self.values.shape(shape)?,
                    text: self.line_break().into(),
                    ..Form::default()
                }),
            }
        }
        Ok(forms)
    }

    /// What may pad the end of a value.
    fn line_break(&self) -> &'static str {
        if self.tags.is_padded { r#" "\n"?"# } else { "" }
    }

    fn literals(&mut self, literals: &Literals) -> Vec<Form> {
        let (is_padded, line_break) = (self.tags.is_padded, self.line_break());
        // The parser takes one line break off the end.
        let line = |text: String| match is_padded && text.ends_with('\n') {
            true => quote(&(text + "\n")),
            false => quote(&text) + line_break,
        };
        let strings = Vec::from_iter(literals.strings().map(line));
        let others = literals.iter().filter(|json| !json.starts_with('"'));
        let others = (strings.len() < literals.0.len()).then(|| scalars(others) + line_break);
        let strings = (!strings.is_empty()).then(|| either(strings));
        let form = |(is_string, text): (bool, Option<String>)| {
            Some(Form {
                is_string,
                text: self.values.lark.terminal(&text?),
                ..Form::default()
            })
        };
        let kinds = [(true, strings), (false, others)];
        kinds.into_iter().filter_map(form).collect()
    }

    /// A terminal for the texts that the parser reads as one value. Within a quoted call,
    /// llguidance could not tell cheaply whether a bounded string can still be finished.
    fn text(&mut self, is_last: bool, may_quote_calls: bool) -> String {
        let (tags, lark, gap) = (self.tags, &mut *self.values.lark, gap());
        let confirmation = match tags.confirmation {
            "" => String::new(),
            tag => format!("{gap} {}", quote(tag)),
        };
        let [key, end_value, end] = [tags.key, tags.end_value, tags.end].map(quote);
        let value_end = format!("{end_value} {gap} ({key} | {end} {confirmation})");
        let stops = either([value_end].into_iter().chain(tags.quoted_call.map(quote)));
        let plain = lark.terminal(&format!("{ANY} & ~{}", containing(&stops)));
        let quotes = match tags.quoted_call.filter(|_| may_quote_calls) {
            Some(start) => {
                let call = lark.without(ANY, &[tags.end]);
                format!("({plain} {} {call} {end})*", quote(start))
            }
            None => String::new(),
        };
        let wrong_tag = wrong_next_tag(tags, is_last);
        lark.terminal(&format!("{quotes} {plain} & ~{wrong_tag}"))
    }
}

/// A model that closes a value, and goes on with a tag that the schema does not allow there, is led
/// to the right one. But a text that has opened a value of its own is taken to close that.
fn wrong_next_tag(tags: &Tags, is_last: bool) -> String {
    let (right, wrong) = match is_last {
        true => (tags.end, tags.key),
        false => (tags.key, tags.end),
    };
    let shared = right.chars().zip(wrong.chars()).take_while(|(a, b)| a == b);
    let wrong = quote(&String::from_iter(wrong.chars().take(shared.count() + 1)));
    let end = quote(&[tags.padding(), tags.end_value, tags.between].concat());
    let line_break = if tags.between.is_empty() {
        r#""\n"?"#
    } else {
        ""
    };
    let own = quote(&tags.end_value.trim_end_matches('>').replacen("</", "<", 1));
    format!("(~{} {end} {line_break} {wrong} {BYTES})", containing(&own))
}

/// Keeps a string from starting as an array or object of the same value would, for the lexer could
/// not go back.
fn not_starting_like_json(shapes: &[Shape]) -> String {
    let start = |shape: &Shape| match shape {
        Shape::Array(_) => Some(r#"/\[[\s"0-9\-\[\]{tfn]/"#),
        Shape::Object(_) => Some(r#"/\{[\s"}]/"#),
        _ => None,
    };
    let starts: BTreeSet<_> = shapes.iter().filter_map(start).collect();
    starts
        .into_iter()
        .map(|start| format!(" & ~({start} {BYTES})"))
        .collect()
}
