//! Nemotron Nano v2: a JSON list within `<TOOLCALL>`.

use super::Syntax;
use super::shared::JsonCalls;

const OPEN: &str = "<TOOLCALL>";

pub static NANO_V2: JsonCalls = JsonCalls {
    syntax: Syntax {
        name: "Nemotron Nano v2",
        is_used_by: |has| has(OPEN),
        openers: &[OPEN],
        closer: "</TOOLCALL>",
        bare_starts: JsonCalls::BARE_STARTS,
        ..Syntax::DEFAULT
    },
    is_list: true,
};
