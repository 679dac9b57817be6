//! Hermes, Qwen2.5, Qwen3, SmolLM3 and Granite 4:
//! `<tool_call>{"name": "f", "arguments": {}}</tool_call>`.

use super::Syntax;
use super::shared::JsonCalls;

pub const OPEN: &str = "<tool_call>";

const SYNTAX: Syntax = Syntax {
    name: "tagged JSON",
    is_used_by: |has| has(OPEN) && has("\"name\""),
    openers: &[OPEN],
    closer: "</tool_call>",
    bare_starts: JsonCalls::BARE_STARTS,
    may_be_mentioned: true,
    ..Syntax::DEFAULT
};

pub static TAGGED: JsonCalls = JsonCalls {
    syntax: SYNTAX,
    is_list: false,
};

/// What the prompt teaches a model whose template has no format that we know.
pub static GENERIC: JsonCalls = JsonCalls {
    syntax: Syntax {
        name: "generic JSON",
        ..SYNTAX
    },
    is_list: false,
};
