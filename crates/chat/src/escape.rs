//! Keeps the text of messages from being read as control tokens.
//!
//! Before rendering, a mark goes after the first character of anything that looks like a control
//! token. Templates carry the marks along wherever they move the text. Afterwards the marks come
//! out, leaving the offsets at which the tokenizer must not see a control token. Other text is not
//! touched.

use guanaco_tokenizer::Tokenizer;
use serde_json::{Map, Value};

/// Noncharacters, which Unicode reserves for such internal use. The mark is `ESCAPE` then
/// `LITERAL`, and an `ESCAPE` in the text is doubled.
const ESCAPE: char = '\u{FDD0}';
const LITERAL: char = '\u{FDD1}';

/// Templates search an assistant's text for these to drop its earlier reasoning. The last is for
/// Granite 3, whose template leaves past calls to the text.
const ASSISTANT_MARKERS: &[&str] = &[
    "<think>",
    "</think>",
    "[THINK]",
    "[/THINK]",
    "<|channel>",
    "<channel|>",
    "<|tool_call|>",
];

pub fn is_mark(c: char) -> bool {
    c == ESCAPE || c == LITERAL
}

pub fn escape(text: &str, tokenizer: &Tokenizer, is_assistant: bool) -> String {
    // A partial control token at the end of a text counts too, since a template may trim the text
    // and append another that completes the token.
    let trimmed = text.trim_end_matches(|c: char| c.is_whitespace() || c.is_control());
    let mut marked = String::with_capacity(text.len());
    for (offset, c) in trimmed.char_indices() {
        let rest = &trimmed[offset..];
        marked.push(c);
        if c == ESCAPE {
            marked.push(ESCAPE);
        }
        if tokenizer.may_start_control(rest)
            && !(is_assistant
                && ASSISTANT_MARKERS
                    .iter()
                    .any(|delimiter| rest.starts_with(delimiter)))
        {
            marked.extend([ESCAPE, LITERAL]);
        }
    }
    marked + &text[trimmed.len()..]
}

/// Escapes every string and key.
pub fn json(value: &Value, tokenizer: &Tokenizer) -> Value {
    match value {
        Value::String(text) => escape(text, tokenizer, false).into(),
        Value::Array(items) => items.iter().map(|item| json(item, tokenizer)).collect(),
        Value::Object(object) => members(object, tokenizer).into(),
        scalar => scalar.clone(),
    }
}

pub fn members(object: &Map<String, Value>, tokenizer: &Tokenizer) -> Map<String, Value> {
    let member =
        |(key, value): (&String, &Value)| (escape(key, tokenizer, false), json(value, tokenizer));
    object.iter().map(member).collect()
}

/// For calls that are written into an assistant's text, where a template would drop all up to this
/// tag even if it is no control token.
pub fn hide_end_of_reasoning(marked: &str) -> String {
    marked.replace("</think>", &format!("<{ESCAPE}{LITERAL}/think>"))
}

/// The text without marks, and the ascending offsets of the characters that had one.
pub fn unescape(marked: &str) -> (String, Vec<usize>) {
    let mut text = String::with_capacity(marked.len());
    let mut literals = Vec::new();
    let mut chars = marked.chars().peekable();
    while let Some(c) = chars.next() {
        if c == ESCAPE && chars.next_if(|&next| is_mark(next)) == Some(LITERAL) {
            literals.extend(text.char_indices().next_back().map(|(offset, _)| offset));
        } else {
            text.push(c);
        }
    }
    (text, literals)
}
