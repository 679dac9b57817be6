//! Where a string that is a whole argument ends: at its quote before `, KEY=`, `)]` or `), TOOL(`,
//! for a key that the tool takes and a tool that may be called. LFM2.5's template writes such
//! strings without escapes, as in `run(code='print('hi')')`.
//!
//! The grammar and the parser here must agree on every text.

use serde_json::Value;

use super::{KEYWORD, NOT_IN_KEYWORD, free_string, is_keyword, string_tail, written_key};
use crate::reply::formats::shared::prelude::*;
use crate::reply::grammar::lark::BYTES;
use crate::reply::grammar::values::mark;

/// Each quote, and the rule for the rest of its string after that quote and `)`.
const QUOTES: [(char, &str); 2] = [('\'', "rest_of_single"), ('"', "rest_of_double")];
const BLANK: &str = r"/[ \t\n]*/";
/// A quoted key that the schema does not name. It has nothing in it at which a string could end.
pub const QUOTED_KEY: &str = r#"/"([^"\\,)\]}]|\\[^,)\]}])*"/"#;

fn named_keys(tool: &CompiledTool) -> impl Iterator<Item = String> {
    let objects = tool.parameters.objects();
    let properties = objects.flat_map(|object| &object.properties);
    properties.map(|property| written_key(&property.name))
}

fn takes_other_keys(tool: &CompiledTool) -> bool {
    let mut objects = tool.parameters.objects();
    objects.any(|object| !object.others.is_empty())
}

/// A string's text through its next possible end, unless it starts with `not`.
fn piece(lark: &mut Lark<'_>, sign: char, not: &str) -> String {
    lark.terminal(&format!("/{}/ & ~({not} {BYTES})", string_tail(sign)))
}

/// Defines the rules of [`QUOTES`], which depend on what may follow a call.
pub fn define_rests(writer: &mut Writer<'_>) {
    let tools = writer.spec.callable.iter();
    let names = either(tools.map(|tool| quote(tool.name.trim_start())));
    let next_call = format!(r#"{BLANK} {names} {BLANK} "(""#);
    let end_of_call = format!(r#"("," | {BLANK} "]" | {BLANK} "," {next_call})"#);
    let lark = &mut writer.lark;
    for (sign, rule) in QUOTES {
        let mut options = vec![piece(lark, sign, &end_of_call)];
        // A second call that is not allowed must be stopped at its comma, or the string takes it in.
        if writer.spec.request.allows_parallel_calls() {
            let unspaced = piece(lark, sign, &format!(r"(/[ \n]/ | {next_call})"));
            let spaced = piece(lark, sign, &next_call);
            options.push(format!(r#""," ({unspaced} | /[ \n]{{1,4}}/ {spaced})"#));
        }
        lark.define(rule, &options.join(" | "));
    }
}

/// A rule for the strings that go on after a quote and one of `,)]}`.
///
/// The lexer cannot look ahead, so such a string is cut into pieces at those marks. The marks are
/// the same terminals as between arguments and calls. What follows one is then either the next key
/// or tool, or a piece that does not start like one.
pub fn continued_string(lark: &mut Lark<'_>, tool: &CompiledTool) -> String {
    let others = [KEYWORD, QUOTED_KEY].map(String::from).into_iter();
    let others = others.filter(|_| takes_other_keys(tool));
    let key = either(named_keys(tool).map(|key| quote(&key)).chain(others));
    let next_key = format!(r#"{BLANK} {key} {BLANK} "=""#);
    let [comma, close] = [',', ')'].map(|sign| mark(lark, sign));

    let options = QUOTES.map(|(sign, rest)| {
        let pieces = [
            format!("{comma} {}", piece(lark, sign, &next_key)),
            format!("{close} {rest}"),
            lark.terminal(&format!(r"/[\]}}]{}/", string_tail(sign))),
        ];
        format!("{} {}+", free_string(lark, sign), either(pieces))
    });
    lark.rule(&options.join(" | "))
}

/// Whether the text after a quote shows that it ends an argument of `tool`.
pub fn is_end(
    mut ahead: Cursor<'_>,
    tool: &CompiledTool,
    tools: &[CompiledTool],
) -> ParseResult<bool> {
    if eat(&mut ahead, ",")? {
        let is_named = is_before(&ahead, named_keys(tool), "=")?;
        return Ok(is_named || (takes_other_keys(tool) && is_before_key(ahead)?));
    }
    let names = tools.iter().map(|tool| tool.name.trim_start());
    Ok(eat(&mut ahead, ")")?
        && (eat(&mut ahead, "]")? || (eat(&mut ahead, ",")? && is_before(&ahead, names, "(")?)))
}

fn eat(ahead: &mut Cursor<'_>, text: &str) -> ParseResult<bool> {
    ahead.take_while(|c| " \t\n".contains(c))?;
    ahead.eat(text)
}

/// Whether one of `names` is next, and then `mark`.
fn is_before(
    cursor: &Cursor<'_>,
    mut names: impl Iterator<Item = impl AsRef<str>>,
    mark: &str,
) -> ParseResult<bool> {
    names.try_fold(false, |found, name| {
        let mut ahead = cursor.clone();
        Ok(found || (eat(&mut ahead, name.as_ref())? && eat(&mut ahead, mark)?))
    })
}

/// Whether a [`KEYWORD`] or a [`QUOTED_KEY`] is next, and then `=`.
fn is_before_key(mut ahead: Cursor<'_>) -> ParseResult<bool> {
    let is_key = if eat(&mut ahead, "\"")? {
        ahead.take_while(|c| !"\"\\,)]}".contains(c))?;
        while ahead.eat("\\")? {
            ahead.eat_any(&["\"", "\\"])?;
            ahead.take_while(|c| !"\"\\,)]}".contains(c))?;
        }
        ahead.eat("\"")?
    } else {
        let word = ahead.take_while(|c| !NOT_IN_KEYWORD.contains(c))?;
        is_keyword(word.trim_end_matches([' ', '\t']))
    };
    Ok(is_key && eat(&mut ahead, "=")?)
}

/// Whether an argument that is written without escapes could be read as other arguments or calls.
pub fn needs_escapes(key: &str, value: &Value) -> bool {
    let text = value.as_str().unwrap_or_default();
    let last_equals = text.rfind('=').unwrap_or(0);
    let may_end = |(offset, _): (usize, &str)| {
        let rest = text[offset + 1..].trim_start();
        match rest.strip_prefix(')') {
            Some(rest) => rest.trim_start().starts_with([',', ']']),
            None => rest.starts_with(',') && offset < last_equals,
        }
    };
    !is_keyword(key) || text.ends_with('\\') || text.match_indices('\'').any(may_end)
}
