//! Muse Glimmer: a reply is a series of messages, each ` to=RECIPIENT<|message|>`. Reasoning is to
//! `self`, the answer to `user`, and a call to its tool, with
//! `<atem:invoke name="f"><atem:parameter name="k">v</atem:parameter></atem:invoke>` in a block.

use super::Channels;
use super::shared::prelude::*;
use super::shared::{Tags, ValueStart};
use crate::reply::format::ReasoningStyle;
use crate::reply::grammar::lark::ANY;
use crate::reply::grammar::{Answer, GrammarResult};
use crate::reply::history::Turn;

const START: &str = "<|start|>";
const MESSAGE: &str = "<|message|>";
/// Another message follows this.
const END: &str = "<|eom|>";
const END_OF_TURN: &str = "<|eot|>";
const BREAKS: &[&str] = &[END, END_OF_TURN, START];
const NEXT: &str = "<|start|>assistant";
const TO_USER: &str = " to=user<|message|>";
const OPEN: &str = "<atem:function_calls>";
const CLOSE: &str = "</atem:function_calls>";

const TAGS: Tags = Tags {
    start: "<atem:invoke name=\"",
    after_name: "\">",
    key: "<atem:parameter name=\"",
    after_key: "\">",
    value: ValueStart::None,
    end_value: "</atem:parameter>",
    end: "</atem:invoke>",
    confirmation: "",
    between: "\n",
    is_padded: false,
    quoted_call: Some("<atem:function_calls>\n<atem:invoke name=\""),
};

pub struct Glimmer;

static SYNTAX: Syntax = Syntax {
    name: "Muse Glimmer",
    is_used_by: |has| has(OPEN) && has(MESSAGE) && has(END),
    inner_markers: &[
        START,
        MESSAGE,
        END,
        OPEN,
        CLOSE,
        "<atem:invoke",
        "<atem:parameter",
        TAGS.end_value,
        TAGS.end,
    ],
    reasoning: Some(ReasoningStyle {
        before_answer: NEXT,
        ..ReasoningStyle::unpadded(" to=self<|message|>", END)
    }),
    channels: Some(Channels {
        message: MESSAGE,
        answer: TO_USER,
        breaks: BREAKS,
        refused: &[],
    }),
    ..Syntax::DEFAULT
};

impl CallFormat for Glimmer {
    fn syntax(&self) -> &Syntax {
        &SYNTAX
    }

    fn call_grammar(&self, lark: &mut Lark<'_>, tool: &CompiledTool) -> BuildResult<String> {
        let to = format!(" to={}", tool.name);
        let head = lark.sequence(&[Text(&to), Marker(MESSAGE), Marker(OPEN)]);
        let (call, close) = (TAGS.call_grammar(lark, tool)?, lark.literal(CLOSE));
        Ok(format!("{head} {SPACE} {call} {SPACE} {close}"))
    }

    fn calls_grammar(&self, writer: &mut Writer<'_>, call: &str) -> String {
        let next = writer.lark.literal(&[END, NEXT].concat());
        format!("{call} {}", writer.more_calls(&format!("{next} {call}")))
    }

    fn read(
        &self,
        cursor: &mut Cursor<'_>,
        tools: &[CompiledTool],
        _is_tagged: bool,
    ) -> ParseResult<Markup> {
        if cursor.eat_any(&[END, END_OF_TURN])? {
            return Ok(Markup::Content);
        }
        cursor.eat_any(&[NEXT, START])?;
        if cursor.eat_spaced(MESSAGE)? || cursor.is_at_end() {
            return Ok(Markup::Content);
        }
        cursor.expect("to=")?;
        for (recipient, markup) in [("self", Markup::Reasoning), ("user", Markup::Content)] {
            let is_tool = tools.iter().any(|tool| tool.name == recipient);
            let mut ahead = cursor.clone();
            if ahead.eat(&[recipient, MESSAGE].concat())?
                && !(is_tool && ahead.is_before_any(&[OPEN])?)
            {
                *cursor = ahead;
                return Ok(markup);
            }
        }
        tool_named(cursor, tools, &[MESSAGE])?;
        cursor.expect(MESSAGE)?;
        cursor.expect(OPEN)?;
        let calls = TAGS.read_block(cursor, tools)?;
        cursor.close(CLOSE).map(|()| calls)
    }

    fn write(&self, calls: &[Call]) -> String {
        let calls = String::from_iter(calls.iter().map(|call| TAGS.write(call) + "\n"));
        format!("{OPEN}\n{calls}{CLOSE}")
    }

    fn reply_grammar(&self, writer: &mut Writer<'_>, call: Option<&str>) -> GrammarResult<String> {
        let calls = call.map(|call| writer.calls(call));
        let lark = &mut writer.lark;
        let head = either([TO_USER, MESSAGE].map(|head| lark.literal(head)));
        let mut endings = Vec::from_iter(calls.clone());
        match &writer.answer {
            Answer::Text => {
                let text = lark.without(ANY, BREAKS);
                endings.push(format!("{head} {text}"));
                if let Some(calls) = calls {
                    let (remark, next) = (lark.through(&text, END), lark.literal(NEXT));
                    endings.push(format!("{head} {remark} {next} {calls}"));
                }
            }
            Answer::Json(json) => endings.push(format!("{head} {SPACE} {json}")),
            Answer::None => {}
        }
        Ok(writer.messages(&endings))
    }

    /// The template drops the text of a message with calls. The model wrote it as one of its own.
    fn adapt(&self, mut turn: Turn) -> Vec<Turn> {
        if turn.content.is_empty() {
            return vec![turn];
        }
        let calls = Turn {
            calls: std::mem::take(&mut turn.calls),
            ..Turn::new(turn.role.clone(), "")
        };
        turn.extra.insert("end_turn".into(), false.into());
        vec![turn, calls]
    }
}
