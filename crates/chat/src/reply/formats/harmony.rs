//! gpt-oss: a reply is a series of messages, which are reasoning, perhaps a remark, and then one call
//! or the answer. A call is `<|channel|>commentary to=functions.f<|message|>{}`.

use super::Channels;
use super::shared::prelude::*;
use crate::reply::format::ReasoningStyle;
use crate::reply::grammar::lark::ANY;
use crate::reply::grammar::{Answer, GrammarResult};
use crate::reply::history::{Turn, append_paragraph};
use crate::reply::parser::markup::word;

const START: &str = "<|start|>";
const CHANNEL: &str = "<|channel|>";
const CONSTRAIN: &str = "<|constrain|>";
const MESSAGE: &str = "<|message|>";
const END: &str = "<|end|>";
const ENDS: [&str; 3] = [END, "<|call|>", "<|return|>"];
const BREAKS: &[&str] = &[ENDS[0], ENDS[1], ENDS[2], START, CHANNEL];
const NEXT: &str = "<|start|>assistant";
const ANALYSIS: &str = "<|channel|>analysis<|message|>";
const FINAL: &str = "<|channel|>final<|message|>";

pub struct Harmony;

static SYNTAX: Syntax = Syntax {
    name: "gpt-oss",
    is_used_by: |has| has(CHANNEL) && has(MESSAGE),
    inner_markers: &[START, CHANNEL, CONSTRAIN, MESSAGE, END],
    reasoning: Some(ReasoningStyle {
        before_answer: NEXT,
        ..ReasoningStyle::unpadded(ANALYSIS, END)
    }),
    channels: Some(Channels {
        message: MESSAGE,
        answer: FINAL,
        breaks: BREAKS,
        refused: &[ANALYSIS, FINAL],
    }),
    efforts: &["low", "medium", "high"],
    ..Syntax::DEFAULT
};

impl CallFormat for Harmony {
    fn syntax(&self) -> &Syntax {
        &SYNTAX
    }

    fn call_grammar(&self, lark: &mut Lark<'_>, tool: &CompiledTool) -> BuildResult<String> {
        let arguments = json_arguments(lark, tool)?;
        let to = format!(" to=functions.{}", tool.name);
        let heads = [
            format!("{CHANNEL}commentary{to}"),
            format!("{CHANNEL}analysis{to}"),
            format!("{to}{CHANNEL}commentary"),
        ];
        let heads = either(heads.map(|head| lark.literal(&head)));
        let constrained = [" ", ""].map(|space| format!("{space}{CONSTRAIN}json"));
        let types = ["", " json", " code", &constrained[0], &constrained[1]];
        let types = either(types.map(|kind| lark.literal(&format!("{kind}{MESSAGE}"))));
        Ok(format!("{heads} {} {arguments}", lark.rule(&types)))
    }

    /// The recipient may come before or after the channel, and a content type after either.
    fn read(
        &self,
        cursor: &mut Cursor<'_>,
        tools: &[CompiledTool],
        _is_tagged: bool,
    ) -> ParseResult<Markup> {
        if cursor.eat_any(&ENDS)? {
            return Ok(Markup::Content);
        }
        if cursor.eat(START)? {
            word(cursor)?;
        }
        let (mut channel, mut recipient, mut has_type) = (None, None, false);
        while !cursor.eat_spaced(MESSAGE)? {
            if cursor.is_at_end() && recipient.is_none() && !has_type {
                return Ok(Markup::Content);
            } else if channel.is_none() && cursor.eat(CHANNEL)? {
                channel = Some(word(cursor)?);
            } else if recipient.is_none() && cursor.eat("to=")? {
                cursor.eat("functions.")?;
                recipient = Some(tool_named(cursor, tools, &["<", "json", "code"])?);
            } else if channel.is_some() && !has_type {
                cursor.eat_spaced(CONSTRAIN)?;
                word(cursor)?;
                has_type = true;
            } else {
                return Err(ParseError::Invalid);
            }
        }
        Ok(match recipient {
            Some(tool) => ParsedCall::new(tool, JSON.object(cursor)?).into(),
            None if channel == Some("analysis") => Markup::Reasoning,
            None => Markup::Content,
        })
    }

    fn write(&self, calls: &[Call]) -> String {
        let write = |call: &Call| format!("to=functions.{} {}", call.name, call.json());
        Vec::from_iter(calls.iter().map(write)).join("\n")
    }

    fn reply_grammar(&self, writer: &mut Writer<'_>, call: Option<&str>) -> GrammarResult<String> {
        let lark = &mut writer.lark;
        let mut endings = Vec::from_iter(call.map(String::from));
        match &writer.answer {
            Answer::Text => {
                let text = lark.without(ANY, BREAKS);
                endings.push(format!("{} {text}", lark.literal(FINAL)));
                if call.is_some() {
                    let head = lark.literal(&format!("{CHANNEL}commentary{MESSAGE}"));
                    let (remark, next) = (lark.through(&text, END), lark.literal(NEXT));
                    let rest = either(endings.clone());
                    endings.push(format!("{head} {remark} {next} {rest}"));
                }
            }
            Answer::Json(json) => {
                let heads = [FINAL, &format!("{CHANNEL}final {CONSTRAIN}json{MESSAGE}")];
                let heads = either(heads.map(|head| lark.literal(head)));
                endings.push(format!("{heads} {SPACE} {json}"));
            }
            Answer::None => {}
        }
        Ok(writer.messages(&endings))
    }

    /// Templates have one place for the text before a call.
    fn adapt(&self, mut turn: Turn) -> Vec<Turn> {
        append_paragraph(&mut turn.reasoning, &std::mem::take(&mut turn.content));
        vec![turn]
    }
}
