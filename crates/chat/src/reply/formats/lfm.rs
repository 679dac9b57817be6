//! LFM2 and LFM2.5: `<|tool_call_start|>[f(k="v", n=1), g()]<|tool_call_end|>`, with Python's
//! literals or JSON's.
//!
//! Their templates show strings without escapes, so a model may leave a quote within one bare. A
//! quote therefore ends a value only before one of [`STRING_ENDS`].

use serde_json::Value;

use super::shared::prelude::*;
use crate::reply::grammar::lark::{BYTES, lexeme};
use crate::reply::grammar::values::{Json, Notation, mark, scalars};
use crate::reply::history::spaced;
use crate::reply::parser::value::Dialect;
use crate::reply::schema::{Literals, Strings};

const OPEN: &str = "<|tool_call_start|>";
const CLOSE: &str = "<|tool_call_end|>";
const STRING_ENDS: [&str; 4] = [",", ")", "]", "}"];
/// A keyword with any of these is written as a string.
const NOT_IN_KEYWORD: &str = "=,()[]{}'\"\n";
const KEYWORD: &str = r#"/[^\s=,()\[\]{}'"]([^\n=,()\[\]{}'"]*[^\s=,()\[\]{}'"])?/"#;

pub struct Lfm;

static SYNTAX: Syntax = Syntax {
    name: "LFM2",
    // The earlier templates only declare the tools.
    is_used_by: |has| has(OPEN) || has("<|tool_list_start|>") || has("List of tools: ["),
    openers: &[OPEN],
    closer: CLOSE,
    bare_starts: &["["],
    before_calls: "",
    ..Syntax::DEFAULT
};

impl CallFormat for Lfm {
    fn syntax(&self) -> &Syntax {
        &SYNTAX
    }

    fn call_grammar(&self, lark: &mut Lark<'_>, tool: &CompiledTool) -> BuildResult<String> {
        let arguments = Values::new(lark, &tool.parameters, &Python).arguments(&Keywords)?;
        Ok(format!("{} {arguments}", quote(&tool.name)))
    }

    fn calls_grammar(&self, writer: &mut Writer<'_>, call: &str) -> String {
        writer.list(call)
    }

    fn read(
        &self,
        cursor: &mut Cursor<'_>,
        tools: &[CompiledTool],
        _is_tagged: bool,
    ) -> ParseResult<Markup> {
        cursor.expect("[")?;
        let calls = value::sequence(cursor, "]", |cursor| {
            let tool = tool_named(cursor, tools, &["("])?;
            cursor.expect("(")?;
            let arguments = value::sequence(cursor, ")", read_argument)?;
            Ok(ParsedCall::new(tool, value::join(&arguments)))
        });
        calls.map(Markup::Calls)
    }

    fn write(&self, calls: &[Call]) -> String {
        let scalar = |value: &Value| {
            let json = value.to_string();
            constant(&json).map_or(json, String::from)
        };
        let argument = |(key, value): (&String, &Value)| match is_keyword(key) {
            true => format!("{key}={}", spaced(value, &scalar)),
            false => format!("{}={}", value::quoted(key), spaced(value, &scalar)),
        };
        let write = |call: &Call| {
            let arguments = Vec::from_iter(call.arguments.iter().map(argument));
            format!("{}({})", call.name, arguments.join(", "))
        };
        let calls = Vec::from_iter(calls.iter().map(write));
        format!("{OPEN}[{}]{CLOSE}", calls.join(", "))
    }
}

fn constant(json: &str) -> Option<&'static str> {
    match json {
        "true" => Some("True"),
        "false" => Some("False"),
        "null" => Some("None"),
        _ => None,
    }
}

fn is_keyword(key: &str) -> bool {
    !key.is_empty() && key.trim() == key && !key.contains(|c| NOT_IN_KEYWORD.contains(c))
}

/// The arguments of a call.
struct Keywords;

impl Notation for Keywords {
    fn mark(&self, lark: &mut Lark<'_>, sign: char) -> String {
        let sign = match sign {
            '{' => '(',
            ':' => '=',
            '}' => ')',
            other => other,
        };
        mark(lark, sign)
    }

    fn key(&self, lark: &mut Lark<'_>, name: &str) -> String {
        match is_keyword(name) {
            true => quote(name),
            false => Json.key(lark, name),
        }
    }

    fn other_keys(&self, lark: &mut Lark<'_>, keys: &Strings) -> String {
        let plain = lark.terminal(&format!("{} & {KEYWORD}", lexeme(&keys.regular(false))));
        either([plain, Json.other_keys(lark, keys)])
    }
}

/// The values of arguments.
struct Python;

impl Notation for Python {
    fn literals(&self, lark: &mut Lark<'_>, literals: &Literals) -> String {
        let constants = literals.iter().filter_map(|json| constant(json)).map(quote);
        let strings = literals.strings().map(|text| quote(&single_quoted(&text)));
        let json = scalars(literals.iter());
        lark.terminal(&either([json].into_iter().chain(constants).chain(strings)))
    }

    fn string(&self, lark: &mut Lark<'_>, strings: &Strings) -> String {
        if !strings.is_any() {
            return self.other_keys(lark, strings);
        }
        // The lexer cannot look ahead, so it takes in the white space after a quote, and goes on if
        // what follows ends no value. Three quotes would start a string that is not read as one.
        let free = |q: char| {
            let (escape, quotes) = (r"\\(?s:.)", format!(r"({q}[ \t\n]*)+"));
            let more = format!(r"([^{q}\\,)\]}} \t\n]|{escape})");
            format!(r"/{q}([^{q}\\]|{escape}|{quotes}{more})*{quotes}/ & ~(/{q}{{3}}/ {BYTES})")
        };
        either(['\'', '"'].map(|sign| lark.terminal(&free(sign))))
    }

    fn key(&self, lark: &mut Lark<'_>, name: &str) -> String {
        either([Json.key(lark, name), quote(&single_quoted(name))])
    }

    /// Strings with no bare quote in them. Patterns exist for JSON's escapes and for none.
    fn other_keys(&self, lark: &mut Lark<'_>, strings: &Strings) -> String {
        let text = if strings.has_only_length_bounds() {
            let (min, max) = (strings.length.min, strings.length.max);
            let max = max.map_or(String::new(), |max| max.to_string());
            format!(r#"/([^'\\]|\\[nrt\\'"]){{{min},{max}}}/"#)
        } else {
            format!(r"({} & /[^'\\]*/)", lexeme(&strings.regular(false)))
        };
        let single = lark.terminal(&format!(r#""'" {text} "'""#));
        either([single, Json.string(lark, strings)])
    }
}

fn single_quoted(text: &str) -> String {
    let text = text.replace('\\', r"\\").replace('\'', r"\'");
    format!("'{}'", text.replace('\n', r"\n"))
}

fn read_argument(cursor: &mut Cursor<'_>) -> ParseResult<(String, String)> {
    let key = match read_string(cursor, true)? {
        Some(key) => key,
        None => {
            let keyword = cursor.take_while(|c| !NOT_IN_KEYWORD.contains(c))?;
            keyword.trim().into()
        }
    };
    cursor.expect("=")?;
    Ok((key, Dialect(read_string).any(cursor)?))
}

fn read_string(cursor: &mut Cursor<'_>, is_key: bool) -> ParseResult<Option<String>> {
    if cursor.eat_spaced("'")? {
        read_quoted(cursor, '\'', is_key).map(Some)
    } else if cursor.eat("\"")? {
        read_quoted(cursor, '"', is_key).map(Some)
    } else {
        Ok(None)
    }
}

fn read_quoted(cursor: &mut Cursor<'_>, sign: char, is_key: bool) -> ParseResult<String> {
    let is_end = |mut ahead: Cursor<'_>| {
        ahead.take_while(|c| " \t\n".contains(c))?;
        ahead.is_before_any(&STRING_ENDS)
    };
    let mut text = String::new();
    loop {
        match cursor.next_char()? {
            '\\' => {
                let mut ahead = cursor.clone();
                match read_escape(&mut ahead)? {
                    Some(c) => {
                        text.push(c);
                        *cursor = ahead;
                    }
                    // As in Python, which is what a pattern such as `\d` needs.
                    None => text.push('\\'),
                }
            }
            c if c == sign && (is_key || is_end(cursor.clone())?) => return Ok(text),
            c => text.push(c),
        }
    }
}

/// What follows a backslash.
fn read_escape(cursor: &mut Cursor<'_>) -> ParseResult<Option<char>> {
    let digits = match cursor.next_char()? {
        c @ ('\\' | '\'' | '"' | '/') => return Ok(Some(c)),
        'n' => return Ok(Some('\n')),
        'r' => return Ok(Some('\r')),
        't' => return Ok(Some('\t')),
        'b' => return Ok(Some('\x08')),
        'f' => return Ok(Some('\x0c')),
        'x' => 2,
        'u' => 4,
        'U' => 8,
        _ => return Ok(None),
    };
    Ok(match read_hex(cursor, digits)? {
        // JSON's pair of surrogates.
        Some(high @ 0xd800..0xdc00) if cursor.eat(r"\u")? => read_hex(cursor, 4)?
            .and_then(|low| char::decode_utf16([high as u16, low as u16]).next()?.ok()),
        code => code.and_then(char::from_u32),
    })
}

fn read_hex(cursor: &mut Cursor<'_>, digits: usize) -> ParseResult<Option<u32>> {
    let mut code = 0;
    for _ in 0..digits {
        match cursor.next_char()?.to_digit(16) {
            Some(digit) => code = code << 4 | digit,
            None => return Ok(None),
        }
    }
    Ok(Some(code))
}
