//! DeepSeek up to V3.1: `<｜tool▁call▁begin｜>f<｜tool▁sep｜>{}<｜tool▁call▁end｜>` for each call of a
//! block. V3, R1 and its distills have `function<｜tool▁sep｜>f` and then a fenced block of JSON.

use super::Syntax;
use super::shared::NamedBlock;

const OPEN: &str = "<｜tool▁calls▁begin｜>";
const CALL: &str = "<｜tool▁call▁begin｜>";
const SEPARATOR: &str = "<｜tool▁sep｜>";
const END_CALL: &str = "<｜tool▁call▁end｜>";

const SYNTAX: Syntax = Syntax {
    openers: &[OPEN],
    closer: "<｜tool▁calls▁end｜>",
    inner_markers: &[CALL, SEPARATOR, END_CALL],
    bare_starts: &[CALL],
    // Published templates variously drop calls, leave out the opener after the first turn, leave
    // out the closer after a single call, or add an empty turn.
    writes_history: true,
    before_calls: "",
    ..Syntax::DEFAULT
};

pub static R1: NamedBlock = NamedBlock {
    syntax: Syntax {
        name: "DeepSeek R1",
        is_used_by: |has| has(OPEN) && has("```json"),
        ..SYNTAX
    },
    start: "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
    after_name: None,
    end: END_CALL,
    between_calls: "\n",
};

pub static V3_1: NamedBlock = NamedBlock {
    syntax: Syntax {
        name: "DeepSeek V3.1",
        is_used_by: |has| has(OPEN),
        ..SYNTAX
    },
    start: CALL,
    after_name: Some(SEPARATOR),
    end: END_CALL,
    between_calls: "",
};
