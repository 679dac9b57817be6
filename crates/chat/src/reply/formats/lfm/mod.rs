//! LFM2 and LFM2.5: `<|tool_call_start|>[f(k="v", n=1), g()]<|tool_call_end|>`, with Python's
//! literals or JSON's.
//!
//! Their templates show strings without escapes, so a model may leave a quote within one bare. A
//! quote therefore ends a string within a list or object only before one of [`STRING_ENDS`], and a
//! whole argument only where [`ends`] says.

mod ends;

use std::cell::OnceCell;

use serde_json::Value;

use super::shared::prelude::*;
use crate::escape;
use crate::reply::grammar::lark::{BYTES, lexeme};
use crate::reply::grammar::values::{GAP, Json, Notation, mark, scalars};
use crate::reply::history::{Turn, spaced};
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
        let keywords = Keywords {
            tool,
            continued_string: OnceCell::new(),
        };
        let arguments = Values::new(lark, &tool.parameters, &Python).arguments(&keywords)?;
        Ok(format!("{} {arguments}", quote(&tool.name)))
    }

    fn calls_grammar(&self, writer: &mut Writer<'_>, call: &str) -> String {
        ends::define_rests(writer);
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
            let arguments =
                value::sequence(cursor, ")", |cursor| read_argument(cursor, tool, tools))?;
            Ok(ParsedCall::new(tool, value::join(&arguments)))
        });
        calls.map(Markup::Calls)
    }

    fn write(&self, calls: &[Call]) -> String {
        let scalar = |value: &Value| {
            let json = value.to_string();
            constant(&json).map_or(json, String::from)
        };
        let argument = |(key, value): (&String, &Value)| {
            format!("{}={}", written_key(key), spaced(value, &scalar))
        };
        let write = |call: &Call| {
            let arguments = Vec::from_iter(call.arguments.iter().map(argument));
            format!("{}({})", call.name, arguments.join(", "))
        };
        let calls = Vec::from_iter(calls.iter().map(write));
        format!("{OPEN}[{}]{CLOSE}", calls.join(", "))
    }

    /// Templates write no escapes, so calls that need them go into the text.
    fn adapt(&self, mut turn: Turn) -> Vec<Turn> {
        let mut arguments = turn.calls.iter().flat_map(|call| &call.arguments);
        if arguments.any(|(key, value)| ends::needs_escapes(key, value)) {
            let calls = self.write(&std::mem::take(&mut turn.calls));
            turn.content += &escape::hide_end_of_reasoning(&calls);
        }
        vec![turn]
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

fn written_key(key: &str) -> String {
    match is_keyword(key) {
        true => key.into(),
        false => value::quoted(key),
    }
}

/// The arguments of a call. A key and its `=` are one terminal, as only both tell it from the rest
/// of a string.
struct Keywords<'a> {
    tool: &'a CompiledTool,
    /// The same for all the tool's arguments, and as long as all their names.
    continued_string: OnceCell<String>,
}

impl Notation for Keywords<'_> {
    fn mark(&self, lark: &mut Lark<'_>, sign: char) -> String {
        match sign {
            '{' => mark(lark, '('),
            ':' => String::new(),
            '}' => mark(lark, ')'),
            other => mark(lark, other),
        }
    }

    fn key(&self, lark: &mut Lark<'_>, name: &str) -> String {
        lark.terminal(&format!("{} /{GAP}={GAP}/", quote(&written_key(name))))
    }

    fn other_keys(&self, lark: &mut Lark<'_>, keys: &Strings) -> String {
        let plain = format!("{} & {KEYWORD}", lexeme(&keys.regular(false)));
        let quoted = format!("{} & {}", Json.other_keys(lark, keys), ends::QUOTED_KEY);
        lark.terminal(&format!("(({plain}) | ({quoted})) /{GAP}={GAP}/"))
    }

    fn member_string(&self, lark: &mut Lark<'_>) -> Option<String> {
        let write = || ends::continued_string(lark, self.tool);
        Some(self.continued_string.get_or_init(write).clone())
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
        either(['\'', '"'].map(|sign| free_string(lark, sign)))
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

/// A terminal for any string. Three quotes would start a string that is not read as one.
fn free_string(lark: &mut Lark<'_>, sign: char) -> String {
    let tail = string_tail(sign);
    lark.terminal(&format!("/{sign}{tail}/ & ~(/{sign}{{3}}/ {BYTES})"))
}

/// A regex for a string's text, through the first quote `q` before one of [`STRING_ENDS`]. The lexer
/// cannot look ahead, so it takes in the white space after a quote, and goes on if no end follows.
fn string_tail(q: char) -> String {
    let (escape, quotes) = (r"\\(?s:.)", format!(r"({q}[ \t\n]*)+"));
    let more = format!(r"([^{q}\\,)\]}} \t\n]|{escape})");
    format!(r"([^{q}\\]|{escape}|{quotes}{more})*{quotes}")
}

fn single_quoted(text: &str) -> String {
    let text = text.replace('\\', r"\\").replace('\'', r"\'");
    format!("'{}'", text.replace('\n', r"\n"))
}

fn read_argument(
    cursor: &mut Cursor<'_>,
    tool: &CompiledTool,
    tools: &[CompiledTool],
) -> ParseResult<(String, String)> {
    let key = match read_string(cursor, true)? {
        Some(key) => key,
        None => {
            let keyword = cursor.take_while(|c| !NOT_IN_KEYWORD.contains(c))?;
            keyword.trim().into()
        }
    };
    cursor.expect("=")?;
    match read_quoted(cursor, |ahead| ends::is_end(ahead, tool, tools))? {
        Some(text) => Ok((key, value::quoted(&text))),
        None => Ok((key, Dialect(read_string).any(cursor)?)),
    }
}

/// A key, or a string within a list or object.
fn read_string(cursor: &mut Cursor<'_>, is_key: bool) -> ParseResult<Option<String>> {
    read_quoted(cursor, |mut ahead| {
        if is_key {
            return Ok(true);
        }
        ahead.take_while(|c| " \t\n".contains(c))?;
        ahead.is_before_any(&STRING_ENDS)
    })
}

/// A string, if one is next. `is_end` is given the text after each of its quotes.
fn read_quoted(
    cursor: &mut Cursor<'_>,
    is_end: impl Fn(Cursor<'_>) -> ParseResult<bool>,
) -> ParseResult<Option<String>> {
    let sign = if cursor.eat_spaced("'")? {
        '\''
    } else if cursor.eat("\"")? {
        '"'
    } else {
        return Ok(None);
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
            c if c == sign && is_end(cursor.clone())? => return Ok(Some(text)),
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
