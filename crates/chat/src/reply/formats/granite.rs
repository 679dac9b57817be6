//! Granite 3: `<|tool_call|>` and a JSON list.

use super::shared::JsonCalls;
use super::{Syntax, hermes};

const OPEN: &str = "<|tool_call|>";

pub static GRANITE_3: JsonCalls = JsonCalls {
    syntax: Syntax {
        name: "Granite 3",
        is_used_by: |has| has(OPEN) && has("<|start_of_role|>"),
        // Granite 3.1 often writes Hermes's tag in place of its own.
        openers: &[OPEN, hermes::OPEN],
        bare_starts: JsonCalls::BARE_STARTS,
        ..Syntax::DEFAULT
    },
    is_list: true,
};
