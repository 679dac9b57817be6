//! Hunyuan, whose generations each put something else within `<tool_calls>`.

use super::Syntax;
use super::shared::{JsonCalls, NamedBlock, TagBlock, Tags, ValueStart};
use crate::reply::format::ReasoningStyle;

const OPEN: &str = "<tool_calls>";
const CLOSE: &str = "</tool_calls>";
const CALL: &str = "<tool_call>";
const END_CALL: &str = "</tool_call>";

/// The dense models up to 4B: `<tool_call>f`, a fenced block of JSON, and `</tool_call>`.
pub static FENCED: NamedBlock = NamedBlock {
    syntax: Syntax {
        name: "Hunyuan",
        is_used_by: |has| has(OPEN) && has(CALL) && has("```json"),
        openers: &[OPEN],
        closer: CLOSE,
        inner_markers: &[CALL, END_CALL],
        bare_starts: &[CALL],
        before_calls: "",
        ..Syntax::DEFAULT
    },
    start: CALL,
    after_name: None,
    end: END_CALL,
    between_calls: "\n",
};

/// 7B and A13B: a JSON list.
pub static LIST: JsonCalls = JsonCalls {
    syntax: Syntax {
        name: "Hunyuan A13B",
        is_used_by: |has| has(OPEN) && has("<|extra_0|>"),
        openers: &[OPEN],
        closer: CLOSE,
        bare_starts: JsonCalls::BARE_STARTS,
        ..Syntax::DEFAULT
    },
    is_list: true,
};

const HY3_OPEN: &str = "<tool_calls:opensource>";
const HY3_VALUE: &str = "<arg_value:opensource>";
const HY3_TAGS: Tags = Tags {
    start: "<tool_call:opensource>",
    after_name: "<tool_sep:opensource>",
    key: "<arg_key:opensource>",
    after_key: "</arg_key:opensource>",
    value: ValueStart::Tag(HY3_VALUE),
    end_value: "</arg_value:opensource>",
    end: "</tool_call:opensource>",
    confirmation: "",
    between: "\n",
    is_padded: false,
    quoted_call: Some("<tool_calls:opensource>\n<tool_call:opensource>"),
};

/// Hy3: tags for each key and value.
pub static HY3: TagBlock = TagBlock {
    syntax: Syntax {
        name: "Hy3",
        is_used_by: |has| has(HY3_OPEN),
        openers: &[HY3_OPEN],
        closer: "</tool_calls:opensource>",
        inner_markers: &[
            HY3_TAGS.start,
            HY3_TAGS.after_name,
            HY3_TAGS.key,
            HY3_TAGS.after_key,
            HY3_VALUE,
            HY3_TAGS.end_value,
            HY3_TAGS.end,
        ],
        bare_starts: &[HY3_TAGS.start],
        reasoning: Some(ReasoningStyle::unpadded(
            "<think:opensource>",
            "</think:opensource>",
        )),
        before_calls: "",
        ..Syntax::DEFAULT
    },
    tags: HY3_TAGS,
};
