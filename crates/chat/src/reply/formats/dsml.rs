//! DeepSeek V3.2 and V4: `<｜DSML｜invoke name="f">` around
//! `<｜DSML｜parameter name="k" string="true">v</｜DSML｜parameter>`, for each call of a block. The two
//! differ in the block's tag.

use super::Syntax;
use super::shared::{TagBlock, Tags, ValueStart};

const TAGS: Tags = Tags {
    start: "<｜DSML｜invoke name=\"",
    after_name: "\">",
    key: "<｜DSML｜parameter name=\"",
    after_key: "\" string=\"",
    value: ValueStart::Typed {
        string: "true\">",
        other: "false\">",
    },
    end_value: "</｜DSML｜parameter>",
    end: "</｜DSML｜invoke>",
    confirmation: "",
    between: "\n",
    is_padded: false,
    quoted_call: None,
};

const SYNTAX: Syntax = Syntax {
    name: "DeepSeek DSML",
    // Only this part of each tag is a token.
    inner_markers: &["｜DSML｜"],
    bare_starts: &[TAGS.start],
    ..Syntax::DEFAULT
};

const FUNCTION_CALLS: &str = "<｜DSML｜function_calls>";
const TOOL_CALLS: &str = "<｜DSML｜tool_calls>";

pub static V3_2: TagBlock = TagBlock {
    syntax: Syntax {
        is_used_by: |has| has(FUNCTION_CALLS),
        openers: &[FUNCTION_CALLS],
        closer: "</｜DSML｜function_calls>",
        ..SYNTAX
    },
    tags: Tags {
        quoted_call: Some("<｜DSML｜function_calls>\n<｜DSML｜invoke name=\""),
        ..TAGS
    },
};

pub static V4: TagBlock = TagBlock {
    syntax: Syntax {
        is_used_by: |has| has(TOOL_CALLS),
        openers: &[TOOL_CALLS],
        closer: "</｜DSML｜tool_calls>",
        ..SYNTAX
    },
    tags: Tags {
        quoted_call: Some("<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\""),
        ..TAGS
    },
};
