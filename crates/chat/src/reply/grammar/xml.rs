//! The grammar of a call's arguments in XML, where a string has neither quotes nor escapes.
//!
//! `</parameter>` ends a value only if the next tag of the call follows it, so a string may contain
//! it. The lexer cannot look ahead, so a value's terminal takes in that next tag.

use std::collections::{BTreeSet, HashMap};

use super::lark::{ANY, BYTES, BuildResult, Lark, containing, either, lexeme, quote};
use super::members::{Member, Members, Order, may_be_empty};
use super::values::{Notation, Values, scalars};
use crate::reply::format::CallSyntax;
use crate::reply::format::xml::{END_FUNCTION, END_PARAMETER, MAX_GAP, PARAMETER, QUOTED_CALL};
use crate::reply::schema::{NumberGrammar, Schema, SchemaId, Shape, Strings};

/// All that follows the function's name: through `</tool_call>` if the call `is_tagged`, else
/// `</function>`.
pub fn arguments(lark: &mut Lark<'_>, schema: &Schema, is_tagged: bool) -> BuildResult<String> {
    let mut xml = Xml {
        values: Values::new(lark, schema, Notation::Json),
        schema,
        is_tagged,
        rules: HashMap::new(),
    };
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
            let key = quote(&format!("{}>\n", property.name));
            members
                .named
                .push(xml.member(&key, property.value, property.is_required)?);
        }
        for (keys, value) in &object.others {
            let keys = lexeme(&object.unnamed(keys).regular(false));
            let key = xml
                .values
                .lark
                .terminal(&format!(r#"({keys} & /[^>\n]*/) ">\n""#));
            members.others.push(xml.member(&key, *value, false)?);
        }
        let members = members.write(xml.values.lark, Order::Any);
        forms.extend(members.map(|members| format!("{} {members}", quote(PARAMETER))));
        forms.extend(may_be_empty(object).then(|| xml.closed(&quote(END_FUNCTION))));
    }
    Ok(either(forms))
}

fn gap() -> String {
    format!(r"/[ \t\n]{{0,{MAX_GAP}}}/")
}

struct Xml<'a, 'b> {
    values: Values<'a, 'b>,
    schema: &'a Schema,
    is_tagged: bool,
    /// For a value, and whether it is the last.
    rules: HashMap<(SchemaId, bool), String>,
}

impl Xml<'_, '_> {
    /// `text`, which ends in `</function>`, and the tag after it.
    fn closed(&mut self, text: &str) -> String {
        if !self.is_tagged {
            return self.values.lark.terminal(text);
        }
        let text = self.values.lark.terminal(&format!("{text} {}", gap()));
        self.values.lark.through(&text, CallSyntax::Xml.closer())
    }

    fn member(&mut self, key: &str, id: SchemaId, is_required: bool) -> BuildResult<Member> {
        self.values.lark.check_symbols()?;
        let key = self.values.lark.rule(key);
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
        let shapes = self.schema.shapes(id);
        let next = quote(if is_last { END_FUNCTION } else { PARAMETER });
        let exact_end = format!("{} {next}", quote(&format!("{END_PARAMETER}\n")));
        let text_end = format!("{} {} {next}", quote(END_PARAMETER), gap());
        // Each option is what a rule must match first, and then the body of a terminal.
        let mut options = Vec::new();
        // Free text covers the other types, and the lexer would never leave it for them.
        let is_free = shapes.contains(&Shape::String(Strings::default()));
        if is_free {
            options.push((
                String::new(),
                format!("{} {text_end}", self.text(is_last, true)),
            ));
        }
        for shape in shapes.iter().filter(|_| !is_free) {
            let after = format!(r#""\n"? {exact_end}"#);
            match shape {
                Shape::Literals(literals) => {
                    // The parser takes one line break off the end.
                    let line = |text: String| {
                        quote(&text)
                            + if text.ends_with('\n') {
                                r#" "\n""#
                            } else {
                                r#" "\n"?"#
                            }
                    };
                    let others = literals.iter().filter(|json| !json.starts_with('"'));
                    let others = others
                        .clone()
                        .next()
                        .map(|_| format!(r#"{} "\n"?"#, scalars(others)));
                    let lines = self
                        .values
                        .lark
                        .terminal(&either(literals.strings().map(line).chain(others)));
                    options.push((String::new(), format!("{lines} {exact_end}")));
                }
                Shape::String(strings) => {
                    let string = self.values.lark.terminal(
                        &(lexeme(&strings.regular(false)) + &not_starting_like_json(shapes)),
                    );
                    let line = format!(r#"({string} "\n" | {string} & ~({BYTES} "\n"))"#);
                    options.push((
                        String::new(),
                        format!("({line} & {}) {text_end}", self.text(is_last, false)),
                    ));
                }
                // In one terminal with its end, so that a string which starts alike does not hide
                // it.
                Shape::Number(numbers)
                    if matches!(numbers.grammar(), NumberGrammar::RegularLanguage(_)) =>
                {
                    options.push((
                        String::new(),
                        format!("{} {after}", self.values.shape(shape)?),
                    ));
                }
                _ => options.push((self.values.shape(shape)?, after)),
            }
        }
        let option = |(rule, text): (String, String)| {
            format!(
                "{rule} {}",
                if is_last {
                    self.closed(&text)
                } else {
                    self.values.lark.terminal(&text)
                }
            )
        };
        let options: Vec<_> = options.into_iter().map(option).collect();
        let rule = self.values.lark.rule(&options.join(" | "));
        self.rules.insert((id, is_last), rule.clone());
        Ok(rule)
    }

    /// A terminal for the texts that the parser reads as one value. Within a quoted call,
    /// llguidance could not tell cheaply whether a bounded string can still be finished.
    fn text(&mut self, is_last: bool, may_quote_calls: bool) -> String {
        let (lark, gap) = (&mut *self.values.lark, gap());
        let closer = if self.is_tagged {
            format!("{gap} {}", quote(CallSyntax::Xml.closer()))
        } else {
            String::new()
        };
        let [parameter, end_parameter, end_function, quoted_call] =
            [PARAMETER, END_PARAMETER, END_FUNCTION, QUOTED_CALL].map(quote);
        let stops = format!(
            "({end_parameter} {gap} ({parameter} | {end_function} {closer}) | {quoted_call})"
        );
        let plain = lark.terminal(&format!("{ANY} & ~{}", containing(&stops)));
        let quoted = format!(
            "{quoted_call} {} {end_function}",
            lark.without(ANY, &[END_FUNCTION])
        );
        // A model that closes a value, and goes on with a tag that the schema does not allow there,
        // is led to the right one. But a text that has opened a `<parameter` of its own is taken to
        // close that.
        let wrong_tag = quote(&format!(
            "\n{END_PARAMETER}\n{}",
            if is_last { "<p" } else { "</" }
        ));
        let wrong_next_tag = format!(
            "(~{} {wrong_tag} {BYTES})",
            containing(&quote(PARAMETER.trim_end_matches('=')))
        );
        let quotes = if may_quote_calls {
            format!("({plain} {quoted})*")
        } else {
            String::new()
        };
        lark.terminal(&format!("{quotes} {plain} & ~{wrong_next_tag}"))
    }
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
