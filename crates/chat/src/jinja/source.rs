//! Checks a template's size, and rewrites the syntax that minijinja lacks.

use std::borrow::Cow;
use std::ops::Range;

use minijinja::machinery::{self, Span, Token};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Error, ErrorKind};

const MAX_BYTES: usize = 1 << 20;
/// The compiler recurses for each operator of a chain and for each `elif`.
const MAX_CHAIN: usize = 512;

pub fn syntax() -> Result<SyntaxConfig, Error> {
    SyntaxConfig::builder()
        .trim_blocks(true)
        .lstrip_blocks(true)
        .build()
}

pub fn prepare(source: &str) -> Result<String, Error> {
    if source.len() > MAX_BYTES {
        return Err(too_many(MAX_BYTES, "bytes"));
    }
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    // The parser reports what the lexer fails on.
    let tokens: Vec<_> = machinery::tokenize(&source, false, syntax()?)
        .map_while(Result::ok)
        .collect();
    check_chains(tokens.iter().map(|(token, _)| token))?;

    let mut edits = list_edits(&tokens);
    for window in tokens.windows(3) {
        let [(before, _), (token, span), (after, _)] = window else {
            continue;
        };
        let (start, end) = (span.start_offset as usize, span.end_offset as usize);
        let replacement: Cow<'_, str> = match (before, token, after) {
            // These mark the assistant's text for training. In a prompt they are only a scope.
            (Token::BlockStart, Token::Ident("generation"), _) => "with".into(),
            (Token::BlockStart, Token::Ident("endgeneration"), _) => "endwith".into(),
            (_, Token::Colon, Token::BlockEnd) => " ".into(),
            (_, Token::String(_), _) => with_json_escapes(&source[start..end]).into(),
            _ => continue,
        };
        edits.push((start..end, replacement));
    }
    edits.sort_by_key(|(range, _)| range.start);

    let (mut prepared, mut position) = (String::new(), 0);
    for (range, replacement) in edits {
        prepared.extend([&source[position..range.start], &replacement]);
        position = range.end;
    }
    Ok(prepared + &source[position..])
}

/// Values cannot be changed here, but a namespace can be given another. So `set _ = n.a.append(x)`
/// and `set x = n.a.pop(0)`, with which Kimi's templates match results to calls, become
/// assignments.
fn list_edits(tokens: &[(Token<'_>, Span)]) -> Vec<(Range<usize>, Cow<'static, str>)> {
    use Token::{Assign, BlockEnd, BlockStart, Dot, Ident, Int, ParenClose, ParenOpen};
    let mut edits = Vec::new();
    for tag in tokens.split(|(token, _)| matches!(token, BlockStart | BlockEnd)) {
        let [
            (Ident("set"), _),
            (Ident(target), first),
            (Assign, _),
            (Ident(namespace), _),
            (Dot, _),
            (Ident(field), _),
            (Dot, _),
            (Ident(method), _),
            (ParenOpen, open),
            arguments @ ..,
            (ParenClose, close),
        ] = tag
        else {
            continue;
        };
        let list = format!("{namespace}.{field}");
        let between = |from: &Span, to: &Span| from.start_offset as usize..to.end_offset as usize;
        match (*method, arguments) {
            ("append", _) => edits.extend([
                (between(first, open), format!("{list} = {list} + [").into()),
                (between(close, close), "]".into()),
            ]),
            ("pop", [(Int(0), _)]) => {
                let tags = format!("{target} = {list}[0] %}}{{% set {list} = {list}[1:]");
                edits.push((between(first, close), tags.into()));
            }
            _ => {}
        }
    }
    edits
}

fn check_chains<'a>(tokens: impl Iterator<Item = &'a Token<'a>>) -> Result<(), Error> {
    let (mut links, mut branches) = (0, 0);
    for token in tokens {
        match token {
            Token::VariableStart | Token::BlockStart => links = 0,
            Token::Ident("elif") => branches += 1,
            Token::Ident("and" | "or" | "not" | "if" | "is" | "in") => links += 1,
            Token::Ident(_)
            | Token::Str(_)
            | Token::String(_)
            | Token::Int(_)
            | Token::Float(_) => {}
            Token::Comma | Token::Colon | Token::Assign | Token::BraceOpen | Token::BraceClose => {}
            Token::ParenClose | Token::BracketClose => {}
            _ => links += 1,
        }
        if links.max(branches) > MAX_CHAIN {
            return Err(too_many(
                MAX_CHAIN,
                "operators in one tag, or as many `elif` tags",
            ));
        }
    }
    Ok(())
}

fn too_many(limit: usize, what: &str) -> Error {
    Error::new(
        ErrorKind::SyntaxError,
        format!("there are over {limit} {what}"),
    )
}

fn with_json_escapes(literal: &str) -> String {
    let (mut rewritten, mut rest) = (String::new(), literal);
    while let Some((before, escape)) = rest.split_once('\\') {
        rewritten.push_str(before);
        let wide = escape
            .strip_prefix('U')
            .and_then(|digits| u32::from_str_radix(digits.get(..8)?, 16).ok());
        let (text, len) = match (wide.and_then(char::from_u32), escape.chars().next()) {
            (Some(c), _) => (
                c.encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{unit:04x}"))
                    .collect(),
                9,
            ),
            (_, Some('\n')) => (String::new(), 1),
            (_, Some('a')) => ("\\u0007".into(), 1),
            (_, Some('v')) => ("\\u000b".into(), 1),
            (_, Some('\\')) => ("\\\\".into(), 1),
            _ => ("\\".into(), 0),
        };
        rewritten += &text;
        rest = &escape[len..];
    }
    rewritten + rest
}
