//! Grammars that constrain a reply: its tool calls, its JSON schema and its reasoning budget.

mod calls;
mod gbnf;
mod lark;
mod members;
mod values;
mod xml;

use guanaco_tokenizer::Tokenizer;
use serde_json::{Value, json};

use self::lark::{ANY, BYTES, BuildResult, Lark, ReasoningBudget, SPACE, either, quote, repeated};
use self::values::{Notation, Values};
use super::format::xml::{FUNCTION, QUOTED_CALL};
use super::format::{CallSyntax, PYTHON_TAG, ReplyFormat, ReplyStart, harmony};
use super::request::{ChatRequest, RequestError, ResponseFormat, ToolChoice};
use super::schema::Schema;
use super::tool::CompiledTool;
use super::variables::wants_reasoning;

const MAX_PARALLEL_CALLS: usize = 32;
/// Default reasoning budgets in tokens, before a forced call and before an answer with a schema.
const REASONING_BEFORE_CALL: usize = 2048;
const REASONING_BEFORE_SCHEMA: usize = 8192;

/// A grammar for llguidance. It names control tokens by id, and leaves the end of the reply to the
/// engine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grammar {
    pub lark: String,
    /// The part of the request to name if llguidance refuses the grammar.
    pub field: String,
    /// For the log: the tools whose schemas are only partly enforced, and why.
    pub fallbacks: Vec<String>,
    /// Where the prompt left the model, so that a chat's grammar can be rebuilt without rendering
    /// the prompt again. `None` for a grammar that tools have no part in.
    pub(super) reply_start: Option<ReplyStart>,
}

impl Grammar {
    /// For a completion that is JSON and nothing else. `path` is what errors call the schema.
    pub fn from_json_schema(schema: &Value, path: &str) -> Result<Self, RequestError> {
        let mut lark = Lark::new(&[]);
        let json = response_json(&mut lark, schema, path)?;
        let lark = lark.finish(&format!("{SPACE} {json}"));
        Ok(Self {
            lark,
            field: path.into(),
            fallbacks: Vec::new(),
            reply_start: None,
        })
    }

    /// Translates llama.cpp's notation. The tokenizer resolves the tokens that it names.
    pub fn from_gbnf(source: &str, tokenizer: &Tokenizer) -> Result<Self, RequestError> {
        let lark = gbnf::to_lark(source, tokenizer)
            .map_err(|problem| RequestError::new("grammar", problem))?;
        Ok(Self {
            lark,
            field: "grammar".into(),
            fallbacks: Vec::new(),
            reply_start: None,
        })
    }
}

impl ResponseFormat {
    /// For a completion, which has no template or tools. `path` is what errors call the schema.
    pub fn grammar(
        &self,
        path: &str,
        tokenizer: &Tokenizer,
    ) -> Result<Option<Grammar>, RequestError> {
        match self {
            Self::Text => Ok(None),
            Self::JsonObject => {
                Grammar::from_json_schema(&json!({"type": "object"}), path).map(Some)
            }
            Self::JsonSchema(schema) => Grammar::from_json_schema(schema, path).map(Some),
            Self::Gbnf(source) => Grammar::from_gbnf(source, tokenizer).map(Some),
        }
    }
}

pub(super) struct ReplySpec<'a> {
    pub request: &'a ChatRequest,
    pub tools: &'a [CompiledTool],
    pub callable: &'a [&'a CompiledTool],
    pub reply_start: ReplyStart,
}

pub(super) enum GrammarError {
    /// The tools' schemas do not fit in one grammar.
    ToolsOverflow(String),
    Request(RequestError),
}

impl From<RequestError> for GrammarError {
    fn from(error: RequestError) -> Self {
        Self::Request(error)
    }
}

impl From<GrammarError> for RequestError {
    fn from(error: GrammarError) -> Self {
        match error {
            GrammarError::ToolsOverflow(problem) => Self::new("tools", problem),
            GrammarError::Request(error) => error,
        }
    }
}

/// The grammar of a whole reply, or `None` if the reply is unconstrained.
pub(super) fn for_reply(
    format: &ReplyFormat,
    spec: &ReplySpec<'_>,
    tokenizer: &Tokenizer,
) -> Result<Option<Grammar>, GrammarError> {
    let request = spec.request;
    let format_path = request.paths.response_format.as_str();
    let reasoning_budget = if wants_reasoning(request) == Some(false) {
        Some(0)
    } else {
        request.reasoning_budget
    };
    let is_forced = matches!(
        request.tool_choice,
        ToolChoice::Required | ToolChoice::Named(_)
    );
    let mut lark = Lark::new(&format.controls);
    let json = match &request.response_format {
        ResponseFormat::Gbnf(_) if is_forced => {
            return Err(RequestError::new(
                "grammar",
                "cannot be combined with a `tool_choice` that forces a call",
            )
            .into());
        }
        ResponseFormat::Gbnf(source) => return Ok(Some(Grammar::from_gbnf(source, tokenizer)?)),
        ResponseFormat::Text => None,
        ResponseFormat::JsonObject => Some(response_json(
            &mut lark,
            &json!({"type": "object"}),
            format_path,
        )?),
        ResponseFormat::JsonSchema(schema) => Some(response_json(&mut lark, schema, format_path)?),
    };
    let may_reason = format.has_reasoning()
        && matches!(
            spec.reply_start,
            ReplyStart::Undecided | ReplyStart::Reasoning
        );
    let field = match json {
        Some(_) => format_path,
        None if !spec.tools.is_empty() => "tools",
        None if may_reason && reasoning_budget.is_some() => "reasoning_budget",
        None => return Ok(None),
    };

    let default_budget = if is_forced {
        Some(REASONING_BEFORE_CALL)
    } else {
        json.as_ref().map(|_| REASONING_BEFORE_SCHEMA)
    };
    let half = default_budget
        .and(request.max_tokens)
        .map(|tokens| tokens / 2);
    let budget = [reasoning_budget.or(default_budget), half]
        .into_iter()
        .flatten()
        .min();
    let budget = budget.map(|tokens| ReasoningBudget {
        tokens,
        message: &request.reasoning_budget_message,
    });
    let has_json = json.is_some() && !is_forced;
    let answer = match json {
        _ if is_forced => Answer::None,
        Some(json) => Answer::Json(json),
        None => Answer::Text,
    };
    let mut writer = Writer {
        lark,
        format,
        spec,
        answer,
        budget,
    };
    let call = writer.any_call(|lark, tool| match format.calls {
        CallSyntax::Bare if has_json => calls::bare_json(lark, tool),
        syntax => calls::call(lark, syntax, tool),
    })?;
    let may_be_untagged = format.calls == CallSyntax::Xml && writer.answer == Answer::Text;
    let untagged = if may_be_untagged {
        writer.any_call(|lark, tool| calls::xml(lark, tool, false))?
    } else {
        None
    };
    let schemas = either(call.iter().chain(&untagged).cloned());
    let has_schemas_and_budget = call.is_some() && may_reason && budget.is_some();
    let start = if format.calls == CallSyntax::Harmony {
        writer.harmony(call)
    } else {
        writer.reply(call, untagged)
    };
    let lark = if has_schemas_and_budget {
        writer.lark.finish_after(&schemas, &start)
    } else {
        writer.lark.finish(&start)
    };
    let fallbacks = spec
        .callable
        .iter()
        .filter_map(|tool| tool.fallback.clone())
        .collect();
    Ok(Some(Grammar {
        lark,
        field: field.into(),
        fallbacks,
        reply_start: Some(spec.reply_start),
    }))
}

fn response_json(lark: &mut Lark<'_>, schema: &Value, field: &str) -> Result<String, RequestError> {
    let schema = Schema::of_answer(schema, field)?;
    let json = Values::new(lark, &schema, Notation::Json).value(schema.root);
    json.map_err(|problem| RequestError::new(field, problem))
}

/// What the reply may have instead of calls.
#[derive(PartialEq)]
enum Answer {
    Text,
    Json(String),
    None,
}

struct Writer<'a> {
    lark: Lark<'a>,
    format: &'a ReplyFormat,
    spec: &'a ReplySpec<'a>,
    answer: Answer,
    budget: Option<ReasoningBudget<'a>>,
}

impl Writer<'_> {
    fn any_call(
        &mut self,
        write: impl Fn(&mut Lark<'_>, &CompiledTool) -> BuildResult<String>,
    ) -> Result<Option<String>, GrammarError> {
        let mut options = Vec::new();
        for tool in self.spec.callable {
            let call = write(&mut self.lark, tool);
            options.push(call.map_err(|problem| {
                GrammarError::ToolsOverflow(format!("`{}` {problem}", tool.name))
            })?);
        }
        Ok((!options.is_empty()).then(|| self.lark.rule(&options.join(" | "))))
    }

    /// All that follows the first marker of a call.
    fn calls(&mut self, call: &str) -> String {
        let syntax = self.format.calls;
        let (open, close) = (
            self.lark.literal(syntax.opener().unwrap_or_default()),
            self.lark.literal(syntax.closer()),
        );
        let more = |another: String| self.more_calls(&another);
        let body = match syntax {
            CallSyntax::Bare | CallSyntax::Harmony => call.into(),
            CallSyntax::Json { list: true, .. } => {
                let more = more(format!(r#""," {SPACE} {call}"#));
                format!(r#"{SPACE} "[" {SPACE} {call} {more} /\n?\]/ {close}"#)
            }
            CallSyntax::Mistral | CallSyntax::Gemma => {
                format!("{call} {close} {}", more(format!("{open} {call} {close}")))
            }
            CallSyntax::Json { .. } => {
                let one = format!("{SPACE} {call} {SPACE} {close} {SPACE}");
                format!("{one} {}", more(format!("{open} {one}")))
            }
            CallSyntax::Xml => format!("{SPACE} {} {}", quote(FUNCTION), self.xml_calls(call)),
        };
        self.lark.rule(&body)
    }

    fn more_calls(&self, another: &str) -> String {
        repeated(
            another,
            0,
            Some(if self.spec.request.allows_parallel_calls() {
                MAX_PARALLEL_CALLS - 1
            } else {
                0
            }),
        )
    }

    /// All that follows the first `<function=`.
    fn xml_calls(&self, call: &str) -> String {
        let open = self
            .lark
            .literal(self.format.calls.opener().unwrap_or_default());
        let another = format!("{open} {SPACE} {} {call} {SPACE}", quote(FUNCTION));
        format!("{call} {SPACE} {}", self.more_calls(&another))
    }

    fn may_reason(&self) -> bool {
        self.budget.is_none_or(|budget| budget.tokens > 0)
    }

    fn reply(&mut self, call: Option<String>, untagged: Option<String>) -> String {
        let calls = call.as_ref().map(|call| self.calls(call));
        let answer = self.answer(calls.as_deref(), untagged.as_deref());
        let Some(style) = self.format.reasoning else {
            return answer;
        };
        let reasoned = match self.spec.reply_start {
            ReplyStart::Reasoning => return self.reasoning(style.close, &answer, call.as_deref()),
            ReplyStart::Undecided if self.may_reason() => {
                self.reasoning(style.close, &answer, call.as_deref())
            }
            _ => return answer,
        };
        format!("{} {reasoned} | {answer}", self.lark.literal(style.open))
    }

    /// Reasoning and all that follows it. It may mention or write out calls. Some models go
    /// straight from it to their calls, so the reply may also end after one; the parser checks that
    /// against its schema.
    fn reasoning(&mut self, close: &str, answer: &str, call: Option<&str>) -> String {
        let (syntax, budget) = (self.format.calls, self.budget);
        let tokens: Vec<_> = syntax
            .markers()
            .into_iter()
            .filter_map(|marker| self.format.control(marker))
            .collect();
        // A control token would end the terminal that a budget counts.
        let may_call_in_reasoning =
            self.format.calls_from_reasoning() && (tokens.is_empty() || budget.is_none());
        let last_end = budget.map(|budget| ReasoningBudget {
            message: "",
            ..budget
        });
        let mut markers = vec![close];
        let call_ending = match call.filter(|_| may_call_in_reasoning) {
            Some(_) if self.answer == Answer::Text => Some(self.lark.through_within(
                &markers,
                syntax.closer(),
                last_end,
            )),
            // A call must come in any case, so this one is constrained by its schema.
            Some(call) if self.answer == Answer::None && syntax == CallSyntax::Xml => {
                markers.push(QUOTED_CALL);
                Some(format!(
                    "{} {}",
                    self.lark.through_within(&markers, QUOTED_CALL, last_end),
                    self.xml_calls(call)
                ))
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
    fn answer(&mut self, calls: Option<&str>, untagged: Option<&str>) -> String {
        let opener = self.format.calls.opener();
        let tag = self
            .format
            .control(PYTHON_TAG)
            .map(|id| format!("<[{id}]>?"))
            .unwrap_or_default();
        let open = opener.map_or(tag, |opener| self.lark.literal(opener));
        if self.answer != Answer::Text {
            let mut options = Vec::from_iter(calls.map(|calls| format!("{SPACE} {open} {calls}")));
            if let Answer::Json(json) = &self.answer {
                options.push(format!("{SPACE} {json}"));
            }
            return self.lark.rule(&options.join(" | "));
        }

        let mut starts = self.format.calls.openers();
        starts.extend(untagged.map(|_| FUNCTION));
        let mut text = match opener {
            _ if self.spec.tools.is_empty() => ANY.into(),
            Some(opener) => self.prose(&starts, opener),
            None => calls::no_bare_call(&mut self.lark, self.spec.tools),
        };
        if let Some(style) = self
            .format
            .reasoning
            .filter(|_| self.spec.reply_start != ReplyStart::MidContent)
        {
            text = self
                .lark
                .terminal(&format!(r"{text} & ~(/\s*/ {} {ANY})", quote(style.open)));
        }
        let body = match (calls, untagged) {
            (None, _) => text,
            (Some(calls), _) if opener.is_none() => format!("{open} {calls} | {text}"),
            (Some(calls), None) => self.text_then_calls(&text, calls),
            (Some(calls), Some(untagged)) => self.among_untagged_calls(&text, calls, untagged),
        };
        self.lark.rule(&body)
    }

    /// A terminal for text that has none of a call's `starts`. A sentence may name the `opener`, if
    /// what follows it could begin no call.
    fn prose(&mut self, starts: &[&str], opener: &str) -> String {
        let text = self.lark.without(ANY, starts);
        let has_own_start = matches!(
            self.format.calls,
            CallSyntax::Xml | CallSyntax::Json { list: false, .. }
        );
        if !has_own_start || self.format.control(opener).is_some() {
            return text;
        }
        let mention = format!(r#"/[ `'"(]/ {} /([`'".,):;]| [a-z])/"#, quote(opener));
        self.lark.terminal(&format!("{text} ({mention} {text})*"))
    }

    fn text_then_calls(&mut self, text: &str, calls: &str) -> String {
        let opened = self
            .format
            .calls
            .openers()
            .into_iter()
            .map(|opener| self.lark.through(text, opener));
        format!("({} {calls} | {text})", either(opened))
    }

    /// In XML, `<function=` and a tool's name start a call by themselves. Before any other name it
    /// is text.
    fn among_untagged_calls(&mut self, text: &str, calls: &str, untagged: &str) -> String {
        let names = either(self.spec.callable.iter().map(|tool| calls::xml_name(tool)));
        let no_name = self.lark.terminal(&format!("{text} & ~({names} {BYTES})"));
        let lead = format!(
            "{} {}*",
            self.lark.through(text, FUNCTION),
            self.lark.through(&no_name, FUNCTION)
        );
        let lead = self.lark.rule(&lead);
        let closer = self.format.control(self.format.calls.closer());
        let closer = closer
            .map(|id| format!("({SPACE} <[{id}]>)?"))
            .unwrap_or_default();
        let call = self.lark.rule(&format!("{lead} {untagged} {closer}"));
        let rest = format!(
            "{} | {lead} {}",
            self.text_then_calls(text, calls),
            self.text_then_calls(&no_name, calls)
        );
        format!("{} ({rest} | {call} {text})", self.more_calls(&call))
    }

    /// A reply of gpt-oss is a series of messages: reasoning, perhaps a remark, then one call or
    /// the answer.
    fn harmony(&mut self, call: Option<String>) -> String {
        use harmony::{BREAKS, CHANNEL, CONSTRAIN, END, FINAL, MESSAGE, NEXT};
        let text = self.lark.without(ANY, BREAKS);
        let next = self.lark.literal(NEXT);
        let rest_of_message = format!("{} {next}", self.lark.through(&text, END));
        let mut endings = Vec::from_iter(call.clone());
        match &self.answer {
            Answer::Text => {
                endings.push(format!("{} {text}", self.lark.literal(FINAL)));
                let remark = self.lark.literal(&format!("{CHANNEL}commentary{MESSAGE}"));
                let after_remark = either(endings.clone());
                endings.extend(
                    call.is_some()
                        .then(|| format!("{remark} {rest_of_message} {after_remark}")),
                );
            }
            Answer::Json(json) => {
                let heads = [FINAL, &format!("{CHANNEL}final {CONSTRAIN}json{MESSAGE}")]
                    .map(|head| self.lark.literal(head));
                endings.push(format!("{} {SPACE} {json}", either(heads)));
            }
            Answer::None => {}
        }
        let ending = self.lark.rule(&endings.join(" | "));
        let reasoning = self.lark.through_within(BREAKS, END, self.budget);
        match self.spec.reply_start {
            ReplyStart::MidContent if self.answer == Answer::Text => text,
            ReplyStart::MidContent => format!("{} {next} {ending}", self.lark.literal(END)),
            ReplyStart::Reasoning => format!("{reasoning} {next} {ending}"),
            ReplyStart::Undecided if self.may_reason() => {
                let open = self.lark.literal(&format!("{CHANNEL}analysis{MESSAGE}"));
                format!("({open} {reasoning} {next})? {ending}")
            }
            _ => ending,
        }
    }
}
