//! Phi-4-mini: a JSON list within `<|tool_call|>`. Its template shows only how tools are declared.

use super::Syntax;
use super::shared::JsonCalls;

pub static PHI_4_MINI: JsonCalls = JsonCalls {
    syntax: Syntax {
        name: "Phi-4-mini",
        is_used_by: |has| has("<|tool|>") && has("<|/tool|>"),
        openers: &["<|tool_call|>"],
        closer: "<|/tool_call|>",
        bare_starts: JsonCalls::BARE_STARTS,
        before_calls: "",
        ..Syntax::DEFAULT
    },
    is_list: true,
};
