//! Calls whose arguments are each between tags. A string has neither quotes nor escapes, and any
//! other value is JSON.
//!
//! The tag that ends a value does so only if the call's next tag follows it, so a string may contain
//! it.

mod grammar;
mod parser;

use serde_json::Value;

use super::prelude::*;
use crate::reply::history::spaced_json;

/// The most white space between two tags.
const MAX_GAP: usize = 16;

/// A call is, in this order: `start` name `after_name`, then for each argument `key` key `after_key`
/// `value` value `end_value`, and then `end`.
#[derive(Clone, Copy)]
pub struct Tags {
    pub start: &'static str,
    pub after_name: &'static str,
    pub key: &'static str,
    pub after_key: &'static str,
    pub value: ValueStart,
    pub end_value: &'static str,
    pub end: &'static str,
    /// What must follow `end` for the last value to be over, if anything.
    pub confirmation: &'static str,
    /// What models write between two tags. Other white space is allowed too.
    pub between: &'static str,
    /// Each value is on lines of its own, so a line break at either end is no part of it.
    pub is_padded: bool,
    /// Within a value, this starts a call that is only text, up to its `end`.
    pub quoted_call: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ValueStart {
    /// The value follows the key's tag directly. Only the schema tells `7` from `"7"`.
    None,
    /// The same, but the value has a tag of its own.
    Tag(&'static str),
    /// The model says whether the value is a string.
    Typed {
        string: &'static str,
        other: &'static str,
    },
}

impl Tags {
    pub fn call_grammar(&self, lark: &mut Lark<'_>, tool: &CompiledTool) -> BuildResult<String> {
        let name = lark.sequence(&[
            Marker(self.start),
            Text(&tool.name),
            Marker(self.after_name),
        ]);
        Ok(format!("{name} {}", self.arguments_grammar(lark, tool)?))
    }

    /// From `start` through `end`.
    pub fn read_call(
        &self,
        cursor: &mut Cursor<'_>,
        tools: &[CompiledTool],
    ) -> ParseResult<ParsedCall> {
        let call = self.read_before_end(cursor, tools)?;
        cursor.expect(self.end).map(|()| call)
    }

    /// Calls one after another.
    pub fn read_block(
        &self,
        cursor: &mut Cursor<'_>,
        tools: &[CompiledTool],
    ) -> ParseResult<Markup> {
        markup::block(cursor, self.start, |cursor| self.read_call(cursor, tools))
    }

    pub fn write(&self, call: &Call) -> String {
        let (between, padding) = (self.between, self.padding());
        let mut text = [self.start, &call.name, self.after_name, between].concat();
        for (key, value) in &call.arguments {
            text.extend([self.key, key, self.after_key]);
            match self.value {
                ValueStart::None => {}
                ValueStart::Tag(tag) => text.extend([between, tag]),
                ValueStart::Typed { string, .. } if value.is_string() => text += string,
                ValueStart::Typed { other, .. } => text += other,
            }
            let value = match value {
                Value::String(string) => string,
                other => &spaced_json(other),
            };
            text.extend([padding, value, padding, self.end_value, between]);
        }
        text + self.end
    }

    fn padding(&self) -> &'static str {
        if self.is_padded { "\n" } else { "" }
    }

    /// A key cannot have these, unless the schema names it.
    fn key_ends(&self) -> [char; 2] {
        [self.after_key.chars().next().unwrap_or('\n'), '\n']
    }
}

/// Such calls, all within one opener and closer.
pub struct TagBlock {
    pub syntax: Syntax,
    pub tags: Tags,
}

impl CallFormat for TagBlock {
    fn syntax(&self) -> &Syntax {
        &self.syntax
    }

    fn call_grammar(&self, lark: &mut Lark<'_>, tool: &CompiledTool) -> BuildResult<String> {
        self.tags.call_grammar(lark, tool)
    }

    fn calls_grammar(&self, writer: &mut Writer<'_>, call: &str) -> String {
        writer.block(call)
    }

    fn read(
        &self,
        cursor: &mut Cursor<'_>,
        tools: &[CompiledTool],
        _is_tagged: bool,
    ) -> ParseResult<Markup> {
        self.tags.read_block(cursor, tools)
    }

    fn write(&self, calls: &[Call]) -> String {
        let calls = String::from_iter(calls.iter().map(|call| self.tags.write(call) + "\n"));
        let open = self.syntax.opener().unwrap_or_default();
        [open, "\n", &calls, self.syntax.closer].concat()
    }
}
