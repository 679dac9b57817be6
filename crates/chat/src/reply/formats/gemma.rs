//! Gemma 4: `<|tool_call>call:f{k:<|"|>v<|"|>}<tool_call|>`. Values have no white space, keys are
//! bare, and strings have no escapes.

use super::shared::prelude::*;
use crate::reply::grammar::lark::{containing, lexeme};
use crate::reply::grammar::values::{Notation, scalars};
use crate::reply::parser::value::Dialect;
use crate::reply::schema::{Literals, Strings};

const OPEN: &str = "<|tool_call>";
const CLOSE: &str = "<tool_call|>";
const CALL: &str = "call:";
const QUOTE: &str = "<|\"|>";
/// [`QUOTE`] ends a string only before one of these, so a string may contain it.
const STRING_ENDS: [&str; 3] = [",", "}", "]"];
const PLAIN_KEY: &str = r#"/[^\s:,{}\[\]<"]([^\n:,{}\[\]<"]*[^\s:,{}\[\]<"])?/"#;

pub struct Gemma;

static SYNTAX: Syntax = Syntax {
    name: "Gemma 4",
    is_used_by: |has| has("<|tool_call>call:"),
    openers: &[OPEN],
    closer: CLOSE,
    inner_markers: &[QUOTE],
    bare_starts: &[CALL],
    ..Syntax::DEFAULT
};

impl CallFormat for Gemma {
    fn syntax(&self) -> &Syntax {
        &SYNTAX
    }

    fn call_grammar(&self, lark: &mut Lark<'_>, tool: &CompiledTool) -> BuildResult<String> {
        let arguments = Values::new(lark, &tool.parameters, self).arguments(self)?;
        let name = quote(&[CALL, &tool.name].concat());
        Ok(format!("{name} {arguments}"))
    }

    fn calls_grammar(&self, writer: &mut Writer<'_>, call: &str) -> String {
        writer.each(&format!("{call} {}", writer.lark.literal(CLOSE)))
    }

    fn read(
        &self,
        cursor: &mut Cursor<'_>,
        tools: &[CompiledTool],
        _is_tagged: bool,
    ) -> ParseResult<Markup> {
        cursor.expect(CALL)?;
        let tool = tool_named(cursor, tools, &["{"])?;
        Ok(ParsedCall::new(tool, Dialect(read_string).object(cursor)?).into())
    }

    fn write(&self, calls: &[Call]) -> String {
        let write = |call: &Call| [OPEN, CALL, &call.name, &call.json(), CLOSE].concat();
        Vec::from_iter(calls.iter().map(write)).join("\n")
    }
}

impl Notation for Gemma {
    fn mark(&self, lark: &mut Lark<'_>, sign: char) -> String {
        lark.rule(&quote(&sign.to_string()))
    }

    fn literals(&self, lark: &mut Lark<'_>, literals: &Literals) -> String {
        let strings = Vec::from_iter(literals.strings().map(|text| quote(&text)));
        let others = literals.iter().filter(|json| !json.starts_with('"'));
        let others = (strings.len() < literals.0.len()).then(|| lark.terminal(&scalars(others)));
        let strings = (!strings.is_empty()).then(|| string(lark, &either(strings)));
        either(others.into_iter().chain(strings))
    }

    fn string(&self, lark: &mut Lark<'_>, strings: &Strings) -> String {
        string(lark, &lexeme(&strings.regular(false)))
    }

    fn key(&self, lark: &mut Lark<'_>, name: &str) -> String {
        let is_odd = name.trim() != name || name.contains(|c| ":,{}[]<\"\n".contains(c));
        if is_odd || name.is_empty() {
            quoted_key(lark, &quote(name))
        } else {
            quote(name)
        }
    }

    fn other_keys(&self, lark: &mut Lark<'_>, keys: &Strings) -> String {
        let keys = lexeme(&keys.regular(false));
        let plain = lark.terminal(&format!("{keys} & {PLAIN_KEY}"));
        either([plain, quoted_key(lark, &keys)])
    }

    /// The template sorts them.
    fn reorders_keys(&self) -> bool {
        true
    }
}

fn string(lark: &mut Lark<'_>, text: &str) -> String {
    let end = format!("{} {}", quote(QUOTE), either(STRING_ENDS.map(quote)));
    let text = lark.terminal(&format!("{text} & ~{}", containing(&end)));
    quoted(lark, &text)
}

fn quoted_key(lark: &mut Lark<'_>, text: &str) -> String {
    let text = lark.without(text, &[QUOTE]);
    quoted(lark, &text)
}

fn quoted(lark: &mut Lark<'_>, terminal: &str) -> String {
    format!("{} {}", lark.literal(QUOTE), lark.through(terminal, QUOTE))
}

fn read_string(cursor: &mut Cursor<'_>, is_key: bool) -> ParseResult<Option<String>> {
    if !cursor.eat_spaced(QUOTE)? {
        return Ok(None);
    }
    let start = cursor.clone();
    loop {
        cursor.until(QUOTE)?;
        if is_key || cursor.is_at_end() || cursor.is_before_any(&STRING_ENDS)? {
            let text = cursor.since(&start);
            return Ok(Some(text[..text.len() - QUOTE.len()].into()));
        }
    }
}
