//! Writes the grammar of a reply around a format's calls: its reasoning, its text, and how calls
//! follow one another.

use super::lark::Piece::{Marker, Pattern};
use super::lark::{ANY, BuildResult, Lark, ReasoningBudget, SPACE, either, quote, repeated};
use super::{GrammarError, GrammarResult, ReplySpec};
use crate::reply::format::{ReplyFormat, ReplyStart};
use crate::reply::tool::CompiledTool;

const MAX_PARALLEL_CALLS: usize = 32;

/// What the reply may have instead of calls.
#[derive(PartialEq)]
pub enum Answer {
    Text,
    Json(String),
    None,
}

pub struct Writer<'a> {
    pub lark: Lark<'a>,
    pub format: &'a ReplyFormat,
    pub spec: &'a ReplySpec<'a>,
    pub answer: Answer,
    pub(super) budget: Option<ReasoningBudget<'a>>,
    /// The rules that hold the tools' schemas.
    pub(super) schemas: Vec<String>,
}

impl Writer<'_> {
    /// A rule for a call of any tool that may be called, if there is one.
    pub fn any_call(
        &mut self,
        write: impl Fn(&mut Lark<'_>, &CompiledTool) -> BuildResult<String>,
    ) -> GrammarResult<Option<String>> {
        let mut options = Vec::new();
        for tool in self.spec.callable {
            let call = write(&mut self.lark, tool).map_err(|problem| {
                GrammarError::ToolsOverflow(format!("`{}` {problem}", tool.name))
            })?;
            options.push(self.lark.rule(&call));
        }
        let rule = (!options.is_empty()).then(|| self.lark.rule(&options.join(" | ")));
        self.schemas.extend(rule.clone());
        Ok(rule)
    }

    /// A rule for all that follows the first opener.
    pub fn calls(&mut self, call: &str) -> String {
        let calls = self.format.calls.calls_grammar(self, call);
        self.lark.rule(&calls)
    }

    /// As many of `another` as may follow the first call.
    pub fn more_calls(&self, another: &str) -> String {
        let is_parallel = self.spec.request.allows_parallel_calls();
        let most = if is_parallel { MAX_PARALLEL_CALLS } else { 1 };
        repeated(another, 0, Some(most - 1))
    }

    pub fn opener(&self) -> String {
        let syntax = self.format.syntax();
        match (syntax.opener(), self.format.control(syntax.optional_opener)) {
            (Some(opener), _) => self.lark.literal(opener),
            (None, Some(id)) => format!("<[{id}]>?"),
            (None, None) => String::new(),
        }
    }

    /// For calls that each have an opener, and after it are `one`.
    pub fn each(&self, one: &str) -> String {
        let more = self.more_calls(&format!("{} {one}", self.opener()));
        format!("{one} {more}")
    }

    /// For calls one after another, and then the closer.
    pub fn block(&self, call: &str) -> String {
        let more = self.more_calls(&format!("{call} {SPACE}"));
        let close = self.lark.literal(self.format.syntax().closer);
        format!("{SPACE} {call} {SPACE} {more} {close}")
    }

    /// For a list of calls in brackets, and then the closer.
    pub fn list(&self, call: &str) -> String {
        let more = self.more_calls(&format!(r#""," {SPACE} {call}"#));
        let close = self.lark.literal(self.format.syntax().closer);
        format!(r#"{SPACE} "[" {SPACE} {call} {more} /\n?\]/ {close}"#)
    }

    fn may_reason(&self) -> bool {
        self.budget.is_none_or(|budget| budget.tokens > 0)
    }

    /// Any reasoning, and then the answer or calls.
    pub fn reply(&mut self, call: Option<&str>) -> GrammarResult<String> {
        let calls = call.map(|call| self.calls(call));
        let answer = self.answer(calls.as_deref())?;
        let Some(style) = self.format.reasoning else {
            return Ok(answer);
        };
        Ok(match self.spec.reply_start {
            ReplyStart::Reasoning => self.reasoning(style.close, &answer, call),
            ReplyStart::Undecided if self.may_reason() => {
                let reasoned = self.reasoning(style.close, &answer, call);
                format!("{} {reasoned} | {answer}", self.on_any_line(style.open))
            }
            _ => answer,
        })
    }

    /// GLM 4.5 starts a reply with a line break. It is in the tag's terminal, or the lexer would
    /// take both for the start of something else.
    fn on_any_line(&mut self, marker: &str) -> String {
        let line_break = if marker.starts_with('<') {
            r"/\n?/"
        } else {
            ""
        };
        self.lark.sequence(&[Pattern(line_break), Marker(marker)])
    }

    /// Reasoning and all that follows it. It may mention or write out calls. Some models go
    /// straight from it to their calls, so the reply may also end after one; the parser checks that
    /// against its schema.
    fn reasoning(&mut self, close: &str, answer: &str, call: Option<&str>) -> String {
        let (format, budget) = (self.format, self.budget);
        let markers = format.syntax().markers().into_iter();
        let tokens = Vec::from_iter(markers.filter_map(|marker| format.control(marker)));
        // A control token would end the terminal that a budget counts.
        let may_call_in_reasoning =
            format.calls_from_reasoning() && (tokens.is_empty() || budget.is_none());
        let last_end = budget.map(|budget| ReasoningBudget {
            message: "",
            ..budget
        });
        let mut markers = vec![close];
        let call_ending = match call.filter(|_| may_call_in_reasoning) {
            Some(_) if self.answer == Answer::Text => {
                let closer = format.syntax().closer;
                Some(self.lark.through_within(&markers, closer, last_end))
            }
            // A call must come in any case, so this one is constrained by its schema.
            Some(call) if self.answer == Answer::None => {
                let early = format.calls.early_calls_grammar(self, call);
                early.map(|(start, calls)| {
                    markers.push(start);
                    let text = self.lark.through_within(&markers, start, last_end);
                    format!("{text} {calls}")
                })
            }
            _ => None,
        };
        let closed = format!(
            "{} {answer}",
            self.lark.through_within(&markers, close, budget)
        );
        let endings = either([closed].into_iter().chain(call_ending));
        if tokens.is_empty() || !may_call_in_reasoning {
            return endings;
        }
        let text = self.lark.without(ANY, &markers);
        format!(
            "({text} {})* {endings}",
            either(tokens.iter().map(|id| format!("<[{id}]>")))
        )
    }

    /// All that follows the reasoning.
    fn answer(&mut self, calls: Option<&str>) -> GrammarResult<String> {
        if self.answer == Answer::Text {
            let text = self.format.calls.text_grammar(self, calls)?;
            return Ok(self.lark.rule(&text));
        }
        let mut options = Vec::new();
        if let Some(calls) = calls {
            let mut openings = vec![format!("{SPACE} {}", self.opener())];
            let opener = self.format.syntax().opener();
            openings.extend(opener.map(|opener| self.on_any_line(opener)));
            options.push(format!("{} {calls}", either(openings)));
        }
        if let Answer::Json(json) = &self.answer {
            options.push(format!("{SPACE} {json}"));
        }
        Ok(self.lark.rule(&options.join(" | ")))
    }

    /// Free text, in which an opener starts the `calls`.
    pub fn text_or_calls(&mut self, calls: Option<&str>) -> String {
        let text = self.prose(self.format.syntax().openers);
        match calls {
            Some(calls) => self.text_then_calls(&text, calls),
            None => text,
        }
    }

    /// A terminal for text that has none of a call's `starts`. A sentence may name the opener, if
    /// what follows it could begin no call.
    pub fn prose(&mut self, starts: &[&str]) -> String {
        let syntax = self.format.syntax();
        let Some(opener) = syntax.opener().filter(|_| !self.spec.tools.is_empty()) else {
            return self.not_reasoning(ANY.into());
        };
        let mut text = self.lark.without(ANY, starts);
        if syntax.may_be_mentioned && self.format.control(opener).is_none() {
            let mention = format!(r#"/[ `'"(]/ {} /([`'".,):;]| [a-z])/"#, quote(opener));
            text = self.lark.terminal(&format!("{text} ({mention} {text})*"));
        }
        self.not_reasoning(text)
    }

    /// The texts of a terminal that the parser would not take for reasoning.
    pub fn not_reasoning(&mut self, text: String) -> String {
        match self.format.reasoning {
            Some(style) if self.spec.reply_start != ReplyStart::MidContent => self
                .lark
                .terminal(&format!(r"{text} & ~(/\s*/ {} {ANY})", quote(style.open))),
            _ => text,
        }
    }

    pub fn text_then_calls(&mut self, text: &str, calls: &str) -> String {
        let openers = self.format.syntax().openers.iter();
        let opened = openers.map(|opener| self.lark.through(text, opener));
        format!("({} {calls} | {text})", either(opened))
    }

    /// The reply of a format that has channels: any message of reasoning, then one of `endings`.
    pub fn messages(&mut self, endings: &[String]) -> String {
        let ending = self.lark.rule(&endings.join(" | "));
        let channels = self.format.syntax().channels.as_ref();
        let Some((style, channels)) = self.format.reasoning.zip(channels) else {
            return ending;
        };
        let [open, close, next] =
            [style.open, style.close, style.before_answer].map(|text| self.lark.literal(text));
        let reasoning = self
            .lark
            .through_within(channels.breaks, style.close, self.budget);
        match self.spec.reply_start {
            ReplyStart::MidContent if self.answer == Answer::Text => {
                self.lark.without(ANY, channels.breaks)
            }
            ReplyStart::MidContent => format!("{close} {next} {ending}"),
            ReplyStart::Reasoning => format!("{reasoning} {next} {ending}"),
            ReplyStart::Undecided if self.may_reason() => {
                format!("({open} {reasoning} {next})? {ending}")
            }
            _ => ending,
        }
    }
}
