//! MiniMax M2: `<invoke name="f"><parameter name="k">v</parameter></invoke>` for each call, within
//! `<minimax:tool_call>`.

use super::Syntax;
use super::shared::{TagBlock, Tags, ValueStart};

const OPEN: &str = "<minimax:tool_call>";

const TAGS: Tags = Tags {
    start: "<invoke name=\"",
    after_name: "\">",
    key: "<parameter name=\"",
    after_key: "\">",
    value: ValueStart::None,
    end_value: "</parameter>",
    end: "</invoke>",
    confirmation: "",
    between: "\n",
    is_padded: false,
    quoted_call: Some("<minimax:tool_call>\n<invoke name=\""),
};

pub static MINIMAX: TagBlock = TagBlock {
    syntax: Syntax {
        name: "MiniMax M2",
        is_used_by: |has| has(OPEN) && has(TAGS.key),
        openers: &[OPEN],
        closer: "</minimax:tool_call>",
        inner_markers: &[TAGS.end_value, TAGS.end],
        bare_starts: &[TAGS.start],
        may_be_mentioned: true,
        before_calls: "\n",
        ..Syntax::DEFAULT
    },
    tags: TAGS,
};
